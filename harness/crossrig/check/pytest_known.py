"""Known failures in a pytest run, under the suite `pytest`. The plugin loads it on demand.

A worker turns a known failure into an xfail, and attaches the test's facts to its report. The
controller learns all from those reports, and so finds stale entries and updates the file.
"""

import re
from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from typing import Any

import pytest

from crossrig.calls.device import Device
from crossrig.cases.suite import Job, Outcome
from crossrig.check import known
from crossrig.check.known import Attendance, Matcher, Review, Spot
from crossrig.check.known_file import KnownFile
from crossrig.check.known_limits import Sample, beyond
from crossrig.check.plan import PlannedDevice
from crossrig.core.errors import DeviceLost, DeviceUnavailable, InputError, ToolchainMissing
from crossrig.core.text import printable
from crossrig.diagnosis.findings import Failure
from crossrig.lab.pytest_lab import group_of
from crossrig_devices.targets import find_target

SUITE = "pytest"
_SAMPLE = Sample(test_suites=[SUITE])
_UPDATE = "--crossrig-update-known"


def device_facts(item: pytest.Item, device: Device | None) -> dict[str, Any]:
    """Plain data, which xdist can send. A test that takes no device has one with no name."""
    group = group_of(item)
    if device is None or group is None:
        return {"name": "", "group": ""}
    return {
        "name": device.name,
        "group": group.name,
        "pool": device.pool,
        "target": device.target.name,
        "emulated": device.emulated,
        "tags": sorted(device.tags | device.features),
        "cpu": device.cpu,
    }


def planned(facts: dict[str, Any]) -> PlannedDevice:
    tags = frozenset(facts.get("tags", ()))
    fields: dict[str, Any] = {**facts, "tags": tags, "target": find_target(facts.get("target", ""))}
    return PlannedDevice(**fields)


def _case(item: pytest.Item) -> str:
    """The test's id, without its device."""
    name, bracket, ids = item.nodeid.partition("[")
    if not (bracket and (group := group_of(item))):
        return item.nodeid
    word = re.escape(group.name)
    rest = re.sub(f"^{word}(-|$)|-{word}(?=-|$)", "", ids.removesuffix("]"), count=1)
    return f"{name}[{rest}]" if rest else name


def _is_absence(error: BaseException) -> bool:
    ours = isinstance(error, pytest.fail.Exception) and str(error).startswith("crossrig: ")
    return ours or isinstance(error, DeviceLost | DeviceUnavailable | ToolchainMissing)


def _failure(facts: dict[str, Any]) -> Failure:
    evidence = {"cause": [facts["cause"], f"fails with {facts['cause']}"]}
    outcome = Outcome(facts["case"], "failed", facts["message"], evidence=evidence)
    return Failure(facts["device"]["name"], SUITE, outcome)


class KnownFailures:
    """A pytest plugin. `lab_devices` is called only on the controller, once a device was used."""

    def __init__(
        self,
        file: KnownFile,
        lab_devices: Callable[[], Sequence[PlannedDevice]],
        is_worker: bool,
        device_of: Callable[[pytest.Item], Device | None],
    ) -> None:
        self._device_of = device_of
        self._file, self._lab_devices, self._is_worker = file, lab_devices, is_worker
        self._devices: dict[str, PlannedDevice] = {}
        self._failures: list[Failure] = []
        self._judged: set[Spot] = set()
        self._lines: list[tuple[str, str]] = []

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if call.when != "call" or report.skipped or (report.failed and not call.excinfo):
            return report
        if call.excinfo and _is_absence(call.excinfo.value):
            return report
        cause = call.excinfo.typename if call.excinfo else ""
        device = device_facts(item, self._device_of(item))
        facts: dict[str, Any] = {"device": device, "case": _case(item), "cause": cause}
        facts["message"] = call.excinfo.exconly().partition("\n")[0] if call.excinfo else ""
        vars(report)["crossrig_known"] = facts
        if report.failed:
            failure = _failure(facts)
            entries = [
                entry
                for entry in Matcher(self._file, [planned(facts["device"])]).matching(failure)
                if not any(beyond(entry, [failure], _SAMPLE))
            ]
            if entries or self._file.update:
                reason = entries[0].reason if entries else "recorded by this run"
                report.outcome, report.wasxfail = "skipped", f"known: {reason}"
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if facts := getattr(report, "crossrig_known", None):
            name = facts["device"]["name"]
            self._devices[name] = planned(facts["device"])
            self._judged.add(Spot(name, SUITE, "", "", "", facts["case"]))
            self._failures += [_failure(facts)] if facts["cause"] else []

    def _review(self, file: KnownFile) -> tuple[list[Review], list[Failure]]:
        lab = self._lab_devices() if any(self._devices) else ()
        left_out = [each for each in lab if each.name not in self._devices]
        # Any test may have been deselected, so only one that an entry names in full can be stale.
        seen = Attendance(
            self._judged, unfinished={(d.group, SUITE) for d in self._devices.values()}
        )
        matcher = Matcher(file, self._devices.values(), left_out)
        reviews = matcher.review(self._failures, _SAMPLE, lambda: seen)
        excused = {id(failure) for review in reviews for failure in review.failures}
        return reviews, [each for each in self._failures if id(each) not in excused]

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._is_worker or session.config.option.collectonly:
            return
        file, bad = self._file, False
        if file.update:
            from crossrig.check.known_update import update

            try:
                if session.exitstatus not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
                    raise InputError(f"{file.path} was not updated, since the run did not finish")
                file, changes = update(file, self._review, self._devices.values(), Job())
                self._lines.append(("updated", changes))
            except InputError as error:
                self._lines.append(("ERROR", str(error)))
                bad = True
        ours = replace(file, entries=[entry for entry in file.entries if entry.suite == SUITE])
        reviews = self._review(ours)[0]
        self._lines += known.remarks(ours, reviews, _UPDATE)
        for doubt in known.doubts(ours, reviews, _UPDATE):
            self._lines.append(("INCOMPLETE", doubt))
            bad = True
        if (bad or any(each.is_stale for each in reviews)) and not session.exitstatus:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._lines:
            terminalreporter.section("crossrig known failures")
        for label, text in self._lines:
            terminalreporter.line(f"{label}: {printable(text, keep='')}", red=label.isupper())
