"""Views, mixed dtypes, `astype` and the rules of alignment, on one library and its faults."""

from pathlib import Path

import pytest

from crossrig.cases.dialect import Dialect
from crossrig.cases.suite import Job
from crossrig.check.dialect_settings import apply_flags
from crossrig.diagnosis.playing import play
from crossrig.diagnosis.replay import load_replay
from crossrig.subjects.settings import subject_artifact
from tests.checking import check_parts
from tests.support import sampled

SOURCE = str(Path(__file__).with_name("kernels.c"))
VIEWS, MIXED = ["strides=true"], ["promotion=numpy"]

# The fault: its dialect, the dtype and the device that show it, and its cause.
# A cause of None says that it is caught, but that only its symptom is named.
FAULTS = {
    "strides_ignored": (VIEWS, "float32", "x86_64", "strides-ignored"),
    "last_stride_one": (VIEWS, "float32", "x86_64", "strides-ignored"),
    "rows_from_shape": (VIEWS, "int32", "x86_64", "strides-ignored"),
    "offset_ignored": (VIEWS, "float64", "x86_64", "byte-offset-misread"),
    "stride_magnitude": (VIEWS, "float32", "x86_64", "negative-stride"),
    "zero_is_dense": (VIEWS, "int8", "x86_64", "zero-stride"),
    "unit_axis_stride": (VIEWS, "float32", "x86_64", "unit-axis-stride"),
    "short_stride": (VIEWS, "float32", "x86_64", None),
    "meets_in_first": (MIXED, "float32", "x86_64", "wrong-promotion"),
    "second_as_first": (MIXED, "int32", "x86_64", "operand-dtype-ignored"),
    "int_keeps_float": (MIXED, "int64", "x86_64", "wrong-dtype"),
    "half_ordinary": ([], "float16", "x86_64", "float16-special-values"),
    "half_truncates": ([], "float32", "x86_64", "rounded-toward-zero"),
    "half_ties_away": ([], "float32", "x86_64", "wrong-rounding"),
    "half_flushes": ([], "float32", "x86_64", "flushed-to-zero"),
    "half_loses_nan": ([], "float32", "x86_64", None),
    "half_double_rounding": ([], "float64", "x86_64", "lost-precision"),
    "through_double": ([], "int64", "x86_64", "lost-precision"),
    "through_int": ([], "float64", "x86_64", "truncated-to-32-bits"),
    "floors": ([], "float32", "x86_64", "wrong-rounding"),
    "saturates": ([], "int32", "x86_64", "saturated"),
    "bool_drops_fraction": ([], "float32", "x86_64", "truth-truncated"),
    "plain_char": ([], "int8", "aarch64", "unsigned-char"),
}


def check(lab, device, parts, dialect, *cflags, seed=0):
    dialect = apply_flags(Dialect(), dialect)
    job = Job(subjects=(SOURCE,), cflags=cflags, dialect=dialect, seed=seed)
    return check_parts(lab, device, job, "broadcast", parts)


@pytest.mark.parametrize("seed", sampled(range(20), 1))
def test_the_library_passes(lab, seed):
    device, dtype = [("powerpc", "float32"), ("x86_64", "int64"), ("armv7", "float16")][seed % 3]
    results = check(lab, device, [dtype], VIEWS + MIXED, seed=seed)
    assert (results.verdict, results.findings) == ("pass", [])
    passed = " ".join(
        record.case for _, _, record in results.records() if record.status == "passed"
    )
    for words in ("/sliced/", "/transposed/", "/reversed/", "/stride 0/", "/offset/", "/to_int8/"):
        assert words in passed
    assert f"less/{dtype}/mixed dtypes/float64/" in passed


@pytest.mark.parametrize(
    "fault", sampled(list(FAULTS), 3, always=["strides_ignored", "half_loses_nan"])
)
def test_a_planted_fault_is_found_with_its_cause(lab, tmp_path, fault):
    dialect, dtype, device, cause = FAULTS[fault]
    only = "-DNO_ASTYPE" if dialect else "-DONLY_ASTYPE"
    results = check(lab, device, [dtype], dialect, f"-DFAULT={fault}", only)
    first = results.findings[0]
    assert first.cause == (cause or first.cause), [(f.cause, f.count) for f in results.findings]
    assert first.example["shrunk"] or dialect != VIEWS
    assert ("strides [" in first.example["call"]) == (dialect == VIEWS)
    (tmp_path / "replay.json").write_text(first.replay)
    replay = load_replay(tmp_path / "replay.json")
    with lab.lease(device) as leased:
        lib = leased.load(subject_artifact(replay.job, leased.target))
        assert play(lib, replay.calls).status == "failed"


@pytest.mark.parametrize(
    ("rule", "given", "line"),
    [
        ("outer", [], 'broadcast = "outer"'),
        ("same_rank", [], 'broadcast = "same-rank"'),
        ("either_end", [], 'broadcast = "same-rank"'),
        ("torch", MIXED, 'promotion = "torch"'),
    ],
)
def test_another_rule_is_offered_as_a_line_under_which_it_passes(lab, rule, given, line):
    flags = f"-DRULE={rule}", "-DNO_ASTYPE"
    given = [*given, "dtypes=int32,float32,float64", "max_elements=5000"]
    findings = check(lab, "x86_64", ["float32"], given, *flags).findings
    assert line in findings[0].dialect
    assert {offered for finding in findings for offered in finding.dialect[1:]} == {line}
    given += [line, *VIEWS]
    results = check(lab, "x86_64", ["float32"], given, *flags)
    assert (results.verdict, results.findings) == ("pass", [])
    if "same-rank" not in line:  # That rule is NumPy's, for fewer shapes.
        assert check(lab, "x86_64", ["float32"], given, "-DNO_ASTYPE").verdict == "fail"
