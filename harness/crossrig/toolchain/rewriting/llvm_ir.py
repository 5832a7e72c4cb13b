"""Reads as much of LLVM's text form as tracing needs, with typed pointers or opaque ones."""

import functools
import itertools
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

NAME = r'(?:[-\w$.]+|"[^"]*")'
_LOCAL = re.compile(rf"%{NAME}")
_PUNCTUATION = re.compile(r'"[^"]*"|[][(){}<>,]')
_BARE_TYPE = re.compile(rf"%{NAME}|\w+")
_TYPE_SUFFIX = re.compile(r"\*+| addrspace\(\d+\)| (?=\()")
_CONSTANTS = "null|true|false|undef|poison|zeroinitializer|getelementptr|bitcast|inttoptr|ptrtoint"
_CONSTANTS += "|addrspacecast|blockaddress|select|icmp|add|sub|mul|and|or|xor|trunc|zext|sext|splat"
_ATTRIBUTE = re.compile(rf"align \d+ |(?!(?:{_CONSTANTS})\b)[a-z_]+[ (]")
_LABEL = re.compile(rf"({NAME}):")
_RESULT = re.compile(rf"\s*(?:(%{NAME}) = )?(?:(?:tail|musttail|notail) )?(\w+) ?")
_NODE = re.compile(r"(!\d+) = (?:distinct )?!DI")
_MEMBER = re.compile(r'!DIDerivedType\(tag: DW_TAG_member, name: "(\w+)"')
_GLOBAL = re.compile(rf"@({NAME}) = .*!dbg (!\d+)")
_DECLARES = re.compile(rf"dbg[._]declare\(.*?(%{NAME}), (?:metadata )?(!\d+)")
_FIELD = re.compile(r'(\w+): ("[^"]*"|[^,)]*)')


@dataclass(slots=True)
class Instruction:
    text: str
    result: str
    opcode: str
    rest: str
    """What follows the opcode, without metadata."""
    debug: str

    @property
    def locals(self) -> list[str]:
        """The values that it uses, among the names of types and blocks."""
        return _LOCAL.findall(self.rest)


@dataclass
class Block:
    label: str
    instructions: list[Instruction] = field(default_factory=list)

    @property
    def successors(self) -> list[str]:
        """Without the way that an exception takes."""
        rest = self.instructions[-1].rest.partition("unwind label")[0]
        return re.findall(rf"label %({NAME})", rest)


@dataclass
class IrFunction:
    header: str
    blocks: list[Block]
    variables: dict[str, str]
    """By its address, the debug node of each variable."""

    @property
    def debug(self) -> str:
        return _debug_node(self.header)

    @property
    def name(self) -> str:
        """With its @."""
        name = re.search(rf"@{NAME}(?=\()", self.header)
        assert name
        return name[0]

    @property
    def parameters(self) -> list[str]:
        """The text of each, which ends in its name."""
        opening = self.header.index(f"{self.name}(") + len(self.name)
        return split_list(self.header[opening + 1 : closing(self.header, opening)])


class DebugInfo:
    def __init__(self, lines: Sequence[str]) -> None:
        matches = (_NODE.match(line) for line in lines if line.startswith("!"))
        self._texts = {found[1]: found.string for found in matches if found}
        self.fields = functools.cache(self._fields)
        self.file = functools.cache(self._file)
        self.position = functools.cache(self._position)
        defined = (_GLOBAL.match(line) for line in lines if line.startswith("@"))
        self._globals = {found[1]: found[2] for found in defined if found}
        self._members: dict[str, list[str]] = {}
        for node, text in self._texts.items():
            if member := _MEMBER.search(text):
                self._members.setdefault(member[1], []).append(node)

    def global_named(self, name: str) -> str:
        return self.fields(self._globals.get(name, "")).get("var", "")

    def field_named(self, name: str, struct: str) -> str:
        """`struct` is the node of what holds it, if that is known. Empty if several fields fit."""
        while name not in self._members and name[-1:].isdigit():  # Clang numbers what repeats.
            name = name[:-1]
        nodes = self._members.get(name, [])
        if len(nodes) > 1:
            nodes = [node for node in nodes if self.fields(node).get("scope") == struct]
        return nodes[0] if len(nodes) == 1 else ""

    def bit_fields_named(self, name: str) -> list[str]:
        nodes = self._members.get(name, [])
        return [node for node in nodes if "DIFlagBitField" in self._texts[node]]

    def _fields(self, node: str) -> Mapping[str, str]:
        pairs = _FIELD.findall(self._texts.get(node, ""))
        return {key: _unquoted(value) for key, value in pairs}

    def _file(self, scope: str) -> str:
        file = self.fields(self.fields(scope).get("file", ""))
        return os.path.normpath(Path(file.get("directory", ""), file.get("filename", "")))

    def _position(self, node: str) -> tuple[str, int, int]:
        """The file, line and column of a location or of a function."""
        fields = self.fields(node)
        scope = node if "file" in fields else fields.get("scope", "")
        return self.file(scope), int(fields.get("line", 0)), int(fields.get("column", 0))


