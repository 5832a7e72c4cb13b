"""What an entry excuses, when it is stale, and how the file is read and updated."""

import json
from xml.etree import ElementTree

import pytest

from crossrig.cases.suite import Outcome
from crossrig.check import known_update
from crossrig.check.known_file import check_suites, pattern, read_known
from crossrig.cli import gating
from crossrig.core.errors import InputError
from crossrig.reports import cases, html, json_report, junit, markdown, terminal
from tests.known.runs import bug, run

ENTRY = 'version = 1\n[[failure]]\nsuite = "broadcast"\ncause = "negated"\n'


@pytest.fixture
def known(tmp_path):
    path = tmp_path / "known.toml"
    assert run(bug(), known=path, update=True).verdict == "pass"
    return path


def test_known_failures_pass_and_show_in_every_report(known):
    results = run(bug(), known=known)
    assert (results.verdict, results.total("known"), results.total("failed")) == ("pass", 1, 0)
    for report in (terminal, html, junit, markdown):
        assert "1 known" in report.render(results)
        assert "it is negated" in report.render(results)
    report = json.loads(json_report.render(results))
    assert [each["suites"]["broadcast"]["known"] for each in report["devices"]] == [0, 1, 0]
    assert (report["failures"], report["known"][0]["count"]) == ([], 1)
    assert "".join(cases.render(results)).count('"known"') == 1
    assert ElementTree.fromstring(junit.render(results)).get("failures") == "0"


@pytest.mark.parametrize(
    "new",
    [
        bug(on="powerpc64"),
        bug(export="multiply"),
        bug(dtype="int8"),
        bug(category="large"),
        bug("shifted", category="seeded"),
        bug("crash-sigsegv-add", category="seeded"),
        bug("unknown", dtype="int8", category="seeded"),
    ],
)
def test_an_entry_excuses_no_other_bug(known, new):
    results = run(bug(), new, known=known, seed=1)
    assert (results.verdict, results.total("known"), results.total("failed")) == ("fail", 1, 1)


@pytest.mark.parametrize("cause", ["unknown", "shifted"])
def test_another_cause_in_the_same_cases_is_new(known, cause):
    assert run(bug(cause), known=known, seed=1).total("failed") == 1


@pytest.mark.parametrize("cause", ["negated", "unknown"])
def test_an_entry_outlasts_a_change_of_seed(known, cause):
    assert run(bug(), bug(cause, category="seeded"), known=known, seed=1).verdict == "pass"


@pytest.mark.parametrize(
    ("cause", "category", "verdict"),
    [("negated", "seeded", "pass"), ("refused", "seeded", "fail"), ("negated", "length", "fail")],
)
def test_an_entry_covers_a_seeded_case_of_mixed_dtypes(known, cause, category, verdict):
    known.write_text(ENTRY + 'dtype = "float32"\nfailing_share = 0.4')
    mixed = Outcome("add/mixed", "failed", "", "add", "", {"cause": [cause, ""]}, category)
    assert run(bug(), known=known, seed=1, extra=[mixed]).verdict == verdict


def test_a_bug_of_random_cases_is_stale_only_under_its_seed(known):
    run(bug(), bug(dtype="int8", category="seeded"), known=known, update=True)
    assert run(bug(), known=known, seed=1).verdict == "pass"
    assert run(bug(), known=known, seed=0).verdict == "fail"


def test_exports_that_fail_by_chance_do_not_share_their_limits(tmp_path):
    run(bug(export="add multiply", category="seeded"), known=tmp_path / "k.toml", update=True)
    entries = read_known(tmp_path / "k.toml").entries
    assert [entry.lists["export"] for entry in entries] == [("add",), ("multiply",)]


def test_nothing_that_did_not_run_is_excused(known):
    known.write_text(ENTRY.replace("negated", "*"))
    assert run(bug(), known=known, absent=["powerpc64"]).verdict == "incomplete"
    assert run(bug(), bug("not_run", category="large"), known=known).verdict == "incomplete"
    died = [Outcome("all/start", "failed", "it crashed")]
    assert run(bug(), known=known, extra=died, update=True).verdict == "fail"


def test_a_fixed_bug_fails_the_run_in_every_report(known):
    results = run(known=known, seed=3)
    assert gating.exit_status(results) == 1
    for report in (terminal, html, junit, markdown):
        assert "It no longer fails" in report.render(results)
    assert json.loads(json_report.render(results))["known"][0]["stale"]
    assert ElementTree.fromstring(junit.render(results)).get("failures") == "1"


@pytest.mark.parametrize(
    ("bugs", "how", "status"),
    [
        ([], {"devices": ["x86_64"]}, 0),
        ([], {"absent": ["powerpc"]}, 3),
        ([bug("not_run")], {}, 3),
        ([bug("unsupported")], {}, 0),
    ],
)
def test_an_entry_whose_cases_did_not_run_is_left_alone(known, bugs, how, status):
    before = known.read_bytes()
    assert gating.exit_status(run(*bugs, known=known, **how)) == status
    assert gating.exit_status(run(*bugs, known=known, update=True, **how)) == status
    assert known.read_bytes() == before


def test_an_entry_of_a_cpus_own_build_is_stale_only_in_such_a_build(tmp_path):
    path, own = tmp_path / "own.toml", {"build_for_cpu": True}
    run(bug(), known=path, update=True, job=own)
    assert (run(known=path).verdict, run(known=path, job=own).verdict) == ("pass", "fail")


def test_a_stale_entry_says_if_cases_are_now_declined(known):
    known.write_text(ENTRY)
    assert "may hide the bug" in terminal.render(run(bug("unsupported"), known=known))
    assert "may hide the bug" not in terminal.render(run(known=known))


