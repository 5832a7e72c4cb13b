"""Which definitions a run's exports and functions can lead to, on any CPU, by names alone."""

import functools
from collections.abc import Collection, Iterable, Sequence

from crossrig.reach.outline import Definition

_DEFINES_SOMETHING = frozenset({"{", ";", "constructor", "__constructor__", "CROSSRIG_EXPORT"})
_MOST_PASTED = 4


class _Macros:
    def __init__(self, definitions: Iterable[Definition]) -> None:
        self.by_name: dict[str, list[Definition]] = {}
        for macro in (each for each in definitions if each.is_macro):
            self.by_name.setdefault(next(iter(macro.names)), []).append(macro)
        self.expansion = functools.cache(self._expansion)

    def _expansion(self, name: str) -> set[str]:
        """Every token that the name may turn into."""
        tokens, pending = set[str](), [name]
        while pending:
            for macro in self.by_name.get(pending.pop(), ()):
                pending += macro.uses - tokens
                tokens |= macro.uses
        return tokens

    def names_of(self, definition: Definition) -> set[str]:
        """What it may be called once its macros are expanded. Empty if that cannot be told."""
        if definition.is_macro:
            return definition.names
        if any(_DEFINES_SOMETHING & self.expansion(token) for token in definition.head):
            return set()
        if plain := definition.names - self.by_name.keys():
            return plain
        macros = [macro for name in definition.names for macro in self.by_name[name]]
        if any(macro.takes_arguments for macro in macros):
            return set()
        return definition.names.union(*map(self.expansion, definition.names))


def _may_be_pasted(name: str, tokens: Collection[str], pieces: int = _MOST_PASTED) -> bool:
    if name in tokens:
        return True
    return pieces > 1 and any(
        name[:at] in tokens and _may_be_pasted(name[at:], tokens, pieces - 1)
        for at in range(1, len(name))
    )


def in_use(definitions: Sequence[Definition], roots: Iterable[str]) -> set[Definition]:
    """Those that the names in `roots` lead to, and those with no name, such as an export's."""
    macros, waiting = _Macros(definitions), dict[str, list[Definition]]()
    used, tokens, pending = set[Definition](), set[str](), list(roots)

    def use(definition: Definition) -> None:
        if definition not in used:
            used.add(definition)
            pending.extend(definition.uses - tokens)

    for definition in definitions:
        names = macros.names_of(definition)
        for name in names:
            waiting.setdefault(name, []).append(definition)
        if not names:
            use(definition)
    while pending:
        while pending:
            tokens.add(token := pending.pop())
            for definition in waiting.pop(token, ()):
                use(definition)
        if "##" in tokens:
            pending += [name for name in waiting if _may_be_pasted(name, tokens)]
    return used
