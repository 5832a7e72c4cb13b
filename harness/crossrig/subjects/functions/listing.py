"""A first guess at each function's call, from its parameters' types and names alone."""

import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from crossrig.subjects.functions.grammar import python_name
from crossrig.subjects.functions.prototypes import Parameter, Prototype, Unit

_SIZE = re.compile(
    r"[mnk]|n_?[a-z]|.*(len|length|size|count|rows?|cols?|columns|width|height|dim)|(n|num)_.*|nelem.*",
    re.IGNORECASE,
)
_STEP = re.compile(r"inc_?\w?", re.IGNORECASE)
_SIZE_TYPES = ("size_t", "ssize_t", "ptrdiff_t")


def _is_size(name: str, parameter: Parameter) -> bool:
    number = parameter.type.number
    if parameter.passing != "value" or not number or "int" not in number.dtype or number.choices:
        return False
    named = _SIZE.fullmatch(name) or parameter.type.spelling in _SIZE_TYPES
    return bool(named and not _STEP.fullmatch(name))


def _extents(names: Sequence[str], buffers: Sequence[str], sizes: Sequence[str]) -> list[str]:
    by_letter = {name.lower(): name for name in sizes}
    if len(buffers) == 3 and by_letter.keys() == set("mnk"):
        return [", ".join(by_letter[x] for x in axes) for axes in ("mk", "kn", "mn")]
    following = dict(itertools.pairwise(names))
    if sum(following.get(name) in sizes for name in buffers) > 1:  # As in f(x, nx, y, ny).
        return [following[x] if following.get(x) in sizes else sizes[0] for x in buffers]
    return [", ".join(sizes) or "1"] * len(buffers)


def guess(prototype: Prototype) -> str:
    """Raises ValueError if no call could be checked."""
    parameters = {
        python_name(each.name or f"arg{at}"): each for at, each in enumerate(prototype.parameters)
    }
    types = [prototype.returns, *(x.type for x in parameters.values() if x.type.spelling != "void")]
    if problem := prototype.problem or next((x.problem for x in types if x and x.problem), ""):
        raise ValueError(problem)
    if not prototype.returns and all(each.const for each in parameters.values()):
        raise ValueError("it has no output, but it can come before another call")
    sizes = [name for name, each in parameters.items() if _is_size(name, each)]
    buffers = [name for name, each in parameters.items() if each.passing == "pointer"]
    extents = dict(zip(buffers, _extents(list(parameters), buffers, sizes), strict=True))
    arguments = []
    for name, each in parameters.items():
        text = "1" if _STEP.fullmatch(name) else name
        if name in extents or not each.const:
            text = f"{name}[{extents.get(name, 1)}]"
        arguments.append(text if each.type.size else f"uint8({text})")
    return f"{prototype.name}({', '.join(arguments)})"


def declared_in(unit: Unit, files: Sequence[Path]) -> Iterator[Prototype]:
    """Leaves out what the files only include."""
    own = {path.resolve() for path in files}
    for name in unit.function_names:
        if name.replace("::", "").isidentifier() and not own.isdisjoint(unit.files_of(name)):
            yield from unit.prototypes(name)
