"""Values as they lie in a device's memory: a row of bytes for each element of a C type."""

import math
from collections.abc import Sequence

import numpy as np

from crossrig.core import dtypes
from crossrig.core.dtypes import Array
from crossrig.subjects.functions.signature import CType, Field
from crossrig.suites.functions import long_doubles
from crossrig_devices.targets import ByteOrder


def _span(field: Field) -> slice:
    """The bytes of an element that it touches."""
    if field.bit_count:
        return slice(field.offset, field.offset + (field.first_bit + field.bit_count + 7) // 8)
    each = field.long_double[0] if field.long_double else dtypes.native(field.dtype).itemsize
    return slice(field.offset, field.offset + each * math.prod(field.shape))


def _shifts(field: Field, order: ByteOrder) -> Array:
    """Big-endian compilers fill bit-fields from the top bit down, and the others from the least."""
    return np.arange(field.bit_count, dtype=np.uint64)[:: 1 if order == "little" else -1]


def _put_bits(rows: Array, field: Field, values: Array, order: ByteOrder) -> None:
    bits = np.unpackbits(rows[:, _span(field)], axis=1, bitorder=order)
    wide = values.reshape(-1, 1).astype(np.uint64)
    bits[:, field.first_bit : field.first_bit + field.bit_count] = wide >> _shifts(field, order) & 1
    rows[:, _span(field)] = np.packbits(bits, axis=1, bitorder=order)


def _get_bits(rows: Array, field: Field, order: ByteOrder) -> Array:
    bits = np.unpackbits(rows[:, _span(field)], axis=1, bitorder=order)
    own = bits[:, field.first_bit : field.first_bit + field.bit_count].astype(np.uint64)
    values = (own << _shifts(field, order)).sum(axis=1, dtype=np.uint64)
    sign = np.uint64(1 << field.bit_count - 1 if field.dtype.startswith("int") else 0)
    return np.asarray(((values ^ sign) - sign).astype(field.dtype))


def to_rows(kind: CType, values: Sequence[Array], order: ByteOrder) -> Array:
    """`values` has an array for each of the type's fields. Padding is zero."""
    if (number := kind.number) and not number.bit_count and not number.long_double:
        data = dtypes.to_bytes(values[0].astype(number.dtype, copy=False), order)
        return data.reshape(-1, kind.size)
    count = values[0].size // math.prod(kind.fields[0].shape)
    # A bit-field of a packed struct may reach one byte past the size of its own type.
    rows = np.zeros((count, max(kind.size, *(_span(x).stop for x in kind.fields))), np.uint8)
    for field, given in zip(kind.fields, values, strict=True):
        array, span = given.astype(field.dtype, copy=False), _span(field)
        if field.bit_count:
            _put_bits(rows, field, array, order)
            continue
        if field.long_double:
            data = long_doubles.to_bytes(array.reshape(-1), *field.long_double, order)
        else:
            data = dtypes.to_bytes(array, order)
        rows[:, span] = data.reshape(count, span.stop - span.start)
    return rows


def field_of(rows: Array, field: Field, shape: tuple[int, ...], order: ByteOrder) -> Array:
    """`shape` is that of the elements."""
    whole, data = (*shape, *field.shape), rows[:, _span(field)]
    if field.bit_count:
        return _get_bits(rows, field, order).reshape(whole)
    if field.long_double:
        size, bits = field.long_double
        return long_doubles.from_bytes(data.reshape(-1, size), bits, order).reshape(whole)
    return dtypes.from_bytes(data.tobytes(), dtypes.native(field.dtype), whole, order)


def unwritten(kind: CType, count: int, fill: int, order: ByteOrder) -> Array:
    """Filled elements, in which a bit-field that is left alone has one value on every target."""
    rows = np.full((count, kind.size), fill, np.uint8)
    pattern = np.full(8 * count, fill, np.uint8).view(np.uint64)
    for field in kind.fields:
        if field.bit_count:
            _put_bits(rows, field, pattern, order)
    return rows
