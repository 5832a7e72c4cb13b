"""Gets the right value of every tensor for a trial that failed, and starts the search from them."""

from collections.abc import Mapping

from crossrig.cases.case import Answer, judge
from crossrig.core.dtypes import Array
from crossrig.core.text import counted
from crossrig.diagnosis.causes import Cause
from crossrig.diagnosis.explain import Explanation
from crossrig.suites.models import cuts
from crossrig.suites.models.model import Model
from crossrig.suites.models.onnx_model import OnnxModel
from crossrig.suites.models.reference import Reference
from crossrig.suites.models.search import Search, SearchStuck
from crossrig.suites.models.trial import JudgeRefusal, ModelOutputs, tolerance_for

_ONLY_STORED = Cause(
    "stored-outputs",
    "it agrees with ONNX Runtime, and both differ from the stored outputs",
    "Check that the outputs belong to these inputs, and that their rtol and atol are fair.",
)


def traced_file(model: Model) -> bytes:
    assert isinstance(model, OnnxModel)
    return cuts.with_outputs(model, cuts.traceable(model))


class Locator:
    """For one ONNX model on one device."""

    def __init__(self, model: Model, search: Search) -> None:
        assert isinstance(model, OnnxModel)
        self._model, self._search = model, search
        self._reference: Reference | None = None
        self._any_found = False
        self.unfinished = False
        """Whether a search stopped after a fault had been found."""
        self.explained = False
        """Whether the faults of earlier trials account for the last one's failure."""

    def locate(
        self,
        inputs: Mapping[str, Array],
        trace: Mapping[str, Array] | None,
        against_stored: Answer | None,
        runs: int,
        found: list[Explanation],
        notes: list[str],
    ) -> None:
        """Adds to `found` and `notes` as it goes, so that an error loses nothing.

        `trace` is None if ONNX Runtime is to give it. `runs` is how often the whole model has run.
        """
        self.explained = False
        try:
            values = self._trace(inputs) if trace is None else trace
            if not values.keys() >= set(self._model.output_names):
                raise JudgeRefusal("the judge gave none")
        except JudgeRefusal as error:
            notes.append(f"No node is named, for want of the values between the nodes: {error}")
            return
        if against_stored:
            outputs = {name: values[name] for name in self._model.output_names}
            usual = tolerance_for(self._model.computed_dtypes())
            if not judge(ModelOutputs(outputs, usual), against_stored):
                found.append(Explanation(_ONLY_STORED, []))
                return
        try:
            for fault in self._search.faults(cuts.Cutter(self._model, {**values, **inputs})):
                fault.notes += (f"It took {counted(runs + self._search.runs, 'run')} to find.",)
                found.append(fault)
                self._any_found = True
        except SearchStuck as error:
            notes.append(f"There may be more to find: {error}.")
            self.unfinished |= bool(found)
            return
        self.explained = self._any_found
        if not self._any_found:
            notes.append("Each part of the model is right when it is cut out and written anew.")

    def declined(self, inputs: Mapping[str, Array], trace: Mapping[str, Array] | None) -> list[str]:
        """For a model that the runtime declines: a node of each op that it declines alone."""
        try:
            values = self._trace(inputs) if trace is None else trace
        except JudgeRefusal:
            return []
        return (
            self._search.declined(cuts.Cutter(self._model, {**values, **inputs})) if values else []
        )

    def _trace(self, inputs: Mapping[str, Array]) -> Mapping[str, Array]:
        if self._reference is None:
            self._reference = Reference(self._model.proto, cuts.traceable(self._model))
        weights = {n: self._model.constant(n) for n in self._model.output_names}
        return {n: x for n, x in weights.items() if x is not None} | self._reference.run(inputs)
