"""GGUF files in either byte order, whole and damaged."""

import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from crossrig.cases.suite import Job
from crossrig.params.gguf import (
    ALIGNMENT_KEY,
    ARRAY,
    DEFAULT_ALIGNMENT,
    DTYPES,
    SCALARS,
    STRING,
    UINT32,
)
from crossrig.params.quants import has_big_endian_form
from crossrig.suites.params.layouts.base import (
    UNKNOWN,
    WRAPS,
    Damage,
    Hole,
    Layout,
    Piece,
    TensorEntry,
    WritingStyle,
    common_first,
    reversed_bytes,
)
from crossrig.suites.params.values import COMMON_QUANTS, QUANTISED, quant_of

_CODES = {dtype.name: code for code, dtype in DTYPES.items()}


def _code(kind: str) -> int:
    quant = quant_of(kind)
    return quant.code if quant else 999 if kind == UNKNOWN else _CODES[kind]


class Gguf(Layout):
    format = "gguf"
    either_order = pads = True
    kinds = (*common_first(list(_CODES)), *QUANTISED[:COMMON_QUANTS])
    most_rank = 4
    most_name_bytes = 63
    states_sizes = False

    def all_kinds(self, job: Job) -> Sequence[str]:
        """The reference runtime has only the common quantised types."""
        more = QUANTISED[COMMON_QUANTS:] if job.subjects else ()
        return [
            *self.kinds,
            *(k for k in more if self.byteorder == "little" or has_big_endian_form(k)),
        ]

    @property
    def _architecture(self) -> bytes:
        return self._key("general.architecture", STRING, self._string(b"test"))

    def _pack(self, layout: str, *values: int) -> bytes:
        return struct.pack(self.prefix + layout, *[value % 2**64 for value in values])

    def _string(self, text: bytes, excess: int = 0) -> bytes:
        return self._pack("Q", len(text) + excess) + text

    def _key(self, key: str, kind: int, value: bytes, excess: int = 0) -> bytes:
        return self._string(key.encode(), excess) + self._pack("I", kind) + value

    def _array(self, kind: int, items: Sequence[bytes], excess: int = 0) -> bytes:
        return self._pack("IQ", kind, len(items) + excess) + b"".join(items)

    def pieces(self, entries: Sequence[TensorEntry], lies: Mapping[str, Any]) -> list[Piece]:
        lie = lies.get
        keys = [*lie("first_keys", [self._architecture]), *lie("keys", [])]
        alignment = lie("alignment", DEFAULT_ALIGNMENT)
        if "alignment" in lies:
            keys.insert(1, self._key(ALIGNMENT_KEY, UINT32, self._pack("I", alignment)))
        data: list[Piece] = []
        offsets, at = {}, 0
        for index in range(len(entries))[:: -1 if lie("backwards") else 1]:
            size, gap = len(entries[index].data), lie("gap", 0) if data else 0
            data += Hole(gap), entries[index].data, Hole(-size % alignment)
            offsets[index], at = at + gap, at + gap + size + len(data[-1])
        counts = len(entries) + lie("tensor_excess", 0), len(keys) + lie("key_excess", 0)
        parts = [lie("magic", b"GGUF"), self._pack("IQQ", lie("version", 3), *counts), *keys]
        for index, entry in enumerate(entries):
            own = entry.lies.get
            shape = own("shape", entry.shape)
            fields = (own("rank", len(shape)), *shape[::-1], own("type", _code(entry.kind)))
            parts.append(self._string(entry.name, own("name_excess", 0)))
            parts.append(self._pack(f"I{len(shape)}QIQ", *fields, offsets[index] + own("shift", 0)))
        header = b"".join(parts)
        pieces: list[Piece] = [header, Hole(-len(header) % alignment), *data]
        return pieces if lie("padded", True) else pieces[:-1]

    def _metadata(self) -> dict[str, list[bytes]]:
        one = {kind: self._pack(code, 7) for kind, code in SCALARS.items()}
        one[STRING] = self._string("é and more".encode())
        words = [self._string(b"t" * length) for length in range(10)] * 7000
        return {
            **{f"value-{kind}": [self._key("k", kind, value)] for kind, value in one.items()},
            **{
                f"array-{kind}": [self._key("k", ARRAY, self._array(kind, [value] * 37))]
                for kind, value in one.items()
            },
            "empty-string": [self._key("k", STRING, self._string(b""))],
            "long-string": [self._key("k", STRING, self._string(b"s" * 70_000))],
            "empty-array": [self._key("k", ARRAY, self._array(UINT32, []))],
            "vocabulary": [self._key("tokenizer.ggml.tokens", ARRAY, self._array(STRING, words))],
            "many-keys": [self._key(f"k{at}", UINT32, one[UINT32]) for at in range(300)],
            "near-alignment": [
                self._key(key, UINT32, self._pack("I", 1024))
                for key in (ALIGNMENT_KEY[:-1], f"{ALIGNMENT_KEY}2", ALIGNMENT_KEY[:-1] + "x")
            ],
        }

    def dialects(self, entries: Sequence[TensorEntry]) -> Iterator[WritingStyle]:
        for label, keys in self._metadata().items():
            yield WritingStyle(f"metadata-{label}", self.encode(entries, keys=keys))
        for length in range(1, DEFAULT_ALIGNMENT + 1):  # ends the header at each remainder
            keys = [self._key("k", STRING, self._string(b"s" * length))]
            yield WritingStyle(f"header-length-{length}", self.encode(entries, keys=keys))
            if length % 8 == 0:
                for alignment in (8, 16, 32, 64, 256, 4096):
                    file = self.encode(entries, keys=keys, alignment=alignment)
                    yield WritingStyle(f"alignment-{alignment}-length-{length}", file)
        inner = [self._array(UINT32, [self._pack("I", 7)] * 3), self._array(STRING, [])]
        disputed: dict[str, dict[str, Any]] = {
            "nested-arrays": {"keys": [self._key("k", ARRAY, self._array(ARRAY, inner))]},
            "no-metadata": {"first_keys": []},
            "version-2": {"version": 2},
            "unpadded": {"padded": False},
            "data-backwards": {"backwards": True},
            "gaps": {"gap": DEFAULT_ALIGNMENT},
        }
        for label, lies in disputed.items():
            yield WritingStyle(label, self.encode(entries, **lies), optional=True)

    def damage(self, entries: Sequence[TensorEntry]) -> Iterator[Damage]:
        for magic in (b"gGUF", b"GgUF", b"GGuF", b"GGUf", b"FUGG"):
            file = self.encode(entries, magic=magic)
            yield Damage(magic.decode(), "magic", file, plain=magic != b"FUGG")
        # A count that is a little too high could read the padding as one more entry.
        for label, excess in {"plus-2^16": 2**16, **WRAPS}.items():
            yield Damage(f"tensors-{label}", "counts", self.encode(entries, tensor_excess=excess))
            yield Damage(f"keys-{label}", "counts", self.encode(entries, key_excess=excess))
        word, number = self._string(b"word"), self._pack("I", 7)
        for label, excess in {"plus-2^16": 2**16, **WRAPS, "plus-2^62": 2**62}.items():
            for field, key in {
                "key": self._key("k", UINT32, number, excess),
                "string": self._key("k", STRING, self._string(b"word", excess)),
                "array": self._key("k", ARRAY, self._array(UINT32, [number] * 3, excess)),
                "strings": self._key("k", ARRAY, self._array(STRING, [word] * 3, excess)),
            }.items():
                yield Damage(f"{field}-{label}", "length", self.encode(entries, keys=[key]))
            for field, lie in {"name": "name_excess", "offset": "shift"}.items():
                for at, file in self.each_lying(entries, **{lie: excess}):
                    yield Damage(f"{field}-{at}-{label}", "length", file)
        for label, shift in {"past-the-end": 32, "negative": -32}.items():
            yield Damage(f"offset-{label}", "length", self.last_lying(entries[:1], shift=shift))

    def misordered(self, entry: TensorEntry) -> Iterator[tuple[str, bytes]]:
        rank, code = reversed_bytes(len(entry.shape)), reversed_bytes(_code(entry.kind))
        yield "rank", self.encode([entry.lying(rank=rank)])
        yield "type", self.encode([entry.lying(type=code)])
        yield "rank and type", self.encode([entry.lying(rank=rank, type=code)])
        yield "version", self.encode([entry], version=reversed_bytes(3))
        key = self._key("general.architecture", reversed_bytes(STRING), self._string(b"test"))
        yield "metadata type", self.encode([entry], first_keys=[key])

    def oddities(self, entries: Sequence[TensorEntry]) -> Iterator[tuple[str, bytes]]:
        for version in (0, 1, 4, 2**32 - 1):
            yield f"version-{version}", self.encode(entries, version=version)
        for field, values in {
            "rank": (65, 2**29 + 1, 2**32 - 1),
            "type": (4, 31, 2**31, 2**32 - 1),
            "shift": (1, -32),
        }.items():
            for value in values:
                yield f"{field}-{value}", self.last_lying(entries, **{field: value})
        for field in ("tensor_excess", "key_excess"):
            yield f"{field}-minus-1", self.encode(entries, **{field: -1})
        deep = self._pack("IQ", ARRAY, 1) * 100_000 + self._array(UINT32, [])
        for label, key in {
            "alignment-0": self._key(ALIGNMENT_KEY, UINT32, self._pack("I", 0)),
            "alignment-3": self._key(ALIGNMENT_KEY, UINT32, self._pack("I", 3)),
            "alignment-2^31": self._key(ALIGNMENT_KEY, UINT32, self._pack("I", 2**31)),
            "alignment-text": self._key(ALIGNMENT_KEY, STRING, self._string(b"32")),
            "value-type-13": self._key("k", 13, bytes(8)),
            "value-type-2^31": self._key("k", 2**31, bytes(8)),
            "array-type-13": self._key("k", ARRAY, self._array(13, [bytes(8)])),
            "deep-arrays": self._key("k", ARRAY, deep),
        }.items():
            yield label, self.encode(entries, keys=[key])
