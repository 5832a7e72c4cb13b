"""The pytest plugin. Every pytest run loads it, so it imports the rest only when needed."""

import os
import re
from collections import Counter
from collections.abc import Generator, Iterator
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import pytest

from crossrig.calls import transcript
from crossrig.core.errors import (
    DeviceLost,
    DeviceUnavailable,
    Error,
    Inconclusive,
    InputError,
    ToolchainMissing,
)
from crossrig.core.text import counted, printable
from crossrig.lab import attendance, current_run
from crossrig.lab.pytest_lab import PytestLab, group_of

if TYPE_CHECKING:
    from crossrig.calls.device import Device
    from crossrig.lab.api import Lab
    from crossrig.lab.coordinator import Coordinator
    from crossrig.lab.groups import DeviceGroup

_SKIPPED = "crossrig: not tested: "
_OPT_OUT = "(--crossrig-allow-missing would skip this test instead.)"
_MARKER = "device(*selectors): give the `device` fixture only the devices that match"
_XFAIL_ON = "xfail_on(*selectors, reason, raises, strict=True): expect it to fail on these devices"
_GROUPS = {"crossrig_group": "device", "crossrig_module_group": "module_device"}


def _open_lab(config: pytest.Config) -> "Coordinator":
    from crossrig.lab.coordinator import Coordinator, LeaseOptions
    from crossrig.lab.inventory import Inventory

    option = config.option
    options = LeaseOptions(
        tuple(option.crossrig_device), option.crossrig_queue_timeout, option.crossrig_priority
    )
    return Coordinator(Inventory.open(_lab_source(config), option.crossrig_agent), options)


def _lab_source(config: pytest.Config) -> str | None:
    typed = config.option.crossrig_lab or os.environ.get("CROSSRIG_LAB")
    if config.option.crossrig_lab == "":  # Most likely a variable that CI did not set.
        raise InputError("--crossrig-lab is empty. Leave it out to use the built-in lab.")
    source: str = typed or config.getini("crossrig_lab")
    if not source or "://" in source:
        return source or None
    return str((config.invocation_params.dir if typed else config.rootpath) / source)


class _Summary:
    """Says at the end of the run which devices ran tests, and fails a run that proved nothing.

    It learns all from reports, so that it works on xdist's controller.
    """

    def __init__(self) -> None:
        self.leased: set[str] = set()
        self._missed: set[str] = set()
        self._ran: Counter[str] = Counter()
        self._xfailed: Counter[str] = Counter()
        self._skipped: Counter[str] = Counter()
        self._leasing_tests: set[str] = set()
        self._passed_over: set[str] = set()
        """The tests that take a device and were skipped, for whatever reason."""
        self._tested = False

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        facts, xfailed = (
            dict(report.user_properties),
            report.skipped and hasattr(report, "wasxfail"),
        )
        if leased := getattr(report, "crossrig_leased", ()):
            self.leased.update(leased)
            self._leasing_tests.add(report.nodeid)
        if report.when == "call" and (xfailed or not report.skipped):
            self._tested |= report.nodeid in self._leasing_tests or "crossrig_device" in facts
            for device in getattr(report, "crossrig_ran_on", ()):
                self._ran[device] += 1
                self._xfailed[device] += xfailed
        elif report.skipped and getattr(report, "crossrig_wants_device", False):
            self._passed_over.add(report.nodeid)
        if report.skipped and isinstance(report.longrepr, tuple) and _SKIPPED in report.longrepr[2]:
            self._skipped[report.longrepr[2].partition(_SKIPPED)[2]] += 1
            self._missed.update(getattr(report, "crossrig_missed", ()))

    def why_incomplete(self) -> str:
        if lost := self.leased & self._missed:
            return _lost(lost)
        if self._skipped and not self._tested:
            return (
                "no test ran on a device, which --crossrig-allow-missing does not excuse. "
                "Correct the selector, or bring up a device."
            )
        return ""

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if session.exitstatus == pytest.ExitCode.OK and self.why_incomplete():
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        none_ran = self._passed_over and not (self._ran or self._tested)
        if self._ran or self._skipped or none_ran:
            terminalreporter.section("crossrig devices")
        for device, count in sorted(self._ran.items()):
            xfailed = f", of which {self._xfailed[device]} xfailed" if self._xfailed[device] else ""
            terminalreporter.line(f"{count} ran on {device}{xfailed}")
        for reason, count in sorted(self._skipped.items()):
            terminalreporter.line(f"{count} SKIPPED, proving nothing: {reason}", yellow=True)
        if why := self.why_incomplete():
            terminalreporter.line(f"INCOMPLETE: {why}", red=True)
        elif none_ran:
            tests = counted(len(self._passed_over), "device test")
            terminalreporter.line(f"NO TEST RAN ON A DEVICE: {tests} skipped", yellow=True)


