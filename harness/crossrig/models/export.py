"""Writes models as a static library and a header, for a user's own app."""

import hashlib
import io
import os
import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from crossrig.core.errors import BuildError, InputError
from crossrig.models import building, shapes
from crossrig.models.codegen import generate
from crossrig.models.graph import Graph
from crossrig.toolchain import cache, compiler
from crossrig.toolchain.compiler import C_DIR, MODELS_DIR, c_string
from crossrig.toolchain.toolchains import Toolchain
from crossrig_devices.user_files import trying_to

_GLOBAL, _WEAK = 1, 2


class Exported(NamedTuple):
    archive: Path
    header: Path


def _weakened(path: Path) -> bytes:
    """The object with each of its definitions made weak.

    Libraries that are linked together, even with --whole-archive, then share the runtime and
    their kernels instead of clashing. Not every toolchain has an objcopy to do this.
    """
    data = bytearray(path.read_bytes())
    if not data.startswith(b"\x7fELF"):
        raise BuildError("cannot export objects that are not ELF. Leave out -flto.")
    from elftools.elf.elffile import ELFFile

    elf = ELFFile(io.BytesIO(data))
    info = 4 if elf.elfclass == 64 else 12
    for table in elf.iter_sections("SHT_SYMTAB"):
        for index, symbol in enumerate(table.iter_symbols()):
            at = table["sh_offset"] + index * table["sh_entsize"] + info
            if data[at] >> 4 == _GLOBAL and symbol["st_shndx"] != "SHN_UNDEF":
                data[at] = _WEAK << 4 | data[at] & 0xF
    return bytes(data)


def _archive(toolchain: Toolchain, objects: Sequence[Path]) -> Path:
    def make(output: Path) -> cache.Made:
        with tempfile.TemporaryDirectory() as folder:
            members = [Path(folder, f"{i}-{path.name}") for i, path in enumerate(objects)]
            for member, path in zip(members, objects, strict=True):
                member.write_bytes(_weakened(path))
            argv = [*toolchain.ar, "rcsD", str(output), *map(str, members)]
            compiler.run_tool(toolchain, argv, "archiving")
        return cache.Made(objects)

    return cache.cached((toolchain.ar, "weak", list(map(str, objects))), "models.a", make)


def _summary(graphs: Mapping[str, Graph]) -> str:
    lines = []
    for name, graph in graphs.items():
        lines.append(f"model {c_string(name)}")
        for role, values in (("input", graph.inputs), ("output", graph.outputs)):
            for key, value in values.items():
                shape = re.sub(r"[^\w(), .]", "_", shapes.show(value.dims), flags=re.ASCII)
                lines.append(f"  {role} {c_string(key)}: {value.dtype} {shape}")
    return "".join(f" * {line}\n" for line in lines)


def _header(name: str, symbol: str, target: str, graphs: Mapping[str, Graph]) -> str:
    """It stands alone. The shared parts have guards, so any number of these can be included."""
    tensors = (C_DIR / "include/crossrig.h").read_text()
    sessions = (MODELS_DIR / "crossrig_model.h").read_text()
    template = (MODELS_DIR / "glue/library.h.in").read_text()
    return template.format(
        name=name,
        symbol=symbol,
        guard=f"{symbol.upper()}_H",
        target=target,
        summary=_summary(graphs),
        shared=f"{tensors}\n" + sessions.replace('#include "crossrig.h"\n\n', ""),
    )


def build_library(
    models: Mapping[str, building.Model], name: str, toolchain: Toolchain, flags: Sequence[str] = ()
) -> Exported:
    """Both files, in the cache. The header offers the library as `NAME_library()`."""
    graphs = building.as_graphs(models)
    generated = generate(graphs, toolchain.target.byteorder)
    # With a digest in the symbol, a linker cannot take one library for another of the same name.
    digest = hashlib.sha256(generated.tables.encode() + generated.weights).hexdigest()[:12]
    symbol = f"crossrig_library_{name}_{digest}"
    sources = building.library_sources(generated, symbol, toolchain, flags)
    sources += [building.library_source(path, flags) for path in building.SHARED]
    header = _header(name, symbol, toolchain.target.name, graphs)
    return Exported(
        _archive(toolchain, compiler.compile_all(toolchain, sources)),
        compiler.generated(f"{name}.h", header.encode()),
    )


def export_library(
    models: Mapping[str, building.Model],
    toolchain: Toolchain,
    path: str | os.PathLike[str],
    flags: Sequence[str] = (),
) -> None:
    """Writes `path`, such as out/libvision.a, and beside it a header, here out/vision.h."""
    archive = Path(path)
    stem = archive.stem.removeprefix("lib") or archive.stem
    name = re.sub("[^A-Za-z0-9]", "_", stem)
    if archive.suffix != ".a" or not name[:1].isalpha():
        raise InputError(
            f"cannot export to {archive}: name a file such as libvision.a, "
            "with a letter after 'lib'"
        )
    built = build_library(models, name, toolchain, flags)
    with trying_to(f"export to {archive}"):
        archive.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(built.archive, archive)
        shutil.copyfile(built.header, archive.with_name(f"{stem}.h"))
