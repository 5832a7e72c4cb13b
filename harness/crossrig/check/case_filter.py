"""`--case` and `--rerun`: which cases a run keeps."""

import re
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
    """The same, as suite and case, by the cell in which they failed."""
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

    def keeps_some(self, suite: str, prefix: str) -> bool:
        """False only if it surely keeps no case whose name starts with `prefix`."""
        if self.report and suite not in self.whole_suites:
            return any(case.startswith(prefix) for case in self.failed.get(suite, ()))
        starts = [re.split(r"[*?\\]", glob)[0] for glob in self.globs] or [""]
        names = prefix, f"{suite}/{prefix}"
        return any(a.startswith(b) or b.startswith(a) for a in starts for b in names)

    @staticmethod
    def matches(globs: tuple[str, ...], suite: str, case: str) -> bool:
        found = pattern(globs).fullmatch
        return bool(case in globs or found(case) or found(f"{suite}/{case}"))

    def __str__(self) -> str:
        count = counted(sum(map(len, self.failed.values())), "case")
        words = [f"the {count} that failed in {self.report}"] if self.report else []
        if self.globs:
            words.append(f"the cases that match {listed(map(repr, self.globs))}")
        return f"only {', and of those '.join(words)}" if self else ""
