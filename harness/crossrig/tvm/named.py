"""Finds TVM's kernels among a subject's files: modules named as FILE.py:NAME, and objects."""

import re
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from crossrig.core.errors import InputError, describe_error
from crossrig.core.python_files import load_module
from crossrig.core.text import suggestion
from crossrig.toolchain.prebuilt import Prebuilt

_KERNEL_SYMBOL = rb"__tvm_ffi_[^_]"
_loading = threading.Lock()
_loaded: dict["NamedModule", Any] = {}


class NamedModule(NamedTuple):
    file: Path
    name: str

    @classmethod
    def parse(cls, text: str) -> "NamedModule | None":
        found = re.fullmatch(r"(.+\.py):(\w+)", text, re.DOTALL)
        return cls(Path(found[1]), found[2]) if found else None

    def __str__(self) -> str:
        return f"{self.file}:{self.name}"

    def load(self) -> Any:
        """Once in a process, so that every target gets the same module."""
        with _loading:
            if self not in _loaded:
                _loaded[self] = self._evaluate()
            return _loaded[self]

    def _evaluate(self) -> Any:
        try:
            import tvm
        except ImportError as error:
            raise InputError(f"--tvm needs: pip install 'crossrig[tvm]' ({error})") from None
        kinds = tvm.IRModule, tvm.tirx.PrimFunc
        try:
            names = vars(load_module(str(self.file)))
            value = names.get(self.name)
            if callable(value) and not isinstance(value, kinds):
                value = value()
        except (Exception, SystemExit) as error:
            raise InputError(f"cannot load {self}: {describe_error(error)}") from None
        if self.name not in names:
            raise InputError(f"{self.file} has no {self.name}.{suggestion(self.name, names)}")
        if not isinstance(value, kinds):
            raise InputError(
                f"{self} gives a {type(value).__name__}. --tvm takes an IRModule, or a function "
                "that returns one."
            )
        return value


class Modules(list[Any]):
    """Values for `tvm=` that are linked apart, and whose functions keep their plain names."""


def kernel_files(prebuilt: Sequence[Prebuilt], sources: Sequence[Path]) -> list[Prebuilt]:
    """The objects that TVM made. There are none if the subject's own code calls their kernels."""
    made = [
        file
        for file in prebuilt
        if file.kind in ("object", "archive") and file.holds(_KERNEL_SYMBOL)
        if file.holds(b" when calling:") and not file.holds(b"crossrig_register")
    ]
    if not made or any(file.holds(_KERNEL_SYMBOL) for file in prebuilt if file not in made):
        return []
    return [] if any(re.search(_KERNEL_SYMBOL, path.read_bytes()) for path in sources) else made
