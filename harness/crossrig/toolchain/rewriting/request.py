"""How a build asks for rewriting: by one flag, which any other tool takes for a harmless macro."""

import json
import sys
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

_FLAG = "-DCROSSRIG_REWRITE=x"
SHIM = ".shim"
"""Follows a source's stem in the name of the generated file that includes it."""


class RewriteRequest(NamedTuple):
    traces: bool = False
    clang: Sequence[str] = ()
    """Compiles the traced sources, where the build's own compiler cannot."""
    flags: Sequence[str] = ()
    """They come last: in a traced build for every file, and otherwise for those that are named."""
    files: Sequence[str] = ()
    """By their stems."""
    functions: Sequence[str] = ()
    gnu: bool = False
    version: str = ""

    def names_file(self, path: str) -> bool:
        return Path(path).stem.removesuffix(SHIM) in self.files

    def as_flag(self) -> str:
        """It has only letters and digits after the sign, and so passes through any shell.

        It changes with the code of this package, so that no cache gives what older code made.
        """
        code = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
        text = json.dumps(self._replace(version=f"{self.version} {zlib.crc32(code)}"))
        return _FLAG + zlib.compress(text.encode()).hex()


def request_in(flags: Sequence[str]) -> RewriteRequest | None:
    for flag in flags:
        if flag.startswith(_FLAG):
            return RewriteRequest(
                *json.loads(zlib.decompress(bytes.fromhex(flag.removeprefix(_FLAG))))
            )
    return None


def compiler_for(compiler: Sequence[str], flags: Sequence[str]) -> tuple[str, ...]:
    """The command that does what `flags` ask of `compiler`."""
    if not request_in(flags):
        return tuple(compiler)
    module = f"{__package__}.stand_in"
    return sys.executable, "-P", "-m", module, str(len(compiler)), *compiler
