"""A suite of scenarios, which a run with a user's subject never imports."""

import importlib
from collections.abc import Iterator, Sequence

from crossrig.cases.suite import Job, Outcome, Suite, SuiteContext


class ScenarioSuite(Suite):
    """Tests the reference runtime, and so has no parts for a user's subject."""

    def __init__(self, name: str, part: str, module: str) -> None:
        """The module's `PART` is a `ScenarioPart`."""
        self.name, self._part, self._module = name, part, module
        self.late_modules = (module,)

    def parts(self, job: Job) -> Sequence[str]:
        return [] if job.subjects else [self._part]

    def run(self, context: SuiteContext, part: str) -> Iterator[Outcome]:
        outcomes: Iterator[Outcome] = importlib.import_module(self._module).PART.run(context)
        return outcomes
