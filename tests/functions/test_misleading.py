"""A cause is named only on evidence. `unknown` is better than a wrong one."""

from pathlib import Path

import pytest

from tests.functions.support import by_function, check

SOURCE = Path(__file__).with_name("misleading.c")
MAP, ONE = "x[n], y[n], n", "x[n], n"
CALLS = {
    "short_constant": MAP,
    "small_offset": MAP,
    "through_float": MAP,
    "drops_a_flag": MAP,
    "wrong_clamp": MAP,
    "wrong_first": MAP,
    "wrong_absolute": MAP,
    "wrong_maximum": ONE,
    "wrong_diagonal": "x[m, n], y[m, n], m, n",
    "wrong_sign": MAP,
    "wrong_name": ONE,
}


@pytest.mark.slow
def test_a_fault_with_no_name_is_not_given_one(lab):
    tables = [
        {"call": f"{name}({arguments})", "reference": f"{name}_ok", "sizes": {"n": [0, 40]}}
        for name, arguments in CALLS.items()
    ]
    found = by_function(check(lab, "x86_64", SOURCE, *tables))
    expected = dict.fromkeys(CALLS, "unknown") | {"through_float": "lost-precision"}
    assert {name: each.cause for name, each in found.items()} == expected
