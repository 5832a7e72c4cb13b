"""What one device did of one part, small enough to send to the controller and keep."""

import operator
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from crossrig.cases.case import Topic
from crossrig.cases.records import Records
from crossrig.cases.suite import NO_MEMORY, Outcome, Status
from crossrig.subjects.variants import label

Treatment = Literal["answered", "rejected", "declined"]
"""A case is rejected if it fails with no outputs, by a refusal, crash or hang."""
_KIND = operator.attrgetter(
    "function", "dtype", "category", "status", "topics", "answered", "message"
)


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
    ran_threads: bool = False
    """True if the sanitizer saw a second thread in the subject's code."""
    unchecked_races: list[str] = field(default_factory=list)
    """Why it has not ruled out races, if it was to."""
    compared: dict[str, str] = field(default_factory=dict)
    """What has no reference, and the cell that judged it here. See `agreement`."""
    code: dict[str, str] = field(default_factory=dict)
    """Digests of this cell's and those judges' machine code, in a run that has only one target."""
    left_out: set[tuple[str, str, str]] = field(default_factory=set)
    """Each function, dtype and class of which a filter dropped some case."""
    variant: str = ""
    details: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """The evidence of each case that is of no export, as a user's test is, passing ones too."""

    @property
    def label(self) -> str:
        return label(self.device, self.variant)

    def count(self, status: Status) -> int:
        return sum(n for (_, _, each), n in self.counts.items() if each == status)

    def add(self, summary: "DeviceTally") -> None:
        """Takes what `summarise` gave, which other tallies may share."""
        self.counts, self.failures, self.records = summary.counts, summary.failures, summary.records
        self.topics, self.categories = summary.topics, summary.categories
        self.notes += summary.notes
        self.details = summary.details


def summarise(outcomes: Sequence[Outcome]) -> DeviceTally:
    """All of a tally that follows from the outcomes alone."""
    tally, kinds = DeviceTally(""), Counter(map(_KIND, outcomes))
    # A function that answers no valid input refuses the bad input too, whatever is in it.
    valid = {(kind[0], kind[5]) for kind in kinds if kind[4]}
    mute = {function for function, _ in valid if (function, True) not in valid}
    if any(kind[0] in mute and kind[3] == "passed" for kind in kinds):
        tally.notes.append(
            "refusals of bad input count as unsupported where no valid input is taken"
        )
        outcomes = [
            o._replace(status="unsupported") if o.function in mute and o.status == "passed" else o
            for o in outcomes
        ]
        kinds = Counter(map(_KIND, outcomes))
    lacks_memory = False
    for (function, dtype, category, status, topics, answered, message), count in kinds.items():
        how: Treatment = "declined" if status == "unsupported" else "rejected"
        tally.topics |= {(function, dtype, t, "answered" if answered else how) for t in topics}
        tally.counts[function, dtype, status] += count
        if message == NO_MEMORY:
            lacks_memory = True
        else:
            tally.categories.add((function, dtype, category, status == "unsupported"))
    if lacks_memory:
        tally.notes.append("it lacks the memory for some cases, which count as unsupported")
    if tally.count("failed"):
        tally.failures = [each for each in outcomes if each.status == "failed"]
    if not all(function for function, *_ in kinds):
        tally.details = {o.case: o.evidence for o in outcomes if o.evidence and not o.function}
    tally.records = Records.of(outcomes)
    return tally
