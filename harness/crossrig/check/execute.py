"""Runs one part of a suite on one lane, moving to a like device if its own is lost."""

import contextlib
import time
from collections.abc import Iterator, Sequence

from crossrig.calls.device import Device, Library
from crossrig.cases.suite import Job, Outcome, Suite
from crossrig.check.results import DeviceTally, PartResult
from crossrig.core.errors import (
    BuildError,
    Crashed,
    DeviceLost,
    Error,
    InputError,
    Timeout,
    ToolchainMissing,
)
from crossrig.lab.groups import DeviceGroup, GroupLeaser
from crossrig.subjects.settings import subject_artifact

# What earlier parts found, which saves leasing a device for a suite that has nothing to test.
_exports: dict[tuple[Job, DeviceGroup], frozenset[str]] = {}


class LaneBench:
    """Implements `suites.base.SuiteContext`."""

    def __init__(
        self, job: Job, lane: DeviceGroup, lanes: Sequence[DeviceGroup], leaser: GroupLeaser
    ) -> None:
        self.job = job
        self.share = DeviceTally(lane.specs[0].name)
        self._lane = lane
        self._peers = {other.name: other for other in lanes if other != lane}
        self._leaser = leaser
        self._device: Device | None = None
        self._lib: Library | None = None

    @property
    def device(self) -> Device:
        if self._device is None:
            self._device = self._leaser.lease(self._lane)
            self.share.device = self._device.name
        return self._device

    @property
    def lib(self) -> Library:
        if self._lib is None:
            self._lib = lib = self._load(self.device)
            self.share.exports = lib.exports
            _exports[self.job, self._lane] = frozenset(lib.exports)
            self.share.compiler, self.share.artifact = lib.artifact.compiler, lib.artifact.digest
        return self._lib

    @property
    def peers(self) -> Sequence[str]:
        return list(self._peers)

    @contextlib.contextmanager
    def peer(self, name: str) -> Iterator[Library]:
        assert self._device is None, "holding one device while waiting for another can deadlock"
        with self._leaser.lease(self._peers[name]) as device:
            yield self._load(device)

    def note(self, text: str) -> None:
        self.share.notes.append(text)

    def trait(self, name: str, value: str | int | bool) -> None:
        self.share.traits[name] = value

    def close(self) -> None:
        if self._device:
            self._device.release()

    def _load(self, device: Device) -> Library:
        lib = device.load(subject_artifact(self.job, device.target))
        return lib.options(timeout=self.job.timeout)


def run_part(
    job: Job,
    suite: Suite,
    part: str,
    lane: DeviceGroup,
    lanes: Sequence[DeviceGroup],
    leaser: GroupLeaser,
) -> PartResult:
    result, started = PartResult(lane.name, suite.name, part), time.monotonic()
    known = _exports.get((job, lane))
    if (
        job.subjects
        and not job.params
        and suite.exports
        and known is not None
        and not suite.exports & known
    ):
        return result
    judged: set[str] = set()
    # Once for each device of the pool, and once more for one that comes back.
    for _ in range(len(lane.specs) + 1):
        bench = LaneBench(job, lane, lanes, leaser)
        result.shares.append(bench.share)
        try:
            _record(_outcomes(suite, bench, part), bench.share, judged)
            result.problem = ""
        except DeviceLost as error:
            result.problem = str(error)
            bench.note(f"lost during the run: {error}")
            continue
        except ToolchainMissing as error:  # A device that is missing by now was lost.
            result.problem, result.problem_kind = str(error), "missing"
        except (InputError, BuildError) as error:
            result.problem, result.problem_kind = str(error), "input"
        except Error as error:
            result.problem = str(error)
        finally:
            bench.close()
        break
    result.seconds = time.monotonic() - started
    return result


def _outcomes(suite: Suite, bench: LaneBench, part: str) -> Iterator[Outcome]:
    try:
        yield from suite.run(bench, part)
    except (Crashed, Timeout) as error:  # Outside any case, as in a subject's constructor.
        yield Outcome(f"{part}/start", "failed", str(error))


def _record(outcomes: Iterator[Outcome], share: DeviceTally, judged: set[str]) -> None:
    """The first verdict on a case stands, so a wrong answer is never retried into a pass."""
    earlier = frozenset(judged)
    for outcome in outcomes:
        if outcome.case not in earlier:
            judged.add(outcome.case)
            share.counts[outcome.function, outcome.dtype, outcome.status] += 1
            if outcome.status == "failed":
                share.failures.append(outcome)
