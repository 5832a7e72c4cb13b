"""The suite's cases as ONNX models of one node, for a subject that exports `run_model_onnx`.

The shapes, values and right answers are those of any other export, under ONNX's rules. Each case
takes one of four forms: static shapes, dynamic shapes, or the first or last operand as a weight.
Probing finds an opset that the runtime takes for each op and dtype, and the forms that it offers.
"""

import copy
import dataclasses
import itertools
import zlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TypeVar

import numpy as np
from onnx import numpy_helper

from crossrig.cases.case import Answer, Case, Expectation, judge
from crossrig.cases.compare import is_float
from crossrig.cases.crash_budget import probed
from crossrig.cases.dialect import Rules
from crossrig.cases.operator import all_operators, broadcasts
from crossrig.cases.suite import Job, Outcome, SuiteContext
from crossrig.core.dtypes import Array, DType, from_bytes, to_bytes
from crossrig.diagnosis import causes
from crossrig.diagnosis.causes import Cause
from crossrig.diagnosis.example import describe_array
from crossrig.suites.broadcast.cases import Depth, KernelCases, _Description
from crossrig.suites.broadcast.expect import Computes
from crossrig.suites.broadcast.support import supported_kernels
from crossrig.suites.models import onenode
from crossrig.suites.models.batches import run_by_op
from crossrig.suites.models.exports import ModelCase, Runtime

T = TypeVar("T")

_STATIC, _DYNAMIC = "static shapes", "dynamic shapes"
_WEIGHTS = {"the last operand as a weight": -1, "the first operand as a weight": 0}
_FORMS = (_STATIC, _DYNAMIC, *_WEIGHTS)
_FEW_OPS = 4
_SEEDED_A_BATCH = 250

_AS_WEIGHT = Cause(
    "wrong-as-weight",
    "an operand gives another result as a weight than as an input",
    "The params suite tests how weights are loaded. If it passes, look at constant folding.",
)


def _rules(job: Job, export: str, op_type: str) -> Rules:
    dialect = job.dialect
    if dialect.preset == "numpy":
        dialect = dataclasses.replace(dialect, preset="onnx")
    rules = dialect.rules(export)
    if rules.broadcast == "repeat":  # A model that tiles is not valid ONNX.
        rules = dataclasses.replace(rules, broadcast="second-to-first")
    if rules.broadcast == "outer":  # ONNX aligns shapes at their last axis.
        rules = dataclasses.replace(rules, broadcast="same-rank")
    return dataclasses.replace(rules, nan="unspecified") if op_type in ("Max", "Min") else rules


