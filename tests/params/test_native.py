"""A loader that takes paths, and only files in its own byte order, is judged by its own rules."""

import re
from pathlib import Path

import numpy as np
import pytest

import crossrig
from crossrig import save_param_dict
from crossrig.cases.dialect import Dialect
from crossrig.diagnosis.playing import play
from crossrig.diagnosis.replay import load_replay
from tests.checking import outcomes_of
from tests.params.arrays import random_blocks, write_gguf
from tests.params.running import as_subject, check_params
from tests.support import sampled

NATIVE = Path(__file__).with_name("native.c")
DTYPES = ["float32", "float16", "int8", "int64", "Q4_1", "Q4_K", "IQ4_XS", "MXFP4"]
OTHER_DEVICES = ["x86_64", "armv7", "s390x"]
GGUF = ["gguf-little", "gguf-big"]


def dialect(**changes):
    settings = {"dtypes": DTYPES, "max_name_bytes": 63, "max_tensors": 1000} | changes
    made = Dialect("ggml")
    for key, value in settings.items():
        made = made if value is None else made.with_setting(key, value)
    return made


def check(lab, device, *parts, fault="NONE", params=(), **changes):
    subject = as_subject([NATIVE], [f"-DFAULT={fault}"])
    return check_params(lab, device, *parts, dialect=dialect(**changes), params=params, **subject)


@pytest.mark.slow
@pytest.mark.parametrize(
    "device", ["powerpc", *(pytest.param(x, marks=pytest.mark.exhaustive) for x in OTHER_DEVICES)]
)
def test_it_passes_with_no_case_declined(lab, device):
    results = check(lab, device, *GGUF, "gguf-save")
    outcomes = outcomes_of(results)
    assert [each.case for each in outcomes if each.status != "passed"] == []
    assert {each.dtype for each in outcomes} == {*DTYPES, ""}
    order = "big" if device in ("powerpc", "s390x") else "little"
    assert {each.case.split("/")[0] for each in outcomes} == {
        f"gguf-{order}-path",
        "gguf-save-path",
    }
    assert sum("huge-files" in each.case for each in outcomes) == 2
    assert len(outcomes) > 1500


