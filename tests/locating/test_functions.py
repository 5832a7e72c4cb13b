"""Traces and experiments give the line and the cause of a function's failure."""

import json
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest

from crossrig.diagnosis.experiments import inquiry
from crossrig.subjects.variants import choose_variants
from tests.functions.support import check
from tests.project.test_docs import ROOT

FAULTS, OPTIMISED = (Path(__file__).with_name(name) for name in ("faults.c", "optimised.c"))
CAUSES = {
    "after_a_correct_swap(file[6])": ("byte-order", "not-swapped"),
    "plain_char(text[n], n)": ("char-sign", "unsigned-char"),
    "narrow_long(size)": ("word-size", "truncated-to-32-bits"),
    "bit_fields(byte[1])": ("bit-field-order",),
    "through_a_branch(file[2])": ("byte-order", "not-swapped"),
    "own_code(file[4])": ("unknown",),
    "past_a_harmless_hash(file[6])": ("byte-order", "not-swapped"),
    "two_faults(file[1])": ("byte-order",),
}
pytestmark = pytest.mark.slow


def marked_line(file, name):
    return file.read_text().split(f"/* {name} */")[0].count("\n") + 1


def by_function(results):
    assert [warning for warning in results.warnings if "experiments" in warning] == []
    return {finding.functions[0]: finding for finding in results.findings}


@pytest.fixture(scope="module")
def findings(lab):
    calls = *CAUSES, "through_a_helper(file[2])", "only_a_switch(file[2])"
    tables = [{"call": call} for call in calls]
    return by_function(check(lab, ["x86_64", "powerpc"], FAULTS, *tables, explain=300))


@pytest.mark.parametrize("call", CAUSES)
def test_a_trace_names_the_line_and_the_cause(findings, call):
    name = call.partition("(")[0]
    finding = findings[name]
    assert finding.location, finding.notes
    assert (finding.location["function"], finding.location["line"]) == (
        "" if name == "bit_fields" else name,  # Its line is the field's declaration.
        marked_line(FAULTS, name),
    )
    assert finding.cause in CAUSES[call]
    assert bool(finding.proof) == (name != "own_code")


def test_the_evidence_has_the_variable_and_both_values(findings):
    evidence = findings["after_a_correct_swap"].location["evidence"]
    right, wrong = re.search(r"`count` is (\d+) on x86_64 and (\d+) on powerpc", evidence).groups()
    assert int(right).to_bytes(2, "little") == int(wrong).to_bytes(2, "big")
    assert findings["own_code"].location["evidence"].startswith("Only powerpc runs this")


def test_a_line_is_named_only_once_its_value_is_seen_to_matter(findings):
    def evidence(name):
        return findings[name].location["evidence"]

    assert evidence("past_a_harmless_hash").endswith("With the value from x86_64, powerpc passes.")
    assert evidence("two_faults").endswith("With the value from powerpc, x86_64 fails too.")
    assert findings["only_a_switch"].location is None
    assert "but no experiment shows that this matters" in findings["only_a_switch"].notes[-1]


def test_the_search_goes_on_past_a_flag_that_is_meant_to_differ(lab):
    call = {"call": "behind_a_switch(file[2])"}
    (finding,) = check(lab, ["x86_64", "powerpc"], FAULTS, call, explain=300).findings
    assert finding.location["line"] == marked_line(FAULTS, "behind_a_switch")


def test_different_code_is_told_by_where_it_parts_and_where_the_values_differ(findings):
    line, evidence = marked_line(FAULTS, "own_code"), findings["own_code"].location["evidence"]
    assert f"code from line {line}. Their values first differ at line {line + 2}" in evidence


def test_a_helper_that_copies_any_bytes_is_passed_over_for_its_caller(findings):
    assert findings["through_a_helper"].location["line"] == marked_line(FAULTS, "through_a_helper")


def test_the_nearest_cpus_rule_out_the_traits_that_do_not_matter(findings):
    finding = findings["only_a_switch"]
    went = {
        each["change"].rpartition("differs in ")[2]: each["failure_went"]
        for each in finding.experiments
    }
    assert (went["byte order"], went["word size"], went["the sign of char"]) == (True, False, False)
    assert finding.shared == "all big-endian, no little-endian"


def test_a_proof_names_only_its_own_trait_and_says_who_is_wrong(findings):
    finding = findings["plain_char"]
    assert {"change": "-fsigned-char", "failure_went": True, "detail": ""} in finding.experiments
    assert finding.shared == "all unsigned-char, no signed-char"
    assert any("cannot say that x86_64 is the right one" in note for note in finding.notes)
    assert not any("taken to be right" in note for note in finding.notes)


