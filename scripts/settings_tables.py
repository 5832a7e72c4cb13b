#!/usr/bin/env python
"""Writes the reference's tables of flags and keys from `crossrig.cli.schema`."""

import os
from pathlib import Path

from crossrig.cli.schema import GROUPS
from crossrig.cli.settings import Setting

PAGE = Path(__file__).parents[1] / "docs/reference/commands.md"
START = "<!-- scripts/settings_tables.py writes from here -->\n"
END = "<!-- to here -->\n"


def row(setting: Setting) -> str:
    flag = ""
    if setting.has_flag:
        value = setting.metavar or "|".join(setting.kind.choices)
        value = {"?": f"[{value}]", "+": f"{value}..."}.get(setting.nargs or "", value)
        flag = f"`{f'{setting.flag} {value}'.strip()}`"
        if setting.short:
            flag = f"`{setting.short}`, {flag}"
    key = f"`{setting.key}`" if setting.has_key else ""
    if setting.many:
        key += " (list; the flag adds to it)" if setting.adds else " (list)"
    meaning = setting.description[0].upper() + setting.description[1:]
    meaning = meaning.replace("*", "\\*").replace("$", "\\$")
    if setting.see:
        page, mark, heading = setting.see.partition("#")
        meaning += f". [More]({os.path.relpath(page, 'reference')}{mark}{heading})"
    cells = [flag, key, f"`{setting.only}`" if setting.only else "both", meaning]
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def tables() -> str:
    lines = []
    for title, settings in GROUPS.items():
        lines += ["", f"**{title.capitalize()}**", ""]
        lines += ["| Flag | Key | For | Meaning |", "|---|---|---|---|", *map(row, settings)]
    return "\n".join(lines) + "\n\n"


def updated(page: str) -> str:
    before, _, rest = page.partition(START)
    return before + START + tables() + rest[rest.index(END) :]


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text()))
