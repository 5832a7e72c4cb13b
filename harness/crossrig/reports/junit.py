"""`--junit`: a suite for each device. Passing cases are too many to list, so they go by suite."""

from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from crossrig.check.results import DeviceResult, Results
from crossrig.reports.terminal import cell
from crossrig.text import printable

_FAILURES_LISTED = 200
"""For each device and suite. CI servers choke on many more."""


def render(results: Results) -> str:
    root = Element("testsuites", name="crossrig", time=f"{results.seconds:.3f}")
    for device in results.devices.values():
        _add_device(root, device, results)
    if results.gaps or results.bad_input:
        suite = SubElement(root, "testsuite", name="not tested")
        for gap in results.gaps:
            _add_case(
                suite,
                "not tested",
                gap.device or "run",
                "skipped" if gap.skipped else "error",
                gap.message,
            )
        if results.bad_input:
            _add_case(suite, "not tested", "input", "error", results.bad_input)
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
    element = SubElement(root, "testsuite", name=printable(device.name))
    properties = SubElement(element, "properties")
    facts = {
        "device": device.name,
        "target": device.target,
        "byteorder": device.target and device.target.byteorder,
        "emulated": str(device.emulated).lower(),
        "agent_machine": device.agent_machine,
        "compiler": device.compiler,
        "artifact": device.artifact,
        "seed": results.job.seed,
    }
    for name, value in facts.items():
        SubElement(properties, "property", name=name, value=printable(str(value)))
    for suite, counts in device.suites.items():
        group = f"{device.name}.{suite}"
        if counts["failed"]:
            case = _add_case(element, group, suite, "failure", cell(counts))
        elif counts["not_run"] or not counts["passed"]:
            case = _add_case(element, group, suite, "skipped", cell(counts))
        else:
            case = _add_case(element, group, suite)
        SubElement(case, "system-out").text = cell(counts)
        failures = [
            f.outcome for f in results.failures if (f.device, f.suite) == (device.name, suite)
        ]
        for outcome in failures[:_FAILURES_LISTED]:
            _add_case(element, group, outcome.case, "failure", outcome.message)


def _add_case(suite: Element, group: str, name: str, tag: str = "", message: str = "") -> Element:
    # XML has no way to hold most control characters, even escaped.
    case = SubElement(suite, "testcase", classname=printable(group), name=printable(name))
    if tag:
        text = printable(message)
        SubElement(case, tag, message=text.partition("\n")[0]).text = text
    return case