def test_a_correct_conversion_is_not_blamed_for_one_that_is_missing(lab):
    source = FAULTS.with_name("round_trips.c")
    names = "reader_forgets", "writer_forgets", "before_ntohl", "swapped_twice", "forgotten_field"
    names += ("callers_array",)
    calls = [*(f"{name}(byte[1])" for name in names), "from_a_table(byte[1], out[2])"]
    tables = [{"call": call} for call in calls]
    found = by_function(check(lab, ["x86_64", "powerpc"], source, *tables, explain=300))
    lines = {name: each.location and each.location["line"] for name, each in found.items()}
    assert lines == {name: marked_line(source, name) for name in (*names, "from_a_table")}


def test_a_judge_that_is_wrong_is_named_and_a_flag_is_bisected(lab):
    tables = {"call": "aliased(x)"}, {"call": "only_optimised(x)"}
    settings = {"variants": choose_variants(["O0"]), "explain": 300}
    found = by_function(check(lab, "x86_64", OPTIMISED, *tables, **settings))
    assert {name: each.cause for name, each in found.items()} == {
        "aliased": "strict-aliasing",
        "only_optimised": "optimised",
    }
    for name, finding in found.items():
        assert finding.location["line"] == marked_line(OPTIMISED, name)
        assert finding.wrong_on == ["x86_64"]
    changes = [each["change"] for each in found["only_optimised"].experiments]
    assert "-O0 for asks_the_optimiser alone" in changes


def test_neither_a_fault_nor_the_budget_loses_a_failure(lab, monkeypatch):
    def run(seconds):
        call = {"call": "bit_fields(byte[1])"}
        results = check(lab, ["x86_64", "powerpc"], FAULTS, call, explain=seconds)
        assert (results.verdict, results.findings[0].location) == ("fail", None)
        return results

    assert "experiments stopped after" in run(1e-9).warnings[-1]
    monkeypatch.setattr(inquiry.Inquiry, "run", lambda *_: 1 / 0)
    assert "ZeroDivisionError" in run(300).findings[0].notes[-1]


def test_every_report_shows_the_line_and_a_known_failure_costs_nothing(cli, tmp_path):
    source = tmp_path / "a, b.c"
    source.write_text(FAULTS.read_text().replace("/* bit_fields */", "/* <b> */"))
    line = marked_line(FAULTS, "bit_fields")
    words = ["check", "--suite=functions", f"--subject={source.name}", "--explain=300"]
    words += ["--function=bit_fields(byte[1])", "--device=x86_64", "--device=powerpc"]
    reports = [f"--{name}={name}" for name in ("json", "html", "junit", "markdown", "code-quality")]
    env = {"GITHUB_ACTIONS": "true", "GITHUB_WORKSPACE": str(tmp_path), "CI_PROJECT_DIR": ""}
    done = cli(*words, *reports, cwd=tmp_path, env=env)
    assert done.returncode == 1

    def read(name):
        return (tmp_path / name).read_text()

    failure = ElementTree.fromstring(read("junit")).find(".//failure").text
    for text in (done.stdout, read("markdown"), failure):
        assert re.search(rf"laid out .*\s+(```text\s+)?where +a, b.c:{line}\n", text)
        assert f"> {line} |   uint8_t low : 3, high : 5; /* <b> */" in text
    assert f"<mark>  {line}    uint8_t low : 3, high : 5; /* &lt;b&gt; */</mark>" in read("html")
    assert f"::error file=a%2C b.c,line={line},title=bit_fields%3A bit-fields" in done.stdout
    (issue,) = json.loads(read("code-quality"))
    assert issue["location"] == {"path": "a, b.c", "lines": {"begin": line}}

    # The entry holds the failures' own cause, so it matches whether or not experiments run.
    (finding,) = json.loads(read("json"))["findings"]
    assert finding["cause"] == "bit-field-order" != finding["failures_cause"]
    known = cli(*words, "--known=known.toml", "--update-known", cwd=tmp_path)
    assert known.returncode == 0
    assert f'cause = "{finding["failures_cause"]}"' in read("known.toml")
    assert "Looking for the cause" not in known.stderr


def test_the_readme_shows_the_line_of_its_loader(cli, tmp_path):
    words = ["--subject=examples/loader/buggy.c", "--suite=params", "--case=tvm/int16/*"]
    words += ["--device=x86_64", "--device=powerpc64", "--explain=300", f"--findings={tmp_path}"]
    done = cli("check", *words, cwd=ROOT)
    shown = re.search(r"  where .*\n(.*)\n(.*) \.\.\.", (ROOT / "README.md").read_text())
    for line in (shown[0].partition("\n")[0], shown[1], shown[2]):
        assert line in done.stdout


def test_bytes_from_another_device_are_not_put_down_to_this_ones_saver(lab):
    call = {"call": "save(x[1], file[4]); load(file, y[1])"}
    (finding,) = check(lab, ["x86_64", "powerpc"], FAULTS, call, explain=300).findings
    assert finding.location["line"] == marked_line(FAULTS, "load")
