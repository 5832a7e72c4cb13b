"""How often each line and function of the user's files ran."""

from collections.abc import Iterable
from dataclasses import dataclass, field


@dataclass
class Counts:
    lines: dict[str, dict[int, int]] = field(default_factory=dict)
    """By a file's absolute path. A line that holds no code is absent."""
    functions: dict[tuple[str, str], int] = field(default_factory=dict)
    """By file and name."""
    starts: dict[tuple[str, str], int] = field(default_factory=dict)
    """The line at which each of those begins."""

    def add_line(self, file: str, line: int, count: int) -> None:
        lines = self.lines.setdefault(file, {})
        lines[line] = lines.get(line, 0) + count

    def add_function(self, file: str, name: str, line: int, count: int) -> None:
        self.functions[file, name] = self.functions.get((file, name), 0) + count
        self.starts.setdefault((file, name), line)

    def totals(self) -> tuple[int, int]:
        """How many lines ran, and how many there are."""
        every = [count for lines in self.lines.values() for count in lines.values()]
        return sum(count > 0 for count in every), len(every)


@dataclass(frozen=True)
class Measurement:
    """What a cell's instrumented twin counted."""

    cell: str
    counts: Counts | None = None
    problem: str = ""
    """Why there are no counts, or why they may be too low."""
    is_unbuilt: bool = False
    """True if the twin could not be built, which another run would not change."""


def merged(many: Iterable[Counts]) -> Counts:
    whole = Counts()
    for counts in many:
        for file, lines in counts.lines.items():
            for line, count in lines.items():
                whole.add_line(file, line, count)
        for key, count in counts.functions.items():
            whole.add_function(*key, counts.starts[key], count)
    return whole
