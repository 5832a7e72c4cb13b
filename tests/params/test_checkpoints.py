"""`crossrig check --params FILE`."""

import json

import numpy as np
import pytest
import safetensors.numpy

from crossrig import save_param_dict
from crossrig.cases.suite import Job
from crossrig.suites.params import SUITE, checkpoint
from tests.checking import outcomes_of, with_status
from tests.params.arrays import QUANTS, random_bits, random_blocks, write_gguf
from tests.params.running import NARROW, changed, check_params, run_params

WEIGHTS = {
    "embedding": random_bits("float32", (301, 257)),
    "wide": random_bits("float16", (2, 1, 100_003)),
    "ids": random_bits("int64", (1, 512)),
    "scale": random_bits("float64", ()),
    "none": random_bits("int8", (0, 4)),
}
READ = "param->dtype, swap);"


def write(folder, format, **options):
    path = folder / f"model.{format}"
    path.write_bytes(save_param_dict(WEIGHTS, format, **options))
    return path


def check_file(lab, target, path, sources=None, cflags=()):
    parts = [part for part in SUITE.parts(Job(params=(str(path),))) if part.startswith("file")]
    job = {"params": (str(path),), "cflags": tuple(cflags)}
    return check_params(lab, target, *parts, runtime=sources, **job)


def check(lab, target, path, *build):
    results = check_file(lab, target, path, *build)
    outcomes = {each.case.removeprefix(f"{path}:"): each for each in outcomes_of(results)}
    return outcomes, " ".join(results.devices[target].notes)


def statuses(outcomes):
    return {name: outcome.status for name, outcome in outcomes.items()}


@pytest.fixture
def little_memory(monkeypatch):
    monkeypatch.setattr(checkpoint, "SMALL_DEVICE_BYTES", 200_000)


@pytest.mark.parametrize("format", ["tvm", "safetensors", "gguf"])
def test_a_file_that_fits_is_loaded_as_it_is(lab, tmp_path, format):
    outcomes, notes = check(lab, "powerpc", write(tmp_path, format))
    assert statuses(outcomes) == dict.fromkeys(WEIGHTS, "passed")
    assert {each.function for each in outcomes.values()} == {f"load_params_{format}"}
    assert notes == ""


@pytest.mark.usefixtures("little_memory")
@pytest.mark.parametrize("format", ["tvm", "safetensors", "gguf"])
def test_a_large_file_is_split(lab, tmp_path, format):
    outcomes, notes = check(lab, "armv7", write(tmp_path, format))
    assert statuses(outcomes) == dict.fromkeys(WEIGHTS, "passed")
    assert f"split into 12 valid {format} files, as it is too large" in notes


def test_a_file_too_large_for_the_store_is_checked_in_sections(lab, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "SECTION_BYTES", 900_000)
    outcomes, notes = check(lab, "x86_64", write(tmp_path, "tvm"))
    assert statuses(outcomes) == dict.fromkeys(WEIGHTS, "passed")
    assert "(section 2 of 2) was split" in notes


@pytest.mark.parametrize("split", [False, True])
@pytest.mark.parametrize("endianness", ["LITTLE", "BIG"])
def test_quantised_tensors(lab, tmp_path, request, endianness, split):
    if split:
        request.getfixturevalue("little_memory")
    quantised = {kind: random_blocks(kind, 3, 200) for kind in QUANTS}
    write_gguf(tmp_path / "f", {}, quantised, endianness)
    outcomes, notes = check(lab, "powerpc", tmp_path / "f")
    assert statuses(outcomes) == dict.fromkeys(QUANTS, "passed")
    assert ("split" in notes) == split


@pytest.mark.parametrize(
    "edit",
    [
        (
            "quants.c",
            "scale * signed_byte(block[2 + i])",
            "scale * signed_byte(block[2 + i]) + 0.0f",
        ),
        (
            "gguf.c",
            "param->big_endian = in->big_endian;",
            "if (quant) { param->quant = NULL; param->dtype = (crossrig_dtype){1, 8, 1}; "
            "param->ndim = 1; param->shape[0] = param->size = param->stored_size; }",
        ),
    ],
    ids=["no negative zero", "blocks as bytes"],
)
def test_other_right_answers_for_quantised_tensors(lab, tmp_path, edit):
    write_gguf(tmp_path / "f", {}, {"Q8_0": random_blocks("Q8_0", 3, 2000)})
    job = {"runtime": changed(tmp_path, edit), "params": (str(tmp_path / "f"),)}
    outcomes = run_params(lab, "x86_64", "file-0-0", "gguf-little", **job)
    assert {each.status for each in outcomes} == {"passed"}