class _NodeKernel(KernelCases):
    def __init__(self, context: SuiteContext, runtime: Runtime, label: str, dtype: DType) -> None:
        self._runtime, self.node = runtime, onenode.ELEMENTWISE[label]
        name = self.node.operator
        op = all_operators()["divide" if name == "truncate_divide" and is_float(dtype) else name]
        rules = _rules(context.job, runtime.export, self.node.op_type)
        super().__init__(op, dtype, context.device.target.float_quirks, False, rules, label)
        self.opsets = onenode.opsets_for(self.node.op_type, dtype, -1)
        self.opset = self.opsets[0] if self.opsets else 0
        self.forms: Sequence[str] = (_STATIC,)
        self.wrong_forms: dict[str, Cause] = {}
        """Those that fail in the plainest case. Further cases would all fail for that alone."""

    @property
    def applies(self) -> bool:
        kind = "f" if is_float(self.dtype) else self.dtype.kind
        taken = self.op.takes(self.dtype) and self.rules.takes(self.dtype_name)
        return bool(self.opsets) and kind in self.node.kinds and taken

    @property
    def key(self) -> Hashable:
        return super().key, self._runtime, self.opset, tuple(self.forms), tuple(self.wrong_forms)

    def only(self, form: str, opset: int = 0) -> "_NodeKernel":
        narrowed = copy.copy(self)
        narrowed.forms, narrowed.opset = (form,), opset or self.opset
        return narrowed

    def plainest(self, form: str, opset: int = 0) -> list[Case]:
        """One case, unless the dialect allows no such tensor."""
        layouts = [(shape,) * self.op.arity for shape in ((3, 17), (17,), (1,))]
        return list(self.only(form, opset)._shaped("plain", layouts))[:1]

    def _cases(
        self, category: str, operands: tuple[Array, ...], label: str = "", pad: bool = True
    ) -> Iterator[Case]:
        # With static shapes that do not broadcast, the model itself would be invalid.
        if _DYNAMIC in self.forms or broadcasts(each.shape for each in operands):
            yield from super()._cases(category, operands, label, pad)

    def _case(
        self,
        name: str,
        category: str,
        operands: tuple[Array, ...],
        expect: Expectation,
        described: _Description,
    ) -> Case:
        form = _FORMS[zlib.crc32(name.encode()) % len(_FORMS)] if described.valid else _DYNAMIC
        form = form if form in self.forms else self.forms[0]
        source = dict(zip(self._names, operands, strict=True))
        inputs, weights, dynamic = dict(source), [], form == _DYNAMIC
        if form in _WEIGHTS:
            held = self._names[_WEIGHTS[form]]
            weights.append(numpy_helper.from_array(inputs.pop(held), held))
        rank = max(each.ndim for each in operands)
        shape = (0,) * rank if dynamic else np.broadcast_shapes(*(x.shape for x in operands))
        boolean = self.op.style == "compare" or self.op.name == "isnan"
        model = onenode.write(
            self.opset,
            [onenode.make_node(self.node.op_type, self._names, dict(self.node.attributes))],
            [onenode.declare(key, array, dynamic) for key, array in inputs.items()],
            onenode.declare_shape("y", np.dtype(bool) if boolean else self.dtype, shape, dynamic),
            weights,
        )
        arguments = self._runtime.arguments(model, inputs)
        case = _NodeCase(f"{name}/{form}", self._runtime.export, arguments, expect)
        case.op, case.dtype, case.category = self.node.op_type, self.dtype_name, category
        case.source, case.covers, case.elementwise = source, described.topics, True
        case.rebuild = lambda smaller: self.only(form).rebuild(smaller)
        case.summary = f"{self.export}({{}}) in opset {self.opset}, with {form}"
        return case


class _NodeCase(ModelCase):
    __slots__ = ()

    def describe(self) -> str:
        return self.summary.format(", ".join(map(describe_array, self.operands)))


def _ask_plainest(
    context: SuiteContext,
    asking: Sequence[tuple[_NodeKernel, T]],
    plainest: Callable[[_NodeKernel, T], list[Case]],
) -> Iterator[tuple[_NodeKernel, T, Case, Answer]]:
    """Each kernel and choice for which there is such a case, with the case and its answer."""
    key = "plainest", tuple((kernel.key, choice) for kernel, choice in asking)
    made = context.batch(key, lambda: itertools.starmap(plainest, asking))
    offers = {case: each for each, cases in zip(asking, made, strict=True) for case in cases}
    for case, answer in probed(context.job, context.lib, list(offers)):
        yield *offers[case], case, answer


def _choose_opsets(context: SuiteContext, kernels: Sequence[_NodeKernel]) -> None:
    """The first that is answered, or else the first that is not declined."""
    asking = [(kernel, opset) for kernel in kernels for opset in kernel.opsets]
    best: dict[_NodeKernel, tuple[bool, bool]] = {}
    asked = _ask_plainest(context, asking, lambda kernel, opset: kernel.plainest(_STATIC, opset))
    for kernel, opset, case, answer in asked:
        merit = answer.error is None, not case.expect.declines(answer)
        if merit > best.get(kernel, (False, False)):
            best[kernel], kernel.opset = merit, opset


