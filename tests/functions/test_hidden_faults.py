"""Faults that random values hide are caught, and a call that does nothing is no pass."""

from pathlib import Path

import numpy as np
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
        | ({"sizes": {"n": [1, 70]}} if "[n]" in arguments else {})
        for name, arguments in CALLS.items()
    ]
    results = check(lab, "x86_64", SOURCE, *tables)
    notes = {name: " ".join(each.notes) for each in results.findings for name in each.functions}
    assert set(notes) == set(CALLS) - {"refuses"}
    assert "shows it without crossrig" in notes["compare"]
    assert "earlier calls matter" in notes["remembers"]
    assert "shows it without crossrig" not in notes["remembers"]
    assert "refuses changed no buffer" in str(results.gaps)


def spectrum(x):
    return np.fft.fft(x.astype(float)).view(float)


def too_large(x):
    return 2**40, x


def masked(x):
    return np.ma.masked, x


@pytest.mark.slow
def test_outputs_that_a_reference_makes_zero_or_leaves_open(lab):
    keys = {"reference": spectrum, "sizes": {"n": [1, 6]}}
    tables = [{"call": f"{name}(x[n], y[2 * n], n)", **keys} for name in ("dft", "leaky_dft")]
    tables += [
        {"call": "copies(x[1], y[1])", "name": each.__name__, "reference": each}
        for each in (too_large, masked)
    ]
    results = check(lab, "x86_64", SOURCE, *tables)
    assert {name for each in results.findings for name in each.functions} == {"leaky_dft"}
    assert "the reference of too_large never gives" in str(results.gaps)
    assert "of masked" not in str(results.gaps)
