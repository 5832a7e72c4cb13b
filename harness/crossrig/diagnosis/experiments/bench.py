"""Runs an inquiry's trials, each at most once, and keeps the list of what was tried."""

from collections.abc import Callable, Collection
from dataclasses import replace

from crossrig.core.errors import Error
from crossrig.diagnosis.experiments import changes
from crossrig.diagnosis.experiments.changes import Change
from crossrig.diagnosis.experiments.trials import Attempt, Budget, Reproducer, Setup
from crossrig.diagnosis.location import Experiment
from crossrig.diagnosis.traces.muting import muting

_LONGEST_DETAIL = 200
_BUILDS_WITH_NO_LEAD = 3


class Bench:
    def __init__(
        self,
        reproducer: Reproducer,
        budget: Budget,
        say: Callable[[str], None],
        experiments: list[Experiment],
    ) -> None:
        self.reproducer, self.budget, self.say = reproducer, budget, say
        self.experiments = experiments
        self._trials: dict[tuple[str, object, str], Attempt] = {}
        self.crash: Attempt | None = None
        """The first trial that has a backtrace, leaving out those that the sanitizer stopped."""

    @property
    def can_afford_more(self) -> bool:
        """A project's builds are dear, so few are spent while there is no lead."""
        if not self.reproducer.is_project:
            return True
        builds = {key[:2] for key, trial in self._trials.items() if not trial.is_of_the_runs_build}
        return bool(self.reproducer.sources) and len(builds) < _BUILDS_WITH_NO_LEAD

    def record(self, change: str, went: bool | None, detail: str = "") -> None:
        experiment = Experiment(change=change, failure_went=went, detail=detail[:_LONGEST_DETAIL])
        if experiment not in self.experiments:
            self.experiments.append(experiment)

    def run(self, text: str, setup: Callable[[], Setup], traced: bool = False) -> Attempt | None:
        """None if it cannot be tried, which is then recorded under `text`."""
        self.budget.check()
        self.say(text)
        try:
            made = setup()
            job = made.job
            key = made.name, (job.cflags, job.toolchain, job.sanitize), made.muted
            if key not in self._trials:
                self._trials[key] = replace(self.reproducer.run(made, traced), setup=made)
        except Error as error:
            self.record(text, None, str(error).partition("\n")[0])
            return None
        trial = self._trials[key]
        if trial.failed and trial.backtrace and not trial.undefined:
            self.crash = self.crash or trial
        return trial

    def with_change(self, setup: Setup, change: Change) -> Attempt | None:
        return self.run(change.text, lambda: setup.changed(change.variant))

    def traced_without(self, attempt: Attempt, functions: Collection[str]) -> Attempt | None:
        """Runs a traced attempt again, with these functions muted too."""
        setup = attempt.setup
        assert setup
        assert attempt.trace
        muted = setup.muted + muting(attempt.trace, functions)
        text = f"a shorter trace on {setup.name}"
        return self.run(text, lambda: replace(setup, muted=muted), traced=True)

    def traced(self, setup: Setup, flags: tuple[str, ...] = ()) -> Attempt | None:
        def traced_setup() -> Setup:
            return setup.changed(changes.tracing(setup, self.reproducer.is_project, flags))

        return self.run(f"a trace on {setup.name}", traced_setup, traced=True)