@pytest.mark.parametrize(
    ("text", "says"),
    [
        (ENTRY + 'dtype = "flaot32"', "its dtype, which is 'float32'"),
        (ENTRY + 'device = "big-endain"', "its device, which is 'powerpc'"),
        (ENTRY.replace("negated", "negate"), "its cause, which is 'negated'"),
    ],
)
def test_a_mistyped_value_is_pointed_out(known, text, says):
    known.write_text(text)
    results = run(bug(), known=known)
    assert (results.total("failed"), says in terminal.render(results)) == (1, True)


def test_a_wide_selector_is_stale_only_once_all_its_devices_ran(known):
    known.write_text(ENTRY + 'device = "big-endian"\n')
    assert run(known=known, devices=["powerpc64"]).verdict == "pass"
    assert run(known=known, devices=["powerpc", "powerpc64"]).verdict == "fail"


def test_a_new_entry_holds_only_what_failed(known):
    bugs = bug(), bug(on="powerpc64", export="multiply"), bug(on="x86_64", dtype="int8")
    run(*bugs, known=known, update=True)
    assert run(*bugs, known=known).verdict == "pass"
    assert run(*bugs, bug(export="multiply"), known=known).verdict == "fail"


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_an_update_keeps_what_a_person_wrote(known, ending):
    fixed = '\n# About shifted.\n[[failure]]\nsuite = "broadcast"\ncause = "shifted"\n'
    text = (
        f"# Ours.\nversion = 1\n{fixed}\n# Ask the vendor.\n[[failure]]  # two ops\n"
        'reason = """\n[[failure]]\n# größer"""\nsuite = "broadcast"\ncause = "negated"\n'
        'export = ["add", "multiply"]  # both\n'
    )
    known.write_bytes(text.replace("\n", ending).encode())
    assert "for export multiply" in terminal.render(run(bug(), known=known))
    assert run(bug(), bug("nan-lost", dtype="int8"), known=known, update=True).verdict == "pass"
    kept = text.replace(fixed, "").replace(', "multiply"', "").replace("= 1", "= 2")
    assert known.read_bytes().startswith(kept.replace("\n", ending).encode())
    assert [entry.lists["cause"] for entry in read_known(known).entries] == [
        ("negated",),
        ("nan-lost",),
    ]


def test_a_file_that_cannot_be_written_is_an_error(known):
    below = known / "below.toml"
    with pytest.raises(InputError, match="cannot write"):
        known_update.check_writable(below)
    results = run(known=below, update=True)
    assert (gating.exit_status(results), results.bad_input[:12]) == (2, "cannot write")


def test_only_differences_shows_what_it_sets_aside():
    alike = bug(on="x86_64 powerpc powerpc64")
    results = run(alike, only_differences=True)
    assert (results.verdict, results.total("known")) == ("pass", 3)
    for report in (terminal, html, junit, markdown):
        assert "Alike on every device" in report.render(results)
    assert run(bug(on="powerpc powerpc64"), only_differences=True).total("failed") == 2
    assert run(bug(says="other values"), alike, only_differences=True).total("failed") == 3
    assert run(devices=["x86_64"], only_differences=True).verdict == "incomplete"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("text", "error"),
    [
        (ENTRY + 'dtypes = "int8"', "line 5: .* Did you mean 'dtype'"),
        (ENTRY + ENTRY[12:] + "export = []", "line 8: export is empty"),
        (ENTRY + "export = 3", "line 5: export should be text"),
        (ENTRY + 'device = "a and"', "line 5: cannot read the selector"),
        (ENTRY + "export = “add”", "line 5.*straight quotes"),
        (ENTRY.replace("broadcast", "brodcast"), "line 3: .* Did you mean 'broadcast'"),
        (ENTRY.replace("[[failure]]", "[failure]"), "line 2: .*double brackets"),
        (ENTRY.replace("[[failure]]", "[[failures]]"), "line 2: .*Did you mean 'failure'"),
        (ENTRY.replace('cause = "negated"', ""), "line 2: this entry needs a cause"),
        (ENTRY.replace("= 1", "= 3"), "line 1: .*Upgrade"),
        (ENTRY.replace("cause", "cuase"), "line 4: .*Did you mean 'cause'"),
        (ENTRY.replace("= 1", '= "one"'), "line 1: .*write version = "),
        (ENTRY + "export = add\n", "line 5.*Put text in quotes"),
        (ENTRY + "sanitize = True\n", "line 5.*Write true"),
        (ENTRY + "seed =\xa01\n", "line 5.*plain space"),
        (ENTRY + 'cause = "x"', "line 5.*Give each key once"),
        (f"```toml\n{ENTRY}```", "line 1.*backticks"),
        (ENTRY[12:], "must start with version = 2"),
    ],
)
def test_a_bad_file_gets_its_line_and_the_fix(tmp_path, text, error, encoding):
    (path := tmp_path / "k.toml").write_text(text, encoding=encoding, newline="\r\n")
    with pytest.raises(InputError, match=error):
        check_suites(read_known(path), ["broadcast"])


def test_patterns_take_brackets_as_text_and_never_backtrack():
    assert pattern(("add/*/[17]?1]",)).fullmatch("add/int8/[17][1]")
    assert not pattern(("[17]", r"a\*")).fullmatch("1")
    assert not pattern((r"a\*",)).fullmatch("ab")
    assert not pattern(("*a" * 40 + "b",)).fullmatch("a" * 200)


def test_a_stale_entry_that_still_excuses_seeded_cases_does_not_say_that_nothing_fails(tmp_path):
    known = tmp_path / "known.toml"
    run(bug(), known=known, update=True)
    results = run(bug("unknown", category="seeded"), known=known, seed=1)
    assert "It no longer fails with that cause." in " ".join(
        "".join(terminal.render(results)).split()
    )
