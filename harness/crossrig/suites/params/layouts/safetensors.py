"""safetensors files, whole and damaged."""

import itertools
import json
import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from crossrig.params.safetensors import DTYPES
from crossrig.suites.params.layouts.base import (
    UNKNOWN,
    WRAPS,
    Damage,
    Layout,
    Piece,
    TensorEntry,
    WritingStyle,
    common_first,
)

_NAMES = {dtype.name: name for name, dtype in DTYPES.items()}
_FIELDS = ("dtype", "shape", "data_offsets")
_COMPACT = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))
_METADATA = {
    "plain": {"format": "pt"},
    "empty": {},
    # A parser that searches the text, or counts braces, trips on these.
    "decoy": {"dtype": "I8", "shape": "[7]", "x": '"},"y":{"dtype":"U8"} \\', "é\n": "{["},
    "long": {"notes": "n" * 70_000},
}
_DEPTH = 100_000


class Safetensors(Layout):
    format = "safetensors"
    kinds = common_first(list(_NAMES))

    def pieces(self, entries: Sequence[TensorEntry], lies: Mapping[str, Any]) -> list[Piece]:
        lie = lies.get
        members, at = [], 0
        for entry in entries:
            start = at + entry.lies.get("shift", 0)
            true = {
                "dtype": "X32" if entry.kind == UNKNOWN else _NAMES[entry.kind],
                "shape": entry.shape,
                "data_offsets": (start, start + entry.lies.get("size", len(entry.data))),
            }
            fields = {key: entry.lies.get(key, true.get(key)) for key in lie("fields", _FIELDS)}
            members.append((entry.name.decode(errors="surrogateescape"), fields))
            at += len(entry.data)
        if lie("backwards"):
            members.reverse()
        if "metadata" in lies:
            members.insert(lie("metadata_at", 0), ("__metadata__", lies["metadata"]))
        text = lie("json", _COMPACT).encode(dict(members))
        header = lie("edit", str)(text).encode(errors="surrogateescape")
        header += b" " * lie("spaces", -len(header) % 8)
        length = struct.pack(f"{self.prefix}Q", (len(header) + lie("header_excess", 0)) % 2**64)
        return [length, header, *(entry.data for entry in entries)]

    def dialects(self, entries: Sequence[TensorEntry]) -> Iterator[WritingStyle]:
        for label, metadata in _METADATA.items():
            for at in range(len(entries) + 1):
                file = self.encode(entries, metadata=metadata, metadata_at=at)
                yield WritingStyle(f"metadata-{label}-at-{at}", file)
        for fields in itertools.permutations(_FIELDS):
            yield WritingStyle("-".join(fields), self.encode(entries, fields=fields))
        for spaces in (*range(8), 4096):
            yield WritingStyle(f"{spaces}-spaces", self.encode(entries, spaces=spaces))
        yield WritingStyle("header-backwards", self.encode(entries, backwards=True))
        # What Python's json module writes by default: spaces, and \u escapes.
        yield WritingStyle("spaced", self.encode(entries, json=json.JSONEncoder()))
        yield WritingStyle("indented", self.encode(entries, json=json.JSONEncoder(indent="\t")))
        yield WritingStyle(
            "escaped-slash", self.encode(entries, edit=lambda t: t.replace("/", r"\/"))
        )
        yield WritingStyle("metadata-null", self.encode(entries, metadata=None), optional=True)
        extra = [entry.lying(more={"a": [1.5e3, None, True, "]}"]}) for entry in entries]
        yield WritingStyle(
            "extra-field", self.encode(extra, fields=("more", *_FIELDS)), optional=True
        )

    def damage(self, entries: Sequence[TensorEntry]) -> Iterator[Damage]:
        for label, start in {"bracket": "[", "letter": "x", "nul": "\0"}.items():
            file = self.encode(entries, edit=lambda text, start=start: start + text[1:])
            yield Damage(f"opens-with-{label}", "magic", file)
        whole = self.encode(entries)
        header = int.from_bytes(whole[:8], self.byteorder)
        for label, excess in {
            **WRAPS,
            "past-the-end": len(whole) - 7 - header,
            "minus-1": -header - 1,
            "minus-8": -header - 8,
            "zero": -header,
            "halved": -header // 2,
        }.items():
            yield Damage(f"header-{label}", "length", self.encode(entries, header_excess=excess))
        for label, shift in {**WRAPS, "negative": -(2**32)}.items():
            for at, file in self.each_lying(entries, shift=shift):
                yield Damage(f"offsets-{at}-{label}", "length", file)
        yield Damage("offsets-past-the-end", "length", self.last_lying(entries, shift=1))
        end = sum(len(entry.data) for entry in entries)
        backwards = (end, end - len(entries[-1].data))
        yield Damage("offsets-backwards", "size", self.last_lying(entries, data_offsets=backwards))

    def oddities(self, entries: Sequence[TensorEntry]) -> Iterator[tuple[str, bytes]]:
        nests = {
            "arrays": "[" * _DEPTH + "]" * _DEPTH,
            "objects": '{"a":' * _DEPTH + "0" + "}" * _DEPTH,
        }
        places: dict[str, dict[str, Any]] = {
            "metadata": {"metadata": "@"},
            "metadata-value": {"metadata": {"a": "@"}},
            "field": {"fields": ("more", *_FIELDS)},
        }
        for label, nest in nests.items():
            for place, lies in places.items():
                marked = [entries[0].lying(more="@")]
                file = self.encode(marked, edit=lambda t, n=nest: t.replace('"@"', n), **lies)
                yield f"deep-{label}-in-{place}", file
        for field in _FIELDS:
            yield f"no-{field}", self.encode(entries, fields=[f for f in _FIELDS if f != field])
            for label, value in {"null": None, "text": "é" * 300, "floats": [1.5, 2e30]}.items():
                yield f"{field}-{label}", self.last_lying(entries, **{field: value})
        yield "three-offsets", self.last_lying(entries, data_offsets=[0, 4, 8])
        yield "offsets-plus-2^64", self.last_lying(entries, shift=2**64)
        yield "overlap", self.last_lying(entries, shift=-1)
        yield "hole", self.last_lying(entries, shift=8) + bytes(8)
        twice = self.encode(entries, edit=lambda text: f"{text[:-1]},{text[1:]}")
        yield "duplicate-keys", twice
        for label, text in {
            "string": '{"abc',
            "escape": '{"abc\\',
            "code-point": '{"abc\\u12',
            "surrogate": '{"abc\\ud83d',
            "number": '{"a":{"shape":[12',
        }.items():
            yield f"ends-in-{label}", self.encode([], edit=lambda _, text=text: text, spaces=0)
