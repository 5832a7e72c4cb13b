"""Keeps users' text as text in generated C."""

import re


def c_string(text: str) -> str:
    """A literal in which only plain characters stand for themselves. The assembler reads it too."""
    data = text.encode(errors="surrogateescape")
    plain = re.sub(rb"[^\w ./:#+-]", lambda found: b"\\%03o" % found[0][0], data)
    return f'"{plain.decode()}"'
