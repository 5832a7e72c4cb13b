import pytest

from tests.fuzz import targets

RUNS = 60_000


@pytest.mark.slow
@pytest.mark.parametrize("target", targets.TARGETS)
def test_a_short_seeded_run_finds_nothing(target, tmp_path):
    done = targets.prepare(target, tmp_path)("-seed=1", f"-runs={RUNS}")
    assert done.returncode == 0, done.stderr[-6000:]
    assert targets.executions(done) >= RUNS
