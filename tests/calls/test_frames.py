"""The runner's output reads the same however it is cut into messages."""

import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crossrig.calls import wire
from crossrig.calls.frames import FrameKind, FrameReader, Notice
from crossrig.core import dtypes


def padded(data):
    return data + bytes(-len(data) % 16)


def frame(kind, head, data=b""):
    return struct.pack("<QII", 16 + len(head) + len(data), kind, len(head)) + head + data


def outputs(arrays, order):
    head = b"".join(
        struct.pack(f"<BBHBBI{a.ndim}Q", *dtypes.dlpack_code(a.dtype), 1, a.ndim, 0, 0, *a.shape)
        for a in arrays
    )
    data = b"".join(padded(a.astype(a.dtype.newbyteorder(order)).tobytes()) for a in arrays)
    return frame(FrameKind.OUTPUTS, head, padded(head)[len(head) :] + data)


def described(arrays):
    return [(each.dtype, each.shape, each.tobytes()) for each in arrays]


SHAPES = [(), (0,), (1,), (3, 2), (2, 0, 2), (5,)]
OUTPUT = st.tuples(st.sampled_from(["u1", "i2", "f4", "f8", "c8"]), st.sampled_from(SHAPES))
RUN = st.tuples(st.lists(OUTPUT, max_size=3), st.sampled_from([1, 2, 15, 16, 40]))


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    runs=st.lists(RUN, max_size=4),
    order=st.sampled_from(["little", "big"]),
    step=st.sampled_from([7, 100, 3000, 1 << 20]),
)
def test_runs_of_like_frames_keep_each_value(runs, order, step):
    random = np.random.default_rng(0)
    sent = [
        [random.integers(1, 200, shape).astype(dtype) for dtype, shape in layout]
        for layout, count in runs
        for _ in range(count)
    ]
    data = b"".join(outputs(arrays, order) for arrays in sent) + frame(FrameKind.ERROR, b"last")
    reader = FrameReader(order)
    *replies, last = (f for at in range(0, len(data), step) for f in reader.read(data[at:][:step]))
    assert [described(reply.arrays) for reply in replies] == [described(each) for each in sent]
    assert all(type(a) is np.ndarray and a.flags.writeable for r in replies for a in r.arrays)
    assert last == Notice(FrameKind.ERROR, "last")


@pytest.mark.parametrize("step", [15, 17, 100_000])
def test_a_large_frame_between_small_ones(step):
    sent = [[np.arange(count, dtype="u4")] for count in (3, wire.LARGE // 4, wire.LARGE // 4, 2)]
    data, reader = b"".join(outputs(arrays, "big") for arrays in sent), FrameReader("big")
    replies = [f for at in range(0, len(data), step) for f in reader.read(data[at : at + step])]
    assert [described(reply.arrays) for reply in replies] == [described(each) for each in sent]


@pytest.mark.parametrize("prefix", [(0, 0, 0), (20, 0, 5), (1 << 60, 0, 0), ((1 << 64) - 1, 1, 0)])
def test_an_impossible_length_ends_the_reading(prefix):
    good, bad = FrameReader("little").read(outputs([], "little") + struct.pack("<QII", *prefix))
    assert (good.arrays, bad.kind) == ([], FrameKind.CORRUPT)


@pytest.mark.parametrize("count", [1, 20])
@pytest.mark.parametrize("head", [b"\2", struct.pack("<BBHBBIQ", 99, 8, 1, 1, 0, 0, 0)])
def test_a_head_that_describes_no_array_spoils_only_its_frame(head, count):
    data = frame(FrameKind.OUTPUTS, head) * count + frame(FrameKind.ERROR, b"")
    kinds = [each.kind for each in FrameReader("little").read(data)]
    assert kinds == [FrameKind.UNUSABLE] * count + [FrameKind.ERROR]


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    kinds=st.lists(st.sampled_from([0, 0, 1, 2, 3, "large"]), max_size=8),
    step=st.sampled_from([9, 50, 1000, 1 << 20]),
    asked=st.integers(1, 8),
)
def test_frames_that_are_split_off_read_as_the_rest_do(kinds, step, asked):
    def one(at, kind):
        if kind in (0, "large"):
            return outputs([np.full(wire.LARGE if kind else 3, at, "u1")], "big")
        return frame(kind, b"why %d" % at)

    def seen(frames):
        return [each if isinstance(each, Notice) else described(each.arrays) for each in frames]

    data = b"".join(one(*each) for each in enumerate(kinds))
    step *= 100 if "large" in kinds else 1
    reader, got = FrameReader("big"), []
    for at in range(0, len(data), step):
        raw, rest = reader.split(data[at : at + step], max(asked - len(got), 0))
        got += FrameReader("big").read(b"".join(raw))
        got += [] if rest is None else reader.read(rest)
    assert seen(got) == seen(FrameReader("big").read(data))