def _label(device: "Device") -> str:
    words = [
        f"{device.target.name}@{device.cpu}" if device.cpu else device.target.name,
        "emulated" if device.emulated else "",
        f"QEMU_CPU={device.qemu_cpu}" if device.qemu_cpu else "",
    ]
    return f"{device.name} ({', '.join(filter(None, words))})"


def _lost(devices: set[str]) -> str:
    return (
        f"{', '.join(sorted(devices))} served only part of the run, which "
        "--crossrig-allow-missing does not excuse. Bring it back, and run again."
    )


_SUMMARY = pytest.StashKey[_Summary]()
_RUN = pytest.StashKey[current_run.PytestRun]()
_LAB = pytest.StashKey[PytestLab]()
_TAKES = pytest.StashKey[str]()
"""Which of `_GROUPS` a module uses."""


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("crossrig", "devices for the `device` fixture").addoption
    add(
        "--crossrig-lab",
        metavar="FILE",
        help="a lab file, or an etcd:// or hub:// URL; default: the built-in lab",
    )
    add("--crossrig-device", action="append", default=[], metavar="SELECTOR",
        help="use only the devices that match; may be repeated")  # fmt: skip
    add("--crossrig-agent", choices=["host", "device"], help="where the lab's agents run")
    add("--crossrig-allow-missing", action="store_true",
        help="skip, instead of failing, where a device or compiler is missing")  # fmt: skip
    add("--crossrig-queue-timeout", type=float, default=600.0, metavar="SECONDS",
        help="how long a test waits for a busy device (default: 600)")  # fmt: skip
    add("--crossrig-priority", type=int, default=0, metavar="N", help="higher goes first in queues")
    add("--crossrig-known", metavar="FILE", help="failures that are accepted for now")
    add("--crossrig-update-known", action="store_true", help="write that file from this run")
    add("--crossrig-send", nargs="?", const=True, metavar="HUB",
        help="send the results to a hub; default: the one that is the lab")  # fmt: skip
    parser.addini("crossrig_project", "the project's name on a hub; default: its folder's")
    parser.addini("crossrig_lab", "the default for --crossrig-lab")
    parser.addini("crossrig_known", "the default for --crossrig-known")


def _add_known_failures(config: pytest.Config) -> None:
    typed, update = config.option.crossrig_known, config.option.crossrig_update_known
    if typed is None and not config.getini("crossrig_known"):
        if update:
            raise InputError("--crossrig-update-known needs --crossrig-known FILE")
        return
    from crossrig.check.cell_builds import left_out_of
    from crossrig.check.known_file import read_known
    from crossrig.check.pytest_known import KnownFailures

    folder = config.rootpath if typed is None else config.invocation_params.dir
    path: Path = folder / (config.getini("crossrig_known") if typed is None else typed)
    if update:
        from crossrig.check.known_update import check_writable

        check_writable(path)
    config.pluginmanager.register(
        KnownFailures(
            read_known(path, update),
            lambda: left_out_of(config.stash[_LAB].coordinate().inventory, ()),
            hasattr(config, "workerinput"),
            _leased_for,
        )
    )


