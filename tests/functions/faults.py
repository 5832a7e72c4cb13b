"""The faults in faults.c, each with its call, what NumPy says, and where and how it shows."""

from pathlib import Path
from typing import NamedTuple

import ml_dtypes
import numpy as np

SOURCE = Path(__file__).with_name("faults.c")
SVE = ("-march=armv8.2-a+sve",)


class Fault(NamedTuple):
    name: str
    arguments: str
    reference: object
    """None if the fault is one that only a judge in C shows by default."""
    cause: str
    """Empty where no name is certain."""
    devices: tuple = ("x86_64",)
    """It shows on the last. With two, the first is right, and can be the judge."""
    keys: dict = {}  # noqa: RUF012
    cflags: tuple = ()


def wide(x):
    return x.astype(np.float64 if x.dtype.kind == "f" else np.int64)


def total(x):
    return wide(x).sum()


def dot(a, b):
    return wide(a) @ wide(b)


def largest(x):
    return x.max(initial=np.finfo(np.float32).min)


def softmax(x):
    powers = np.exp(wide(x) - x.max())
    return powers / powers.sum()


def axpby(alpha, x, beta, y):
    return alpha * x + beta * y


def unpack_q4(x):
    nibbles = np.stack([x["nibbles"] & 15, x["nibbles"] >> 4], -1).reshape(-1, 32)
    return (x["scale"][:, None] * (nibbles - np.float32(8))).ravel()


def signed_nibbles(x):
    return (np.stack([x << 4, x], -1).view(np.int8) >> 4).ravel()


def activate(x, mode):
    return [x, np.maximum(x, 0), np.clip(x, 0, 6)][mode]


BIG, NARROW, ARM = ("x86_64", "powerpc64"), ("x86_64", "armv7"), ("x86_64", "aarch64")
ONE, TWO, MAP = "x[n], n", "a[n], b[n], n", "x[n], y[n], n"
ZIP, MATMUL = "a[n], b[n], y[n], n", "a[m, k], b[k, n], c[m, n], m, k, n"
AXPBY = "alpha, x[n], beta, inout(y[n]), n"
TAIL, STRIDE = "vector-tail", "misindexed"
WRAPS_8, WRAPS_16, WRAPS_32 = "truncated-to-8-bits", "narrow-intermediate", "truncated-to-32-bits"

