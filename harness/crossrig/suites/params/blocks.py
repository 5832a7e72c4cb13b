"""Judges quantised blocks by their fields, so that a finding can say which of them is wrong."""

import dataclasses
import sys

import numpy as np

from crossrig.cases.compare import Mismatch, differing
from crossrig.core.dtypes import Array
from crossrig.diagnosis.causes import Cause
from crossrig.params.quants import FIELDS, BlockField, Quant
from crossrig_devices.targets import ByteOrder

SCALES_NOT_SWAPPED = Cause(
    "scales-not-swapped",
    "not swapped: the float16 scales of quantised blocks have their bytes in reverse order",
    "Swap each scale once between the file's byte order and the device's. Every quantised type "
    "has them in places of its own.",
    "byteorder",
)
WORDS_NOT_SWAPPED = Cause(
    "block-words-not-swapped",
    "not swapped: the 16-bit integers in quantised blocks have their bytes in reverse order",
    "Some types have fields of uint16 besides their scales, and those need swapping too.",
    "byteorder",
)
WRONG_SCALES = Cause(
    "wrong-scales",
    "the scales of quantised blocks are wrong, and all else in them is right",
    "Move a scale as two bytes. A trip through a float may change it.",
)
BYTES_SWAPPED = Cause(
    "block-bytes-swapped",
    "bytes of quantised blocks are swapped that have no byte order",
    "Only a block's scales and other 16-bit fields swap. Its packed values are single bytes.",
    "byteorder",
)


def settle(actual: Array, expected: Array) -> Array:
    """Gives dequantised zeros and NaNs the expected bits, which the format leaves open."""
    if actual.dtype != expected.dtype or actual.shape != expected.shape:
        return actual
    with np.errstate(invalid="ignore"):
        same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    return np.where(same, expected, actual)


def in_order(quant: Quant, data: Array, order: ByteOrder, wanted: ByteOrder) -> Array:
    """Blocks whose fields are in `order`, with the agreed ones in the order that is `wanted`."""
    agreed = [field for field in FIELDS.get(quant.name, ()) if field.agreed]
    return data if order == wanted else quant.swap_fields(data.copy(), *agreed)


def settle_fields(quant: Quant, actual: Array, expected: Array) -> Array:
    """For a big-endian device, where a field that has no agreed order may be in any."""
    loose = [field for field in FIELDS.get(quant.name, ()) if not field.agreed]
    if loose and actual.shape == expected.shape:
        for unit in (2, 4):
            if np.array_equal(quant.swap_fields(actual.copy(), *loose, unit=unit), expected):
                return expected
    return actual


def _choices(quant: Quant) -> list[tuple[Cause, list[BlockField]]]:
    """The sets of fields that a loader may have left unswapped."""
    fields = [field for field in FIELDS.get(quant.name, ()) if field.agreed]
    scales = [field for field in fields if field.scale]
    words = [field for field in fields if not field.scale]
    choices = [(SCALES_NOT_SWAPPED, each) for each in (fields, scales, *([f] for f in scales))]
    return [each for each in (*choices, (WORDS_NOT_SWAPPED, words)) if each[1]]


def block_cause(
    quant: Quant, blocks: Array, order: ByteOrder, actual: Array
) -> tuple[Cause, str] | None:
    """Why `actual`, which is bytes or dequantised values, is not these whole blocks in `order`.

    Also gives a clause that names the fields.
    """
    as_bytes = actual.dtype == np.uint8
    host = blocks if as_bytes else in_order(quant, blocks, order, sys.byteorder)
    for cause, fields in _choices(quant):
        guess = quant.swap_fields(host.copy(), *fields)
        guess = guess if as_bytes else quant.dequantise(guess)
        found = actual.reshape(-1)
        if not differing(found if as_bytes else settle(found, guess), guess).any():
            return cause, f"in each {quant.name} block, {_named(fields)} byte-swapped"
    if not as_bytes:
        return None
    got, right = actual.reshape(-1, quant.bytes), blocks.reshape(-1, quant.bytes)
    wrong = set(np.flatnonzero((got != right).any(axis=0)).tolist())
    fields = list(FIELDS.get(quant.name, ()))
    scales = [field for field in fields if field.scale and wrong & _places(field)]
    if wrong <= _places(*scales):
        return WRONG_SCALES, f"in {quant.name} blocks, {_named(scales)} wrong"
    pairs = np.arange(quant.bytes) ^ 1
    stray = sorted(wrong - _places(*fields))
    if stray and quant.bytes % 2 == 0 and (got[:, stray] == right[:, pairs[stray]]).all():
        return BYTES_SWAPPED, f"in each {quant.name} block, from byte {stray[0] & ~1} on"
    return None


def _places(*fields: BlockField) -> set[int]:
    return {field.at + step for field in fields for step in range(field.size)}


def _named(fields: list[BlockField]) -> str:
    names = " and ".join(f"`{field.name}` at byte {field.at}" for field in fields)
    return f"{names} {'are' if fields[1:] else 'is'}"


def explained(mismatch: Mismatch, quant: Quant, blocks: Array, order: ByteOrder) -> Mismatch:
    if mismatch.symptom != "values" or mismatch.actual is None:
        return mismatch
    if not (found := block_cause(quant, blocks, order, mismatch.actual)):
        return mismatch
    cause, where = found
    return dataclasses.replace(mismatch, message=f"{mismatch.message}: {where}", cause=cause)