def _add_sender(config: pytest.Config) -> None:
    if config.option.crossrig_send is None or hasattr(config, "workerinput"):
        return
    from crossrig.hub.pytest_sending import ResultSender
    from crossrig.hub.sending import destination

    send = config.option.crossrig_send
    if send is not True and "://" not in send:  # Most likely a test's path, taken for the hub.
        raise InputError(f"{send!r} is not a hub's URL. Put --crossrig-send last, or add =URL.")
    hub = destination(send, _lab_source(config), "--crossrig-send=")
    config.pluginmanager.register(ResultSender(config, hub, config.stash[_SUMMARY].why_incomplete))


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", _MARKER)
    config.addinivalue_line("markers", _XFAIL_ON)
    config.stash[_SUMMARY] = _Summary()
    try:
        _add_known_failures(config)
        _add_sender(config)
    except InputError as error:
        raise pytest.UsageError(f"crossrig: {error}") from None
    config.stash[_LAB] = PytestLab(config, lambda: _open_lab(config))
    config.pluginmanager.register(config.stash[_LAB])
    config.pluginmanager.register(config.stash[_SUMMARY])
    option = config.option
    lab = option.crossrig_lab or os.environ.get("CROSSRIG_LAB") or config.getini("crossrig_lab")
    chooses = bool(lab or option.crossrig_device or option.crossrig_agent)
    config.stash[_RUN] = current_run.PytestRun(config.stash[_LAB].participate, chooses)
    current_run.runs.append(config.stash[_RUN])
    config.add_cleanup(lambda: current_run.runs.remove(config.stash[_RUN]))


def pytest_plugin_registered(plugin: object) -> None:
    """crossrig's hooks in a conftest.py serve `assert_matches` and `load_param_dict` too."""
    if isinstance(plugin, ModuleType) and any(
        hasattr(value, "crossrig_impl")
        for name, value in vars(plugin).items()
        if "crossrig" in name
    ):
        from crossrig.core import plugins

        plugins.register(plugin, plugin.__file__ or plugin.__name__)


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    """Devices that were asked for by name must exist, even if no test turns out to use them."""
    option = session.config.option
    if (option.crossrig_lab is not None or option.crossrig_device) and not hasattr(
        session.config, "workerinput"
    ):
        try:
            groups = session.config.stash[_LAB].coordinate().groups(())
        except Error as error:
            raise pytest.UsageError(f"crossrig: {error}") from None
        usable = any(not group.problem for group in groups)
        for group in groups:
            if group.problem and not (option.crossrig_allow_missing and usable):
                raise pytest.UsageError(f"crossrig: {group.problem}")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    # Not "device" itself: many projects have their own fixture or parameter of that name.
    names = [name for name in _GROUPS if name in metafunc.fixturenames]
    if not names:
        return
    module = metafunc.definition.getparent(pytest.Module) or metafunc.definition
    if names != [module.stash.setdefault(_TAKES, names[0])]:
        pytest.fail(
            "crossrig: a module takes either `device` or `module_device`, since the first would "
            "wait for what the second holds. Use one of them throughout, or split the module.",
            pytrace=False,
        )
    marks = list(metafunc.definition.iter_markers("device"))
    for mark in marks:
        if mark.kwargs or not mark.args or not all(isinstance(arg, str) for arg in mark.args):
            pytest.fail('write the marker as pytest.mark.device("SELECTOR", ...)', pytrace=False)
    try:
        groups = (
            metafunc.config.stash[_LAB].participate().groups(tuple(mark.args for mark in marks))
        )
    except Error as error:
        raise pytest.fail.Exception(f"crossrig: {error}", pytrace=False) from None
    metafunc.parametrize(names[0], groups, indirect=True, ids=[group.name for group in groups])


@pytest.fixture
def crossrig_group(request: pytest.FixtureRequest) -> "DeviceGroup":
    """Internal: the device or pool that this run of a test is for."""
    return _group(request)


