"""Reads TOML as people and their editors save it."""

import codecs
import re
import tomllib
from pathlib import Path
from typing import Any

from crossrig.core.errors import InputError

MAX_BYTES = 4 << 20


def read_toml(path: Path, title: str) -> tuple[str, dict[str, Any]]:
    """The text and what it says. `title` names the file in errors."""
    text = _read_text(path, title)
    try:
        return text, tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        hint = _syntax_hint(text, str(error))
        raise InputError(f"{title} is not valid TOML: {error}.{hint}") from None
    except RecursionError:
        raise InputError(f"{title} is nested too deeply") from None


def line_of(text: str, *keys: str) -> int:
    """The line of the last of these keys, each of which is looked for after the one before."""
    lines, at = text.split("\n"), 0
    for key in keys:
        pattern = re.compile(rf"""(^|[\[{{,.])\s*["']?{re.escape(key)}["']?\s*[].=]""")
        found = (n for n in range(at, len(lines)) if pattern.search(lines[n].partition("#")[0]))
        at = next(found, at)
    return at + 1


def _syntax_hint(text: str, error: str) -> str:
    if found := re.search(r"at line (\d+)", error):
        number, name = int(found[1]), "The line"
    else:  # "at end of document"
        number = text.rstrip().count("\n") + 1
        name = f"The last, line {number},"
    line = text.split("\n")[number - 1][:200]
    hint = " Use straight quotes." if re.search("[“”‘’]", line) else ""
    hint += " In a path, write / for each backslash." if "\\" in line else ""
    hint += " Keep only the newer entry." if "twice" in error else ""
    hint += " Give each key once." if "overwrite" in error else ""
    hint += " Write a plain space for each no-break space." if "\xa0" in line else ""
    hint += " Remove the lines of backticks." if line.startswith("```") else ""
    bare = re.search(r"=[ \t\[]*(?!true\b|false\b)([A-Za-z][\w-]*)", line.partition('"')[0])
    if bare and "Invalid value" in error:
        is_flag = bare[1].lower() in ("true", "false")
        hint += f" Write {bare[1].lower()}." if is_flag else " Put text in quotes."
    return f" {name} reads {line!r}.{hint}"  # repr shows a no-break space for what it is.


def _read_text(path: Path, title: str) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {title}: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{title} is over {MAX_BYTES >> 20} MiB")
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path}, line {line}: this is not UTF-8. Save the file as UTF-8."
        ) from None
    return re.sub("\r\n?", "\n", text)
