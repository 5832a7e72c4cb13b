"""`--junit`: a suite for each device and variant.

Passing cases are too many to list, so they go by suite. The user's own tests are each a case.
"""

from collections.abc import Iterator
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from crossrig.check.results import DeviceResult, Results
from crossrig.core.text import printable
from crossrig.diagnosis.findings import Finding
from crossrig.reports import outputs, wording
from crossrig.reports.terminal import console_lines, finding_lines, location_lines
from crossrig.reports.wording import cell, clipped, replay_command

_FAILURES_LISTED = 200
"""For each device and suite. CI servers choke on many more."""


def render(results: Results) -> str:
    root = Element("testsuites", name="crossrig", time=f"{results.seconds:.3f}")
    for device in results.devices.values():
        _add_device(root, device, results)
    if results.gaps or results.bad_input:
        suite = SubElement(root, "testsuite", name="not tested")
        for gap in results.gaps:
            lost = [d.name for d in results.devices.values() if gap.device in (d.label, d.cell)]
            _add_case(
                suite,
                "not tested",
                gap.device or "run",
                "skipped" if gap.skipped else "error",
                "\n".join([gap.message, *(x for name in lost for x in _consoles(results, name))]),
            )
        if results.bad_input:
            _add_case(suite, "not tested", "input", "error", results.bad_input)
    if lines := wording.gating(results):
        suite = SubElement(root, "testsuite", name="known failures and filters")
        for label, text in lines:
            tag = "failure" if label == "STALE" else "skipped"
            _add_case(suite, label.lower(), clipped(text, 200), tag, f"{label}: {text}")
    for element in (root, *root):
        for count, tag in (
            ("tests", "testcase"),
            ("failures", "failure"),
            ("errors", "error"),
            ("skipped", "skipped"),
        ):
            element.set(count, str(sum(1 for _ in element.iter(tag))))
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + ElementTree.tostring(root, "unicode") + "\n"


def _add_device(root: Element, device: DeviceResult, results: Results) -> None:
    finished = (part for part in results.parts if part.tallies)
    seconds = sum(part.seconds for part in finished if part.tallies[-1].label == device.label)
    element = SubElement(root, "testsuite", name=printable(device.label), time=f"{seconds:.3f}")
    properties = SubElement(element, "properties")
    facts = {
        "device": device.name,
        "variant": device.variant,
        "target": device.target,
        "byteorder": device.target and device.target.byteorder,
        "cpu": device.cpu,
        "features": wording.features(device),
        "qemu_cpu": device.qemu_cpu,
        "built_for": device.built_for,
        "emulated": device.emulated,
        "agent_machine": device.agent_machine,
        "compiler": device.compiler,
        "artifact": device.artifact,
        "seed": results.job.seed,
        "dialect": results.job.dialect,
        "no_reference": " ".join(text for _, text in wording.proved(results)),
        **dict(wording.provenance(results)),
        **{f"file.{at}": text for at, text in enumerate(wording.files(results), start=1)},
        **{f"trait.{name}": value for name, value in device.traits.items()},
    }
    for name, value in facts.items():
        text = "" if value is None else str(value).lower() if type(value) is bool else str(value)
        SubElement(properties, "property", name=name, value=printable(text))
    for suite, counts in device.suites.items():
        group = f"{device.label}.{suite}"
        if suite in results.listed_suites:
            _add_tests(element, device.label, suite, results)
            continue
        if counts["failed"]:
            message = "\n".join([cell(counts), *_findings(results, device.label, suite)])
            message = "\n".join([message, *_consoles(results, device.name)])
            case = _add_case(element, group, suite, "failure", message)
        elif counts["not_run"] or not counts["passed"]:
            case = _add_case(element, group, suite, "skipped", cell(counts))
        else:
            case = _add_case(element, group, suite)
        SubElement(case, "system-out").text = cell(counts)
        failures = [
            f.outcome for f in results.failures if (f.label, f.suite) == (device.label, suite)
        ]
        for outcome in failures[:_FAILURES_LISTED]:
            _add_case(element, group, outcome.case, "failure", clipped(outcome.message))
    if printed := list(_consoles(results, device.name)):
        SubElement(element, "system-err").text = printable("\n".join(printed).lstrip())


def _consoles(results: Results, device: str) -> Iterator[str]:
    for title, lines in wording.consoles(results, device):
        yield f"\n{title}:"
        yield from console_lines(lines)


def _add_tests(element: Element, device: str, suite: str, results: Results) -> None:
    failed = {
        f.outcome.case: f.outcome for f in results.failures if (f.label, f.suite) == (device, suite)
    }
    located = {
        failure.outcome.case: finding
        for finding in results.findings
        for failure in (finding.failures if finding.location or finding.backtrace else ())
        if (failure.label, failure.suite) == (device, suite)
    }
    endings: dict[str, tuple[str, ...]] = {
        "passed": (),
        "unsupported": ("skipped", "skipped"),
        "not_run": ("error", "not run"),
        "failed": ("skipped", "a known failure"),
    }
    printed = outputs.of_failed_tests(results)
    tallies = (t for part in results.parts if part.suite == suite for t in part.tallies)
    for tally in (each for each in tallies if each.label == device):
        # An id has the pool, and so is the same whichever of its devices ran the test.
        group = f"{results.devices[device].cell}.{suite}"
        for record in tally.records:
            it = failed.get(record.case)
            ending = endings[record.status]
            if it:
                finding = located.get(record.case)
                ending = ("failure", _test_failure(clipped(it.message, 20_000), finding))
            case = _add_case(element, group, record.case, *ending)
            if it and (log := (it.evidence or {}).get("log")):
                case[0].text = printable(f"{case[0].text}\nThe whole output is in {log}")
            if it and (passing := [each for each in printed[record.case] if each.passed]):
                SubElement(case, "system-out").text = printable(
                    "\n".join(outputs.lines_of(passing))
                )
            if (seconds := tally.details.get(record.case, {}).get("seconds")) is not None:
                case.set("time", f"{seconds:.3f}")


def _test_failure(message: str, finding: Finding | None) -> str:
    """The first line stays first, since CI servers show it as the failure's title."""
    first, _, rest = message.partition("\n")
    return "\n".join(filter(None, [first, *(location_lines(finding) if finding else ()), rest]))


def _findings(results: Results, device: str, suite: str) -> Iterator[str]:
    for index, finding in enumerate(results.findings[:_FAILURES_LISTED]):
        if finding.suite == suite and device in finding.cells:
            yield f"\n{finding.title}"
            yield from finding_lines(finding, replay_command(results, index))


def _add_case(suite: Element, group: str, name: str, tag: str = "", message: str = "") -> Element:
    # XML has no way to hold most control characters, even escaped.
    case = SubElement(suite, "testcase", classname=printable(group), name=printable(name))
    if tag:
        text = printable(message)
        SubElement(case, tag, message=text.partition("\n")[0]).text = text
    return case
