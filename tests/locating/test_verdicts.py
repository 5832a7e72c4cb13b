"""Each kind of experiment reaches its verdict on a real build."""

from pathlib import Path

import pytest

from tests.functions.support import check
from tests.locating.test_functions import by_function, marked_line

SOURCE = Path(__file__).with_name("verdicts.c")
BETWEEN_CPUS = {
    "fused": "fused-multiply-add",
    "wide_shift": "undefined-shift-out-of-range",
    "float_cast": "float-to-int",
    "turns_negative": "word-size",
}
# The cause, and what the function should add to its byte.
ON_ONE_CPU = {
    "vectorised": ("vectorised", 64),
    "overflows": ("signed-overflow", 0),
    "unset_heap": ("uninitialised", 0),
    "evaluation_order": ("compiler", 1),
    "one_optimiser": ("optimised", 0),
}
pytestmark = pytest.mark.slow


def went_with(finding):
    return [each["change"] for each in finding.experiments if each["failure_went"]]


@pytest.fixture(scope="module")
def between_cpus(lab):
    tables = [{"call": f"{name}(byte[1])"} for name in BETWEEN_CPUS]
    return by_function(check(lab, ["x86_64", "aarch64", "armv7"], SOURCE, *tables, explain=300))


@pytest.fixture(scope="module")
def on_one_cpu(lab):
    def adding(number):
        return lambda byte: int(byte[0]) + number

    tables = [
        {"call": f"{name}(byte[1])", "reference": adding(number)}
        for name, (_, number) in ON_ONE_CPU.items()
    ]
    return by_function(check(lab, "x86_64", SOURCE, *tables, explain=300))


@pytest.mark.parametrize("name", BETWEEN_CPUS)
def test_a_difference_between_cpus_is_proved_at_its_line(between_cpus, name):
    finding = between_cpus[name]
    assert (finding.cause, bool(finding.proof)) == (BETWEEN_CPUS[name], True), finding.experiments
    assert finding.location["line"] == marked_line(SOURCE, name)


@pytest.mark.parametrize("name", ["wide_shift", "float_cast"])
def test_the_judge_is_no_more_right_where_c_defines_no_answer(between_cpus, name):
    assert "C defines no answer here, so x86_64's is no more right." in between_cpus[name].notes


@pytest.mark.parametrize("name", ON_ONE_CPU)
def test_a_flag_proves_its_cause(on_one_cpu, name):
    finding = on_one_cpu[name]
    assert (finding.cause, bool(finding.proof)) == (ON_ONE_CPU[name][0], True), finding.experiments
    line = None if name == "evaluation_order" else marked_line(SOURCE, name)
    assert (finding.location and finding.location["line"]) == line


def test_a_flag_is_bisected_to_the_function_that_needs_it(on_one_cpu):
    assert "no vectorising for add_one alone" in went_with(on_one_cpu["vectorised"])


def test_only_a_failure_with_no_undefined_behaviour_points_at_the_compiler(on_one_cpu):
    pointing = {
        name: note
        for name, finding in on_one_cpu.items()
        for note in finding.notes
        if "points at the compiler" in note
    }
    assert set(pointing) == {"evaluation_order", "one_optimiser"}
    assert pointing["one_optimiser"].startswith("The failure needs the optimiser of")