def _why_wrong(case: Case, answer: Answer, place: int) -> Cause:
    if answer.error or not isinstance(case.expect, Computes):
        return _AS_WEIGHT
    operands = case.operands
    x = operands[place]
    operands[place] = from_bytes(to_bytes(x, "little"), x.dtype, x.shape, "big")
    swapped = dataclasses.replace(case.expect, operands=tuple(operands), judges_nan=False)
    return _AS_WEIGHT if swapped.check(answer) else causes.NOT_SWAPPED


def _choose_forms(context: SuiteContext, kernels: Sequence[_NodeKernel]) -> None:
    asking = list(itertools.product(kernels, _FORMS))
    as_input: dict[_NodeKernel, Answer] = {}
    for kernel, form, case, answer in _ask_plainest(context, asking, _NodeKernel.plainest):
        wrong = judge(case.expect, answer)
        if form == _STATIC:
            as_input[kernel] = answer
        elif case.expect.declines(answer):
            context.note(f"the runtime declines some models with {form}")
        elif wrong and form in _WEIGHTS and _gist(answer) != _gist(as_input[kernel]):
            kernel.wrong_forms[form] = _why_wrong(case, answer, _WEIGHTS[form])
        else:
            kernel.forms = (*kernel.forms, form)
    if any(causes.NOT_SWAPPED in kernel.wrong_forms.values() for kernel in kernels):
        # One loader serves all ops, even those whose plainest case hides or blurs its fault.
        for kernel in kernels:
            kernel.forms = tuple(form for form in kernel.forms if form not in _WEIGHTS)
            kernel.wrong_forms = dict.fromkeys(kernel.wrong_forms, causes.NOT_SWAPPED)


def _gist(answer: Answer) -> object:
    return type(answer.error), tuple((x.shape, x.tobytes()) for x in answer.arrays)


def _cases(
    job: Job, kernels: Sequence[_NodeKernel], taken: Sequence[_NodeKernel], batch: int
) -> Iterator[Case]:
    # A model costs a runtime more than a call does, and a runtime's ops share their loops.
    every = 1 if job.profile == "long" or len(taken) <= _FEW_OPS else 3
    depth = Depth() if job.profile == "long" else Depth(every, large=1)
    for kernel in kernels:
        if batch:
            yield from kernel.seeded(_SEEDED_A_BATCH, job.seed, batch) if kernel in taken else ()
        elif kernel in taken:
            yield from kernel.probes()
            yield from (case for form in kernel.forms for case in kernel.plainest(form))
            yield from kernel.cases(depth, job.seed)
        else:
            yield from kernel.plainest(_STATIC)


def run(
    context: SuiteContext, runtime: Runtime, dtype: DType, share: slice, batch: int
) -> Iterator[Outcome]:
    """`share` picks some of the ops. A `batch` above 0 has only seeded cases."""
    every = (_NodeKernel(context, runtime, label, dtype) for label in onenode.ELEMENTWISE)
    kernels = [kernel for kernel in every if kernel.applies][share]
    _choose_opsets(context, kernels)
    supported = supported_kernels(context, kernels)
    taken = [kernel for kernel in kernels if kernel in supported]
    _choose_forms(context, taken)

    def make() -> Iterator[Case]:
        return _cases(context.job, kernels, taken, batch)

    key = "onnx", tuple((each.key, each in taken) for each in kernels)
    yield from run_by_op(context, key, make)
    wrong = {
        case: cause
        for kernel in ([] if batch else taken)
        for form, cause in kernel.wrong_forms.items()
        for case in kernel.plainest(form)
    }
    by_id = {case.id: cause for case, cause in wrong.items()}
    for outcome in context.run_cases(wrong):
        if outcome.evidence:
            evidence = {**outcome.evidence, "cause": list(by_id[outcome.case]), "notes": []}
            outcome = outcome._replace(evidence=evidence)
        yield outcome
