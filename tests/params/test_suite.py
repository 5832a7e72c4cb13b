"""The params suite passes correct code, however little it offers, and its own files are valid."""

import io
from collections import Counter

import gguf
import numpy as np
import pytest
import safetensors

import crossrig
from crossrig import FormatError, load_param_dict
from crossrig.cases.case import Refuses
from crossrig.cases.suite import Job
from crossrig.suites.params import REFERENCE_PARTS
from crossrig.suites.params.expectations import Loads
from crossrig.suites.params.layouts import LAYOUTS
from crossrig.suites.params.values import COMMON_QUANTS, QUANTISED
from tests.checking import outcomes_of, run_parts, with_status
from tests.params.arrays import QUANTS, assert_same, random_blocks, write_gguf
from tests.params.hostile import HOSTILE
from tests.params.running import (
    NARROW,
    SOURCES,
    as_subject,
    changed,
    check_params,
    loader_cases,
    run_params,
)
from tests.support import ALL_TARGETS, sampled

OWN_PARTS = list(REFERENCE_PARTS)


def cases_of(layout, job):
    return list(loader_cases(layout, job))


@pytest.mark.slow
@pytest.mark.parametrize("target", sampled(ALL_TARGETS, 2))
def test_the_reference_runtime_passes(lab, target):
    outcomes = run_params(lab, target, *OWN_PARTS)
    assert [each for each in outcomes if each.status != "passed"] == []
    assert len({each.case for each in outcomes}) == len(outcomes) > 300
    made = {case.id for name in OWN_PARTS[:-1] for case in cases_of(LAYOUTS[name], Job())}
    assert made < {each.case for each in outcomes}


@pytest.mark.slow
def test_it_passes_at_a_subjects_depth_with_undefined_behaviour_trapped(lab):
    flags = ["-fsanitize=undefined", "-fsanitize-undefined-trap-on-error"]
    parts = [part for part in OWN_PARTS if part != "gguf-big"]  # the one that needs no swap
    outcomes = run_params(lab, "powerpc", *parts, **as_subject(sorted(SOURCES.glob("*.c")), flags))
    lacking = QUANTISED[COMMON_QUANTS:]
    assert [e for e in outcomes if e.status != "passed" and e.dtype not in lacking] == []
    assert {each.status for each in outcomes if each.dtype in lacking} == {"unsupported"}


@pytest.mark.parametrize("name", LAYOUTS)
def test_the_host_agrees_on_which_files_are_valid(name):
    counts = Counter()
    for case in cases_of(LAYOUTS[name], Job()):
        counts[case.expect.kind] += 1
        if isinstance(case.expect, Loads):
            loaded = load_param_dict(bytes(case.args[0]))
            names = loaded if case.expect.named else case.expect.tensors
            assert_same(dict(zip(names, loaded.values(), strict=True)), case.expect.tensors)
        elif isinstance(case.expect, Refuses):
            with pytest.raises(FormatError):
                load_param_dict(case.args[0])
    assert min(counts[kind] for kind in ("loads", "refuses", "damaged")) > 20


@pytest.mark.parametrize("name", ["gguf-little", "gguf-big"])
def test_the_gguf_package_reads_the_suites_files(name, tmp_path):
    cases = [case for case in cases_of(LAYOUTS[name], Job()) if case.category == "dialects"]
    assert len(cases) > 50
    for case in (each for each in cases if "vocabulary" not in each.id):  # slow to read
        (tmp_path / "f").write_bytes(case.args[0])
        read = {t.name: t.data.astype("f4") for t in gguf.GGUFReader(tmp_path / "f").tensors}
        assert_same(read, case.expect.tensors)


@pytest.mark.parametrize("name", ["npy-little", "npz-big"])
def test_numpy_reads_the_suites_files(name):
    for case in cases_of(LAYOUTS[name], Job()):
        if isinstance(case.expect, Loads):
            loaded = np.load(io.BytesIO(bytes(case.args[0])), max_header_size=20_000)
            if not case.expect.named:
                loaded = dict.fromkeys(case.expect.tensors, loaded)
            native = {k: v.astype(v.dtype.newbyteorder("="), order="C") for k, v in loaded.items()}
            assert_same(native, case.expect.tensors)


def test_the_safetensors_library_agrees_with_the_host_on_every_file():
    for case in cases_of(LAYOUTS["safetensors"], Job()):
        file = bytes(case.args[0])
        try:
            ours = {name: each.tobytes() for name, each in load_param_dict(file).items()}
        except FormatError:
            assert not isinstance(case.expect, Loads), case.id
        else:
            assert {k: bytes(v["data"]) for k, v in safetensors.deserialize(file)} == ours, case.id


def test_the_seed_alone_decides_the_cases():
    def files(seed):
        return [bytes(case.args[0]) for case in cases_of(LAYOUTS["tvm"], Job(seed=seed))]

    assert files(1) == files(1) != files(2)


