"""Counts the lines that ran, by running a plan again with an instrumented twin of each build.

Only the counts are kept of that second run, so an instrumented build never decides a verdict.

Unasked, it is done only for cells that choose among functions with target attributes, since
nothing else can tell which of those ran. Such counts are kept with the build, for the next run.
"""

import contextlib
import pickle
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from crossrig.cases.cell import Cell
from crossrig.check.execute import PartResult
from crossrig.check.plan import SUBJECT, Plan, subject_suites
from crossrig.core.errors import BuildError, InputError, ToolchainMissing
from crossrig.core.version import VERSION
from crossrig.lab.inventory import in_parallel
from crossrig.reach.counts import Measurement
from crossrig.subjects.settings import subject_artifact
from crossrig.subjects.variants import COVERAGE
from crossrig.toolchain import cache
from crossrig.toolchain.artifact import Artifact
from crossrig.toolchain.toolchains import find_toolchain

_SLOWDOWN = 20
_LOST = "a call hung or ended its process, so some counts were lost"

Runs = Callable[[Plan], Sequence[PartResult]]


class _NotKept(Exception):
    pass


def measure(plan: Plan, parts: Sequence[PartResult], run: Runs) -> list[Measurement]:
    """`parts` are the results of the plan itself. `run` carries out another."""
    cells = _cells_to_measure(plan, parts)
    if plan.request.wants_coverage:
        return _measure(plan, cells, run)
    found = []
    for cell in cells:
        with contextlib.suppress(_NotKept):
            found.append(_kept(plan, cell, None))
    done = {measurement.cell for measurement in found}
    fresh = _measure(plan, [cell for cell in cells if cell.name not in done], run)
    by_name = {cell.name: cell for cell in cells}
    return found + [x if x.problem else _kept(plan, by_name[x.cell], x) for x in fresh]


def _cells_to_measure(plan: Plan, parts: Sequence[PartResult]) -> list[Cell]:
    if plan.survey is None:
        return []
    judged = {part.cell for part in parts if any(tally.counts for tally in part.tallies)}
    # An added build that differs only in its flags runs the lines that its baseline does.
    cells = [x for x in plan.cells if x.name in judged and not (x.is_added and x.variant.cflags)]
    if plan.request.wants_coverage:
        return cells
    failed = any(part.problem or any(t.failures for t in part.tallies) for part in parts)
    if failed or not plan.request.added_builds:
        return []
    choosing = {name for site in plan.survey.sites if site.kind == "target" for name in site.builds}
    return [cell for cell in cells if cell.recipe.name in choosing]


def _kept(plan: Plan, cell: Cell, fresh: Measurement | None) -> Measurement:
    """What an equal run measured. Failing that, it keeps `fresh`, or raises _NotKept."""

    def make(output: Path) -> cache.Made:
        if fresh is None:
            raise _NotKept
        output.write_bytes(pickle.dumps(fresh))
        return cache.Made(map(Path, plan.survey.files if plan.survey else ()))

    artifact = plan.builds[cell.name][SUBJECT]
    assert isinstance(artifact, Artifact)
    device = cell.name, cell.features, cell.vector_bits
    cases = plan.job, plan.own_parts, plan.request.case_filter, [x.digest for x in plan.files]
    key = "counts", VERSION, artifact.digest, device, cases
    found: Measurement = pickle.loads(cache.cached(key, "counts", make).read_bytes())
    return found


def _instrumented(plan: Plan, cell: Cell) -> Artifact | str:
    """Gives the reason if it cannot be built. Unoptimised code has the truest lines."""
    from crossrig.reach.gcov import find_gcov

    job = plan.job.for_cell(cell.variant, cell.built_for)
    flags = *job.cflags, COVERAGE, "-fprofile-update=prefer-atomic", "-w"
    try:
        find_gcov(find_toolchain(cell.target, job.toolchain))
        with contextlib.suppress(BuildError):
            return subject_artifact(replace(job, cflags=(*flags, "-O0")), cell.target)
        return subject_artifact(replace(job, cflags=flags), cell.target)
    except (BuildError, InputError) as error:
        return " ".join(str(error).split("\n")[:2])


def _measure(plan: Plan, cells: Sequence[Cell], run: Runs) -> list[Measurement]:
    if not cells:
        return []
    built = in_parallel(lambda cell: _instrumented(plan, cell), cells)
    found, builds = [], dict(plan.builds)
    for cell, artifact in zip(cells, built, strict=True):
        if isinstance(artifact, str):
            found.append(Measurement(cell.name, problem=artifact))
        else:
            builds[cell.name] = {**builds[cell.name], SUBJECT: artifact}
    names = {cell.name for cell in cells} - {measurement.cell for measurement in found}
    suites = {suite.name for suite in subject_suites(plan)}
    job = replace(plan.job, timeout=plan.job.timeout * _SLOWDOWN, speeds="", explain=0.0)
    twin = replace(
        plan,
        request=replace(plan.request, job=job, shard=None),
        parts=[(suite, part) for suite, part in plan.own_parts if suite in suites],
        cells=[cell for cell in plan.cells if cell.name in (*names, job.against)],
        builds=builds,
    )
    parts = run(twin) if names else []
    measured = [cell for cell in cells if cell.name in names]
    return found + in_parallel(lambda cell: _read(plan, cell, parts), measured)


def _read(plan: Plan, cell: Cell, parts: Sequence[PartResult]) -> Measurement:
    from crossrig.reach.gcov import from_runners, read_counts

    assert plan.survey
    own = [part for part in parts if part.cell == cell.name]
    texts = [text for part in own for text in part.counts]
    problem = next((part.problem for part in own if part.problem), _LOST if "" in texts else "")
    if not any(texts):
        return Measurement(cell.name, problem=problem or "its instrumented build gave no counts")
    try:
        tools = find_toolchain(cell.target, cell.variant.toolchain or plan.job.toolchain)
        counts = read_counts(tools, from_runners(texts), set(plan.survey.files))
    except (BuildError, ToolchainMissing) as error:
        return Measurement(cell.name, problem=str(error))
    if not counts.lines:
        return Measurement(cell.name, problem="its counts have no line of the subject's sources")
    return Measurement(cell.name, counts, problem)
