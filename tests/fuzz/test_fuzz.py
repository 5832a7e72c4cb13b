import pytest

from tests.fuzz import targets


@pytest.mark.slow
@pytest.mark.parametrize("target", targets.TARGETS)
@pytest.mark.parametrize("runs", [10_000, pytest.param(60_000, marks=pytest.mark.exhaustive)])
def test_a_short_seeded_run_finds_nothing(target, runs, tmp_path):
    done = targets.prepare(target, tmp_path)("-seed=1", f"-runs={runs}")
    assert done.returncode == 0, done.stderr[-6000:]
    assert targets.executions(done) >= runs
