"""Prototypes, keys, and `crossrig.Function`."""

import re
import subprocess
import tomllib
from pathlib import Path

import numpy as np
import pytest

import crossrig
from crossrig.subjects.functions.spec import function_spec
from tests.functions import faults
from tests.functions.support import check

SHAPES = Path(__file__).with_name("shapes.c")
CHAIN = "start(7); pack(x[n], uint32(q[n // BLOCK]), n); unpack(q, y[n], n)"


@pytest.mark.slow
def test_structs_enums_halves_and_chains_agree_across_layouts(lab):
    calls = "grow(in[1], how, by)", "negate_halves(x[n], y[n], n)", CHAIN
    results = check(lab, ["x86_64", "powerpc"], SHAPES, *calls)
    assert results.verdict == "pass", (results.findings, results.gaps)
    assert list(results.tested()) == ["grow", "negate_halves", "start+pack+unpack"]


def test_a_function_is_called_with_given_arrays(lab):
    grow = crossrig.Function("grow(in[1], SUBTRACT, by)", SHAPES)
    given = {"tag": [65], "count": [-9], "weights": [[1.5, 2, 3]]}
    given |= {f"corners[{i}].{axis}": [10 + i] for i in (0, 1) for axis in "xy"}
    with lab.lease("powerpc") as device:
        out = grow(device, in_=given, by=4)
        assert (out["tag"], out["count"], out["corners[1].y"]) == (65, -4, 7)
        assert out["weights"].tolist() == [1.5, 2, 1.5]
        chain = crossrig.Function(CHAIN, SHAPES)
        assert chain(device, np.arange(8)).tolist() == [7] * 4 + [11] * 4
        with pytest.raises(crossrig.InputError, match="cannot hold"):
            chain(device, [0.5, 1, 2, 300])
        with pytest.raises(crossrig.InputError, match="takes whole numbers"):
            chain(device, [0.5, 1, 2, 3])
        with pytest.raises(crossrig.InputError, match="it takes x"):
            chain(device, z=[1])


def test_allow_missing_does_not_excuse_a_check_with_no_judge(pytester):
    pytester.makepyfile(f"""
        import crossrig, pytest

        @pytest.mark.device("x86_64")
        def test_dot(device):
            crossrig.Function("dot_i8_in_16(a[n], b[n], n)", {str(faults.SOURCE)!r}).check(device)
    """)
    result = pytester.runpytest_subprocess("--crossrig-allow-missing")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*incomplete: *no reference and no other device*"])


def test_a_test_checks_on_the_device_that_it_holds(lab, tmp_path):
    def dot(name, **keys):
        return crossrig.Function(f"{name}(a[n], b[n], n)", faults.SOURCE, **keys)

    with lab.lease("x86_64") as device:
        dot("dot_i8_in_16_ok", reference=faults.dot).check(device)
        with pytest.raises(AssertionError, match=r"wraps round(.|\n)*crossrig replay"):
            dot("dot_i8_in_16", reference=faults.dot).check(device, findings=tmp_path)
        with pytest.raises(crossrig.DeviceUnavailable, match="no reference and no other device"):
            dot("dot_i8_in_16").check(device)
        with pytest.raises(crossrig.InputError, match="given twice"):
            dot("dot_i8_in_16").check(device, device)


def test_cxx_overloads_in_a_prebuilt_library(lab, tmp_path):
    (tmp_path / "k.hpp").write_text(
        "namespace k { float top(const float *x, int n); int top(const int *x, const int &n); }"
    )
    (tmp_path / "k.cc").write_text(
        '#include "k.hpp"\nfloat k::top(const float *x, int n) { return -1; }\n'
        "int k::top(const int *x, const int &n) { return x[n - 1]; }"
    )
    subprocess.run("g++ -c k.cc && ar rc k.a k.o", shell=True, cwd=tmp_path, check=True)
    files = [tmp_path / "k.hpp", tmp_path / "k.a"]
    with lab.lease("x86_64") as device:
        assert crossrig.Function("k::top(int32(x[n]), n)", files)(device, [4, 5, 6]) == 6
        with pytest.raises(crossrig.InputError, match="several overloads"):
            crossrig.Function("k::top(x[n], n)", files)(device, [4])


