"""`pytest --crossrig-send`: a plugin that sends each test's result to a hub.

It learns all from reports, so that it works on xdist's controller.
"""

import shlex
import time
from collections import Counter
from collections.abc import Callable

import pytest

from crossrig.check.provenance import provenance_of, sources_digest
from crossrig.core.text import counted, printable
from crossrig.hub.runs import (
    MAX_REMARKS,
    MAX_TESTS,
    DeviceCounts,
    ReportedRun,
    RunVerdict,
    TestResult,
)
from crossrig.hub.sending import send_run
from crossrig_rpc.hub.client import HubClient

_RANKS = ("passed", "skipped", "failed")
"""A test's outcome is the highest among those of its setup, its call and its teardown."""


class ResultSender:
    def __init__(
        self, config: pytest.Config, hub: HubClient, why_incomplete: Callable[[], str]
    ) -> None:
        self._config, self._hub, self._why_incomplete = config, hub, why_incomplete
        self._started = time.monotonic()
        # Before the tests, which may write files.
        self._code = sources_digest(config.rootpath, outside_git=True)
        self._provenance = provenance_of([])
        self._under_way: dict[str, tuple[TestResult, str]] = {}
        """Each test's result so far, and the device that it ran on."""
        self._finished: list[tuple[TestResult, str]] = []
        self._remarks: list[tuple[str, str]] = []
        self._deselected = 0
        self._line = ""

    def pytest_deselected(self, items: list[pytest.Item]) -> None:
        self._deselected += len(items)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._remarks.append(("ERROR", f"{report.nodeid} could not be collected"))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        name, group = getattr(report, "crossrig_test", (report.nodeid, ""))
        blank = TestResult(name, group, "passed", 0.0, self._code, ""), ""
        result, device = self._under_way.pop(report.nodeid, blank)
        # pytest-rerunfailures gives a failed attempt the outcome "rerun".
        outcome = report.outcome if report.outcome in _RANKS else "failed"
        if _RANKS.index(outcome) > _RANKS.index(result.outcome):
            result = result._replace(outcome=outcome, message=_first_line(report))
        result = result._replace(seconds=result.seconds + max(report.duration, 0))
        device = str(dict(report.user_properties).get("crossrig_device", device))
        if report.when in ("setup", "call") and report.outcome in _RANKS:
            self._under_way[report.nodeid] = result, device
        else:
            self._finished.append((result, device))

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if not self._config.option.collectonly:
            self._line = send_run(self._hub, self._run(session.exitstatus))

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._line:
            terminalreporter.line(printable(f"crossrig: {self._line}"))

    def _run(self, status: int) -> ReportedRun:
        passed, failed = Counter[str](), Counter[str]()
        for result, device in self._finished:
            name = device or result.device or "no device"
            passed[name] += result.outcome == "passed"
            failed[name] += result.outcome == "failed"
        remarks = list(self._remarks)
        if why := self._why_incomplete():
            remarks.append(("NOT TESTED", why))
        if status not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
            remarks.append(
                ("NOT TESTED", f"pytest did not run to its end: its status was {status:d}")
            )
        elif not passed.total() and not failed.total():
            remarks.append(("NOT TESTED", "every test was skipped"))
        if remarks and not failed.total():
            verdict: RunVerdict = "incomplete"
        else:
            verdict = "pass" if status == pytest.ExitCode.OK else "fail"
        option = self._config.option
        narrowed = option.keyword or option.markexpr or option.deselect or option.file_or_dir
        skipped = sum(result.outcome == "skipped" for result, _ in self._finished)
        scope = "filtered" if narrowed or self._deselected else "with skips" if skipped else ""
        if scope == "filtered":
            remarks.append(("FILTERED", "only the tests that the command chose"))
        if skipped:
            remarks.append(("SKIPPED", counted(skipped, "test")))
        # Failures first, in case there are too many to send.
        tests = sorted((each for each, _ in self._finished), key=lambda t: t.outcome != "failed")
        return ReportedRun(
            verdict,
            time.monotonic() - self._started,
            self._config.getini("crossrig_project") or self._config.rootpath.name,
            shlex.join(["pytest", *self._config.invocation_params.args]),
            self._provenance.commit,
            [DeviceCounts(name, passed[name], failed[name]) for name in passed],
            [],
            {},
            scope,
            remarks[:MAX_REMARKS],
            tests=tests[:MAX_TESTS],
        )


def _first_line(report: pytest.TestReport) -> str:
    if isinstance(report.longrepr, tuple):
        text = report.longrepr[2]
    elif crash := getattr(report.longrepr, "reprcrash", None):
        text = crash.message
    else:
        text = report.longreprtext
    return text.strip().partition("\n")[0][:300]
