"""Other work on the machine does not use up the time for experiments."""

from types import SimpleNamespace

import pytest

from crossrig.diagnosis.experiments import trials
from crossrig.diagnosis.experiments.trials import Attempt, Budget, OutOfTime


@pytest.fixture
def machine(monkeypatch):
    state = SimpleNamespace(now=0.0, load=0.0)
    system = SimpleNamespace(getloadavg=lambda: (state.load, 0, 0), cpu_count=lambda: 2)
    monkeypatch.setattr(trials, "time", SimpleNamespace(monotonic=lambda: state.now))
    monkeypatch.setattr(trials, "os", system)
    return state


@pytest.mark.parametrize(("load", "seconds"), [(0, 10), (2, 10), (6, 30), (200, 50)])
def test_the_budget_lasts_longer_under_load_up_to_a_limit(machine, load, seconds):
    machine.load = load
    budget = Budget(10)
    machine.now = seconds - 1
    budget.check()
    machine.now = seconds + 1
    with pytest.raises(OutOfTime):
        budget.check()


def test_load_that_comes_later_counts_from_then_on(machine):
    budget = Budget(10)
    machine.now = 5
    assert budget.seconds_left == 5
    machine.now, machine.load = 9, 8
    assert budget.seconds_left == 16


def test_a_forced_run_gets_longer_under_load(machine):
    idle = Attempt(True).patience
    machine.load = 8
    assert Attempt(True).patience == 4 * idle
