"""Sends operands of different dtypes, under a dialect that says how they are promoted."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from crossrig.cases.case import Case, Topic
from crossrig.cases.promotion import promoted
from crossrig.core.dtypes import Array, DType, widened
from crossrig.suites.broadcast import fitting, values
from crossrig.suites.broadcast.cases import KernelCases
from crossrig.suites.broadcast.expect import Computes
from crossrig.suites.broadcast.shapes import Pair

CATEGORY = "mixed dtypes"
_TOPIC = Topic("operands of different dtypes", "promotion=none")
_PAIRS: tuple[Pair, ...] = (
    ((), ()),
    ((67,), (67,)),
    ((19,), ()),
    ((19,), (1,)),
    ((3, 17), (17,)),
    ((5, 1), (1, 7)),
)


def _rounds_to_compare(kernel: KernelCases, first: Array, second: Array) -> bool:
    """NumPy compares int64 with uint64 exactly, though they are promoted to float64."""
    integers = first.dtype.kind in "iu" and second.dtype.kind in "iu"
    return integers and kernel.op.style == "compare" and kernel.dtype.kind == "f"


def _case(
    kernel: KernelCases, meeting: KernelCases, operands: tuple[Array, ...], label: str
) -> Case | None:
    """`meeting` is the same op in the promoted dtype, which judges the answer."""
    rules = kernel.rules
    operands = fitting.fit_values(rules, kernel.op, fitting.fit_operands(rules, operands))
    *conditions, first, second = fitting.with_rank(rules, operands, kernel.least_rank)
    if _rounds_to_compare(meeting, first, second):
        first, second = np.asarray(first >> 12), np.asarray(second >> 12)
    with np.errstate(all="ignore"):
        both = (*conditions, widened(first, meeting.dtype), widened(second, meeting.dtype))
    case = meeting.plain_case(CATEGORY, both, label)
    # The dialect may rule out a value only once it is promoted. Then the two no longer agree.
    if not case or any(
        a.tobytes() != b.tobytes() for a, b in zip(case.operands, both, strict=True)
    ):
        return None
    assert isinstance(case.expect, Computes)
    assert case.source

    def rebuild(source: Mapping[str, Array]) -> Case:
        smaller = tuple(source.values())
        if rules.allows([x.shape for x in smaller]) and (
            rebuilt := _case(kernel, meeting, smaller, label)
        ):
            return rebuilt
        raise ValueError("the dialect leaves these operands out")

    case.id = f"{kernel.prefix}{CATEGORY}/{second.dtype}" + case.id.partition(CATEGORY)[2]
    case.args = case.expect.given = (*conditions, first, second)
    case.source = dict(zip(case.source, case.operands, strict=True))
    case.dtype, case.covers, case.rebuild = kernel.dtype_name, (_TOPIC,), rebuild
    return case


def _operands(kernel: KernelCases, other: DType) -> Iterator[tuple[str, tuple[Array, ...]]]:
    style = kernel.op.style
    for turn, (*leading, last) in enumerate(kernel.ordinary_operands(_PAIRS)):
        yield "", (*leading, values.pool(other, style, 1).take(last.shape, turn))
    first, second = values.specials(kernel.dtype, style, 0), values.specials(other, style, 1)
    rows, columns = (each.ravel() for each in np.meshgrid(first, second, indexing="ij"))
    conditions = [np.arange(rows.size) % 3 == 0] * (kernel.op.arity - 2)
    yield "special values", (*conditions, rows, columns)


def mixed_cases(kernel: KernelCases, others: Sequence[DType]) -> Iterator[Case]:
    """The first operand has the kernel's dtype, and the second each of the `others`."""
    for other in (dtype for dtype in others if dtype != kernel.dtype):
        dtype = promoted(kernel.rules.promotion, kernel.dtype, other)
        if dtype is None or not kernel.op.takes(dtype) or not kernel.rules.takes(dtype.name):
            continue
        meeting = kernel.in_dtype(dtype)
        for label, operands in _operands(kernel, other):
            if case := _case(kernel, meeting, operands, label):
                yield case