def test_a_format_that_the_subject_lacks_is_transcoded(lab, tmp_path):
    np.savez_compressed(tmp_path / "w.npz", **WEIGHTS, f=np.ones((3, 2), ">c16", order="F"))
    outcomes, notes = check(lab, "powerpc", tmp_path / "w.npz")
    assert statuses(outcomes) == dict.fromkeys([*WEIGHTS, "f"], "passed")
    assert "transcoded on the host from npz to tvm" in notes


def test_each_shard_is_checked(lab, tmp_path):
    for name, array in WEIGHTS.items():
        safetensors.numpy.save_file({name: array}, tmp_path / name)
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": {name: name for name in WEIGHTS}}))
    assert statuses(check(lab, "x86_64", index)[0]) == dict.fromkeys(WEIGHTS, "passed")


def test_what_the_subject_lacks_is_counted_and_the_rest_checked(lab, tmp_path):
    path = write(tmp_path, "tvm")
    outcomes, _ = check(lab, "powerpc", path, [NARROW], ["-DCODE=2", "-DBITS=32", "-DRANK=2"])
    assert statuses(outcomes) == dict.fromkeys(WEIGHTS, "unsupported") | {"embedding": "passed"}
    results = check_file(lab, "powerpc", path, [NARROW], ["-DCODE=2", "-DBITS=32", "-DRANK=2"])
    assert results.verdict == "incomplete"
    assert "does not support 4 of 5 tensors" in results.gaps[0].message
    results = check_file(lab, "powerpc", path, [NARROW], ["-DCODE=2", "-DBITS=32", "-DRANK=1"])
    assert results.verdict == "incomplete"
    assert f"no tensor of {path} was checked" in results.gaps[0].message


def test_one_wrong_bit_is_found_and_placed(lab, tmp_path):
    flip = f"{READ} if (param->size == 4 * 301 * 257) ((uint32_t *)out)[300 * 257 + 5] ^= 1;"
    sources = changed(tmp_path, ("params.c", READ, flip))
    outcomes, _ = check(lab, "powerpc", write(tmp_path, "safetensors"), sources)
    (failure,) = with_status(outcomes.values(), "failed")
    assert "'embedding' is wrong in 1 of its 5 blocks of 64 KiB: at [300, 5]" in failure.message


@pytest.mark.usefixtures("little_memory")
def test_a_missing_swap_is_named_in_a_split_file(lab, tmp_path):
    flags = ["-DCODE=2", "-DBITS=32", "-DRANK=2", "-DFAULT=count<5000"]  # only the last piece
    outcomes, _ = check(lab, "powerpc", write(tmp_path, "tvm"), [NARROW], flags)
    assert outcomes["embedding"].status == "failed"
    assert "not swapped" in outcomes["embedding"].message


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (("params.c", READ, f"{READ} abort();"), "SIGABRT"),
        (
            (
                "params.c",
                READ,
                f"{READ} static int n; if (param->size > 9999) *(char *)out += ++n;",
            ),
            "from one load to the next",
        ),
        (
            ("exports.c", "i = 0; i < params->count", "i = 1; i < params->count"),
            "missing 'embedding'",
        ),
        (
            (
                "exports.c",
                "param->dtype, param->shape",
                "(crossrig_dtype){1, param->dtype.bits, 1}, param->shape",
            ),
            "is uint32 of shape",
        ),
        (("tvm.c", "in->left == 0", "0"), "valid input was refused"),
    ],
    ids=["crash", "unsteady", "lost", "dtype", "refusal"],
)
def test_other_failures_are_named(lab, tmp_path, edit, message):
    outcomes, _ = check(lab, "x86_64", write(tmp_path, "tvm"), changed(tmp_path, edit))
    assert outcomes["embedding"].status == "failed"
    assert message in outcomes["embedding"].message


@pytest.mark.slow
def test_the_command_checks_files_and_reports_transcoding(cli, tmp_path):
    args = ["check", "--suite=params", "--device=powerpc64", "--json", tmp_path / "report.json"]
    files = [write(tmp_path, "gguf", byteorder="big"), write(tmp_path, "npz")]
    done = cli(*args, *(f"--params={path}" for path in files))
    assert done.returncode == 0, done.stdout + done.stderr
    assert "transcoded" in done.stdout
    assert "transcoded" in (tmp_path / "report.json").read_text()


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"<!doctype html>", "HTML page"), (save_param_dict({}), "no tensors")],
    ids=["page", "empty"],
)
def test_a_bad_file_is_bad_usage(cli, tmp_path, content, message):
    (tmp_path / "f").write_bytes(content)
    done = cli("check", "--params", tmp_path / "f")
    assert done.returncode == 2
    assert message in done.stderr
