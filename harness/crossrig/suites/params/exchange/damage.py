"""Cuts and changes the files of a format whose fields are not known.

Nothing says which of these files are still valid, so a loader may refuse or answer. It may not
crash, hang or touch memory that is not its own.
"""

import random
from collections.abc import Iterator, Sequence

from crossrig.cases.case import Case, Survives
from crossrig.core import dtypes
from crossrig.suites.params.exchange.pairs import Pair, tensors_of
from crossrig.suites.params.loading import case_id
from crossrig.suites.params.samples import ParamsSample

_HEAD_BYTES, _TAIL_BYTES = 160, 32
"""Of a longer file, only these are damaged one by one."""
_FLIPS = (0x01, 0x10, 0x20, 0x40, 0x80)
"""In a count's top byte, the high ones make its product with a dtype's width wrap."""
_FILLS = {
    "0": b"\0",
    "ff": b"\xff",
    "ff-2": b"\xff" * 2,
    "ff-4": b"\xff" * 4,
    "ff-8": b"\xff" * 8,
    "0-4": bytes(4),
}
_LONG_PROFILE_FILES = 2000


def _chosen(loaded: Sequence[tuple[ParamsSample, bytes]]) -> Iterator[tuple[ParamsSample, bytes]]:
    """Small files that between them have most kinds of field: dimensions, neighbours and runs."""
    of_first_kind = [pair for pair in loaded if pair[0].kind == loaded[0][0].kind]
    by_label = {(sample.category, sample.label): (sample, file) for sample, file in of_first_kind}
    by_rank = [pair for pair in of_first_kind if pair[0].category == "ranks"]
    yield from by_rank[:3][-1:] or loaded[:1]
    for key in ("several tensors", "same-size"), ("special values", "zeros"):
        if key in by_label:
            yield by_label[key]


def _places(file: bytes) -> list[int]:
    tail = range(max(len(file) - _TAIL_BYTES, _HEAD_BYTES), len(file))
    return [*range(min(len(file), _HEAD_BYTES)), *tail]


def _changes(sample: ParamsSample, file: bytes) -> Iterator[tuple[str, bytes]]:
    """Values that lie in the file as they are get none, since any bytes are valid there."""
    plain_values: set[int] = set()
    for array in tensors_of(sample).values():
        values = dtypes.to_bytes(array, "little").tobytes()
        if len(set(values)) >= 4 and (start := file.find(values)) >= 0:
            plain_values.update(range(start + 1, start + len(values)))
    for at in (at for at in _places(file) if at not in plain_values):
        flips = {f"xor-{bit:02x}": bytes([file[at] ^ bit]) for bit in _FLIPS}
        for label, new in (flips | _FILLS).items():
            yield f"{label}-at-{at}", (file[:at] + new + file[at + len(new) :])[: len(file)]


def damaged_cases(
    pair: Pair, loader: str, loaded: Sequence[tuple[ParamsSample, bytes]]
) -> Iterator[Case]:
    """`loaded` has the samples that this loader got right, each with its file."""

    def case(sample: ParamsSample, harm: str, label: str, file: bytes) -> Case:
        name = case_id(f"{pair.label}-damaged", sample.kind, harm, sample.label, label)
        return Case(name, loader, (pair.argument(loader, file),), Survives(), sample.kind, harm)

    chosen = list(_chosen(loaded)) if loaded else []
    for sample, file in chosen:
        for at in _places(file):
            yield case(sample, "cut", f"at-{at}", file[:at])
    # Each dtype's values may have a loop of their own, and long runs of them another.
    for sample, file in loaded:
        if sample.category == "boundary sizes" and sample.label.rpartition("x")[2] in ("5", "257"):
            for lost in sorted({1, 2, 3, 4, 8, 16, len(file) // 2}):
                yield case(sample, "cut", f"last-{lost}", file[:-lost])
    for sample, file in chosen:
        for label, changed in _changes(sample, file):
            yield case(sample, "changed bytes", label, changed)
        yield case(sample, "trailing bytes", "one", file + b"\0")
        yield case(sample, "trailing bytes", "twice-over", file * 2)
    rng = random.Random(pair.job.seed)
    for number in range(_LONG_PROFILE_FILES if chosen and pair.job.profile == "long" else 0):
        sample, file = rng.choice(chosen)
        damaged = bytearray(file)
        for at in rng.sample(range(len(file)), min(len(file), rng.randint(1, 3))):
            damaged[at] = rng.choice([0, 1, 0x80, 0xFF, rng.randrange(256)])
        yield case(sample, "changed bytes", f"seeded-{number}", bytes(damaged))
