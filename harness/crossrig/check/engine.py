"""Plans a check, gets its devices ready, and gathers its results."""

import functools
import os
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from crossrig.cases.suite import Job
from crossrig.check.absence import account_for_absence
from crossrig.check.items import Plan
from crossrig.check.progress import Progress
from crossrig.check.results import DeviceResult, DeviceTally, Gap, PartResult, Results
from crossrig.check.session import run_plan
from crossrig.core.errors import DeviceUnavailable, InputError, ToolchainMissing
from crossrig.core.text import suggestion
from crossrig.lab.coordinator import Coordinator, LeaseOptions
from crossrig.lab.groups import DeviceGroup
from crossrig.lab.inventory import Inventory, in_parallel
from crossrig.lab.lab_device import LabDevice
from crossrig.subjects.settings import subject_artifact
from crossrig.suites import all_suites
from crossrig_devices.targets import find_target

_MAX_WORKERS = 16


@dataclass(frozen=True)
class Request:
    job: Job
    terms: LeaseOptions
    suites: Sequence[str] = ()
    """Empty for all that apply."""
    allow_missing: bool = False
    jobs: int | None = None
    remote_workers: Sequence[str] = ()

    @property
    def asked_for(self) -> list[str]:
        """The suites that must judge a case: those named, and those that a file was given for."""
        implied = ["params"] * bool(self.job.params) + ["models"] * bool(self.job.models)
        return list(dict.fromkeys([*self.suites, *implied]))


class Check:
    def __init__(self, request: Request, inventory: Inventory) -> None:
        self._request, self._job, self._inventory = request, request.job, inventory
        self._parts = _parts(request)
        self._progress = Progress()
        self._lanes: dict[str, DeviceGroup] = {}
        self._expected = 0
        self._size = functools.cache(lambda suite, part: all_suites()[suite].size(self._job, part))
        self.results = Results(request.job, list(dict.fromkeys(suite for suite, _ in self._parts)))

    def run(self) -> Results:
        started, results = time.monotonic(), self.results
        coordinator = Coordinator(self._inventory, self._request.terms)
        ready = self._prepare(coordinator.lanes(()))
        if ready and self._parts:
            self._progress.say(f"Running {', '.join(results.suites)} with seed {self._job.seed}")
            plan = Plan(self._job, ready, self._parts)
            results.interrupted = not run_plan(plan, coordinator, self._workers(ready), self._add)
            self._progress.clear()
        account_for_absence(results, [lane.name for lane in ready], self._request.asked_for)
        results.seconds = time.monotonic() - started
        return results

    def _prepare(self, lanes: list[DeviceGroup]) -> list[DeviceGroup]:
        """Probes and builds before any worker starts, to find a problem once and early."""
        self._lanes = {lane.name: lane for lane in lanes if lane.specs}
        self._expected = len(self._lanes) * len(self._parts)
        members = [self._inventory.member(spec) for lane in lanes for spec in lane.specs]
        if members:
            names = ", ".join(self._lanes)
            self._progress.say(f"Connecting to {names}, and building what is not cached")
        problems = dict(zip(members, in_parallel(self._ready, members), strict=True))
        ready = []
        for lane in lanes:
            if lane.problem:
                self.results.add_gap(Gap(lane.name, lane.problem, self._request.allow_missing))
            elif usable := self._admit(lane, problems):
                ready.append(usable)
        return ready

    def _ready(self, member: LabDevice) -> Exception | None:
        if trouble := member.trouble():
            return trouble
        assert member.target
        try:
            subject_artifact(self._job, member.target)
        except (DeviceUnavailable, ToolchainMissing) as error:
            return error
        return None

    def _admit(
        self, lane: DeviceGroup, problems: dict[LabDevice, Exception | None]
    ) -> DeviceGroup | None:
        members = [self._inventory.member(spec) for spec in lane.specs]
        usable = [member for member in members if not problems[member]]
        for member in members:
            self.results.devices[member.name] = device = _device_result(member, lane.name)
            device.suites = {suite: Counter() for suite in self.results.suites}
            if problem := problems[member]:
                if usable:
                    device.notes.append(f"left out of its pool: {problem}")
                else:
                    self.results.add_gap(
                        Gap(member.name, str(problem), self._request.allow_missing)
                    )
        if not usable:
            for suite, part in self._parts:
                share = DeviceTally(
                    members[0].name, Counter({("", "", "not_run"): self._size(suite, part)})
                )
                self.results.add_share(suite, share)
            self._expected -= len(self._parts)
            return None
        slots = sum(member.description.slots for member in usable if member.description)
        return DeviceGroup(lane.name, tuple(member.spec for member in usable), slots)

    def _workers(self, lanes: list[DeviceGroup]) -> list[str]:
        """One for each core that emulates, and one for each device that computes elsewhere."""
        remote, count = list(self._request.remote_workers), self._request.jobs
        if count is None and not remote:
            here = sum(lane.capacity for lane in lanes if lane.specs[0].on_this_machine)
            elsewhere = sum(lane.capacity for lane in lanes) - here
            count = min(min(here, len(os.sched_getaffinity(0))) + elsewhere, _MAX_WORKERS)
        return [] if count == 1 and not remote else [*remote, *["popen"] * (count or 0)]

    def _add(self, part: PartResult) -> None:
        results = self.results
        if part.problem:
            part.shares = part.shares or [DeviceTally(self._lanes[part.lane].specs[0].name)]
            judged = sum(share.counts.total() for share in part.shares)
            part.shares[-1].counts["", "", "not_run"] += max(
                self._size(part.suite, part.part) - judged, 1
            )
            if part.problem_kind == "input":
                results.bad_input = part.problem
            else:
                skipped = part.problem_kind == "missing" and self._request.allow_missing
                if not any(
                    (gap.device, gap.skipped) == (part.lane, skipped) for gap in results.gaps
                ):
                    results.add_gap(Gap(part.lane, part.problem, skipped))
        elif any(share.count("not_run") for share in part.shares):
            results.add_gap(Gap(part.lane, f"{part.suite} gave up on some cases on {part.lane}"))
        results.parts.append(part)
        for share in part.shares:
            results.add_share(part.suite, share)
        self._progress.update(
            f"{len(results.parts)}/{self._expected} parts: {results.total('passed'):,} passed, "
            f"{results.total('failed'):,} failed"
        )


def _parts(request: Request) -> list[tuple[str, str]]:
    known = all_suites()
    for name in request.suites:
        if name not in known:
            raise InputError(
                f"there is no suite {name!r}.{suggestion(name, known)} "
                f"The suites are {', '.join(known)}."
            )
    chosen = dict.fromkeys(request.asked_for if request.suites else known)
    return [(name, part) for name in chosen for part in known[name].parts(request.job)]


def _device_result(member: LabDevice, lane: str) -> DeviceResult:
    device = DeviceResult(member.name, lane, member.spec.pool, member.target, member.emulated)
    if found := member.description:
        device.target = find_target(found.target)
        device.agent_machine, device.agent_stack = found.agent_machine, found.agent_stack
        device.system = found.system
    return device
