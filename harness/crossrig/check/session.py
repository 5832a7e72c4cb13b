"""Runs a plan in pytest, apart from any pytest settings of the user's project."""

import contextlib
import io
import os
import pickle
from collections.abc import Callable, Iterator, Sequence

import pytest

from crossrig.check.items import PLAN, Plan
from crossrig.check.results import PartResult
from crossrig.lab.coordinator import Coordinator
from crossrig.plugin import RUN


class _Listener:
    def __init__(
        self, plan: Plan, coordinator: Coordinator, on_result: Callable[[PartResult], None]
    ) -> None:
        self.unfinished = dict(enumerate(plan.tests()))
        self.interrupted = False
        self._plan, self._coordinator, self._on_result = plan, coordinator, on_result

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        session.config.stash[PLAN] = self._plan
        session.config.stash[RUN].coordinator = self._coordinator

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if sent := vars(report).pop("crossrig_result", None):
            del self.unfinished[int(report.nodeid)]
            self._on_result(pickle.loads(sent))
        elif report.failed and int(report.nodeid) in self.unfinished:
            self.give_up(int(report.nodeid), f"crossrig itself failed:\n{report.longreprtext}")

    def pytest_keyboard_interrupt(self) -> None:
        self.interrupted = True

    def give_up(self, index: int, problem: str) -> None:
        lane, suite, part = self.unfinished.pop(index)
        self._on_result(PartResult(lane.name, suite, part, problem=problem))


def run_plan(
    plan: Plan,
    coordinator: Coordinator,
    workers: Sequence[str],
    on_result: Callable[[PartResult], None],
) -> bool:
    """Gives every test a result, run or not. `workers` are xdist's specs. False if interrupted."""
    argv = [
        "--disable-plugin-autoload",
        "--noconftest",
        f"--config-file={os.devnull}",
        "--rootdir=/",
    ]
    argv += ["-q", "--capture=sys", "--tb=short", "--assert=plain"]
    for plugin in (
        "no:cacheprovider",
        "no:warnings",
        "xdist",
        "crossrig.plugin",
        "crossrig.check.items",
    ):
        argv += ["-p", plugin]
    if workers:
        argv += ["--dist=load", "--max-worker-restart=4", *(f"--tx={spec}" for spec in workers)]
    listener, said = _Listener(plan, coordinator, on_result), io.StringIO()
    with (
        _without_pytest_variables(),
        contextlib.redirect_stdout(said),
        contextlib.redirect_stderr(said),
    ):
        pytest.main(argv, [listener])
    last_words = "\n".join(said.getvalue().strip().splitlines()[-1:]).removeprefix(
        "INTERNALERROR> "
    )
    problem = (
        "the run was interrupted"
        if listener.interrupted
        else f"the workers did not start, or stopped early: {last_words}"
    )
    for index in list(listener.unfinished):
        listener.give_up(index, problem)
    return not listener.interrupted


@contextlib.contextmanager
def _without_pytest_variables() -> Iterator[None]:
    saved = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith("PYTEST_")}
    try:
        yield
    finally:
        os.environ.update(saved)