@pytest.mark.slow
@pytest.mark.parametrize("huge", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
def test_a_format_of_one_order_is_written_in_the_devices(lab, huge):
    outcomes = outcomes_of(check(lab, "powerpc", "tvm", max_file_bytes=None if huge else 2**30))
    assert {each.status for each in outcomes} == {"passed"}
    assert sum("huge-files" in each.case for each in outcomes) == 2 * huge
    assert len(outcomes) > 900


def check_float32(lab, part, fault):
    return check(lab, "x86_64", part, fault=fault, dtypes=["float32"], max_rank=1, max_tensors=200)


@pytest.mark.parametrize(
    ("fault", "size"), [("SIZE_IN_INT32", "2-GiB"), ("OFFSET_IN_FLOAT", "-MiB")]
)
def test_a_fault_that_needs_a_large_file_is_caught_in_a_format_without_gaps(lab, fault, size):
    (failed,) = (e for e in outcomes_of(check_float32(lab, "tvm", fault)) if e.status == "failed")
    assert failed.case.startswith("tvm-path/float32/huge-files/")
    assert failed.case.endswith(size)


def test_a_file_that_the_device_could_not_map_may_be_refused(lab):
    settings = {"dtypes": ["float32"], "max_rank": 1, "max_tensors": 200}
    results = check(lab, "mips", "gguf-big", fault="SIZE_IN_INT32", **settings)
    huge = [each.status for each in outcomes_of(results) if "huge-files" in each.case]
    assert (huge, results.verdict) == (["unsupported"] * 2, "pass")


def test_a_loader_that_would_fill_a_tmpfs_gets_no_huge_file(lab):
    results = check_float32(lab, "gguf-little", "FILLS_A_TMPFS")
    assert "would hold all of it in memory" in " ".join(results.devices["x86_64"].notes)
    assert results.verdict == "pass"


def test_a_saver_that_leaves_no_file_has_not_refused_or_declined(lab):
    results = check_float32(lab, "gguf-save", "SAVES_NOTHING")
    assert {each.status for each in outcomes_of(results)} == {"failed"}
    assert [each.cause for each in results.findings] == ["no-file"]


FAULTS = {
    "SIZE_IN_INT32": ("armv7", "huge-file", "huge files"),
    "OFFSET_IN_UINT32": ("x86_64", "huge-file", "huge files"),
    "PADDING_WRAPS": ("x86_64", "accepted-padded-size", "padded size"),
    "SWAPS_K_SCALES": ("powerpc", "scales-not-swapped", "ranks"),
    "SWAPS_PACKED_BYTES": ("powerpc", "block-bytes-swapped", "ranks"),
    "LENGTH_IN_SIZE_T": ("powerpc", "truncated-to-32-bits", "length"),
    "PRODUCT_WRAPS": ("x86_64", "accepted-overflow", "size"),
    "SAVES_A_SIZE_T": ("armv7", "invalid-file", "ranks"),
    "LOW_HALF_FIRST": ("powerpc", "refused", "ranks"),
    "FIXED_ALIGNMENT": ("x86_64", "refused", "dialects"),
    "WRONG_BLOCK_SIZE": ("x86_64", "wrong-shape", "ranks"),
}
ALWAYS = ["SIZE_IN_INT32", "PADDING_WRAPS", "SWAPS_K_SCALES", "LENGTH_IN_SIZE_T"]
ONE_FINDING = list(FAULTS)[:8]


@pytest.mark.slow
@pytest.mark.parametrize("fault", [*ALWAYS, *sampled([f for f in FAULTS if f not in ALWAYS], 2)])
def test_a_planted_fault_is_caught_as_what_it_is(lab, tmp_path, fault):
    device, cause, category = FAULTS[fault]
    parts = ["gguf-save"] if "SAVES" in fault else GGUF
    few = ["float32", *DTYPES[4:]] if "SWAPS" in fault or "BLOCK" in fault else ["float32"]
    found = check(lab, device, *parts, fault=fault, dtypes=few).findings
    assert len(found) == 1 or fault not in ONE_FINDING, [each.title for each in found]
    finding = next(each for each in found if each.cause.startswith(cause))
    assert category in finding.classes
    (tmp_path / "replay.json").write_text(finding.replay)
    calls = load_replay(tmp_path / "replay.json").calls
    with lab.lease(device) as leased:
        for flag, status in {fault: "failed", "NONE": "passed"}.items():
            built = crossrig.build([NATIVE], target=leased.target, cflags=[f"-DFAULT={flag}"])
            assert play(leased.load(built), calls)[0] == status


@pytest.mark.slow
@pytest.mark.parametrize(
    ("part", "change", "line"),
    [
        ("gguf-save", {"max_name_bytes": None}, "max_name_bytes = 63"),
        ("gguf-little", {"keeps_rank": True}, "keeps_rank = false"),
        ("gguf-little", {"empty_tensors": True}, "empty_tensors = false"),
    ],
)
def test_a_finding_has_the_line_that_the_dialect_lacks(lab, part, change, line):
    found = check(lab, "x86_64", part, dtypes=["float32"], **change).findings
    assert found[0].dialect == ["[tool.crossrig.dialect]", line]


def test_an_error_at_rank_5_does_not_make_a_declined_type_look_offered(lab):
    results = check(lab, "x86_64", "gguf-little", dtypes=["float32", "Q8_0"], max_rank=8)
    lacking = [each for each in outcomes_of(results) if each.dtype == "Q8_0"]
    assert {(e.status, e.case.split("/")[2]) for e in lacking} == {("unsupported", "ranks")}
    assert results.verdict == "pass"


@pytest.mark.slow
def test_an_unaligned_access_that_every_file_meets_is_shown_once_for_each_dtype(lab):
    results = check(lab, "armv7", "alignment", fault="UNALIGNED_STATE", dtypes=["float32", "int8"])
    loads = [each for each in outcomes_of(results) if each.function == "load_params_gguf_path"]
    assert [(e.dtype, e.status) for e in loads] == [("float32", "failed"), ("int8", "failed")]
    assert "unaligned access" in results.findings[0].title
    assert "for any dtype" in " ".join(results.devices["armv7"].notes)


def test_a_bound_on_elements_shrinks_the_cases_and_loses_no_class(lab):
    outcomes = outcomes_of(check(lab, "x86_64", "gguf-little", dtypes=DTYPES[:1], max_elements=2))
    assert {each.status for each in outcomes} == {"passed"}
    for word in ("ranks/1x", "special-values", "names", "tensor-counts", "dialects", "cut"):
        assert any(word in each.case for each in outcomes), word


@pytest.mark.parametrize("fault", ["NONE", "SWAPS_K_SCALES"])
def test_the_users_file_is_converted_for_the_device(lab, tmp_path, fault):
    quantised = {kind: random_blocks(kind, 500, 3) for kind in ("Q4_1", "Q4_K", "IQ4_XS", "Q5_0")}
    write_gguf(tmp_path / "f.gguf", {"w": np.arange(6, dtype="f4")}, quantised, "LITTLE")
    results = check(lab, "powerpc", "file-0-0", fault=fault, params=(str(tmp_path / "f.gguf"),))
    passed = {each.dtype for each in outcomes_of(results) if each.status == "passed"}
    spoiled = {"Q4_K", "IQ4_XS"} if fault != "NONE" else set()
    assert passed == {"float32", *quantised} - spoiled
    assert [each.cause for each in results.findings] == ["scales-not-swapped"] * bool(spoiled)
    notes = " ".join(results.devices["powerpc"].notes)
    assert re.search("converted to big-endian.*Q5_0, with no big-endian form", notes)


def test_the_users_file_joins_the_finding_that_asks_for_native_files(lab, tmp_path):
    write_gguf(path := tmp_path / "f.gguf", {"w": np.arange(6, dtype="f4")}, {}, "BIG")
    settings = {"dtypes": ["float32"], "file_byte_order": "standard", "params": (str(path),)}
    (finding,) = check(lab, "x86_64", "file-0-0", "gguf-big", **settings).findings
    assert finding.cause == "own-order-only"
    assert {str(path), "ranks"} <= finding.classes.keys()
    assert finding.dialect[1:] == ['file_byte_order = "native"']


def test_a_tensor_outside_the_dialect_is_not_sent_and_not_passed(lab, tmp_path):
    path = tmp_path / "f.params"
    path.write_bytes(save_param_dict({"w": np.arange(3), "empty": np.zeros(0, "f4")}))
    results = check(lab, "powerpc", "file-0-0", params=(str(path),))
    assert [each.status for each in outcomes_of(results)] == ["passed", "unsupported"]
    assert "does not support 1 of 2 tensors" in results.gaps[0].message
