"""The tensors that `steering` found for a loader, as they are kept with the build."""

import json
from collections.abc import Iterable
from typing import NamedTuple

from crossrig.cases.suite import Job
from crossrig.core import dtypes
from crossrig.core.dtypes import Array
from crossrig.suites.params.values import Blocks, arbitrary

STEERED = "steered"
"""The class of their cases."""


class SteeredTensor(NamedTuple):
    """Arbitrary values, with some bytes written over them. That is small to keep at any size."""

    name: str
    kind: str
    shape: tuple[int, ...]
    patches: tuple[tuple[int, str], ...] = ()
    """Each is an offset in its little-endian bytes, and what is there, in hex."""

    def data(self, seed: int) -> bytes:
        drawn = arbitrary(self.kind, self.shape, seed, f"{STEERED}{self.kind}")
        assert not isinstance(drawn, Blocks)
        whole = bytearray(dtypes.to_bytes(drawn, "little"))
        size = len(whole)
        for at, patch in self.patches:
            whole[at : at + len(patch) // 2] = bytes.fromhex(patch)
        return bytes(whole[:size])

    def array(self, seed: int) -> Array:
        return dtypes.from_bytes(self.data(seed), dtypes.native(self.kind), self.shape, "little")


def items_of(tensors: Iterable[SteeredTensor], seed: int) -> dict[str, Array]:
    return {tensor.name: tensor.array(seed) for tensor in tensors}


def tensors_key(format: str) -> str:
    return f"tensors of {format}"


def files_key(prefix: str) -> str:
    """`prefix` is that of their cases, which names a loader and its layout."""
    return f"files of {prefix}"


def steered_items(job: Job, format: str) -> list[dict[str, Array]]:
    """Each is the tensors of one valid file."""
    found = []
    for rows in json.loads(dict(job.steered).get(tensors_key(format), "[]")):
        tensors = (SteeredTensor(name, kind, tuple(shape), new) for name, kind, shape, new in rows)
        found.append(items_of(tensors, job.seed))
    return found


def steered_files(job: Job, prefix: str) -> list[bytes]:
    texts = json.loads(dict(job.steered).get(files_key(prefix), "[]"))
    return [bytes.fromhex(text) for text in texts]
