"""What a subject that hangs costs a worker. The devices are stand-ins, so nothing waits."""

from types import SimpleNamespace

import numpy as np

from crossrig.cases.case import Case, Survives
from crossrig.cases.crash_budget import crash_budget_for
from crossrig.cases.suite import Job
from crossrig.core.errors import Timeout

CASES = [
    Case(f"{op}/{category}/{n}", op, (np.zeros(1),), Survives(), "float64", category)
    for op in "abcdefghij"
    for category in "klmnopqrst"
    for n in range(5)
]


class Hanging:
    """A library in which some ops never return. It adds up the time that they would take."""

    artifact = SimpleNamespace(digest="", files=())

    def __init__(self, device, ops):
        self.device, self.ops, self.seconds = SimpleNamespace(name=device), ops, 0

    def options(self, timeout):
        self.timeout = timeout
        return self

    def replies(self, calls):
        for op, _ in calls:
            self.seconds += self.timeout * (op in self.ops)
            yield SimpleNamespace(error=Timeout("hung") if op in self.ops else None)


def run(job, lib):
    budget = crash_budget_for(job, lib)
    assert len(budget.probe(lib, CASES)) == len(CASES)
    return {case: answer for case, answer in budget.answers(lib, CASES) if answer}


def test_five_devices_that_always_hang_cost_under_a_minute_and_each_has_a_failure():
    job = Job(subjects=("always",))
    libs = [Hanging(str(number), "abcdefghij") for number in range(5)]
    assert all(run(job, lib) for lib in libs)
    assert sum(lib.seconds for lib in libs) < 60


def test_a_hang_in_one_op_costs_no_other_op_or_device_a_case():
    job = Job(subjects=("one op",))
    for number in range(5):
        judged = run(job, Hanging(str(number), "c"))
        assert {case for case in CASES if case.function != "c"} < set(judged)
    assert len(run(job, Hanging("sound", ""))) == len(CASES)
