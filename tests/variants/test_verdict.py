"""Variants in the verdict, known failures, `diff` and the reports, on made-up executions."""

import json
from xml.etree import ElementTree

import pytest

from crossrig.cases.suite import Job
from crossrig.check.diff import diff
from crossrig.check.saved_report import read_report
from crossrig.core.errors import InputError
from crossrig.hub.sending import run_of
from crossrig.reports import cases, html, json_report, junit, markdown, terminal
from crossrig.subjects.variants import BASELINE, Variant, choose_variants
from crossrig_devices.targets import get_target
from tests.known.runs import LAB, bug, run

AT_O3 = " ".join(f"{name}+O3" for name in LAB)
BIG = "powerpc powerpc64"


def test_the_variants_flags_come_last_and_the_cpus_first():
    cpu = get_target("powerpc64le").get_cpu("power10")
    job = Job(cflags=("-O2",), sanitize=True, build_for_cpu=True)
    plain, threads = choose_variants(["O0", "threads"])
    assert job.for_cell(plain, cpu).cflags == (*cpu.flags, "-O2", "-O0")
    assert job.for_cell(BASELINE, None).cflags == ("-O2",)
    assert (job.for_cell(plain, cpu).sanitize, job.for_cell(threads, cpu).sanitize) == (True, False)


@pytest.mark.parametrize(
    ("names", "defined", "message"),
    [
        (["o3"], [], "Did you mean 'O3'"),
        ([], [Variant("idle")], "changes nothing"),
        ([], [Variant("a+b", ("-O1",))], "cannot be called"),
        ([], [Variant("baseline", ("-O1",))], "cannot be called"),
    ],
)
def test_a_bad_variant_is_refused(names, defined, message):
    with pytest.raises(InputError, match=message):
        choose_variants(names, defined)


@pytest.mark.parametrize(
    ("cells", "variant", "shared"),
    [
        (AT_O3, "O3", "it follows the variant O3, not the CPU: the baseline passes"),
        ("powerpc+O3 powerpc64+O3", "O3", "it needs the variant O3, and then: all big-endian"),
        (f"{BIG} powerpc+O3 powerpc64+O3", None, "all big-endian, no little-endian"),
        (BIG, None, "all big-endian, no little-endian; it goes away with the variant O3"),
        (f"{BIG} {AT_O3}", None, "in the baseline, all big-endian, no little-endian; with the var"),
    ],
)
def test_a_finding_says_whether_it_follows_the_build_or_the_cpu(cells, variant, shared):
    (finding,) = run(bug(on=cells), variants=["O3"]).findings
    assert (finding.variant, set(finding.cells)) == (variant, set(cells.split()))
    assert finding.shared.startswith(shared)
    assert set(finding.spared).isdisjoint(finding.devices)


def test_a_variants_own_fault_is_not_merged_with_the_baselines():
    bugs = bug(on="powerpc powerpc+O3"), bug(on="x86_64+O0", export="multiply")
    found = run(*bugs, variants=["O0", "O3"]).findings
    assert [(each.variant, each.functions) for each in found] == [
        (None, ["add"]),
        ("O0", ["multiply"]),
    ]


def test_every_report_has_the_cells():
    results = run(bug(on="powerpc+O3"), variants=["O3"])
    for report in html, junit, markdown, terminal:
        assert "powerpc+O3" in report.render(results)
        assert "cflags -O3" in report.render(results)
    suites = ElementTree.fromstring(junit.render(results))
    assert [each.get("name") for each in suites if each.get("failures") != "0"] == ["powerpc+O3"]

    saved = json.loads(json_report.render(results))
    assert [device["name"] for device in saved["devices"]] == list(LAB)
    assert [(each["device"], each["variant"]) for each in saved["failures"]] == [("powerpc", "O3")]
    powerpc = saved["devices"][1]
    failed = [each["suites"]["broadcast"]["failed"] for each in (powerpc, *powerpc["cells"])]
    assert failed == [1, 0, 1]

    lines = [json.loads(line) for line in cases.render(results)][1:]
    assert [(x["device"], x["variant"]) for x in lines if x["status"] == "failed"] == [
        ("powerpc", "O3")
    ]
    assert [(each.name, each.failed) for each in run_of(results).devices] == [
        (name, name == "powerpc") for name in LAB
    ]


def test_an_entry_for_a_variant_excuses_no_other_and_goes_stale_only_with_it(tmp_path):
    known, both = tmp_path / "known.toml", ["O0", "O3"]
    assert run(bug(on=AT_O3), variants=both, known=known, update=True).verdict == "pass"
    assert 'variant = "O3"' in known.read_text()
    assert run(bug(on=f"{AT_O3} powerpc"), variants=both, known=known).verdict == "fail"
    assert run(bug(on=f"{AT_O3} powerpc+O0"), variants=both, known=known).verdict == "fail"
    assert run(known=known).verdict == "pass"
    assert run(variants=["O3"], known=known).reviews[0].stale


def test_an_entry_with_no_variant_holds_for_all(tmp_path):
    known = tmp_path / "known.toml"
    run(bug(), known=known, update=True)
    assert run(bug(on="powerpc powerpc+O3"), variants=["O3"], known=known).verdict == "pass"


def test_only_differences_keeps_a_failure_that_one_build_has_everywhere():
    assert run(bug(on=AT_O3), variants=["O3"], only_differences=True).verdict == "fail"


def test_diff_compares_cells(tmp_path):
    def saved(results):
        (tmp_path / "r.json").write_text(json_report.render(results))
        return read_report(tmp_path / "r.json")

    old = saved(run(bug(), variants=["O3"]))
    changes = diff(old, saved(run(bug(on="powerpc powerpc+O3"), variants=["O3"])))
    assert ([each.device for each in changes.newly_failing], changes.untested) == (
        ["powerpc+O3"],
        [],
    )
    assert "broadcast on powerpc+O3" in diff(old, saved(run(bug()))).untested
