"""What the failure pipeline needs to know of a model: its first wrong nodes, and its file."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from crossrig.calls.device import Library
from crossrig.calls.files import OnDisk, StoredFile
from crossrig.calls.wire import Reply
from crossrig.cases.case import Case, FailedCall, judge
from crossrig.cases.suite import FURTHER, Job, Outcome
from crossrig.core.errors import DeviceLost, Error, describe_error
from crossrig.diagnosis import causes
from crossrig.diagnosis.causes import Cause
from crossrig.diagnosis.example import describe_array
from crossrig.diagnosis.explain import Explanation, explain
from crossrig.diagnosis.pipeline import Diagnosis, Investigator, NoReplay, Reproduction
from crossrig.suites.models.exports import ONNX, ModelCase, Runtime
from crossrig.suites.models.model import STORED, Model
from crossrig.suites.models.seeded import Arrays
from crossrig.suites.models.trial import ModelOutputs, ModelTrial

if TYPE_CHECKING:
    from crossrig.suites.models.locating import Locator

_BYTES_PER_TIMEOUT = 1 << 20
_MOST_REPLAY_BYTES = 256 << 20

ON_A_BOUNDARY = (
    "outputs differ only because a float, within the tolerance, fell on the other side of a "
    "boundary, as in ArgMax or Floor"
)
_STALE = Cause(
    "kept-model",
    "it is right when it is loaded afresh, and wrong when it is kept",
    "Look for shapes, plans or buffers that are left from an earlier call.",
)


def patient(job: Job, model_bytes: int) -> Job:
    """With a timeout that grows with the model."""
    return replace(job, timeout=job.timeout * (1 + model_bytes / _BYTES_PER_TIMEOUT))


class ModelInvestigator(Investigator):
    """For one model, on one runtime and device. What one trial has shown is not sought again."""

    def __init__(self, job: Job, lib: Library, model: Model, runtime: Runtime) -> None:
        super().__init__(job, lambda: lib)
        self._model, self._runtime = model, runtime
        self._keeps_rank = runtime.rules(job).keeps_rank
        self._diagnosis = Diagnosis(self)
        self._locator: Locator | None = None
        self._runs = 0
        self._found: dict[Cause, Explanation] = {}
        """The first explanation with each cause."""
        self._current: list[Explanation] = []

    @property
    def unfinished(self) -> bool:
        return bool(self._locator and self._locator.unfinished)

    def case(self, case_id: str, file: bytes | StoredFile, trial: ModelTrial) -> ModelCase:
        name, arguments = self._model.source.name, self._runtime.arguments(file, trial.inputs)
        expect = replace(self._model.expectation(trial), keeps_rank=self._keeps_rank)
        shown = [f"{key}={describe_array(x)}" for key, x in list(trial.inputs.items())[:3]]
        summary = f"{name}({', '.join(shown)})"
        return ModelCase(
            case_id, self._runtime.export, arguments, expect, category=name, summary=summary
        )

    def call(self, case: Case) -> Reply:
        self._runs += 1
        return self.answer(case)

    def answer(self, case: Case) -> Reply:
        """As `call`, for a cut: the search counts those itself."""
        (reply,) = self.lib().replies([case.call])
        return reply

    def on_a_boundary(self, trial: ModelTrial, reply: Reply) -> bool:
        """Whether a reply that failed is right after all, as `boundaries` tells."""
        if self._model.source.format != ONNX:
            return False
        from crossrig.suites.models.boundaries import only_a_boundary

        def run(file: bytes) -> Reply:
            arguments = self._runtime.arguments(file, trial.inputs)
            return self.call(Case("", self._runtime.export, arguments, ModelOutputs({}, None)))

        return only_a_boundary(self._model, trial, reply, run, self._keeps_rank)

    def new_locator(self) -> "Locator":
        from crossrig.suites.models.locating import Locator
        from crossrig.suites.models.search import Search

        order = self.lib().device.byteorder
        return Locator(self._model, Search(self.answer, self._runtime, order, self._keeps_rank))

    def outcomes(
        self,
        trial: ModelTrial,
        failed: FailedCall,
        reply: Reply,
        trace: Arrays | None = None,
        kept: Sequence[Case] = (),
    ) -> Iterator[Outcome]:
        """One for each fault that the trial shows. `trace` is as for `Locator.locate`.

        `kept` has the calls since the runtime was told to keep the model, the failing one last.
        """
        found: list[Explanation] = []
        notes: list[str] = []
        lost = None
        try:
            if kept and self._is_right_afresh(failed.case):
                isolated = failed._replace(case=kept[-1], earlier=kept[:-1])
                found.append(Explanation(_STALE, [], isolated=isolated))
            elif self._model.source.format == ONNX:
                self._locator = self._locator or self.new_locator()
                stored = reply if trial.judge == STORED else None
                self._locator.locate(trial.inputs, trace, stored, self._runs, found, notes)
        except DeviceLost as error:
            lost = error
        except Exception as error:  # The failure stands, whatever becomes of the search.
            why = str(error) if isinstance(error, Error) else describe_error(error)
            notes.append(f"The search for the node failed: {why}")
        if not found:
            found.append(self._without_a_new_node(trial, failed))

        measure = self._model.describe_measure(trial)
        message = f"{failed.mismatch.message} (against {trial.judge}, {measure})"
        whole = failed._replace(mismatch=replace(failed.mismatch, message=message))
        by_cause: dict[Cause, Explanation] = {}
        for explanation in found:
            by_cause.setdefault(explanation.cause, explanation)
        for at, explanation in enumerate(by_cause.values()):
            first = self._found.setdefault(explanation.cause, explanation)
            first.notes += tuple(note for note in notes if note not in first.notes)
            self._current = [self._of_trial(first, whole, further=at > 0)]
            yield from self._diagnosis.outcomes(self._current[0].failures)
        if lost:
            raise lost

    def explanations(self, failures: Sequence[FailedCall]) -> Iterable[Explanation]:
        return self._current

    def _is_right_afresh(self, case: Case) -> bool:
        reply = self.call(case)
        return not reply.error and not judge(case.expect, reply)

    def _without_a_new_node(self, trial: ModelTrial, failed: FailedCall) -> Explanation:
        if self._locator and self._locator.explained and self._found:
            return next(iter(self._found.values()))
        explanation = next(explain([failed]))
        if explanation.cause == causes.UNKNOWN:
            title = f"outputs differ from those of {trial.judge}"
            explanation.cause = Cause(causes.UNKNOWN.key, title)
        return explanation

    def _of_trial(
        self, explanation: Explanation, whole: FailedCall, *, further: bool
    ) -> Explanation:
        """The explanation as that of this trial, which is counted under the wrong node's op."""
        cause, small = explanation.cause, (explanation.isolated or whole).case
        case = replace(whole.case, op=small.op, dtype=small.dtype)
        if further:
            case.id += f"{FURTHER}{explanation.node or ''} {cause.key}"
        return replace(
            explanation,
            cause=cause.of(self._model.source.name),
            failures=[whole._replace(case=case)],
            peer="" if whole.error else self.job.against,
        )

    def reproduction(self, cases: Sequence[Case]) -> Reproduction:
        return super().reproduction([self._with_content(case) for case in cases])

    def _with_content(self, case: Case) -> Case:
        """With the model's bytes in place of a file in this device's store."""
        assert isinstance(case.args, Mapping)
        file: Any = case.args[""]
        if not isinstance(getattr(file, "content", file), StoredFile):
            return case
        content, runtime = self.model_bytes(), self._runtime
        if runtime.beside:
            beside = tuple(OnDisk(path.read_bytes(), path.name) for path in self._model.companions)
            runtime = replace(runtime, beside=beside)
        return replace(case, args={**case.args, "": runtime.file(content, case.function)})

    def model_bytes(self) -> bytes:
        if self._model.size() > _MOST_REPLAY_BYTES:
            raise NoReplay(
                f"The model is over {_MOST_REPLAY_BYTES:,} bytes, so no replay holds it."
            )
        content = self._model.content()
        return content.read_bytes() if isinstance(content, Path) else content

    def files(self, reproduction: Reproduction, explanation: Explanation) -> Mapping[str, bytes]:
        return reproduction.calls[-1].files() if self._model.source.format == ONNX else {}
