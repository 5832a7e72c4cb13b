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


class _Unit:
    """One source with its headers. Its macros and static names mean nothing to the others."""

    def __init__(self, definitions: Sequence[Definition]) -> None:
        macros = _Macros(definitions)
        self.used: set[Definition] = set()
        self._tokens: set[str] = set()
        self._waiting: dict[str, list[Definition]] = {}
        self._nameless: list[Definition] = []
        self._static = {name for x in definitions if "static" in x.head for name in x.names}
        # A name that is a macro in one branch and a function in another has a prototype too.
        declared = {
            name for x in definitions if not x.is_code and not x.is_macro for name in x.names
        }
        self._macros = macros.by_name.keys() - declared
        for definition in definitions:
            names = macros.names_of(definition)
            for name in names:
                self._waiting.setdefault(name, []).append(definition)
            if not names:
                self._nameless.append(definition)

    def follow(self, roots: Iterable[str], shared: Iterable[str]) -> set[str]:
        """Takes in the names that others use, and gives those that it may use of theirs."""
        pending = [*roots, *(name for name in shared if name not in self._static)]

        def use(definitions: Iterable[Definition]) -> None:
            for definition in set(definitions) - self.used:
                self.used.add(definition)
                pending.extend(definition.uses - self._tokens)

        use(self._nameless)
        while pending:
            while pending:
                self._tokens.add(token := pending.pop())
                use(self._waiting.pop(token, ()))
            if "##" in self._tokens:
                pending += [name for name in self._waiting if _may_be_pasted(name, self._tokens)]
        return self._tokens - self._static - self._macros


def in_use(units: Sequence[Sequence[Definition]], roots: Iterable[str]) -> set[Definition]:
    """Those that the names in `roots` lead to, and those with no name, such as an export's."""
    followers, roots = [_Unit(definitions) for definitions in units], set(roots)
    shared: set[str] = set()
    while (wanted := shared.union(*(unit.follow(roots, shared) for unit in followers))) != shared:
        shared = wanted
    return set[Definition]().union(*(unit.used for unit in followers))
