"""A pytest plugin that runs on the device. It chooses this part's tests, and logs what they do.

Each event is a line of JSON, written at once, so the log tells which test a crash came in.
"""

from __future__ import annotations

import json
import os
import re
import sys
import zlib
from collections import Counter
from pathlib import Path
from typing import Any

import pytest
from _pytest.reports import CollectReport  # pytest 6 has it only there.

_read = os.read  # A test may replace it.


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--crossrig-orders")


def pytest_configure(config: pytest.Config) -> None:
    if path := config.getoption("--crossrig-orders"):
        config.pluginmanager.register(_Log(json.loads(Path(path).read_bytes()), config))


class _Log:
    def __init__(self, orders: dict[str, Any], config: pytest.Config) -> None:
        self._orders, self._pid = orders, os.getpid()
        self._file = os.open(orders["log"], os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        self._names: dict[str, str] = {}
        self._rootdir = config.rootpath
        self._seconds, self._printed = 0.0, ""
        self._started = os.open(os.environ["CROSSRIG_STARTED"], os.O_RDONLY | os.O_CREAT)
        # Every test needs a result, whatever the project's settings say.
        vars(config.option).update(maxfail=0, continue_on_collection_errors=True)
        if hasattr(config.option, "numprocesses"):
            vars(config.option).update(numprocesses=0, dist="no", tx=[])

    def _write(self, event: str, name: str = "", message: object = "") -> None:
        if os.getpid() == self._pid:  # A test may fork.
            line = json.dumps([event, name, message])
            os.write(self._file, f"{line}\n".encode())

    def _name(self, node: Any) -> str:
        """pytest's own, but for an installed package, whose files it names by their folder."""
        name, path = str(node.nodeid), Path(getattr(node, "path", None) or node.fspath)
        if not path.is_relative_to(self._rootdir):
            tops = [Path(each) for each in sys.path if each and path.is_relative_to(each)]
            top = max(tops, key=lambda each: len(each.parts), default=Path("/"))
            name = str(path.relative_to(top)) + "".join(name.partition("::")[1:])
        return name.replace(self._orders["root"], "")

    @pytest.hookimpl(tryfirst=True)  # type: ignore[misc,unused-ignore]
    def pytest_make_collect_report(self, collector: Any) -> Any:
        self._names[collector.nodeid] = name = self._name(collector)
        if type(collector).__name__ not in ("Module", "DoctestModule"):
            return None
        if name in self._orders["crashing"]:
            return CollectReport(collector.nodeid, "passed", None, [])
        self._write("importing", name)
        return None

    def pytest_collectreport(self, report: Any) -> None:
        self._write("imported")
        if not report.passed:
            name = self._names.get(report.nodeid) or report.nodeid or "collection"
            self._write(f"module-{report.outcome}", name, report.longreprtext)

    @pytest.hookimpl(trylast=True)  # type: ignore[misc,unused-ignore]
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        self._write("imported")
        only, (shard, shards) = self._orders["only"], self._orders["shard"]
        wanted, kept, seen = set(only or ()), [], Counter[str]()
        for item in items:
            # An address in an id differs from run to run.
            name, count = re.subn(r" at 0x[0-9a-f]{4,}", "", self._name(item))
            if count:
                seen[name] += 1
                name += f" #{seen[name]}" if seen[name] > 1 else ""
            self._names[item.nodeid] = name
            # A path among its parameters may differ between the machines that share the tests.
            function, _, parameters = name.partition("[")
            key = function if "/" in parameters else name
            mine = zlib.crc32(os.fsencode(key)) % shards == shard
            if mine and (only is None or name in wanted):
                kept.append(item)
                self._write("collected", name)
        items[:] = kept

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._seconds, self._printed = 0.0, ""
        self._write("started", self._names.get(nodeid, nodeid))

    def pytest_runtest_logreport(self, report: Any) -> None:
        self._seconds += report.duration
        self._printed = report.capstdout + report.capstderr
        if not report.passed:
            crash = getattr(report.longrepr, "reprcrash", None)
            first = crash.message.strip().partition("\n")[0] if crash else report.outcome
            text = f"{first}\n{report.longreprtext}\n{self._printed}"
            self._write(report.outcome, self._names.get(report.nodeid, report.nodeid), text)

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        started = os.fsdecode(_read(self._started, 1 << 20))
        facts = [round(self._seconds, 3), self._printed, started]
        self._write("ended", self._names.get(nodeid, nodeid), facts)
