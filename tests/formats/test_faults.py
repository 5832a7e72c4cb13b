"""Three formats of different designs: each passes, and each planted fault gets its true cause."""

from pathlib import Path

import pytest

from crossrig.cases.suite import Job
from crossrig.suites.params.exchange import pairs, running
from tests.checking import check_parts
from tests.support import sampled

HERE = Path(__file__).parent
SOURCES = tuple(str(HERE / f"{name}.c") for name in ("records", "marked", "runs"))
CORRECT = ["records_correct", "marked_correct", "runs_correct"]

# The fault: the device beside x86_64 that shows it, its cause, and words of the finding.
# A cause of None says that it is caught, but that only its symptom is named.
FAULTS = {
    "records_native_values": ("powerpc", "saves-own-order", "wrong in the same way"),
    "records_native_header": ("powerpc", "saves-own-order", "at offset 4: it has 00 00 00 01"),
    "records_saver_native_values": ("powerpc", "saves-own-order", "The saver is wrong"),
    "records_saver_native_count": ("powerpc", "saves-own-order", "The saver is wrong"),
    "records_saver_skips_int16": ("powerpc", "saves-own-order", "The saver is wrong"),
    "records_saver_swaps_input": ("powerpc", "input-changed", ""),
    "records_loader_native_values": ("powerpc", "not-swapped", "The loader is wrong"),
    "records_loader_native_count": ("powerpc64 aarch64", "header-in-host-order", "loader is wrong"),
    "records_loader_complex_whole": ("powerpc", "wrong-swap-unit", "The loader is wrong"),
    "records_short_dimension": ("", None, ""),
    "records_long_dimensions": ("armv7", "saves-long-field", "wrong in the same way"),
    "records_size_t_count": ("armv7", "saves-long-field", "wrong in the same way"),
    "records_struct_padding": ("i686 armv7", "saves-padding", "wrong in the same way"),
    "records_char_checksum": ("aarch64", "saves-plain-char", "wrong in the same way"),
    "records_short_names": ("", "wrong-outputs", "max_name_bytes = 31"),
    "records_unchecked_name": ("", "out-of-bounds", ""),
    "marked_unwritten_reserved": ("", "saves-uninitialised", "still hold the runner's fill"),
    "marked_declines_on_big_endian": ("powerpc", "refused", "The loader is wrong"),
    "marked_swaps_halves": ("powerpc", "wrong-swap-unit", ""),
    "marked_unchecked_size": ("", "out-of-bounds", ""),
    "runs_packs_native_bytes": ("powerpc", "saves-own-order", "wrong in the same way"),
    "runs_short_index": ("", None, ""),
    "runs_unchecked_run": ("", "out-of-bounds", ""),
}


@pytest.fixture
def check(lab, monkeypatch):
    """Runs the exchange for some of the formats that the one build exports."""

    def run(formats, devices, **job):
        def chosen(*args):
            return [pair for pair in pairs.pairs_in(*args) if pair.format in formats]

        monkeypatch.setattr(running, "pairs_in", chosen)
        job = Job(subjects=SOURCES, **job)
        return check_parts(lab, ["x86_64", *devices.split()], job, "params", ["exchange"])

    return run


@pytest.mark.parametrize("seed", sampled(range(20), 1))
def test_the_correct_formats_pass(check, seed):
    results = check(CORRECT, "powerpc", seed=seed)
    assert (results.verdict, results.failures) == ("pass", [])
    notes = "\n".join(results.devices["powerpc"].notes)
    assert "records_correct takes float32, int16, complex64; rank 0, 1, 2, 3; " in notes
    assert "marked_correct takes float64; rank 2; tensors in a file: 2; no names" in notes
    cases = {record.case for name, _, record in results.records() if name == "x86_64"}
    # A file that both wrote is loaded once, and one that differs travels.
    assert {case.partition("-")[0] for case in cases if "from-powerpc" in case} == {
        "marked_correct"
    }
    assert {case.partition("-")[0] for case in cases if "/cut/" in case} == set(CORRECT)


@pytest.mark.parametrize("fault", sampled(list(FAULTS), 5))
def test_a_planted_fault_is_found_with_its_cause(check, fault):
    devices, cause, words = FAULTS[fault]
    results = check([fault], devices)
    first = results.findings[0]
    said = "\n".join([*first.notes, *first.dialect])
    assert (results.verdict, first.cause) == ("fail", cause or first.cause), results.findings
    assert words in said
    assert first.replay
    if first.cause.startswith("saves-"):
        assert {finding.cause for finding in results.findings} == {first.cause}
        assert first.saved_on
        assert "FAILS" in "".join(first.matrix)
