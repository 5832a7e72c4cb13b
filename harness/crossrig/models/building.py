"""The C sources that a set of models adds to a build."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from crossrig.models.codegen import Generated, generate
from crossrig.models.graph import Graph, check_name
from crossrig.models.shapes import ModelError
from crossrig.toolchain import compiler
from crossrig.toolchain.compiler import C_DIR, MODELS_DIR, Source, c_string
from crossrig.toolchain.linking import RUNTIME_FLAGS
from crossrig.toolchain.toolchains import Toolchain

if TYPE_CHECKING:
    import onnx

Model: TypeAlias = "Graph | str | os.PathLike[str] | onnx.ModelProto"

SHARED = tuple(C_DIR / "runtime" / name for name in ("tensor.c", "params/params.c", "params/tvm.c"))
"""The files of the reference runtime that models use too."""

# Position-independent, since a phone's app is a shared object.
_FLAGS = (*RUNTIME_FLAGS, f"-I{MODELS_DIR}", "-fPIC")
# Left to itself, Clang turns portable loops into AltiVec or NEON code that flushes subnormals.
_SCALAR = ("-fno-tree-vectorize", "-fno-tree-slp-vectorize")


def _graph(model: Model) -> Graph:
    if isinstance(model, Graph):
        return model
    is_path = isinstance(model, str | os.PathLike)
    if not is_path and type(model).__name__ != "ModelProto":
        raise ModelError(f"it must be a Graph or an ONNX model or path, not {type(model).__name__}")
    from crossrig.models import onnx_import

    loaded = onnx_import.load(model) if isinstance(model, str | os.PathLike) else model
    return onnx_import.Importer(loaded).graph


def as_graphs(models: Mapping[str, Model]) -> dict[str, Graph]:
    if not isinstance(models, Mapping) or not models:
        raise ModelError("models must map at least one name to a Graph or an ONNX file")
    graphs = {}
    for name, model in models.items():
        check_name(name, "a model")
        try:
            graphs[name] = _graph(model)
            if not graphs[name].outputs:
                raise ModelError("it has no outputs")
        except ModelError as error:
            raise type(error)(f"cannot build model {name!r}: {error}") from None
    return graphs


def library_source(path: Path, flags: Sequence[str]) -> Source:
    return Source(path, (*_FLAGS, *flags))


def library_sources(
    generated: Generated, symbol: str, toolchain: Toolchain, flags: Sequence[str]
) -> list[Source]:
    """The model runtime except SHARED, and a crossrig_library named `symbol`."""
    weights = compiler.generated("weights.bin", generated.weights)
    label = f"-DCRM_WEIGHTS=crm_weights_{hashlib.sha256(generated.weights).hexdigest()[:16]}"
    if toolchain.target.vectors_flush_subnormals:
        flags = (*_SCALAR, *flags)
    # Only simd_kernels.c may assume a vector unit.
    vector = toolchain.target.vector_flags
    own_flags = {
        **{p: vector if p.stem == "simd_kernels" else () for p in sorted(MODELS_DIR.glob("*.c"))},
        compiler.generated("kernels.c", generated.kernels.encode()): (),
        compiler.generated("models.c", generated.tables.encode()): (
            label,
            f"-DCRM_LIBRARY={symbol}",
        ),
        MODELS_DIR / "glue/embed.c": (label, f"-DCRM_WEIGHTS_FILE={c_string(str(weights))}"),
    }
    return [library_source(path, (*flags, *own)) for path, own in own_flags.items()]


def model_sources(
    graphs: Mapping[str, Graph], toolchain: Toolchain, flags: Sequence[str]
) -> list[Source]:
    """All that an artifact needs for `Library.session`. The reference runtime has SHARED too."""
    generated = generate(graphs, toolchain.target.byteorder)
    return [
        *library_sources(generated, "crm_library", toolchain, flags),
        library_source(MODELS_DIR / "glue/exports.c", flags),
        *(Source(path, (*RUNTIME_FLAGS, *flags)) for path in SHARED),
    ]
