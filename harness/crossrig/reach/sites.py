"""What a survey of the sources finds."""

from dataclasses import dataclass, field
from typing import Literal

from crossrig.subjects.variants import Recipe

Place = tuple[str, int]
"""A file's absolute path, and a line."""


@dataclass(frozen=True)
class Site:
    """A piece of the user's code that only some CPUs compile, or only some can run."""

    file: str
    line: int
    condition: str
    kind: Literal["branch", "target", "file", "layout", "lines"]
    """A branch of the preprocessor, code with a target attribute, a file built for a target, or one
    outcome of a test in C for the word size or the byte order.
    Counts may also show "lines" that never ran, inside one of the first two that did."""
    builds: frozenset[str] = frozenset()
    """Those that compile it."""
    lines: tuple[int, ...] = ()
    """Its own, without those of the sites inside it."""
    options: str = ""
    """What its target attribute asks for."""
    function: str = ""
    versions: tuple[str, ...] = ()
    """The options of all the function's versions, if the compiler's own dispatch picks one."""
    can_be_counted: bool = True
    """False for several lines after a #line, whose counts go to other lines."""


@dataclass(frozen=True)
class Threads:
    """What the code that the run can reach does with threads."""

    are_started: bool = False
    builds_without: frozenset[str] = frozenset()
    """Those that start none."""
    has_fences: bool = False
    unfollowed: str = ""
    """Names something that may order them, and that ThreadSanitizer cannot follow."""
    ordered_otherwise: frozenset[tuple[str, str]] = frozenset()
    """Each build that lacks some atomic, fence or lock of this machine's, and where."""
    copy_outs: frozenset[str] = frozenset()
    """The places of `lastprivate`. After a loop of no turns, GCC has every thread do that copy."""
    started_by: frozenset[str] = frozenset()
    """Those of `Sources.calls` that can lead to a start."""


@dataclass(frozen=True)
class Survey:
    sites: tuple[Site, ...] = ()
    files: tuple[str, ...] = ()
    """The user's sources and headers that some build reads."""
    broken: frozenset[str] = frozenset()
    """The builds that the preprocessor refused."""
    unasked: tuple[str, ...] = ()
    """The targets for which there was no compiler to ask."""
    threads: Threads = field(default_factory=Threads)
    has_idle_threads: bool = False
    """True if code that the run cannot reach starts some, which its builds then link."""
    dispatches: bool = False
    """True if it asks the CPU for its features while it runs."""
    asks_vector_length: bool = False
    excused: frozenset[tuple[str, int]] = frozenset()
    """The lines that are marked as not meant to run."""
    overriding_flag: str = ""
    """One of the user's that comes after each CPU's own flags, and so takes their place."""
    foreign_constants: tuple[int, ...] = ()
    """Those that are compared with in branches which this machine does not compile."""
    configured_for: tuple[str, ...] = ()
    """The targets for which a project was built. The others were read with their headers."""

    def compiled_by(self, recipe: Recipe) -> frozenset[Site]:
        """The branches that a build takes."""
        name = recipe.name
        return frozenset(x for x in self.sites if x.kind == "branch" and name in x.builds)
