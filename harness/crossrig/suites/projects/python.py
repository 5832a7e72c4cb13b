"""pytest, on the device's own CPython.

All of a part's tests run in one process, since starting one takes an emulator seconds. If it dies,
its log names the test that it died in, and a new process takes those that are left.
"""

import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from crossrig.calls.driver import file_request, words
from crossrig.suites.projects.results import (
    Result,
    failed_start,
    failure,
    text_of,
    with_retries,
)
from crossrig.suites.projects.session import ProjectSession

_PLUGIN = Path(__file__).with_name("on_device") / "crossrig_events.py"
_ORDERS, _LOG = "pytest-orders.json", "pytest-log"
_NO_TESTS_STATUS = 5


@dataclass
class _Log:
    """What one process did."""

    collected: list[str] = field(default_factory=list)
    results: dict[str, Result] = field(default_factory=dict)
    modules: list[Result] = field(default_factory=list)
    """Those that failed or were skipped as they were imported."""
    started: dict[str, str] = field(default_factory=dict)
    """The record of the programs that each test started."""
    running: str = ""
    importing: str = ""


def _read_log(data: bytes) -> _Log:
    log, unended = _Log(), dict[str, Result]()
    for line in data.split(b"\n")[:-1]:
        event, name, message = json.loads(line)
        if event == "collected":
            log.collected.append(name)
        elif event in ("importing", "imported"):
            log.importing = name
        elif event == "module-skipped":
            log.modules.append(Result(name, "skipped"))
        elif event == "module-failed":
            last = re.findall(r"(?m)^E +(.*)", message)[-1:]
            why = f"cannot be imported: {''.join(last)}"
            log.modules.append(Result(f"{name}/start", "no-start", why, message))
        elif event == "started":
            log.running = name
        elif event == "ended":
            seconds, printed, log.started[name] = message
            result = unended.get(name, Result(name, "passed", output=printed))
            log.running, log.results[name] = "", replace(result, seconds=seconds)
        elif name not in unended or unended[name].how == "skipped":
            why, _, output = message.partition("\n")
            unended[name] = Result(name, "skipped" if event == "skipped" else "failed", why, output)
    return log


def run(session: ProjectSession) -> Iterator[Result]:
    for name, why in session.tests["dropped"].items():
        if session.owns(name):
            yield Result(f"the extension {name}", "unstarted", why)
    for result in _run_chosen(session):
        yield _unless_a_package_is_missing(session, result)


def _unless_a_package_is_missing(session: ProjectSession, result: Result) -> Result:
    """A test that needs a package which this target lacks has shown nothing of the target."""
    missing = re.search(r"ModuleNotFoundError: No module named '(\w+)'", result.why)
    if not missing or result.how not in ("failed", "no-start"):
        return result
    from crossrig.packing.undeclared import is_among  # Its imports would slow every other kind.

    for wanted in session.tests["left_out"]:
        if is_among(wanted, [missing[1].lower()]):
            why = f"it needs {wanted}, which {session.device.target} has no package of"
            return replace(result, how="unstarted", why=why)
    session.notes.append(f"tests found no module {missing[1]}. --with PACKAGE installs one.")
    return result


def _run_chosen(session: ProjectSession) -> Iterator[Result]:
    session.driver.send(file_request(f"plugin/{_PLUGIN.name}", _PLUGIN.read_bytes()))
    if not session.in_place:
        python = session.place.mapped(session.tests["python"])
        session.driver.send(words("link", "bin/python", python, "link", "bin/python3", python))
    crashing: list[str] = []
    only = None
    if session.project.filtered:
        listed = list(_run(session, None, crashing, collect_only=True))
        only = [
            each.name for each in listed if each.how == "unstarted" and session.keeps(each.name)
        ]
        crashing.clear()

    def by_name(names: Sequence[str] | None) -> Iterator[tuple[str, Result]]:
        return ((result.name, result) for result in _run(session, names, crashing))

    yield from with_retries(by_name(only), by_name, session.project.retries)


def _run(
    session: ProjectSession,
    only: Sequence[str] | None,
    crashing: list[str],
    collect_only: bool = False,
) -> Iterator[Result]:
    """`crashing` gains the modules whose import kills Python, which are then passed over."""
    tests, folder = session.tests, session.driver.folder
    reporting = [f"-p{_PLUGIN.stem}", f"--crossrig-orders={folder}/{_ORDERS}"]
    argv = [tests["python"], "-m", "pytest", *reporting]
    argv += ["--tb=short", "--color=no", "-v", *["--collect-only"] * collect_only]
    # Timing a function many times under an emulator takes minutes, and says nothing of the CPU.
    if tests["has_benchmarks"] and not any("--benchmark" in word for word in session.project.args):
        argv.append("--benchmark-disable")
    env = {
        "PYTHONPATH": os.pathsep.join([*tests["path"], f"{folder}/plugin"]),
        "PYTHONHASHSEED": "0",  # Or tests that are made from a set would change their names.
        "PYTHONUNBUFFERED": "1",
    }
    command = session.command([*argv, *session.project.args], session.manifest.project, env)
    # With a log, the timeout is for one test.
    command = replace(command, log=_LOG, reporting_words=reporting)
    root = session.place.mapped(f"{session.manifest.folder}/work") + "/src"
    first = True
    while True:
        orders = {"log": f"{folder}/{_LOG}", "root": root, "crashing": crashing}
        settings = orders | {"only": only, "shard": [session.shard, session.project.shards]}
        session.driver.send(
            file_request(_ORDERS, json.dumps(settings).encode()) + file_request(_LOG, b"")
        )
        session.on_start("pytest")
        (ended,) = session.ended([command])
        log = _read_log(session.driver.read(_LOG))
        if log.importing:
            crashing.append(log.importing)
            if session.owns(log.importing):
                yield failed_start(log.importing, ended, command.timeout)
            continue
        if first:
            yield from (each for each in log.modules if session.owns(each.name))
        for name, result in log.results.items():
            yield session.weighed(result, command, os.fsencode(log.started[name]))
        if log.running:
            output = text_of(ended)
            crash = re.search(r"Fatal Python error.*(\n(?!.*/_pytest/).*){0,12}", output)
            died = failure(log.running, ended, command.timeout, "ended Python in mid-test")
            died = replace(died, output=crash[0] if crash else "\n".join(output.splitlines()[-8:]))
            yield replace(died, how="crashed") if ended.normally else died
        elif not collect_only:
            hows = {each.how for each in (*log.results.values(), *log.modules)}
            explained = ended.status == 1 and bool(hows & {"failed", "no-start"})
            if not ended.normally or not (ended.status in (0, _NO_TESTS_STATUS) or explained):
                yield failed_start("pytest", ended, command.timeout)
        done = {*log.results, log.running}
        left = [name for name in (log.collected if first else only or ()) if name not in done]
        if not left or not log.running:
            yield from (Result(name, "unstarted", "pytest ended before it") for name in left)
            return
        only, first = left, False
