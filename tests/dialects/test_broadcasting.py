"""A library with narrow rules passes under its dialect, and faults in it are still caught."""

import tomllib
from collections import Counter
from pathlib import Path

import pytest

from crossrig.cases.dialect import Dialect
from crossrig.cases.suite import Job
from crossrig.check.dialect_settings import apply_flags, apply_table
from tests.checking import check_parts, outcomes_of
from tests.subjects.support import check
from tests.support import sampled
from tests.verdict.subjects import SAME_SHAPES, evasive

pytestmark = pytest.mark.slow

LIBRARY = Path(__file__).with_name("narrow_library.c")
OWN_WAYS = (
    "dtypes=float32,int16",
    "lib_div.op=truncate_divide",
    "remainder.op=fmod",
    "division_by_zero=unspecified",
)
PARTS = ["float32", "int16"]
TILES = "(m[{0}] != 1 && m[{0}] != n[{0}])".format
ANY_TILED = f"({' || '.join(map(TILES, range(4)))})"

# The rule, the place, the faulty statement, and whether only tiling shows it.
FAULTS = {
    **{
        f"axis {k} is not tiled": ("repeat", "axes", f"if {TILES(k)} j[{k}] = 0;", True)
        for k in range(4)
    },
    "each element is repeated": ("repeat", "axes", "j[0] = i[0] / (n[0] / m[0]);", True),
    "the last row is held": ("repeat", "axes", "j[1] = i[1] < m[1] ? i[1] : m[1] - 1;", True),
    "only two tiles": ("repeat", "axes", "if (i[0] >= 2 * m[0]) j[0] = 0;", True),
    "a mask for a modulus": ("repeat", "axes", f"if {TILES(0)} j[0] = i[0] & (m[0] - 1);", True),
    "a tile's tail": (
        "repeat",
        "axes",
        "if (m[0] > 16 && i[0] >= m[0] && j[0] >= m[0] / 8 * 8) j[0] = 0;",
        True,
    ),
    "a tile's 16-bit index": ("repeat", "axes", f"if {TILES(0)} j[0] = (uint16_t)j[0];", True),
    "a count of tiles in a byte": ("repeat", "axes", "if (i[0] / m[0] > 255) j[0] = 0;", True),
    "two axes tiled at once": ("repeat", "axes", f"if ({TILES(1)} && {TILES(3)}) j[3] = 0;", True),
    "tiled end to end": (
        "repeat",
        "index",
        f"if {ANY_TILED} from = at % (m[0] * m[1] * m[2] * m[3]);",
        True,
    ),
    "NaN lost when tiled": (
        "repeat",
        "floats",
        f"if (op == 'M' && x != x && {ANY_TILED}) x = y;",
        True,
    ),
    "exchanged when tiled": (
        "repeat",
        "integers",
        f"if (op == '-' && {TILES(2)}) x = -x, y = -y;",
        True,
    ),
    "a row is not stretched": ("repeat", "index", "if (m[1] == 1 && m[2] > 1) from = j[0];", False),
    "a scalar is exchanged": (
        "second-to-first",
        "floats",
        "if (op == '-' && !in[1].ndim) x = -x, y = -y;",
        False,
    ),
    "a column is misread": (
        "second-to-first",
        "index",
        "if (m[0] == 1 && n[0] == 17) from = 0;",
        False,
    ),
    "rank 4 is misread": (
        "second-to-first",
        "index",
        "if (m[3] > 1 && m[2] < n[2]) from = j[0];",
        False,
    ),
    "a 16-bit index": ("second-to-first", "index", "from = (uint16_t)from;", False),
    "division rounds down": (
        "second-to-first",
        "integers",
        "if (op == '/' && x < 0 && x > -99) x--;",
        False,
    ),
    "a lost tail": ("none", "before", "if (total > 16) total -= total % 4;", False),
    "subnormals are flushed": (
        "none",
        "floats",
        "if (fabsf(y) < 1e-38f) y = copysignf(0, y);",
        False,
    ),
    "NaN is lost": ("none", "floats", "if (op == 'M' && y != y) y = x;", False),
    "the last plane": ("none", "index", "if (i[3] == 2) from = 0;", False),
}


def job_for(rule, source=LIBRARY, dialect=None):
    dialect = apply_flags(Dialect(), dialect or ("ggml", f"broadcast={rule}", *OWN_WAYS))
    flag = f"-DRULE={rule.upper().replace('-', '_')}"
    return Job(subjects=(str(source),), cflags=(flag,), dialect=dialect)


@pytest.mark.parametrize(
    ("rule", "device"),
    [("none", "powerpc"), ("second-to-first", "x86_64"), ("repeat", "x86_64")],
)
def test_a_correct_library_passes_with_no_case_declined(lab, rule, device):
    results = check_parts(lab, device, job_for(rule), "broadcast", [*PARTS, "pairs-16"])
    outcomes = outcomes_of(results)
    assert [each for each in outcomes if each.status != "passed"][:3] == []
    assert [case for case, n in Counter(each.case for each in outcomes).items() if n > 1] == []
    assert (results.verdict, len(outcomes) > 1500) == ("pass", True)
    exports = "lib_div", "maximum", "remainder", "subtract"
    assert results.tested() == {name: ["int16", "float32"] for name in exports}