def _unquoted(value: str) -> str:
    if "\\" not in value:
        return value.strip('"')
    escape = re.compile(rb"\\(\\|[0-9A-F]{2})")
    data = escape.sub(
        lambda found: b"\\" if found[1] == b"\\" else bytes([int(found[1], 16)]),
        os.fsencode(value.strip('"')),
    )
    return os.fsdecode(data)


def _debug_node(text: str) -> str:
    found = re.search(r"!dbg (!\d+)", text)
    return found[1] if found else ""


def parse(lines: Sequence[str]) -> Iterator[str | IrFunction]:
    """The functions that are defined, and the other lines as they are."""
    remaining = iter(lines)
    for line in remaining:
        if line.startswith("define "):
            body = list(itertools.takewhile(lambda text: text != "}", remaining))
            declared = (_DECLARES.search(text) for text in body if "declare(" in text)
            variables = {found[1]: found[2] for found in declared if found}
            yield IrFunction(line, _blocks(body), variables)
        else:
            yield line


def _blocks(lines: Sequence[str]) -> list[Block]:
    texts: list[tuple[str, list[str]]] = []
    for line in lines:
        if line.lstrip().startswith(("#dbg_", "call void @llvm.dbg.")):
            continue
        if line.startswith(("   ", "  ]")):  # A switch, an invoke or a landing pad goes on.
            texts[-1][1][-1] += "\n" + line
        elif line.startswith("  "):
            texts = texts or [("", [])]
            texts[-1][1].append(line)
        elif label := _LABEL.match(line):
            texts.append((label[1], []))
    return [Block(label, list(map(_instruction, body))) for label, body in texts]


def _instruction(text: str) -> Instruction:
    found = _RESULT.match(text)
    assert found, text
    rest, _, metadata = text[found.end() :].partition(", !")
    return Instruction(text, found[1] or "", found[2], rest, _debug_node("!" + metadata))


def closing(text: str, opening: int) -> int:
    """The index of the bracket that closes the one at `opening`."""
    depth = 0
    for mark in _PUNCTUATION.finditer(text, opening):
        depth += (mark[0] in "([{<") - (mark[0] in ")]}>")
        if depth == 0:
            return mark.start()
    raise ValueError(f"a bracket is not closed in {text!r}")


def split_list(text: str) -> list[str]:
    """At the commas outside brackets."""
    items, start, depth = [], 0, 0
    for mark in _PUNCTUATION.finditer(text):
        depth += (mark[0] in "([{<") - (mark[0] in ")]}>")
        if mark[0] == "," and depth == 0:
            items.append(text[start : mark.start()].strip())
            start = mark.end()
    return [*items, text[start:].strip()] if text.strip() else []


def split_type(text: str) -> tuple[str, str]:
    """The type with which `text` starts, and what follows."""
    bare = _BARE_TYPE.match(text)
    end = bare.end() if bare else closing(text, 0) + 1
    while suffix := _TYPE_SUFFIX.match(text, end):
        end = closing(text, suffix.end()) + 1 if suffix[0] == " " else suffix.end()
    return text[:end], text[end:].lstrip()


def without_attributes(text: str) -> str:
    while found := _ATTRIBUTE.match(text):
        end = closing(text, found.end() - 1) + 1 if found[0].endswith("(") else found.end()
        text = text[end:].lstrip()
    return text


@functools.cache
def operand(text: str) -> tuple[str, str]:
    """The type and the value of such text as `i8* noundef %p`."""
    kind, rest = split_type(text)
    return kind, without_attributes(rest)


def meeting_points(blocks: Sequence[Block]) -> dict[str, str]:
    """For each block, the nearest one that every way on from it passes: its post-dominator.

    A way that ends in abort() or exit() does not count, or nothing would follow an assertion.
    """
    successors = {block.label: block.successors for block in blocks}
    ends = [block.label for block in blocks if block.instructions[-1].opcode == "ret"]
    ends = ends or [label for label, following in successors.items() if not following]
    predecessors: dict[str | None, list[str]] = {None: ends}
    for label, following in successors.items():
        for successor in following:
            predecessors.setdefault(successor, []).append(label)

    # Cooper, Harvey and Kennedy's algorithm, on the reversed graph. None is the exit.
    finished: dict[str | None, int] = {}
    seen: set[str | None] = {None}
    stack: list[tuple[str | None, Iterator[str]]] = [(None, iter(ends))]
    while stack:
        node, waiting = stack[-1]
        if (earlier := next((each for each in waiting if each not in seen), None)) is None:
            finished[node] = len(finished)
            stack.pop()
        else:
            seen.add(earlier)
            stack.append((earlier, iter(predecessors.get(earlier, ()))))
    nearest: dict[str | None, str | None] = {None: None}

    def common(first: str | None, second: str | None) -> str | None:
        while first != second:
            if finished[first] < finished[second]:
                first = nearest[first]
            else:
                second = nearest[second]
        return first

    changed = True
    while changed:
        changed = False
        for label in (node for node in reversed(finished) if node is not None):
            following_nodes = [None] if label in ends else successors[label]
            point = functools.reduce(common, [each for each in following_nodes if each in nearest])
            if label not in nearest or nearest[label] != point:
                nearest[label], changed = point, True
    return {label: point for label, point in nearest.items() if label and point}
