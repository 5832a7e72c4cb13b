"""A part for TVM's kernels that are named for an op. Each takes only its signature's shapes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from crossrig.calls.wire import Out
from crossrig.cases.case import Case
from crossrig.cases.compare import is_float
from crossrig.cases.operator import Operator, all_operators, broadcasts
from crossrig.cases.suite import Job, Outcome, SuiteContext
from crossrig.core.dtypes import Array
from crossrig.suites.broadcast import seeded, values
from crossrig.suites.broadcast.cases import KernelCases
from crossrig.suites.broadcast.ops import C_DIVISION
from crossrig.suites.broadcast.shapes import Layout
from crossrig.tvm import signatures
from crossrig.tvm.signatures import KernelParameter, UnknownSignature

_SEEDED_DRAWS = 3


@dataclass(slots=True, eq=False)
class _OutputCase(Case):
    """Its last argument is where the result goes."""

    @property
    def operands(self) -> list[Array]:
        return list((self.source or {}).values())


def _layouts(parameters: Sequence[KernelParameter], seed: int) -> list[Layout]:
    """The operands' shapes, for the sizes at which the last parameter can hold their broadcast."""
    layouts = []
    for sizes in signatures.draw_sizes(parameters, seed):
        *operands, result = (parameter.shape(sizes) for parameter in parameters)
        if broadcasts(operands) and np.broadcast_shapes(*operands) == result:
            layouts.append(tuple(operands))
    return list(dict.fromkeys(layouts))


def operator_of(job: Job, export: str, parameters: Sequence[KernelParameter]) -> Operator | None:
    """The op that it is named for, if its signature is that op's operands and then its result."""
    operators = all_operators()
    op = operators.get(job.dialect.rules(export).op or export)
    if not op or len(parameters) != op.arity + 1 or any(x.dims is None for x in parameters):
        return None
    *given, _ = (parameter.dtype for parameter in parameters)
    dtype = given[-1]
    if op is C_DIVISION and is_float(dtype):
        op = operators["divide"]
    wanted = [np.dtype(bool), dtype, dtype] if op.arity == 3 else [dtype] * op.arity
    if given != wanted or not op.takes(dtype):
        return None
    return op if _layouts(parameters, job.seed) else None


class _TvmKernel(KernelCases):
    def __init__(
        self,
        context: SuiteContext,
        export: str,
        op: Operator,
        parameters: Sequence[KernelParameter],
    ) -> None:
        job, quirks = context.job, context.device.target.float_quirks
        super().__init__(op, parameters[-2].dtype, quirks, False, job.dialect.rules(export), export)
        self._result_dtype, self._seed = parameters[-1].dtype, job.seed
        self._layouts = _layouts(parameters, job.seed)

    def all_cases(self) -> Iterator[Case]:
        yield from self._shaped("signature", self._layouts)
        yield from self._further_draws("signature", self._layouts)
        for turn, layout in enumerate(self._layouts * _SEEDED_DRAWS):
            operands = seeded.operands(self.dtype, self.op.style, layout, self._seed, 0, turn)
            yield from self._cases("seeded", operands, f"{self._seed}.{turn}")
        yield from self._special_values(max(self._layouts, key=_smallest_operand))

    def _special_values(self, layout: Layout) -> Iterator[Case]:
        """Every pair of them, in as many calls as that takes."""
        first, second = self._specials()
        shapes = layout[-2:] if self.op.arity > 1 else layout * 2
        step = math.prod(shapes[0])
        for at in range(second.size if self.op.arity > 1 else 1):
            for start in range(0, first.size, step):
                left = np.resize(np.roll(first, -start), shapes[0])
                operands: tuple[Array, ...] = left, np.full(shapes[1], second[at])
                if self.op.arity == 3:
                    operands = (
                        values.pool(np.dtype(bool), "plain", 2).take(layout[0], at),
                        *operands,
                    )
                yield from self._cases("special values", operands[: self.op.arity], f"{at}.{start}")

    def _cases(
        self, category: str, operands: tuple[Array, ...], label: str = "", pad: bool = True
    ) -> Iterator[Case]:
        for case in super()._cases(category, operands, label, pad):
            # A dialect, or shrinking, may have changed the shapes.
            layout = tuple(operand.shape for operand in case.operands)
            if layout not in self._layouts:
                continue
            args = (*case.args, Out(np.broadcast_shapes(*layout), self._result_dtype))
            yield _OutputCase(
                case.id, self.export, args, case.expect, case.dtype, case.category, case.source,
                self.rebuild,
            )  # fmt: skip


def _smallest_operand(layout: Layout) -> tuple[int, int]:
    """Prefers room for all the special values at once, and then a small tensor."""
    size = math.prod(layout[0 if len(layout) < 3 else 1])
    return min(size, 64), -size


def run(context: SuiteContext) -> Iterator[Outcome]:
    for export, message in signatures.kernels_in(context.lib).items():
        try:
            parameters = signatures.parse(message)
            op = operator_of(context.job, export, parameters)
        except UnknownSignature:  # The suite `tvm` reports that.
            continue
        if op is None:
            continue
        kernel = _TvmKernel(context, export, op, parameters)
        cases = list(context.batch(kernel.key, kernel.all_cases))
        if not cases:
            context.incomplete(f"the dialect leaves out every shape that {export} takes")
        yield from context.run_cases(cases)
