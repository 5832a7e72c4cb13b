"""Hides the values of --env in what tests print, in whichever common encoding they print them."""

import base64
import itertools
import operator
import re
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import unquote

_HIDDEN_ANYWHERE, _HIDDEN_ANYWHERE_IN_NAMES = 4, 6
"""A shorter value is part of many words, so it is hidden only where it stands by itself."""
_LETTER_ESCAPES = {"\n": "n", "\r": "r", "\t": "t", "\b": "b", "\f": "f", "\x1b": "e"}
_BASE64_SIGNS = {"+": "(?:[+-]|%2[Bb])", "/": r"(?:\\?/|_|%2[Ff])", "=": "(?:=|%3[Dd])?"}
_LINE_BREAK = r"(?:\r?\n *|\\n)?"
_CUT = "..."
_CREDENTIALS = re.compile(
    r"(?i)(?:://[^:@/\s]*:(?=\S*@)|(?:password|pwd|token|key|secret)=)([^@&;\s]+)"
)
"""In a URL or a connection string, which a program takes apart."""
_SHORTEST_RUN, _SHORTEST_RUN_OF_WORDS = 8, 16


def _bytes_of(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _character(character: str) -> str:
    """Matches it as it is, and as URLs, JSON, XML, shells and string literals escape it."""
    if character.isascii() and character.isalnum():
        return character
    code, data = ord(character), _bytes_of(character)
    units = character.encode("utf-16-be", "surrogatepass").hex(" ", 2).split()
    escapes = [
        "".join(rf"(?:%(?:25)?{byte:02x}|\\*x{byte:02x}|\\*{byte:03o})" for byte in data),
        "".join(rf"\\*u{unit}" for unit in units),
        rf"\\*[xu]\{{?0*{code:x}\}}?",
        f"&#0*{code};|&#x0*{code:x};",
    ]
    if character in _LETTER_ESCAPES:
        escapes.append(rf"\\+{_LETTER_ESCAPES[character]}")
    if character in "&<>\"'":
        escapes.append("&(?:amp|lt|gt|quot|apos);")
    escapes += {" ": [r"\+"], "'": [r"'\\''", "'\"'\"'"], '"': ['""']}.get(character, [])
    # A run of backslashes in the value must not match in many ways, so the run is taken whole.
    plain = r"\\*+" if character == "\\" else r"\\{0,3}" + re.escape(character)
    return f"(?:(?i:{'|'.join(escapes)})|{plain})"


def _as_text(value: str) -> str:
    pattern = "".join(map(_character, value))
    return pattern if value.strip("\\") else re.escape(value)


def _as_hex(value: str) -> str:
    pairs = (f"{byte:02x}" for byte in _bytes_of(value))
    return "(?i:" + r"[\s:,-]{0,3}(?:0x|\\x|%)?".join(pairs) + ")"


def _as_base64(value: str) -> Iterator[str]:
    """By itself, and inside a longer text, where it may start at any of three places in a group."""

    def pattern(encoded: bytes) -> str:
        return _LINE_BREAK.join(_BASE64_SIGNS.get(sign, sign) for sign in encoded.decode())

    data = _bytes_of(value)
    for whole in (data + b"\n", data):
        yield rf"(?<![^\W_]){pattern(base64.b64encode(whole))}(?![^\W_])"
    for before in range(3) if len(data) >= _HIDDEN_ANYWHERE else ():
        start, end = -(-8 * before // 6), 8 * (before + len(data)) // 6
        yield pattern(base64.b64encode(bytes(before) + data)[start:end])


def _as_a_word(pattern: str) -> str:
    """Not a part of a name, a number such as 1.5, or a place such as f.c:12."""
    return rf"(?<![^\W_])(?<!\d[.,])(?<!\.[a-z]:)(?<!\.[a-z][a-z]:){pattern}(?![^\W_]|[.,]\d)"


def _forms(value: str) -> Iterator[str]:
    if len(value) == 1:  # It is in every text, and is nobody's secret.
        return
    text = _as_text(value)
    yield text if len(value) >= _HIDDEN_ANYWHERE else _as_a_word(text)
    yield _as_hex(value) if len(value) >= _HIDDEN_ANYWHERE else _as_a_word(_as_hex(value))
    yield from _as_base64(value)


class Secrets:
    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = {name: value for name, value in env.items() if value}
        values = list(self._env.items())
        for name, value in self._env.items():
            lines = (line for line in value.splitlines() if line != value)
            parts = [*lines, *map(unquote, _CREDENTIALS.findall(value))]
            values += [(name, part) for part in parts if len(part) >= _HIDDEN_ANYWHERE]
        values.sort(key=lambda pair: -len(pair[1]))  # One value may be part of another.
        self._patterns = [
            (name, re.compile("|".join(forms)))
            for name, value in values
            if (forms := list(_forms(value)))
        ]

    def hide(self, text: str) -> str:
        spans = [
            (*found.span(), name)
            for name, pattern in self._patterns
            for found in pattern.finditer(text)
        ]
        for name, value in self._env.items():
            named = re.finditer(rf"{re.escape(name)}(?:=|: )({re.escape(value)})(?!\w)", text)
            spans += [(*found.span(1), name) for found in named]
            spans += [(*span, name) for span in (*_cut_short(value, text), *_runs(value, text))]
        return _replaced(text, spans)

    def hide_in_name(self, name: str) -> str:
        """A short value that is all letters is more likely a word that the name has anyway."""

        def is_secret(found: str) -> bool:
            return len(found) >= _HIDDEN_ANYWHERE_IN_NAMES or not found.isalpha()

        spans = [
            (*found.span(), variable)
            for variable, pattern in self._patterns
            for found in pattern.finditer(name)
            if is_secret(found[0]) and len(found[0]) >= _HIDDEN_ANYWHERE
        ]
        return _replaced(name, spans)


def _cut_short(value: str, text: str) -> Iterator[tuple[int, int]]:
    """Its start before three dots, and its end after them, as pytest shows a long text."""
    lengths = range(len(value) - 1, _HIDDEN_ANYWHERE - 1, -1)
    head, tail = value[:_HIDDEN_ANYWHERE], value[-_HIDDEN_ANYWHERE:]
    for found in re.finditer(re.escape(_CUT), text) if head in text or tail in text else ():
        start, end = found.span()
        if length := next((n for n in lengths if text.endswith(value[:n], 0, start)), 0):
            yield start - length, start
        if length := next((n for n in lengths if text.startswith(value[-n:], end)), 0):
            yield end, end + length


def _common(one: Iterable[str], other: Iterable[str]) -> int:
    """How many characters they start with alike."""
    return sum(itertools.takewhile(bool, map(operator.eq, one, other)))


def _runs(value: str, text: str) -> Iterator[tuple[int, int]]:
    """Long pieces of it, as a buffer of fixed size leaves. A path shares those with other paths."""
    if value.startswith(("/", "./", "../")):
        return
    for at in range(0, len(value) - _SHORTEST_RUN + 1, 1 + len(value) // 128):
        piece, end = value[at : at + _SHORTEST_RUN], 0
        while (found := text.find(piece, end)) >= 0:
            start = found - _common(
                reversed(value[:at]), reversed(text[max(found - at, 0) : found])
            )
            end = found + _common(value[at:], text[found : found + len(value) - at])
            if end - start >= _SHORTEST_RUN_OF_WORDS or re.search(r"\d", text[start:end]):
                yield start, end


def _replaced(text: str, spans: list[tuple[int, int, str]]) -> str:
    """Each span has a variable's name. Those that overlap go under the first one's."""
    pieces, done = [], 0
    for start, end, name in sorted(spans, key=lambda span: (span[0], -span[1])):
        if start >= done:
            pieces += [text[done:start], f"${name}"]
        done = max(done, end)
    return "".join(pieces) + text[done:]
