"""What the suite generates, and which answers it takes. No device is involved."""

import itertools
from collections import Counter

import numpy as np
import pytest

from crossrig.calls.wire import Reply
from crossrig.cases.case import Refuses
from crossrig.cases.operator import broadcasts
from crossrig.cases.suite import Job
from crossrig.core.dtypes import native
from crossrig.suites.broadcast import by_dtype, parts, shapes, small_pairs
from crossrig.suites.broadcast.cases import Depth, KernelCases
from crossrig.suites.broadcast.expect import Computes
from crossrig.suites.broadcast.ops import BUILT_IN, REFERENCE_OPS

NAN, INF = float("nan"), float("inf")


def cases(op, dtype, seed=0, **depth):
    return list(KernelCases(BUILT_IN[op], native(dtype)).cases(Depth(large=2, **depth), seed))


def kernels(dtype):
    return [
        KernelCases(op, dtype, reference=True) for op in REFERENCE_OPS.values() if op.takes(dtype)
    ]


def size(job, part):
    every = kernels(parts.dtype_of(part))
    return sum(
        1 for _ in by_dtype._small_cases(job, by_dtype._depth(job, len(every)), every, every)
    )


def test_a_device_gets_over_20000_cases():
    job = Job()
    assert sum(size(job, part) for part in parts.dtype_parts(job)) > 20_000
    widths = [kernels(dtypes[0]) for dtypes in parts.pair_parts(job).values()]
    chosen = [kernel for each in widths for kernel in small_pairs._choose(job, each)]
    assert [len(list(kernel.small_pairs())) for kernel in chosen] == [85**2] * 4


def test_validity_of_small_shapes_is_numpys():
    for pair in itertools.product(shapes.SMALL_SHAPES, repeat=2):
        try:
            valid = np.broadcast_shapes(*pair) is not None
        except ValueError:
            valid = False
        assert broadcasts(pair) == valid


def test_only_the_incompatible_class_is_incompatible():
    for group, pairs in shapes.CLASSES.items():
        assert {broadcasts(pair) for pair in pairs} == {group != "incompatible"}


@pytest.mark.parametrize("op", ["less", "power", "where", "logical_not"])
@pytest.mark.parametrize("dtype", ["bool", "int64", "bfloat16"])
def test_ids_are_unique(op, dtype):
    assert max(Counter(case.id for case in cases(op, dtype)).values()) == 1


def test_a_share_still_has_every_class_and_both_orders():
    whole, share = cases("subtract", "int16"), cases("subtract", "int16", every=6)
    assert {case.category for case in share} >= {case.category for case in whole} - {"large"}
    shaped = [case for case in share if case.category in shapes.CLASSES]
    layouts = {tuple(each.shape for each in case.args) for case in shaped}
    assert layouts == {layout[::-1] for layout in layouts}


def test_only_seeded_cases_follow_the_seed():
    def contents(seed, seeded):
        chosen = [
            case for case in cases("add", "int32", seed) if (case.category == "seeded") == seeded
        ]
        return [each.tobytes() for case in chosen for each in case.args]

    assert contents(0, False) == contents(1, False)
    assert contents(0, True) == contents(0, True) != contents(1, True)
    ranks = {
        max(x.ndim for x in case.args)
        for case in cases("add", "int32")
        if case.category == "seeded"
    }
    assert max(ranks) == 8


def test_the_long_profile_goes_further():
    default, long = Job(), Job(profile="long")
    whole = {name.partition(parts.PIECE)[0] for name in parts.dtype_parts(long)}
    assert set(parts.dtype_parts(default)) < whole
    assert size(long, "bool") > 4 * size(default, "bool")
    assert size(long, "bool-seeded-1") > 5000


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["uint8", "int64", "float16"])
def test_in_every_class_the_values_show_a_misread_operand(dtype):
    """Were the values dull, such as all true, the shapes would be tested in name only."""
    for op in REFERENCE_OPS.values():
        if op.arity != 2 or not op.takes(native(dtype)):
            continue
        shown = set()
        for case in cases(op.name, dtype):
            if isinstance(case.expect, Refuses) or case.category not in shapes.CLASSES:
                continue
            for side in (0, 1):
                misread = list(case.args)
                misread[side] = np.roll(misread[side], 1)
                if op.compute(misread).tobytes() != op.compute(case.args).tobytes():
                    shown.add((case.category, side))
        wanted = set(itertools.product(set(shapes.CLASSES) - {"zero", "incompatible"}, (0, 1)))
        assert shown == wanted, op.name


def accepts(op, dtype, a, b, answer, target="x86_64"):
    operands = np.array([a], dtype), np.array([b], dtype)
    reply = Reply(None, [np.array([answer], dtype)], [None])
    return Computes(op, operands).on(target).check(reply) is None


@pytest.mark.parametrize(
    ("op", "a", "b", "answer", "right"),
    [
        ("maximum", 0.0, -0.0, 0.0, True),
        ("maximum", 0.0, -0.0, -0.0, True),
        ("maximum", -1.0, -0.0, 0.0, False),
        ("maximum", NAN, 1.0, -NAN, True),
        ("maximum", NAN, 1.0, 1.0, False),
        ("multiply", -1.0, 0.0, 0.0, False),
        ("add", 1.0, 1.0, 2 + 2**-22, False),
        ("power", 2.0, 3.0, 8 + 4 * 2**-20, True),
        ("power", 2.0, 3.0, 8 + 5 * 2**-20, False),
        ("power", 2.0, 200.0, 3.4028235e38, False),
        ("power", -INF, 0.5, NAN, True),
        ("power", -INF, 0.5, INF, True),
        ("power", -INF, 0.5, -INF, False),
        ("floor_divide", 1.0, 0.1, 10.0, False),
        ("floor_divide", 2.0**30, 1.0, 2.0**30 + 128, True),
        ("floor_divide", 2.0**20, 1.0, 2.0**20 + 0.125, False),
    ],
)
def test_every_legitimate_answer_is_taken_and_no_other(op, a, b, answer, right):
    assert accepts(op, "float32", a, b, answer) == right


def test_a_platforms_quirk_excuses_that_platform_alone():
    twice_rounded = "add", "float64", 1.0, 2**-53 + 2**-80, 1.0
    assert accepts(*twice_rounded, "i686")
    assert not accepts(*twice_rounded, "x86_64")
    assert accepts("power", "float32", NAN, 0.0, NAN, "mips")
    assert not accepts("power", "float32", NAN, 0.0, NAN, "powerpc")
