"""Faults that random values hide are caught, and a call that does nothing is no pass."""

from pathlib import Path

import pytest

from tests.functions.support import check

SOURCE = Path(__file__).with_name("hidden.c")
CALLS = {
    "compare": "a[n], b[n], n",
    "is_ascii": "a[n], n",
    "is_sorted": "a[n], n",
    "inverse_rms": "a[n], n",
    "floored_maximum": "a[n], n",
    "remembers": "x",
    "refuses": "inout(x[n]), n",
}


@pytest.mark.slow
def test_faults_that_random_values_hide(lab):
    tables = [
        {"call": f"{name}({arguments})", "reference": f"{name}_ok", "extremes": False}
        for name, arguments in CALLS.items()
    ]
    results = check(lab, "x86_64", SOURCE, *tables)
    notes = {name: " ".join(each.notes) for each in results.findings for name in each.functions}
    assert set(notes) == set(CALLS) - {"refuses"}
    assert "shows it without crossrig" in notes["compare"]
    assert "earlier calls matter" in notes["remembers"]
    assert "shows it without crossrig" not in notes["remembers"]
    assert "refuses changed no buffer" in str(results.gaps)
