"""Which files an output of the Run RPC names. Agents and clients must agree on it."""

import fnmatch
import itertools
import re
from collections.abc import Collection, Sequence
from pathlib import PurePosixPath


def is_glob(text: str) -> bool:
    return bool(re.search(r"[*?]|\[.+\]", text))


def fixed_parts(pattern: str) -> list[str]:
    """The folders before its first wildcard."""
    return list(itertools.takewhile(lambda part: not is_glob(part), PurePosixPath(pattern).parts))


def matches(pattern: str, names: Collection[str]) -> dict[str, str]:
    """The file of that name; or else those in that folder; or else those that the glob names.

    Each comes with its path below the pattern's fixed part.
    """
    if pattern in names:
        return {pattern: ""}
    wanted = PurePosixPath(pattern).parts
    split = {name: tuple(name.split("/")) for name in names}
    if found := {n: p[len(wanted) :] for n, p in split.items() if p[: len(wanted)] == wanted}:
        return {name: "/".join(parts) for name, parts in found.items()}
    fixed = len(fixed_parts(pattern))
    return {name: "/".join(p[fixed:]) for name, p in split.items() if _starts(p, wanted)}


def _starts(parts: Sequence[str], wanted: Sequence[str]) -> bool:
    """Whether the glob matches the file, or a folder above it. `**` takes any folders."""
    reached = {0}
    for each in wanted:
        if each == "**":
            reached = set(range(min(reached, default=len(parts) + 1), len(parts) + 1))
        else:
            left = (at for at in reached if at < len(parts))
            reached = {at + 1 for at in left if fnmatch.fnmatchcase(parts[at], each)}
    return bool(reached)
