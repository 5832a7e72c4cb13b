"""The commands by the job that they do, each with the example that ends its help."""

import argparse
import shutil
import textwrap
from collections.abc import Mapping
from typing import Any

GROUPS = {
    "Test code on every CPU": {
        "test": "--with numpy --device x86_64 --device s390x",
        "check": "--subject dot.c --function 'dot_f32(a[n], b[n], n)' --device aarch64@all",
        "functions": "include/kernels.h",
        "run": "--device big-endian --input cases.bin ./my_program cases.bin",
        "shell": "--device s390x -- make check",
        "init": "--ci github",
        "setup": "--device s390x",
    },
    "Look into a result": {
        "replay": "crossrig-findings",
        "diff": "main.json branch.json",
        "merge": "shard-*.json --junit report.xml",
        "params": "inspect model.safetensors",
    },
    "Fit crossrig into your own build": {
        "exec": "--device s390x build-s390x/my_test",
        "runner": "--copy third_party/crossrig",
    },
    "Use a lab's devices": {
        "devices": "--lab lab.toml",
        "doctor": "--lab lab.toml",
        "hold": "--lab lab.toml rack1 -- bash",
        "console": "--lab lab.toml rack1 --log",
    },
    "Keep a lab": {
        "deploy": "ssh://root@board.example >> lab.toml",
        "agent": "--listen 127.0.0.1:7357 --token-file rack1.token",
        "hub": "--demo",
        "access": "access.toml --add ci > ci.token",
        "certificates": "tls rack1.example",
        "bundle": "agent.pyz",
        "image": "build s390x",
        "cache": "",
    },
}
EXAMPLES = {
    name: f"crossrig {name} {words}".strip()
    for group in GROUPS.values()
    for name, words in group.items()
}
ACTION_EXAMPLES = (
    "params inspect model.safetensors",
    "params diff model.safetensors model.gguf",
    "params convert model.safetensors big.gguf --byteorder big",
    "image build s390x",
    "image list",
    "image export s390x image.tar.gz",
    "image import image.tar.gz",
)


def add_action(
    actions: "argparse._SubParsersAction[Any]", words: str, summary: str
) -> argparse.ArgumentParser:
    """`words` are the command's name and the action's."""
    example = next(f"crossrig {each}" for each in ACTION_EXAMPLES if each.startswith(words))
    parser: argparse.ArgumentParser = actions.add_parser(
        words.split()[1],
        help=summary,
        epilog=f"example:\n  {example}",
        formatter_class=KeepsIndentedText,
    )
    return parser


class KeepsIndentedText(argparse.HelpFormatter):
    """Text that has an indented line is laid out already."""

    def _fill_text(self, text: str, width: int, indent: str) -> str:
        return text if "\n  " in text else super()._fill_text(text, width, indent)


def listing(summaries: Mapping[str, str]) -> str:
    width, lines = max(shutil.get_terminal_size().columns - 2, 60), []
    for title, group in GROUPS.items():
        lines += ["", f"{title}:"]
        for name in group:
            start = f"  {name:14}"
            lines += textwrap.wrap(
                summaries[name], width, initial_indent=start, subsequent_indent=" " * len(start)
            )
    return "\n".join(lines[1:])
