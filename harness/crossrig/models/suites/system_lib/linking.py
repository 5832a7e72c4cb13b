"""Each name reaches its own model, however many there are and however alike."""

import functools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from crossrig.cases.suite import Job
from crossrig.core.dtypes import Array
from crossrig.models.export import build_library
from crossrig.models.graph import Graph
from crossrig.models.session import call_of, opening
from crossrig.models.suites.lockstep import Steps
from crossrig.models.suites.scenarios import (
    Scenario,
    ScenarioContext,
    expect,
    expect_tensors,
    named,
    refused,
)
from crossrig.toolchain import compiler
from crossrig.toolchain.artifact import Artifact
from crossrig.toolchain.linking import INCLUDE, link_artifact
from crossrig.toolchain.toolchains import find_toolchain
from crossrig_devices.targets import Target

# Names that a careless mapping to C symbols or strings would merge or break.
_AWKWARD = ("a.b", "a_b", "a-b", "A_B", "a_b_", "main", "模型", 'say "hi" \\ %s ??/ */')
_NAMES = (*_AWKWARD, *(f"net{i}" for i in range(50 - len(_AWKWARD))))
_BATCHES = (1, 8)


def _weights(number: int) -> Array:
    return np.array([number + 0.25, -number - 1.5, 3], np.float32)


def _scaling(number: int, shape: tuple[int, ...] = (2, 3)) -> Graph:
    """They all name their tensors alike, and differ only in their weights."""
    graph = Graph()
    graph.output("y", graph.input("x", shape) * graph.param("w", value=_weights(number)))
    return graph


def models() -> dict[str, Graph]:
    batched = {f"batch{size}": _scaling(99, (size, 3)) for size in _BATCHES}
    return {name: _scaling(number) for number, name in enumerate(_NAMES)} | batched


def _runs_as_itself(number: int, scenario: ScenarioContext) -> Steps:
    (session,) = (yield opening(_NAMES[number])).values()
    x = scenario.random(2, 3)
    yield call_of(session, "prepare")
    outputs = yield call_of(session, "run", x=x)
    expect_tensors(outputs, {"y": x * _weights(number)})


def _is_unknown(name: str, scenario: ScenarioContext) -> Steps:
    with refused(f"the unknown model {name!r}", *(f"'{known}'" for known in _NAMES)):
        yield opening(name)


def one_model_at_two_batch_sizes(scenario: ScenarioContext) -> None:
    sessions = [scenario.prepared(f"batch{size}") for size in _BATCHES]
    for session, size, other in zip(sessions, _BATCHES, _BATCHES[::-1], strict=True):
        with refused("the other batch size", f"({size}, 3)", f"({other}, 3)"):
            session.run(x=scenario.random(other, 3))
        x = scenario.random(size, 3)
        expect_tensors(session.run(x=x), {"y": x * _weights(99)})


def loading_params_reaches_one_session(scenario: ScenarioContext) -> None:
    """The two models start with equal weights, which the artifact stores once."""
    changed, twin, other = map(scenario.prepared, ("batch1", "batch1", "batch8"))
    w, x = scenario.random(3), scenario.random(8, 3)
    changed.load_params({"w": w})
    expect_tensors(changed.run(x=x[:1]), {"y": x[:1] * w})
    expect_tensors(twin.run(x=x[:1]), {"y": x[:1] * _weights(99)}, "in another session")
    expect_tensors(other.run(x=x), {"y": x * _weights(99)}, "in another model")


def the_artifact_is_linked_as_asked(scenario: ScenarioContext) -> None:
    from elftools.elf.elffile import ELFFile

    with scenario.lib.artifact.path.open("rb") as file:
        dynamic = any(ELFFile(file).iter_segments("PT_DYNAMIC"))
    expect(dynamic, scenario.suite.job.link == "dynamic", "whether it has a dynamic section")


_SIDES = {"left": 1, "right": 2}


def _program_of_two(job: Job, target: Target) -> Artifact:
    toolchain = find_toolchain(target, job.toolchain)
    built = [build_library({"net": _scaling(n)}, side, toolchain) for side, n in _SIDES.items()]
    flags = ("-O2", INCLUDE, *(f"-I{each.header.parent}" for each in built))
    source = compiler.generated("app.c", Path(__file__).with_name("app.c").read_bytes())
    app = compiler.compile_all(toolchain, [compiler.Source(source, flags)])
    return link_artifact(toolchain, [*app, *(each.archive for each in built)], link=job.link)


def two_libraries_in_one_program(scenario: ScenarioContext) -> None:
    device, job = scenario.suite.device, scenario.suite.job
    key = "two libraries", device.target.name
    (artifact,) = scenario.suite.batch(key, lambda: [_program_of_two(job, device.target)])
    lib, x = device.load(artifact), scenario.random(2, 3)
    outputs = lib.options(timeout=job.timeout).call("run_both", x)
    lib.close()
    expect_tensors(outputs, {side: x * _weights(number) for side, number in _SIDES.items()})


def scenarios() -> Iterator[Scenario]:
    for number, name in enumerate(_NAMES):
        yield Scenario(f"model {name!r}", functools.partial(_runs_as_itself, number))
    for name in ("", "a", "a.b.c", "a b", "NET1", "net"):
        yield Scenario(f"unknown model {name!r}", functools.partial(_is_unknown, name))
    yield from named(
        one_model_at_two_batch_sizes,
        loading_params_reaches_one_session,
        the_artifact_is_linked_as_asked,
        two_libraries_in_one_program,
    )
