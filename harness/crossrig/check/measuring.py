"""Counts the lines that ran, by running a plan again with an instrumented twin of each build.

Only the counts are kept of that second run, so an instrumented build never decides a verdict.

Unasked, it is done only for cells that have code for their own instructions, since nothing else can
tell whether that was chosen. Such counts are kept with the build, for the next run.
"""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from crossrig.cases.cell import Cell
from crossrig.cases.suite import Job
from crossrig.check.cell_builds import build_for
from crossrig.check.execute import PartResult
from crossrig.check.plan import SUBJECT, Builds, Plan, subject_suites
from crossrig.core.errors import BuildError, first_error
from crossrig.core.threads import in_parallel
from crossrig.core.version import VERSION
from crossrig.reach.conditions import is_about_layout
from crossrig.reach.counts import Measurement, merged
from crossrig.reach.sites import Site
from crossrig.subjects.variants import COVERAGE
from crossrig.toolchain import cache, compiler
from crossrig.toolchain.artifact import Artifact
from crossrig.toolchain.toolchains import find_toolchain

_SLOWDOWN = 20
_PROJECT_SLOWDOWN = 4
_CRASH_HANDLER = compiler.Source(compiler.C_DIR / "coverage/crashes.c", ("-O1", "-fPIC"))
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
    return found + [
        x if x.problem and not x.is_unbuilt else _kept(plan, by_name[x.cell], x) for x in fresh
    ]


def _cells_to_measure(plan: Plan, parts: Sequence[PartResult]) -> list[Cell]:
    if plan.survey is None and not (plan.job.project and plan.request.wants_coverage):
        return []
    judged = {part.cell for part in parts if any(tally.counts for tally in part.tallies)}
    # An added build that differs only in its flags runs the lines that its baseline does.
    cells = [x for x in plan.cells if x.name in judged and not (x.is_added and x.variant.cflags)]
    if plan.request.wants_coverage:
        return cells
    failed = not all(part.passed for part in parts)
    # A project's tests may take long, so they never run twice unasked.
    if failed or not plan.survey or plan.job.project or not plan.request.added_builds:
        return []
    if plan.job.has_python_subject:
        return []
    choosing = {name for site in plan.survey.sites if _may_be_idle(site) for name in site.builds}
    return [cell for cell in cells if cell.recipe.name in choosing]


def _may_be_idle(site: Site) -> bool:
    """True for vector code and its like, which dispatch or a guard often passes over."""
    if site.kind != "branch":
        return site.kind == "target"
    is_for_the_rest = site.condition.startswith(("#else", "#ifndef"))
    return len(site.lines) > 1 and not (is_for_the_rest or is_about_layout(site.condition))


def _cases_key(plan: Plan) -> object:
    """Its repr shows all that the plan's cases follow from, besides the builds."""
    digests = [file.digest for file in plan.files]
    for spec in (spec for spec in plan.job.functions if spec.samples):
        from crossrig.suites.functions.samples import sample_files

        for paths in sample_files(spec).values():
            digests += [f"{path.name} {cache.file_digest(path)}" for path in paths]
    return plan.job, plan.own_parts, plan.request.case_filter, digests


def _kept(plan: Plan, cell: Cell, fresh: Measurement | None) -> Measurement:
    """What an equal run measured. Failing that, it keeps `fresh`, or raises _NotKept."""

    def make() -> tuple[Measurement, cache.Made]:
        if fresh is None:
            raise _NotKept
        return fresh, cache.Made(map(Path, plan.survey.files if plan.survey else ()))

    artifact = plan.builds[cell.name][SUBJECT]
    assert isinstance(artifact, Artifact)
    device = cell.name, cell.features, cell.vector_bits
    key = "counts", VERSION, artifact.digest, device, _cases_key(plan)
    return cache.cached_value(key, "counts", make)


def _instrumented(plan: Plan, cell: Cell) -> tuple[Cell, Builds] | str:
    """Gives the reason if it cannot be built. Unoptimised code has the truest lines."""
    from crossrig.reach.gcov import find_gcov

    project = plan.job.project
    if project and (project.build_dirs or project.kind in ("cargo", "go")):
        return "crossrig does not compile this project's programs itself, with a C compiler"
    if plan.job.has_python_subject:
        return "a Python subject gives no counts"
    flags = [*cell.variant.cflags, COVERAGE, "-fprofile-update=prefer-atomic", "-w"]
    try:
        tools = find_toolchain(cell.target, cell.variant.toolchain or plan.job.toolchain)
        find_gcov(tools)
        if project:
            (handler,) = compiler.compile_all(tools, [_CRASH_HANDLER])
            flags.append(f"-Wl,{handler}")
    except BuildError as error:
        return first_error(error)
    for level in (["-O0"], []):
        variant = replace(cell.variant, cflags=(*flags, *level))
        builds = build_for(plan.job, subject_suites(plan), (cell.target, cell.built_for, variant))
        if not (errors := [each for each in builds.values() if isinstance(each, BuildError)]):
            return replace(cell, variant=variant), builds
    return first_error(errors[0])


def _measure(plan: Plan, cells: Sequence[Cell], run: Runs) -> list[Measurement]:
    unbuilt, twins, builds = [], {}, dict(plan.builds)
    for cell, built in zip(
        cells, in_parallel(lambda x: _instrumented(plan, x), cells), strict=True
    ):
        if isinstance(built, str):
            unbuilt.append(Measurement(cell.name, problem=built, is_unbuilt=True))
        else:
            twins[cell.name] = built[0]
            builds[cell.name] = {**builds[cell.name], **built[1]}
    if not twins:
        return unbuilt
    suites = {suite.name for suite in subject_suites(plan)}
    parts = run(
        replace(
            plan,
            request=replace(plan.request, job=_only_to_count(plan.job), shard=None),
            parts=[(suite, part) for suite, part in plan.own_parts if suite in suites],
            cells=[
                twins.get(x.name, x) for x in plan.cells if x.name in (*twins, plan.job.against)
            ],
            builds=builds,
        )
    )
    return unbuilt + in_parallel(lambda cell: _read(plan, cell, parts), list(twins.values()))


def _only_to_count(job: Job) -> Job:
    """With time for slower code, and without the work that only a verdict needs."""
    if job.project is None:
        return replace(job, timeout=job.timeout * _SLOWDOWN, speeds="", explain=0.0)
    project = replace(job.project, retries=0, kept_files=())
    return replace(job, timeout=job.timeout * _PROJECT_SLOWDOWN, explain=0.0, project=project)


def _read(plan: Plan, cell: Cell, parts: Sequence[PartResult]) -> Measurement:
    from crossrig.reach.gcov import from_runners, read_counts

    own = [part for part in parts if part.cell == cell.name]
    texts = [text for part in own for text in part.counts]
    problem = next((part.problem for part in own if part.problem), _LOST if "" in texts else "")
    found = [counts for part in own for counts in part.counted]
    if any(texts) and plan.survey:
        files = {file: file for file in plan.survey.files}
        try:
            tools = find_toolchain(cell.target, cell.variant.toolchain or plan.job.toolchain)
            found.append(read_counts(tools, from_runners(texts), files.get))
        except BuildError as error:
            return Measurement(cell.name, problem=str(error))
    if not (counts := merged(found)).totals()[0]:
        return Measurement(cell.name, problem=problem or "its instrumented build gave no counts")
    return Measurement(cell.name, counts, problem)
