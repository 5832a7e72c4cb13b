"""Keeps the compiled methods of dataclasses from one run to the next, as .pyc files keep modules.

`@dataclass` writes each method as text and compiles it, in every process. That is a third of the
command's time for imports. The code follows from the text alone, so it cannot be stale.
"""

import contextlib
import dataclasses
import marshal
import sys
from collections.abc import Iterator
from types import CodeType
from typing import Any

from crossrig.toolchain import cache


@contextlib.contextmanager
def reused(command: str) -> Iterator[None]:
    """For the dataclasses that the block defines. Each command imports a set of its own."""
    key = "methods of dataclasses", sys.version, command
    data = cache.recall(key)
    kept: dict[str, CodeType] = marshal.loads(data) if data else {}
    used: dict[str, CodeType] = {}

    def run(text: str, *namespaces: Any) -> None:
        if text not in used:
            used[text] = kept.get(text) or compile(text, "<string>", "exec")
        exec(used[text], *namespaces)

    vars(dataclasses)["exec"] = run  # The module finds this before the built-in one.
    try:
        yield
    finally:
        del vars(dataclasses)["exec"]
    if not used.keys() <= kept.keys():
        cache.remember(key, marshal.dumps(used))
