"""The `conformance` suite: ONNX's node tests, through a subject's `run_model_onnx`."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from crossrig.cases.case import Case
from crossrig.cases.compare import Tolerance, is_float
from crossrig.cases.dialect import Rules
from crossrig.cases.suite import Job, Outcome, Suite, SuiteContext
from crossrig.core.text import dtype_and_shape
from crossrig.diagnosis import causes
from crossrig.diagnosis.causes import Cause
from crossrig.suites.models.batches import run_by_op
from crossrig.suites.models.exports import ONNX, ModelCase, Runtime, onnx_runtime, run_exports
from crossrig.suites.models.trial import ModelOutputs

if TYPE_CHECKING:
    from crossrig.suites.models.node_tests import NodeTest


class ConformanceSuite(Suite):
    name = "conformance"
    needs = "a --subject that exports run_model_onnx"
    hidden_if_idle = True

    @property
    def exports(self) -> frozenset[str]:
        return frozenset(run_exports(ONNX))

    def parts(self, job: Job) -> Sequence[str]:
        return ["nodes"] if job.subjects else []

    def run(self, context: SuiteContext, part: str) -> Iterator[Outcome]:
        if not (runtime := onnx_runtime(context.lib.exports)):
            return
        from crossrig.suites.models.node_tests import node_tests

        tests, left_out = node_tests()
        context.note(
            f"{left_out:,} of ONNX's node tests are left out: they have several nodes, random "
            "outputs, or values that are not tensors of crossrig's dtypes"
        )
        rules = runtime.rules(context.job)

        def make() -> Iterator[Case]:
            in_order = sorted(tests, key=lambda test: (test.op, test.name))
            return (_case(runtime, rules, test) for test in in_order if _within(rules, test))

        yield from map(_named, run_by_op(context, runtime, make))


def _dtype(test: "NodeTest") -> str:
    return next(iter((test.inputs or test.outputs).values())).dtype.name


def _within(rules: Rules, test: "NodeTest") -> bool:
    from crossrig.suites.models.onenode import ELEMENTWISE

    inputs = list(test.inputs.values())
    elementwise = any(each.op_type == test.op for each in ELEMENTWISE.values())
    if elementwise and not rules.allows([x.shape for x in inputs]):
        return False
    if rules.nan == "unspecified" and any(is_float(x.dtype) and np.isnan(x).any() for x in inputs):
        return False
    shapes = (x.shape for x in (*inputs, *test.outputs.values()))
    return rules.takes(_dtype(test)) and all(map(rules.holds, shapes))


def _case(runtime: Runtime, rules: Rules, test: "NodeTest") -> Case:
    tolerance = Tolerance(rtol=test.rtol, atol=test.atol)
    expect = ModelOutputs(test.outputs, tolerance, keeps_rank=rules.keeps_rank)
    arguments = runtime.arguments(test.model, test.inputs)
    dtype = _dtype(test)
    case = ModelCase(test.name, runtime.export, arguments, expect, dtype, test.name, op=test.op)
    shown = map(dtype_and_shape, test.inputs.values())
    case.summary = f"{test.name}: {test.op}({', '.join(shown)})"
    return case


def _named(outcome: Outcome) -> Outcome:
    if not outcome.evidence:
        return outcome
    cause = Cause(*outcome.evidence["cause"])
    if cause == causes.UNKNOWN:
        cause = Cause(cause.key, "wrong values", "The replay is ONNX's own test.")
    op = outcome.function.partition(":")[2]
    return outcome._replace(evidence={**outcome.evidence, "cause": list(cause.of(op))})


SUITE = ConformanceSuite()