@pytest.mark.slow
def test_a_crash_comes_with_the_bound_that_would_leave_it_out(lab):
    bounds = {
        "first(x[n], n)": "sizes = { n = { min = 1 } }",
        "in_fours(x[n], n)": "sizes = { n = { multiple_of = 4 } }",
        "gather(table[rows], index[n], y[n], rows, n)": (
            'values = { index = { min = 0, max = "rows - 1" } }'
        ),
    }
    references = [
        lambda x: x[0],
        lambda x: x[0],
        lambda table, index: table.take(index, mode="clip"),
    ]
    for (call, bound), reference in zip(bounds.items(), references, strict=True):
        table = {"call": call, "reference": reference}
        (finding,) = check(lab, "x86_64", SHAPES, table).findings
        assert any(f"`{bound}`" in note for note in finding.notes), finding.notes
        assert check(lab, "x86_64", SHAPES, table | tomllib.loads(bound)).verdict == "pass"


def test_exact_demands_equal_bits(lab):
    devices, call = ["x86_64", "aarch64"], "fused(a, b, c)"
    results = check(lab, devices, SHAPES, call, {"call": call, "name": "bits", "exact": True})
    assert [(each.functions, each.cause) for each in results.findings] == [(["bits"], "last-bits")]


def test_a_comparison_that_shows_nothing_is_incomplete(lab):
    nan = {"call": "fused(a, b, c)", "reference": lambda a: np.nan}
    unread = {"call": "not_const(x[n], 0)", "name": "unread", "reference": "not_const(x[n], 0 * n)"}
    results = check(lab, "x86_64", SHAPES, nan, unread)
    assert results.verdict == "incomplete"
    assert "no finite answer" in results.gaps[0].message
    assert "input(x[...])" in results.gaps[1].message


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        ("first(x[n])", "it has 1 argument, and the function takes 2"),
        ("first(x, n)", "x stands for a pointer"),
        ("first(x[n], n[1])", "its parameter is no pointer"),
        ("first(inout(x[n]), n)", "x is const"),
        ("unpack(q[n], y[n], n)", "Say what q holds"),
        ("grow(s[1], ADD_ALL, 1)", "no whole-number constant"),
        ("prints(s[1])", "variable number"),
    ],
)
def test_a_call_that_does_not_fit_is_shown_with_its_prototype(lab, call, reason):
    with pytest.raises(crossrig.InputError, match=reason) as error:
        check(lab, "x86_64", SHAPES, call)
    assert re.search(rf"call +{re.escape(call)}\n +prototype +\w", str(error.value))


@pytest.mark.parametrize(
    ("table", "reason"),
    [
        ("f(x[__import__('os').getpid()])", "an argument is a name"),
        ('f(x[n], "); abort(); (")', "an argument is a name"),
        ("f(x[n ** n])", "an argument is a name"),
        ("f(const float *x)", "with no types"),
        (f"f({'-' * 50}1)", "over 40 deep"),
        ("f(" + "x, " * 2000 + ")", "characters long"),
        ("{ call = f(x) }", "TOML"),
        ({"call": "f(x)", "size": {}}, "Did you mean 'sizes'"),
        ({"call": "f(x)", "values": {"x": [2, 1]}}, "above its max"),
        ({"call": "f(x)", "reference": "f"}, "proves nothing"),
        ({"call": "f(x)", "tolerance": {"rtol": float("inf")}}, "finite"),
    ],
)
def test_bad_text_is_refused_before_anything_runs(table, reason):
    with pytest.raises(crossrig.InputError, match=reason):
        function_spec(table, Path())
