"""A user's model, and its trials. A subclass adds what crossrig knows of one format."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from crossrig.cases.compare import Tolerance, is_float
from crossrig.cases.suite import Job
from crossrig.core.dtypes import Array, DType
from crossrig.core.text import listed
from crossrig.models.shapes import ModelError
from crossrig.suites.models import layout
from crossrig.suites.models.noise import noise_floors
from crossrig.suites.models.seeded import Arrays, InputSpec, ModelSignature, Run, seeded_runs
from crossrig.suites.models.sources import ModelSource
from crossrig.suites.models.trial import (
    ONNX_DEFAULT,
    JudgeRefusal,
    ModelOutputs,
    ModelTrial,
    tolerance_for,
)

STORED = "the stored outputs"


class ModelJudge(Protocol):
    name: str

    def run(self, inputs: Mapping[str, Array]) -> Arrays:
        """Raises JudgeRefusal."""


class Model:
    """By itself, it serves a format that crossrig cannot read."""

    input_names: Sequence[str] | None = None
    output_names: Sequence[str] | None = None

    def __init__(self, source: ModelSource, no_judge: str = "") -> None:
        self.source = source
        self._no_judge = no_judge or f"crossrig has no judge for .{source.format} files"
        self.settings = layout.settings(source.file)

    def obstacle(self) -> str:
        """Why no runtime can be given this model, if that is so."""
        return ""

    def content(self) -> Path | bytes:
        return self.source.file

    def size(self) -> int:
        content = self.content()
        own = content.stat().st_size if isinstance(content, Path) else len(content)
        return own + sum(path.stat().st_size for path in self.companions)

    @functools.cached_property
    def companions(self) -> list[Path]:
        return self.source.companions()

    def may_round(self) -> bool:
        """False if it is known to quantise nothing that it computes."""
        return True

    def with_floors(self, trial: ModelTrial, run: Run, job: Job) -> ModelTrial:
        """With the noise that `run` shows, unless the user has stated how near is near enough."""
        if not self.may_have_floors():
            return trial
        return replace(trial, floors=noise_floors(trial, run, job.seed))

    def may_have_floors(self) -> bool:
        return not self.settings.states_a_measure and self.may_round()

    def nudgeable(self) -> "tuple[Model, Arrays] | None":
        """If it has no float input: an equal model that has some, and the values for those."""
        return None

    def signature(self) -> ModelSignature:
        return ModelSignature({})

    def own_judge(self) -> ModelJudge:
        raise ModelError(
            f"{self._no_judge}. Without one, give --against DEVICE, or save the right outputs as "
            f"{self.source.file.stem}.outputs.npz."
        )

    def computed_dtypes(self) -> Iterable[DType]:
        return ()

    def step_sizes(self, outputs: Mapping[str, Array]) -> dict[str, float]:
        """For each output that quantisation has rounded, one step of its scale."""
        if self.settings.steps is None:
            return {}
        return {name: 1.0 for name, array in outputs.items() if array.dtype.kind in "iu"}

    def is_one_node(self) -> bool:
        return False

    def expectation(self, trial: ModelTrial) -> ModelOutputs:
        steps = 2 if self.settings.steps is None else self.settings.steps
        slack = {name: steps * size for name, size in self.step_sizes(trial.expected).items()}
        return ModelOutputs(
            trial.expected,
            trial.tolerance,
            slack,
            floors=trial.floors,
            cosine=self.settings.cosine,
            top_k=self.settings.top_k,
        )

    def describe_measure(self, trial: ModelTrial) -> str:
        """Completes "judged against ONNX Runtime, ..."."""
        cosine, top_k = self.settings.cosine, self.settings.top_k
        stated = [f"a cosine similarity of {cosine}"] if cosine else []
        stated += [f"the places of the top {top_k} values"] if top_k else []
        has_floats = any(is_float(output.dtype) for output in trial.expected.values())
        text = f"within {trial.tolerance}" if has_floats else "exactly"
        if self.step_sizes(trial.expected):
            text += ", and quantised outputs in steps of their scale"
        if trial.floors:
            text += ", or under the noise that rounding was measured to make"
        return f"by {' and '.join(stated)} in each row, or else {text}" if stated else text

    def varying_outputs(self, names: Iterable[str]) -> list[str]:
        """Those that should depend on the values of the inputs."""
        return list(names)

    def trials(
        self,
        job: Job,
        against: ModelJudge | None = None,
        own_judge: Callable[[], ModelJudge] | None = None,
    ) -> list[ModelTrial]:
        """Raises JudgeRefusal if the answers were to come from `against`, and none did.

        `own_judge` is for a caller that has further use for the judge, which is slow to make.
        """
        stored = layout.stored(self.source.file, self.input_names, self.output_names)
        trials = [
            ModelTrial(name, inputs, outputs, self._stored_tolerance(outputs), STORED)
            for name, inputs, outputs in stored
            if outputs and not against
        ]
        if stored and len(trials) == len(stored):
            return trials
        judge = against or (own_judge or self.own_judge)()
        try:
            runs = [(n, x, judge.run(x)) for n, x, outputs in stored if against or not outputs]
            if not stored:
                seeded = seeded_runs(self.stated_signature(), judge.run, job)
                runs = [(_label(inputs), inputs, outputs) for inputs, outputs in seeded]
        except JudgeRefusal as error:
            what = "the stored inputs" if stored else "every seeded input"
            message = (
                f"{judge.name} refuses {what}: {str(error).rstrip('.')}. Save inputs that suit it "
                f"as {self.source.file.stem}.inputs.npz, or in a test_data_set_0."
            )
            raise (JudgeRefusal if against else ModelError)(message) from None
        return trials + [
            ModelTrial(*run, self._tolerance(run[2]), judge.name, not stored) for run in runs
        ]

    def _tolerance(self, outputs: Arrays) -> Tolerance:
        own = [array.dtype for array in outputs.values()]
        return self.settings.tolerance or tolerance_for([*self.computed_dtypes(), *own])

    def _stored_tolerance(self, outputs: Arrays) -> Tolerance:
        """ONNX's own suits one node. After many, a right value near 0 would miss its tiny atol."""
        if self.settings.tolerance or self.is_one_node():
            return self.settings.tolerance or ONNX_DEFAULT
        usual = self._tolerance(outputs)
        return replace(
            usual, rtol=max(usual.rtol, ONNX_DEFAULT.rtol), atol=max(usual.atol, ONNX_DEFAULT.atol)
        )

    def stated_signature(self) -> ModelSignature:
        signature = self.signature()
        inputs = dict(signature.inputs)
        for name, stated in self.settings.inputs.items():
            if self.input_names is not None and name not in inputs:
                raise ModelError(f"its settings name an input {name!r}: it has {listed(inputs)}")
            if name not in inputs and not {"dtype", "dims"} <= stated.keys():
                raise ModelError(f"its settings must give the dtype and shape of input {name!r}")
            spec = replace(inputs[name], **stated) if name in inputs else InputSpec(**stated)
            if spec.bounds and not _holds(spec.dtype, *spec.bounds):
                raise ModelError(f"the range of input {name!r} does not fit {spec.dtype}")
            inputs[name] = spec
        return replace(signature, inputs=inputs)


def _holds(dtype: DType, low: float, high: float) -> bool:
    if dtype.kind not in "iu":
        return True
    half = 1 << 8 * dtype.itemsize - 1
    least, beyond = (-half, half) if dtype.kind == "i" else (0, min(2 * half, 1 << 63))
    return least <= low and high < beyond


def _label(inputs: Arrays) -> str:
    return ", ".join(f"{key} {array.shape}" for key, array in inputs.items()) or "no inputs"