@pytest.mark.parametrize(
    ("flags", "dtype"),
    [
        ("-DCODE=2 -DBITS=32 -DRANK=1", "float32"),
        ("-DCODE=0 -DBITS=16 -DRANK=4 -DOTHER_DTYPE=CROSSRIG_ERROR", "int16"),
        ("-DCODE=4 -DBITS=16 -DRANK=2 -DMOST_TENSORS=1", "bfloat16"),
        ("-DCODE=1 -DBITS=64 -DRANK=0", "uint64"),
    ],
)
def test_a_loader_of_one_dtype_and_rank_passes(lab, flags, dtype):
    outcomes = run_params(lab, "powerpc", *OWN_PARTS, **as_subject([NARROW], flags.split()))
    assert with_status(outcomes, "failed") == []
    passed = with_status(outcomes, "passed")
    assert {each.dtype for each in passed} == {dtype, ""}
    assert len(passed) > 200
    assert len(with_status(outcomes, "unsupported")) > 200


@pytest.mark.parametrize("fault", ["count==17", "count==4096", "count>65536", "name[0]==0"])
def test_a_narrow_loader_still_meets_every_class(lab, fault):
    flags = ["-DCODE=0", "-DBITS=16", "-DRANK=3", f"-DFAULT={fault}"]
    outcomes = run_params(lab, "powerpc", "tvm", **as_subject([NARROW], flags))
    assert {each.dtype for each in with_status(outcomes, "failed")} - {""} == {"int16"}


def test_a_loader_may_pass_on_dtypes_that_it_does_not_know(lab, tmp_path):
    sources = changed(tmp_path, ("tvm.c", "if (!is_known(dtype))", "if (dtype.bits < 8)"))
    failed = with_status(run_params(lab, "x86_64", "tvm", runtime=sources), "failed")
    assert failed == []


def test_a_type_in_the_wrong_byte_order_does_not_pass_as_unsupported(lab, tmp_path):
    """float32's code is 0 in either order, so that one loads and the others are declined."""
    check = "if (type >= sizeof TYPES"
    edit = "gguf.c", check, f"type = __builtin_bswap32((uint32_t)type); {check}"
    failed = with_status(
        run_params(lab, "x86_64", "gguf-big", runtime=changed(tmp_path, edit)), "failed"
    )
    assert {each.evidence["cause"][0] for each in failed} == {"header-in-host-order"}
    assert {each.dtype for each in failed} == set(LAYOUTS["gguf-big"].kinds) - {"float32"}


@pytest.mark.slow
@pytest.mark.parametrize("toolchain", ["gcc", "clang"])
def test_the_alignment_build_traps_nothing_else(lab, toolchain):
    overflow = "-DFAULT=({ volatile int most = 2147483647; most++; 0; })"
    flags = ("-DCODE=0", "-DBITS=16", "-DRANK=1", overflow)
    job = Job(subjects=(str(NARROW),), cflags=flags, toolchain=toolchain)
    outcomes = run_parts(lab, "mips", job, "params", ["alignment"])
    assert {each.status for each in outcomes} == {"passed"}
    assert len(outcomes) > 150


def test_a_saver_may_write_the_older_bool(lab, tmp_path):
    sources = changed(
        tmp_path,
        ("tvm.c", "tensor->dtype.code, 1)", "tensor->dtype.code == 6 ? 1 : tensor->dtype.code, 1)"),
        ("tvm.c", "tensor->dtype.bits, 1)", "tensor->dtype.code == 6 ? 1 : tensor->dtype.bits, 1)"),
    )
    assert {each.status for each in run_params(lab, "x86_64", "tvm-save", runtime=sources)} == {
        "passed"
    }


def test_devices_load_what_others_saved(lab):
    results = check_params(lab, ["x86_64", "powerpc"], "exchange")
    outcomes = outcomes_of(results, "x86_64")
    assert {each.status for each in outcomes} == {"passed"}
    assert {each.dtype for each in outcomes} == set(LAYOUTS["tvm"].kinds)


@pytest.mark.parametrize("target", ["x86_64", "powerpc"])
@pytest.mark.parametrize("endianness", ["LITTLE", "BIG"])
def test_the_device_dequantises_as_the_gguf_package_does(lab, target, endianness, tmp_path):
    quantised = {kind: random_blocks(kind, 5, 3) for kind in QUANTS}
    expected = write_gguf(tmp_path / "f", {"w": np.arange(3.0)}, quantised, endianness)
    with lab.lease(target) as device:
        lib = device.load(crossrig.build(target=target))
        assert_same(lib.call("load_params_gguf", (tmp_path / "f").read_bytes()), expected)


@pytest.mark.parametrize("target", ["x86_64", "powerpc"])
def test_the_device_refuses_wild_claims(lab, target):
    with lab.lease(target) as device:
        lib = device.load(crossrig.build(target=target))
        for label, (format, content) in HOSTILE.items():
            with pytest.raises(crossrig.CallError) as raised:
                lib.call(f"load_params_{format}", content)
            assert "memory" not in raised.value.reason, label
            assert "allocate" not in raised.value.reason, label
