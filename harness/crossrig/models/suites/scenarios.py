"""Cases that each take several calls to the reference model runtime."""

import contextlib
import inspect
import itertools
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from crossrig.calls.device import Library
from crossrig.cases.case import compare_named
from crossrig.cases.compare import EXACT, Tolerance, differing, is_float
from crossrig.cases.suite import Outcome, SuiteContext
from crossrig.core.dtypes import Array, DType
from crossrig.core.errors import CallError, Crashed, OutOfMemory, Timeout
from crossrig.models.graph import Graph
from crossrig.models.session import Session
from crossrig.models.suites.lockstep import Steps, in_lockstep
from crossrig.subjects.settings import runtime_with_models

_Shared = dict[tuple[str, tuple[str, ...]], Session]
_FEW_STEPS = Tolerance(rtol=1e-4, atol=1e-5)


class ScenarioError(Exception):
    """A scenario did not go as it must."""


_FAILURES = ScenarioError, CallError, Crashed, Timeout


def random_array(rng: np.random.Generator, shape: Sequence[int], dtype: DType | str) -> Array:
    """Integers span their range, so that every byte matters."""
    dtype = np.dtype(dtype)
    if is_float(dtype):
        return np.asarray(rng.standard_normal(shape)).astype(dtype)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.asarray(rng.integers(low, high, shape, dtype, endpoint=True))


class ScenarioContext:
    """What a scenario runs with. Sessions are small, and end with the part's runner."""

    def __init__(self, context: SuiteContext, lib: Library, case: str, shared: _Shared) -> None:
        self.suite = context
        self.lib = lib
        self._case = case
        self._shared = shared

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng([self.suite.job.seed % 2**64, zlib.crc32(self._case.encode())])

    def random(self, *shape: int, dtype: DType | str = "float32") -> Array:
        return random_array(self.rng, shape, dtype)

    def open(self, model: str) -> Session:
        return self.lib.session(model)

    def prepared(self, model: str, *backends: str) -> Session:
        session = self.open(model)
        if backends:
            session.set_backends(*backends)
        session.prepare()
        return session

    def shared(self, model: str, *backends: str) -> Session:
        """Like `prepared`, but kept for later scenarios, so it must only be run."""
        if (model, backends) not in self._shared:
            self._shared[model, backends] = self.prepared(model, *backends)
        return self._shared[model, backends]


def expect(actual: object, expected: object, what: str) -> None:
    if actual != expected:
        raise ScenarioError(f"{what}: got {actual!r}, expected {expected!r}")


def expect_tensors(
    actual: Mapping[str, Array], expected: Mapping[str, Array], when: str = ""
) -> None:
    """Bit for bit, except that any NaN will do for another."""
    arrays = {name: np.asarray(array) for name, array in expected.items()}
    if mismatch := compare_named(list(actual), list(actual.values()), arrays, EXACT):
        raise ScenarioError(f"{when}: {mismatch.message}" if when else mismatch.message)


def expect_close(actual: Array, expected: Array, what: str) -> None:
    """For float32 results of a few steps, against NumPy's in float64."""
    expect(actual.shape, expected.shape, f"the shape of {what}")
    if differing(actual.astype(np.float64), expected.astype(np.float64), _FEW_STEPS).any():
        raise ScenarioError(
            f"{what}: off NumPy's by as much as {np.abs(actual - expected).max():.3g}"
        )


@contextlib.contextmanager
def refused(what: str, *mentions: str) -> Iterator[None]:
    try:
        yield
    except OutOfMemory:
        raise
    except CallError as error:
        if lacking := [text for text in mentions if text not in error.reason]:
            raise ScenarioError(
                f"the error for {what} lacks {lacking[0]!r}: {error.reason}"
            ) from None
    else:
        raise ScenarioError(f"accepted {what}")


class Scenario(NamedTuple):
    case: str
    check: Callable[[ScenarioContext], Steps | None]
    """Neighbours that are generators share their round trips: see `lockstep`."""


def named(*checks: Callable[[ScenarioContext], Steps | None]) -> list[Scenario]:
    return [Scenario(check.__name__.replace("_", " "), check) for check in checks]


@dataclass(frozen=True)
class ScenarioPart:
    """A part of a suite. Its models do not depend on the seed, so they are built only once."""

    models: Callable[[], Mapping[str, Graph]]
    scenarios: Callable[[], Iterable[Scenario]]

    def run(self, context: SuiteContext) -> Iterator[Outcome]:
        scenarios = [each for each in self.scenarios() if context.may_run(each.case)]
        if not scenarios:
            return
        key = "models", context.device.target.name, tuple(context.job.cflags)
        (models,) = context.batch("graphs", lambda: [self.models()])
        (artifact,) = context.batch(
            key, lambda: [runtime_with_models(context.job, models, context.device.target)]
        )
        lib = context.device.load(artifact).options(timeout=context.job.timeout)
        shared: _Shared = {}
        for case, error in _endings(context, lib, shared, scenarios):
            if error is None:
                yield Outcome(case, "passed")
            elif isinstance(error, _FAILURES) and not isinstance(error, OutOfMemory):
                shared.clear()  # They may have died with the runner.
                cause = ["model-runtime", "the model runtime does not behave as it must"]
                yield Outcome(case, "failed", str(error), evidence={"cause": cause})
            else:
                raise error
        lib.close()


def _endings(
    context: SuiteContext, lib: Library, shared: _Shared, scenarios: Sequence[Scenario]
) -> Iterator[tuple[str, Exception | None]]:
    def steps_of(scenario: Scenario) -> Steps:
        yield from scenario.check(ScenarioContext(context, lib, scenario.case, shared)) or ()

    for _, alike in itertools.groupby(scenarios, lambda x: inspect.isgeneratorfunction(x.check)):
        left = {scenario.case: scenario for scenario in alike}
        for case, error in in_lockstep(lib, {name: steps_of(each) for name, each in left.items()}):
            del left[case]
            yield case, error
        for case, scenario in left.items():  # One killed the runner, and so may any of these.
            yield from in_lockstep(lib, {case: steps_of(scenario)})
