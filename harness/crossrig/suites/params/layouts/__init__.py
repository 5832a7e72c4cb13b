"""Each format as the suite writes it: field by field, so that any one can be made to lie.

The host's own writers refuse to do that. Tests hold these files against each format's library.
"""

import re
from collections.abc import Iterator

from crossrig.calls.device import Library
from crossrig.calls.files import PATH_SUFFIX
from crossrig.cases.suite import Job
from crossrig.suites.params.layouts.base import Layout
from crossrig.suites.params.layouts.gguf import Gguf
from crossrig.suites.params.layouts.npy import Npy
from crossrig.suites.params.layouts.npz import Npz
from crossrig.suites.params.layouts.safetensors import Safetensors
from crossrig.suites.params.layouts.tvm import Tvm

LAYOUTS: dict[str, Layout] = {
    layout.name: layout
    for layout in (
        Tvm("little"),
        Safetensors("little"),
        *(kind(order) for kind in (Gguf, Npy, Npz) for order in ("little", "big")),
    )
}
FORMATS = {layout.format: layout for layout in reversed(LAYOUTS.values())}
"""The little-endian layout of each."""
_EXPORT = re.compile(f"(?:load|save)_params_(.+?)(?:{PATH_SUFFIX})?")


def format_of(export: str) -> str:
    """Empty unless the export is a saver or a loader."""
    found = _EXPORT.fullmatch(export)
    return found[1] if found else ""


def exported(lib: Library, stem: str) -> list[str]:
    """The export of this name that takes bytes, and the one that takes a path, if they exist."""
    names = stem, stem + PATH_SUFFIX
    return [name for name in names if name in lib.exports]


def loaders(layout: Layout, job: Job, lib: Library) -> Iterator[Layout]:
    """The layout as each of the subject's loaders takes it, if its dialect lets it."""
    order = lib.device.target.byteorder
    for export in exported(lib, layout.export):
        bound = layout.bound(export, job, order)
        if not layout.either_order or bound.byteorder == layout.byteorder:
            yield bound
