"""The comparison with TVM still runs. Its times are for docs/performance.md, not for a test."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_versus_tvm_measures_every_row_and_resends_nothing():
    small = "--rounds=1", "--mib=2", "--calls=10"
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.versus_tvm", *small],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert len([line for line in done.stdout.splitlines() if "× (" in line]) == 12
    assert "second uploads: 0 bytes" in done.stdout