@pytest.fixture(scope="module")
def crossrig_module_group(request: pytest.FixtureRequest) -> "DeviceGroup":
    """Internal: the same, for `module_device`."""
    return _group(request)


def _group(request: pytest.FixtureRequest) -> "DeviceGroup":
    if not hasattr(request, "param"):
        name = _GROUPS[str(request.fixturename)]
        pytest.fail(
            f"crossrig: name `{name}` as an argument, so that it can be parametrised", False
        )
    group: DeviceGroup = request.param
    return group


@pytest.fixture
def device(request: pytest.FixtureRequest, crossrig_group: "DeviceGroup") -> Iterator["Device"]:
    """A leased crossrig device. The test runs once for each selected device or pool."""
    yield from _hold(request, crossrig_group)


@pytest.fixture(scope="module")
def module_device(
    request: pytest.FixtureRequest, crossrig_module_group: "DeviceGroup"
) -> Iterator["Device"]:
    """Like `device`, but held for a whole module: for module fixtures, and Hypothesis tests."""
    yield from _hold(request, crossrig_module_group)


def _hold(request: pytest.FixtureRequest, group: "DeviceGroup") -> Iterator["Device"]:
    try:
        leased = request.config.stash[_LAB].participate().leaser.lease(group)
    except DeviceUnavailable as error:
        raise _absence(request.config, error) from None
    held = request.config.stash[_RUN].held
    with leased:
        held[leased.name] = leased
        yield leased
        del held[leased.name]


@pytest.fixture(scope="session")
def crossrig_lab(request: pytest.FixtureRequest) -> "Lab":
    """The run's crossrig lab, for a test that leases devices itself."""
    try:
        return request.config.stash[_LAB].participate().lab
    except Error as error:
        raise pytest.fail.Exception(f"crossrig: {error}", pytrace=False) from None


def _absence(config: pytest.Config, error: Error) -> BaseException:
    if isinstance(error, Inconclusive):
        return pytest.fail.Exception(f"crossrig: incomplete: {error}", pytrace=False)
    if lost := attendance.missed & (attendance.leased | config.stash[_SUMMARY].leased):
        return pytest.fail.Exception(f"crossrig: {error}\n{_lost(lost)}", pytrace=False)
    if config.option.crossrig_allow_missing:
        return pytest.skip.Exception(f"{_SKIPPED}{error}")
    return pytest.fail.Exception(f"crossrig: {error}\n{_OPT_OUT}", pytrace=False)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    try:
        return (yield)
    except (DeviceUnavailable, ToolchainMissing) as error:
        raise _absence(item.config, error) from None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item: pytest.Item) -> Generator[None, None, None]:
    try:
        yield from pytest_runtest_call(item)
    finally:
        if leased := _leased_for(item):
            item.user_properties += [
                ("crossrig_device", leased.name),
                ("crossrig_target", leased.target.name),
                ("crossrig_emulated", leased.emulated),
                ("crossrig_features", " ".join(sorted(leased.features))),
                *([("crossrig_cpu", leased.cpu)] if leased.cpu else []),
                *([("crossrig_qemu_cpu", leased.qemu_cpu)] if leased.qemu_cpu else []),
            ]
    for mark in item.iter_markers("xfail_on"):
        _apply_xfail_on(item, mark)
    if _has_idle_marker(item):
        pytest.fail(
            "crossrig: the test has a `device` marker but does not take the `device` fixture, so "
            "the marker checks nothing. Add the argument, or remove the marker. compare_devices "
            "takes its selectors as `devices=`.",
            pytrace=False,
        )


def _leased_for(item: pytest.Item) -> "Device | None":
    if group := group_of(item):
        held = item.config.stash[_RUN].held
        return next((held[spec.name] for spec in group.specs if spec.name in held), None)
    return None