FAULTS = [
    Fault("dot_no_tail", TWO, dot, TAIL),
    Fault("sum_tail_replaces", ONE, total, TAIL),
    Fault("sum_tail_twice", ONE, total, TAIL),
    Fault("scale_no_tail", "x[n], y[n], by, n", lambda x, by: x * by, TAIL),
    Fault("max_skips_last", ONE, largest, ""),
    Fault("max_pads_zero", ONE, largest, ""),
    Fault("sum_loses_one", ONE, total, ""),
    Fault("norm_loses_one", ONE, lambda x: np.linalg.norm(wide(x)), ""),
    Fault("softmax_loses_one", MAP, softmax, ""),
    Fault("sum_middle_loop", ONE, total, TAIL),
    Fault("sum_whole_blocks", ONE, total, ""),
    Fault("mean_padded", ONE, lambda x: wide(x).mean(), TAIL),
    Fault("argmax_last_tie", ONE, lambda x: x.argmax(), ""),
    Fault("dot_i8_in_16", TWO, dot, WRAPS_16),
    Fault("dot_u8_saturates", TWO, dot, "saturated"),
    Fault("dot_i8_pairs", TWO, dot, WRAPS_16),
    Fault("sum_i32_in_long", ONE, total, WRAPS_32, NARROW),
    Fault("sum_u8_late_flush", ONE, total, WRAPS_16),
    Fault("dot_i16_pairs", TWO, dot, WRAPS_32),
    Fault("squares_u8_in_32", ONE, lambda x: dot(x, x), WRAPS_32),
    Fault("sum_f64_in_float", ONE, total, "lost-precision"),
    Fault("average_u8", ZIP, lambda a, b: (wide(a) + b) >> 1, ""),
    Fault("high_multiply", "a, b", lambda a, b: min((a * b + 2**30) >> 31, 2**31 - 1), ""),
    Fault("negate_i8", MAP, lambda x: np.minimum(-wide(x), 127), ""),
    Fault("count_in_8_bits", "x[n], value, n", lambda x, value: (x == value).sum(), WRAPS_8),
    Fault("index_in_16_bits", MAP, lambda x: x + 1, "index-width"),
    Fault("sum_plain_char", ONE, total, "unsigned-char", ARM),
    Fault("unpack_q4_words", "x[n // 32], y[n], n", unpack_q4, "", BIG),
    Fault("checksum_words", ONE, lambda x, n: total(x[: n // 2 * 2].view("<u2")), "", BIG),
    Fault(
        "widen_bf16",
        MAP,
        lambda x: x.view(ml_dtypes.bfloat16).astype(np.float32),
        "wrong-swap-unit",
        BIG,
    ),
    Fault("low_bytes", MAP, lambda x: x & 255, "", BIG),
    Fault("unpack_signed_nibbles", "x[n // 2], y[n], n", signed_nibbles, ""),
    Fault(
        "record_offsets", ONE, lambda x: x["count"].sum() + total(x["tag"]), "", ("x86_64", "i686")
    ),
    Fault(
        "pack_bits",
        "x[n], y[(n + 7) // 8], n",
        lambda x: np.packbits(x & 1, bitorder="little"),
        TAIL,
    ),
    Fault("matmul_square", MATMUL, dot, STRIDE),
    Fault(
        "gemv_ignores_lda",
        "a[m, lda], lda, x[n], y[m], m, n",
        lambda a, x, n: dot(a[:, :n], x),
        STRIDE,
        keys={"sizes": {"lda": {"min": "n"}}},
    ),
    Fault("transpose_square", "x[m, n], y[n, m], m, n", lambda x: x.T, STRIDE),
    Fault(
        "dot_ignores_step",
        "x[n, step], step, y[n], n",
        lambda x, y: dot(x[:, 0], y),
        "",
        keys={"sizes": {"step": {"min": 1}}},
    ),
    Fault("matmul_second_panel", MATMUL, dot, ""),
    Fault("matmul_corner", MATMUL, dot, ""),
    Fault("matmul_adds", MATMUL, dot, "reads-output"),
    Fault(
        "convolve_long_kernel",
        "x[n + k - 1], w[k], y[n], n, k",
        lambda x, w: np.correlate(wide(x), w),
        "",
    ),
    Fault("row_sums_carry", "x[m, n], y[m], m, n", lambda x: wide(x).sum(1), TAIL),
    Fault("axpby_skips_zero", AXPBY, axpby, ""),
    Fault("axpby_skips_one", AXPBY, axpby, ""),
    Fault("add_reads_ahead", ZIP, np.add, "overlap", keys={"overlap": True}),
    Fault("double_tail_again", MAP, lambda x: 2 * x, "overlap", keys={"overlap": "in-place"}),
    Fault("move_forward", MAP, lambda x: x, "overlap", keys={"overlap": "memmove"}),
    Fault("sum_skips_head", ONE, total, "alignment"),
    Fault("add_aligned_alike", ZIP, np.bitwise_xor, "alignment"),
    Fault("cast_u8", MAP, lambda x: x.astype(np.int32).astype(np.uint8), "float-to-int", ARM),
    Fault("quantise_wraps", MAP, lambda x: np.rint(x).clip(-128, 127), "float-to-int"),
    Fault("round_ties_away", MAP, np.rint, ""),
    Fault("narrow_bf16_truncates", MAP, lambda x: x.astype(ml_dtypes.bfloat16), ""),
    Fault("widen_half_flushes", MAP, lambda x: x.view(np.float16).astype(np.float32), ""),
    Fault("u32_as_signed", MAP, lambda x: x.astype(np.float32), ""),
    Fault("truncate_in_long", "x", np.trunc, "", NARROW),
    Fault("softmax_overflows", MAP, softmax, ""),
    Fault("tanh_overflows", MAP, np.tanh, ""),
    Fault("minimum_loses_nan", ZIP, None, "nan-lost"),
    Fault("rough_reciprocal", MAP, np.reciprocal, "unknown"),
    Fault("activate_one_mode", "x[n], y[n], mode, n", activate, ""),
    Fault("reads_one_more", ONE, total, "out-of-bounds"),
    Fault("reads_one_before", MAP, lambda x: np.diff(x, prepend=np.float32(0)), "out-of-bounds"),
    Fault("writes_whole_vectors", MAP, lambda x: np.trunc(x / 2), "out-of-bounds"),
    Fault("changes_its_input", ONE, lambda x: x[0], "input-changed"),
    Fault(
        "mean_of_nothing",
        ONE,
        lambda x: np.trunc(total(x) / max(x.size, 1)),
        "crash-sigfpe-mean_of_nothing",
    ),
    Fault(
        "least_by_minus_one", "a, b", lambda a, b: np.fmod(a, b), "crash-sigfpe-least_by_minus_one"
    ),
    Fault(
        "dotprod_if_sve",
        "x",
        lambda x: x,
        "crash-sigill*",
        ("aarch64@cortex-a53", "aarch64@a64fx"),
    ),
    Fault(
        "sve_steps_by_four",
        MAP,
        lambda x: x + 1,
        "vector-length",
        ("aarch64@sve128", "aarch64@sve256"),
        cflags=SVE,
    ),
    Fault("sve_tail_merges", ONE, total, TAIL, ("aarch64@sve256",), cflags=SVE),
]
