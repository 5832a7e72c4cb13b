"""Causes that are told apart by the words of an error, without its names and numbers."""

import re

from crossrig.diagnosis.causes import INVALID_FILE, REFUSED, Cause

_SHORT_WORDS = "a an as at be by do if in is it no of on or to"
_WORD = re.compile(rf"[A-Za-z][a-z_]{{2,24}}(n't)?|[A-Z]{{4,12}}|{_SHORT_WORDS.replace(' ', '|')}")
_NAME_OR_TYPE = re.compile(r"[abc_]+|w+|bool|bias")
_QUOTED = re.compile(r"""(?<!\w)b?(['"])(\\.|(?!\1)[^\\])*\1(\.\.\.)?""")
"""A name as `quoted` gives it."""
_MOST_LETTERS = 70


def refusal(reason: str) -> Cause:
    """A loader that refuses valid files in two ways has two faults, or two limits."""

    def kept(token: re.Match[str]) -> str:
        word = token[0].rstrip(".:;")
        plain = _WORD.fullmatch(word) and not _NAME_OR_TYPE.fullmatch(word)
        return token[0] if plain else "\0"

    reason = re.sub(r" \[in \S+ \(.*\]$", "", reason)  # Where a Python subject raised it.
    text = re.sub(r"[^\s(),]+", kept, reason[:1000])
    text = " ".join(re.sub(r"\0([\s(),]*\0)+", "\0", text).split())
    gist = re.split(r"(?<=.{20})[,.;] ", text)[0][:_MOST_LETTERS].rstrip(".").replace("\0", "...")
    saying = f', saying "{gist}"' if re.search("[a-z]", gist) else ""
    return REFUSED._replace(title=f"refuses valid input{saying}")


def invalid_file(why: str) -> Cause:
    """Saved files that are invalid in the same words have one cause."""
    gist = _QUOTED.sub("\0", why)
    gist = re.sub(r"^it is not a valid \w+ file: | \(.*|[;.:] .*", "", gist, flags=re.DOTALL)
    gist = re.sub(r"\0|(?<![\w-])\d[\d,]*", "...", gist)[:100]
    return INVALID_FILE._replace(title=f"{INVALID_FILE.title}: {gist}")