def _apply_xfail_on(item: pytest.Item, mark: pytest.Mark) -> None:
    """After setup, so that it excuses neither an absent device nor a broken fixture."""
    from crossrig.check.known import match_device
    from crossrig.check.pytest_known import device_facts, planned
    from crossrig.lab.selectors import YES

    try:
        if not mark.args or mark.kwargs.keys() - {"reason", "raises", "strict"}:
            raise InputError('write the marker as pytest.mark.xfail_on("SELECTOR", reason="...")')
        if not all(isinstance(each, str) for each in mark.args):
            raise InputError("xfail_on takes selectors, as text such as 'big-endian'")
        if not (leased := _leased_for(item)):
            if mark in item.own_markers:
                raise InputError("xfail_on needs the `device` or `module_device` fixture")
            return
        if match_device(mark.args, planned(device_facts(item, leased))) == YES:
            defaults = {"reason": f"on {', '.join(mark.args)}", "strict": True}
            item.add_marker(pytest.mark.xfail(**{**defaults, **mark.kwargs}))
    except InputError as error:
        raise pytest.fail.Exception(f"crossrig: {error}", pytrace=False) from None


def _has_idle_marker(item: pytest.Item) -> bool:
    """A project's own `device` fixture, parameter or registered marker is left alone."""
    takes = {"device", "module_device"}.intersection(getattr(item, "fixturenames", ()))
    if not item.get_closest_marker("device") or takes:
        return False
    others = (line for line in item.config.getini("markers") if line != _MARKER)
    return not any(re.match(r"\s*device\s*([(:]|$)", line) for line in others)


def _name_without(group: str, nodeid: str) -> str:
    """The test's name on every device: "test[powerpc-1]" gives "test[1]"."""
    path, separator, name = nodeid.partition("::")
    name, bracket, parameters = name.partition("[")
    words = f"-{parameters.removesuffix(']')}-".replace(f"-{group}-", "-", 1)[1:-1]
    return f"{path}{separator}{name}" + (f"[{words}]" if bracket and words else "")


def _note_devices(item: pytest.Item, report: pytest.TestReport) -> None:
    """Tells `_Summary`, through the report, where the test ran or that it wanted a device."""
    compared = item.config.stash[_RUN].compared
    if (group := group_of(item)) and item.config.option.crossrig_send is not None:
        vars(report)["crossrig_test"] = [_name_without(group.name, item.nodeid), group.name]
    if report.skipped and group:
        vars(report)["crossrig_wants_device"] = True
    if report.when == "call" and (used := [*filter(None, [_leased_for(item)]), *compared]):
        vars(report)["crossrig_ran_on"] = sorted(set(map(_label, used)))
    if report.when != "setup":
        compared.clear()


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(
    item: pytest.Item,
    call: pytest.CallInfo[None],
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """A missing or lost device is not the failure that an xfail mark expects."""
    report = yield
    _note_devices(item, report)
    if attendance.leased or attendance.missed:
        vars(report).update(
            crossrig_leased=sorted(attendance.leased), crossrig_missed=sorted(attendance.missed)
        )
        attendance.leased.clear()
        attendance.missed.clear()
    if call.excinfo and hasattr(report, "wasxfail"):
        error = call.excinfo.value
        ours = isinstance(error, pytest.fail.Exception) and str(error).startswith("crossrig: ")
        if ours or isinstance(error, DeviceLost):
            del report.wasxfail
            report.outcome = "failed"
    if report.failed:
        if programs := transcript.current.text():
            _add_section(report, "ran on devices", programs)
        for name, lines in attendance.read_consoles().items():
            _add_section(report, printable(f"console of {name}"), printable("\n".join(lines)))
    if call.when == "teardown":
        transcript.current.forget_ended()
        attendance.forget_consoles()
    return report


def _add_section(report: pytest.TestReport, title: str, text: str) -> None:
    """To the failure's own text, since JUnit files leave a report's sections out by default."""
    if add_section := getattr(report.longrepr, "addsection", None):
        add_section(title, text)
    else:
        report.longrepr = f"{report.longrepr}\n--- {title} ---\n{text}"
