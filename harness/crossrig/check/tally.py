"""What one device did of one part, small enough to send to the controller and keep."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from crossrig.cases.case import Topic
from crossrig.cases.records import Records
from crossrig.cases.suite import Outcome, Status
from crossrig.diagnosis.investigate import NO_MEMORY

Treatment = Literal["answered", "rejected", "declined"]
"""A case is rejected if it fails with no outputs, by a refusal, crash or hang."""


@dataclass
class DeviceTally:
    """A part has several if a device was lost during it."""

    device: str
    counts: Counter[tuple[str, str, Status]] = field(default_factory=Counter)
    """By function, dtype and status."""
    failures: list[Outcome] = field(default_factory=list)
    exports: tuple[str, ...] | None = None
    """The subject's, if it was loaded."""
    compiler: str = ""
    artifact: str = ""
    notes: list[str] = field(default_factory=list)
    traits: dict[str, str | int | bool] = field(default_factory=dict)
    records: Records = field(default_factory=Records)
    topics: set[tuple[str, str, Topic, Treatment]] = field(default_factory=set)
    """Each function and dtype, a topic that it met, and what it did with some case of that."""
    categories: set[tuple[str, str, str, bool]] = field(default_factory=set)
    """Each function, dtype and class of case, and whether some case of that was declined."""
    untested: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    """Why its passes prove too little."""
    left_out: set[tuple[str, str, str]] = field(default_factory=set)
    """Each function, dtype and class of which a filter dropped some case."""

    def count(self, status: Status) -> int:
        return sum(n for (_, _, each), n in self.counts.items() if each == status)

    def fill(self, outcomes: Sequence[Outcome]) -> None:
        outcomes = self._without_hollow_passes(outcomes)
        kinds = {(o.function, o.dtype, o.topics, o.status, o.answered) for o in outcomes}
        for function, dtype, topics, status, answered in kinds:
            how: Treatment = "declined" if status == "unsupported" else "rejected"
            self.topics |= {(function, dtype, t, "answered" if answered else how) for t in topics}
        self.categories = {
            (o.function, o.dtype, o.category, o.status == "unsupported")
            for o in outcomes
            if o.message is not NO_MEMORY
        }
        if any(each.message is NO_MEMORY for each in outcomes):
            self.notes.append("it lacks the memory for some cases, which count as unsupported")
        self.counts = Counter((each.function, each.dtype, each.status) for each in outcomes)
        self.failures = [each for each in outcomes if each.status == "failed"]
        self.records = Records.of(outcomes)

    def _without_hollow_passes(self, outcomes: Sequence[Outcome]) -> Sequence[Outcome]:
        """A function that answers no valid input refuses the bad input too, whatever is in it."""
        valid = [each for each in outcomes if each.topics]
        mute = {each.function for each in valid} - {o.function for o in valid if o.answered}
        if not any(each.function in mute and each.status == "passed" for each in outcomes):
            return outcomes
        self.notes.append(
            "refusals of bad input count as unsupported where no valid input is taken"
        )
        return [
            o._replace(status="unsupported") if o.function in mute and o.status == "passed" else o
            for o in outcomes
        ]
