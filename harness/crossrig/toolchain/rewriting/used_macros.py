"""Which definitions of the user's macros a function is built with.

All the code of a macro has the position of its use, and a header may define it once for each CPU.
Only the compiler knows which definition it took, and `-fdebug-macro` makes it say so.
"""

import re
from collections.abc import Iterator, Sequence

from crossrig.toolchain.rewriting.llvm_ir import DebugInfo
from crossrig.toolchain.rewriting.sites import TraceSite, is_users_file, lines_of

_WORD = re.compile(r"[A-Za-z_]\w*")
_LIST = re.compile(r"(!\d+) = !\{(.*)\}")
_CONDITION = re.compile(r"^[ \t]*#[ \t]*(?:el)?if(?:\\\n|[^\n/])*", re.MULTILINE)
_OF_SOME_COMPILERS = re.compile(r"\b_+(?:(?:BIG|LITTLE)_ENDIAN|ILP32|ppc(?:64)?|POWERPC)_*\b")
_LINES_OF_A_CALL = 3
"""The arguments of a macro may go on below the last line that has code."""


class UsedMacros:
    def __init__(self, lines: Sequence[str], debug: DebugInfo) -> None:
        self._places: dict[str, set[str]] = {}
        self._words: dict[str, set[str]] = {}
        nodes = list(_nodes_in_users_files(lines, debug))
        files = dict.fromkeys(file for file, _ in nodes)
        self._conditions = [note for file in files for note in _conditions_in(file)]
        for file, node in nodes:
            fields = debug.fields(node)
            if fields.get("type") == "DW_MACINFO_define":
                name = fields["name"].partition("(")[0]
                self._places.setdefault(name, set()).add(f"{file}:{fields.get('line', 0)}")
                self._words[name] = set(_WORD.findall(fields.get("value", "")))

    def notes(self, sites: Sequence[TraceSite]) -> list[str]:
        """Such as "macro LOAD at bytes.h:3", for the function that has these sites.

        A macro that is defined again within one file's build is left out. Such a note as
        "#if __ppc64__ at cpu.h:7" tells of a test for a macro that not every compiler defines.
        """
        if not is_users_file(file := sites[0].file):
            return []
        last = max(site.line for site in sites if site.file == file) + _LINES_OF_A_CALL
        text = "\n".join(lines_of(file)[sites[0].line - 1 : last])
        names = sorted(self._places.keys() & set(_WORD.findall(text)))
        for name in names:
            names += sorted((self._words[name] & self._places.keys()).difference(names))
        known = (name for name in names if len(self._places[name]) == 1)
        return [f"macro {name} at {min(self._places[name])}" for name in known] + self._conditions


def without_macros(text: str) -> str:
    """The program needs none of them in its debug information."""
    return re.sub(r", macros: !\d+", "", text)


def _nodes_in_users_files(lines: Sequence[str], debug: DebugInfo) -> Iterator[tuple[str, str]]:
    lists = {found[1]: found[2] for found in map(_LIST.match, lines) if found}
    for line in lines:
        if line.startswith("!") and " = !DIMacroFile(" in line:
            node = line.partition(" ")[0]
            if is_users_file(file := debug.file(node)):
                inside = lists.get(debug.fields(node).get("nodes", ""), "")
                yield from ((file, each) for each in inside.split(", "))


def _conditions_in(file: str) -> Iterator[str]:
    text = "\n".join(lines_of(file))
    for condition in _CONDITION.finditer(text):
        for name in _OF_SOME_COMPILERS.findall(condition[0]):
            line = text.count("\n", 0, condition.start()) + 1
            yield f"#if {name} at {file}:{line}"
