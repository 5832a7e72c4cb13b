"""`--case` and `--rerun`: which cases a run keeps."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from crossrig.check.known_file import pattern
from crossrig.core.text import counted, listed


@dataclass(frozen=True)
class CaseFilter:
    """A case must pass both, where both are given."""

    globs: tuple[str, ...] = ()
    report: str = ""
    """The file that --rerun named."""
    failed: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """Its failed cases, by suite."""
    failed_on: Mapping[str, frozenset[tuple[str, str]]] = field(default_factory=dict)
    """The same, as suite and case, by the device or pool on which they failed."""
    qemu_cpus: Mapping[str, str] = field(default_factory=dict)
    """The QEMU_CPU that each of those had, if any."""
    whole_suites: frozenset[str] = frozenset()
    """Those that failed there before any case ran."""

    def __bool__(self) -> bool:
        return bool(self.globs or self.report)

    def keeps(self, suite: str, case: str) -> bool:
        if (
            self.report
            and suite not in self.whole_suites
            and case not in self.failed.get(suite, ())
        ):
            return False
        return not self.globs or self.matches(self.globs, suite, case)

    @staticmethod
    def matches(globs: tuple[str, ...], suite: str, case: str) -> bool:
        found = pattern(globs).fullmatch
        return bool(case in globs or found(case) or found(f"{suite}/{case}"))

    def __str__(self) -> str:
        count = counted(sum(map(len, self.failed.values())), "case")
        words = [f"the {count} that failed in {self.report}"] * bool(self.report)
        words += [f"the cases that match {listed(map(repr, self.globs))}"] * bool(self.globs)
        return f"only {', and of those '.join(words)}" if self else ""
