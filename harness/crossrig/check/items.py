"""The pytest plugin that makes a test of each part of each suite on each lane."""

import gc
import pickle
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

import pytest

from crossrig.cases.suite import Job
from crossrig.check.execute import run_part
from crossrig.check.results import PartResult
from crossrig.lab.groups import DeviceGroup
from crossrig.plugin import RUN
from crossrig.suites import all_suites


@dataclass(frozen=True)
class Plan:
    job: Job
    lanes: list[DeviceGroup]
    parts: list[tuple[str, str]]
    """Suite and part."""

    def tests(self) -> list[tuple[DeviceGroup, str, str]]:
        return [(lane, suite, part) for suite, part in self.parts for lane in self.lanes]


PLAN = pytest.StashKey[Plan]()


class PartItem(pytest.Item):
    def __init__(
        self, *, plan: Plan, lane: DeviceGroup, suite: str, part: str, **node: Any
    ) -> None:
        super().__init__(**node)
        self.crossrig_lane = lane
        self.result: PartResult | None = None
        self._plan, self._suite, self._part = plan, suite, part

    def runtest(self) -> None:
        plan, leaser = self._plan, self.config.stash[RUN].participate().leaser
        suite = all_suites()[self._suite]
        self.result = run_part(plan.job, suite, self._part, self.crossrig_lane, plan.lanes, leaser)


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    node.workerinput["crossrig_plan"] = pickle.dumps(node.config.stash[PLAN])


def pytest_collection(session: pytest.Session) -> bool:
    """Replaces the search of folders, which a worker on another host may not have."""
    config = session.config
    sent = getattr(config, "workerinput", {}).get("crossrig_plan")
    plan: Plan = pickle.loads(sent) if sent else config.stash[PLAN]
    session.items = [
        PartItem.from_parent(
            session,
            name=str(index),
            nodeid=str(index),
            plan=plan,
            lane=lane,
            suite=suite,
            part=part,
        )
        for index, (lane, suite, part) in enumerate(plan.tests())
    ]
    session.testscollected = len(session.items)
    # Thousands of cases are in flight at once, and scanning them took a quarter of the time.
    gc.set_threshold(100_000)
    config.hook.pytest_collection_finish(session=session)
    return True


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: PartItem,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    report.sections.clear()  # What subjects printed: a crash's message has the end of it.
    if report.when == "call" and item.result:
        vars(report)["crossrig_result"], item.result = pickle.dumps(item.result), None
    return report
