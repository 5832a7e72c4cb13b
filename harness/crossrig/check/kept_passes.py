"""Keeps the passes of the unoptimised build, which a run adds unasked, for an equal run.

That build is never shipped. It only shows whether the optimiser changes what the code does, which
follows from the builds and the cases. So it runs again when one of those changes, or when any other
cell fails. No other cell's results are kept, since a device or a schedule may decide them.
"""

import pickle
from collections.abc import Sequence
from dataclasses import replace

from crossrig.cases.cell import Cell
from crossrig.cases.stored import shelf_for
from crossrig.check.execute import PartResult
from crossrig.check.plan import Plan
from crossrig.toolchain import cache
from crossrig.toolchain.artifact import Artifact

_NOTE = "its results are kept from an earlier run of the same builds and cases"


def recall(plan: Plan) -> list[PartResult]:
    """All the parts of that cell, or none."""
    key = _key(plan)
    data = cache.recall(key) if key else None
    parts: list[PartResult] = pickle.loads(data) if data else []
    for tally in (tally for part in parts for tally in part.tallies if tally.counts):
        tally.notes.append(_NOTE)
    return parts


def keep(plan: Plan, parts: Sequence[PartResult]) -> None:
    """`parts` are those of every cell. A failure in any drops what was kept."""
    if (cell := _unoptimised(plan)) and (key := _key(plan)):
        own = [replace(part, seconds=0.0) for part in parts if part.cell == cell.name]
        cache.remember(key, pickle.dumps(own if all(part.passed for part in parts) else []))


def _unoptimised(plan: Plan) -> Cell | None:
    """None where the cases depend on more than the plan pins, or the device may be another's."""
    if plan.job.project or plan.job.has_python_subject or plan.job.models:
        return None
    added = (x for x in plan.cells if x.is_added and x.variant.cflags and not x.threads)
    return next((cell for cell in added if cell.group.specs[0].slot_for_each_worker), None)


def _key(plan: Plan) -> object:
    if _unoptimised(plan) is None:
        return None
    builds = [
        (cell.name, cell.features, cell.vector_bits, name, built.digest)
        for cell in plan.cells
        for name, built in plan.builds[cell.name].items()
        if isinstance(built, Artifact)
    ]
    shelf = shelf_for(plan.job, ascii(("passes", builds, plan.cases_key())))
    return shelf.key if shelf else None