@pytest.mark.parametrize("name", sampled(FAULTS, 2, always=["only two tiles"]))
def test_a_fault_is_caught(lab, tmp_path, name):
    rule, place, statement, only_tiled = FAULTS[name]
    source = tmp_path / "faulty.c"
    source.write_text(LIBRARY.read_text().replace(f"/* FAULT {place} */", statement))
    found = check_parts(lab, "x86_64", job_for(rule, source), "broadcast", PARTS).findings
    assert found
    assert "undiagnosed" not in {each.cause for each in found}
    assert all(each.replay for each in found)
    if only_tiled:
        untiled = job_for(rule, source, ("ggml", "broadcast=second-to-first", *OWN_WAYS))
        assert check_parts(lab, "x86_64", untiled, "broadcast", PARTS).verdict == "pass"


@pytest.mark.parametrize("rule", sampled(["none", "second-to-first", "repeat"], 0, ["repeat"]))
def test_the_lines_that_findings_offer_lead_to_the_librarys_dialect(lab, tmp_path, rule):
    """This copy returns an error where the library aborts, so that no case is given up."""
    source = tmp_path / "polite.c"
    text = LIBRARY.read_text().replace("if (!holds) abort();", "broken |= !holds;")
    text = text.replace("static void require", "static int broken;\nstatic void require")
    text = text.replace("  int floats =", "  broken = 0;\n  int floats =")
    text = text.replace("require(n[axis] > 0);", "require(n[axis] > 0);\nn[axis] += !n[axis];")
    text = text.replace(
        "  int lost = 0;", 'if (broken) return crossrig_error(call, "no");\nint lost = 0;'
    )
    source.write_text(text.replace("EXPORT(lib_div, '/')", "").replace("EXPORT(maximum, 'M')", ""))
    job = job_for(rule, source, ["dtypes=float32"])
    for _ in range(2):
        for finding in check_parts(lab, "x86_64", job, "broadcast", ["float32"]).findings:
            lines = "\n".join(finding.dialect or ["[tool.crossrig.dialect]"])
            table = tomllib.loads(lines)["tool"]["crossrig"]["dialect"]
            job = Job(**vars(job) | {"dialect": apply_table(job.dialect, table, source, lines)})
    assert check_parts(lab, "x86_64", job, "broadcast", ["float32"]).verdict == "pass"
    rules = job.dialect.rules("remainder")
    assert (rules.broadcast, rules.op, rules.keeps_rank) == (rule, "fmod", False)
    assert (rules.max_rank, rules.empty_tensors) == (4, False)


@pytest.mark.parametrize(
    "how", ["if (rank == 5 && total > 40) abort()", "if (a->ndim != b->ndim) error = 1"]
)
def test_no_dialect_is_offered_for_a_plain_bug(cli, tmp_path, how):
    _, report = check(cli, tmp_path, *evasive(how), "--suite=broadcast")
    assert [each["dialect"] for each in report["findings"]] == [[]]


def test_every_report_states_the_dialect_from_settings_and_flags(cli, tmp_path):
    (tmp_path / "pyproject.toml").write_text(
        '[tool.crossrig.dialect]\nbroadcast = "none"\nmax_rank = 2\n'
    )
    reports = "--html=r.html", "--markdown=r.md", "--junit=r.xml"
    flags = "--suite=broadcast", "--dialect=max_rank=3", *reports
    done, report = check(cli, tmp_path, *evasive(SAME_SHAPES), *flags)
    assert done.returncode == 0, done.stdout
    assert report["dialect"] == {
        "preset": "numpy",
        "broadcast": "none",
        "max_rank": 3,
        "exports": {},
    }
    for text in (done.stdout, *((tmp_path / r.partition("=")[2]).read_text() for r in reports)):
        assert "max_rank = 3" in text


def test_a_tiled_finding_replays(cli, tmp_path):
    _, place, statement, _ = FAULTS["only two tiles"]
    (tmp_path / "a.c").write_text(LIBRARY.read_text().replace(f"/* FAULT {place} */", statement))
    dialect = [f"--dialect={each}" for each in ("ggml", *OWN_WAYS, "dtypes=float32")]
    flags = "--subject=a.c", "--cflags=-DRULE=REPEAT", "--suite=broadcast"
    path = check(cli, tmp_path, *flags, *dialect)[1]["findings"][0]["replay"]
    assert cli("replay", path, cwd=tmp_path).returncode == 1
    assert cli("replay", path, "--subject", LIBRARY, cwd=tmp_path).returncode == 0


@pytest.mark.parametrize(
    ("how", "setting", "verdicts"),
    [
        (
            "if (total && *(float *)a->data != *(float *)a->data) abort()",
            "nan=unspecified",
            "fail pass",
        ),
        ("if (total > 500) abort()", "max_elements=500", "fail pass"),
    ],
)
def test_a_setting_leaves_out_what_it_names(cli, tmp_path, how, setting, verdicts):
    flags = *evasive(how), "--suite=broadcast", "--dialect=dtypes=float32"
    runs = (check(cli, tmp_path, *flags, *more) for more in ((), [f"--dialect={setting}"]))
    assert [report["verdict"] for _, report in runs] == verdicts.split()


@pytest.mark.parametrize(
    ("answer", "causes"),
    [('return crossrig_error(call, "0")', []), ("y = 1", ["accepted-division-by-zero"])],
)
def test_a_library_may_have_to_refuse_a_divisor_of_zero(lab, tmp_path, answer, causes):
    statement = f"if ((op == '/' || op == '%') && !y) {answer};"
    (tmp_path / "a.c").write_text(LIBRARY.read_text().replace("/* FAULT integers */", statement))
    text = (tmp_path / "a.c").read_text().replace("x == INT16_MIN && y == -1", "0")
    (tmp_path / "a.c").write_text(text)
    job = job_for("repeat", tmp_path / "a.c", ("ggml", *OWN_WAYS, "division_by_zero=error"))
    found = check_parts(lab, "x86_64", job, "broadcast", ["int16"]).findings
    assert [each.cause for each in found] == causes
