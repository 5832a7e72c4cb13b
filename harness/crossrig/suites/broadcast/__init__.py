"""The `broadcast` suite. A module here that has a `PARTS` adds parts to it."""

import functools
import importlib
import pkgutil
from collections.abc import Iterator, Sequence
from typing import Protocol

from crossrig.cases.suite import Job, Outcome, SuiteContext
from crossrig.suites.broadcast import expect as expect  # Replay files name its expectation.
from crossrig.suites.broadcast.by_dtype import PIECE
from crossrig.suites.broadcast.ops import OPS


class Parts(Protocol):
    """The methods of `Suite`, for some of the parts. No two modules may use one part name."""

    def parts(self, job: Job) -> Sequence[str]: ...

    def size(self, job: Job, part: str) -> int: ...

    def run(self, context: SuiteContext, part: str) -> Iterator[Outcome]: ...


@functools.cache
def _owners(job: Job) -> dict[str, Parts]:
    modules = (
        importlib.import_module(found.name)
        for found in pkgutil.iter_modules(__path__, f"{__name__}.")
    )
    owners: list[Parts] = [module.PARTS for module in modules if hasattr(module, "PARTS")]
    return {part: owner for owner in owners for part in owner.parts(job)}


class BroadcastSuite:
    name = "broadcast"
    exports = frozenset(OPS)

    def parts(self, job: Job) -> Sequence[str]:
        return sorted(_owners(job), key=lambda part: PIECE in part)

    def size(self, job: Job, part: str) -> int:
        return _owners(job)[part].size(job, part)

    def run(self, context: SuiteContext, part: str) -> Iterator[Outcome]:
        return _owners(context.job)[part].run(context, part)


SUITE = BroadcastSuite()
