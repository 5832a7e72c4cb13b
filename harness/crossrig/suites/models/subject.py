"""Runs users' models on their own runtime, through `run_model_FORMAT`."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from crossrig.calls.device import Library
from crossrig.calls.files import TAKES_BESIDE, OnDisk, StoredFile
from crossrig.calls.wire import POISON, Reply
from crossrig.cases.case import Case, FailedCall, judge
from crossrig.cases.suite import Job, Outcome, SuiteContext
from crossrig.core.dtypes import Array
from crossrig.core.errors import BuildError, Crashed, InputError, OutOfMemory, Timeout
from crossrig.core.text import counted, listed
from crossrig.diagnosis.peers import Peer
from crossrig.models.shapes import ModelError
from crossrig.suites.models.bias import MeanOutputs, mean_outputs
from crossrig.suites.models.exports import ONNX, TFLITE, Runtime, require_onnx
from crossrig.suites.models.investigator import ON_A_BOUNDARY, ModelInvestigator, patient
from crossrig.suites.models.model import STORED, Model, ModelJudge
from crossrig.suites.models.noise import drowned
from crossrig.suites.models.seeded import Arrays
from crossrig.suites.models.sources import ModelSource
from crossrig.suites.models.trial import JudgeRefusal, ModelOutputs, ModelTrial, named_outputs
from crossrig.suites.models.vetting import vet
from crossrig_devices.user_files import trying_to

_MOST_BYTES_IN_32_BITS = 1 << 30
_MOST_TRACE_BYTES = 512 << 20


@dataclass
class Prepared:
    """A model with its trials. It is made once for all devices."""

    model: Model
    trials: Sequence[ModelTrial] = ()
    traces: dict[str, Arrays] = field(default_factory=dict)
    """With --against: for a trial, every tensor as that device computes it."""
    lacking: str = ""
    gaps: Sequence[str] = ()
    """What its trials leave unproven."""
    note: str = ""
    peer: Peer | None = None
    nudgeable: Model | None = None
    """The model of the trials' `nudgeable`."""


def open_model(source: ModelSource) -> Model:
    """Raises InputError for a file that is damaged."""
    with trying_to(f"read {source.file}"):
        if source.format == ONNX:
            require_onnx()
            from crossrig.suites.models.onnx_model import MOST_BYTES, OnnxModel

            model = OnnxModel(source, MOST_BYTES)
            try:
                model.check_whole()
            except ModelError as error:
                raise ModelError(f"{source.file} is damaged: {error}") from None
            return model
        if not source.file.is_file() or not source.file.stat().st_size:
            raise InputError(f"cannot read {source.file}: it is missing, empty or no file")
        if source.format == TFLITE:
            try:
                from crossrig.suites.models.litert_model import LiteRtModel
            except ImportError as error:
                remedy = f"its judge is an extra: pip install 'crossrig[litert]' ({error})"
                return Model(source, remedy)
            return LiteRtModel(source)
        return Model(source)


def prepare(source: ModelSource, job: Job, peer: Library | None = None) -> Prepared:
    model = open_model(source)
    if obstacle := model.obstacle():
        return Prepared(model, lacking=obstacle)
    against = None if peer is None else _DeviceJudge(peer, model, job)
    judge = functools.cache(lambda: against or model.own_judge())
    try:
        trials, weakness, note = vet(model, model.trials(job, against, judge), judge, job)
        nudgeable, factors = (model.may_have_floors() and model.nudgeable()) or (None, {})
        if nudgeable:
            trials = _with_floors_of(nudgeable, factors, trials, job, peer)
        else:
            trials = [_with_floors(model, trial, judge, job) for trial in trials]
    except JudgeRefusal as error:
        if against and against.fault:  # That is no limit for --allow-unsupported to accept.
            raise ModelError(f"cannot check {source.path}: {against.fault}") from None
        return Prepared(model, lacking=str(error))
    except ModelError as error:
        raise ModelError(f"cannot check {source.path}: {error}") from None
    noisy = [name for trial in trials for name in drowned(trial, trial.floors)]
    if noisy and not weakness:
        weakness = (
            f"rounding alone changes much of its output {noisy[0]!r}. Save inputs that suit it "
            f"as {source.file.stem}.inputs.npz, or state cosine or top_k in "
            f"{source.file.stem}.data.json"
        )
    gaps = [f"a pass of {source.name} would prove little: {weakness}"] if weakness else []
    if against and against.fault:
        gaps.append(f"some seeded inputs of {source.name} are left out: {against.fault}")
    traces = against.traces(trials) if against else {}
    return Prepared(model, trials, traces, gaps=gaps, note=note, nudgeable=nudgeable)


def _with_floors(
    model: Model, trial: ModelTrial, judge: Callable[[], ModelJudge], job: Job
) -> ModelTrial:
    if trial.judge != STORED:
        trial = model.with_floors(trial, judge().run, job)
        return replace(trial, means=mean_outputs(trial, judge().run))
    if not model.may_have_floors():
        return trial
    try:  # The noise is the judge's own, whatever the stored outputs are.
        own = replace(trial, expected=judge().run(trial.inputs))
    except (ModelError, JudgeRefusal):
        return trial
    own = model.with_floors(own, judge().run, job)
    return replace(trial, floors=own.floors, means=mean_outputs(own, judge().run))


def _with_floors_of(
    nudgeable: Model, factors: Arrays, trials: Sequence[ModelTrial], job: Job, peer: Library | None
) -> Sequence[ModelTrial]:
    """If the judge cannot run that model, the trials get no floor, and must meet the tolerance."""
    measured = []
    try:
        judge = nudgeable.own_judge() if peer is None else _DeviceJudge(peer, nudgeable, job)
        for trial in trials:
            inputs = {**trial.inputs, **factors}
            twin = replace(trial, inputs=inputs, expected=judge.run(inputs), judge=judge.name)
            twin = _with_floors(nudgeable, twin, lambda: judge, job)
            measured.append(replace(trial, floors=twin.floors, nudgeable=twin))
    except (ModelError, JudgeRefusal):
        return trials
    return measured


def _with_files(runtime: Runtime, model: Model, lib: Library) -> Runtime:
    """Stores the model's other files on the device. All of them keep their names there."""
    source = model.source
    if not runtime.takes_paths:
        return runtime
    if model.companions and not lib.has(TAKES_BESIDE):
        raise BuildError(
            f"{source.name} has several files, and the subject was built by a crossrig that "
            "sends only one. Rebuild it."
        )
    beside = tuple(OnDisk(StoredFile(lib.device.put(path)), path.name) for path in model.companions)
    # A file that was recognised by its content gets the extension that runtimes look for.
    is_usual = source.file.suffix.lower() == f".{source.format}" and source.file.name[0] != "."
    return replace(runtime, name=source.file.name if is_usual else "", beside=beside)


def _too_large(lib: Library, model: Model) -> str:
    """A runtime is expected to hold the file and one copy of its weights."""
    device = lib.device
    limits = [device.memory_bytes // 2] * bool(device.memory_bytes)
    limits += [_MOST_BYTES_IN_32_BITS] * (device.pointer_bits == 32)
    if limits and model.size() > min(limits):
        return f"it has {model.size():,} bytes, and the device has room for {min(limits):,}"
    return ""


class _DeviceJudge:
    """The subject on the device that --against names, as a judge."""

    def __init__(self, lib: Library, model: Model, job: Job) -> None:
        format, self.name = model.source.format, lib.device.name
        if not (runtimes := Runtime.among(lib.exports, format)):
            raise InputError(
                f"--against needs the subject to export run_model_{format}, for {model.source.file}"
            )
        self._lib = lib.options(timeout=patient(job, model.size()).timeout)
        # Only a path leads to a model's other files.
        self._model, self._runtime = model, runtimes[-1 if model.companions else 0]
        self._file: StoredFile | None = None
        self.fault = ""
        """How it first went wrong, if it did more than refuse or decline a call."""

    def _faulty(self, how: str) -> JudgeRefusal:
        self.fault = self.fault or f"{self.name}, the judge, is at fault: {how}"
        return JudgeRefusal(how)

    def run(self, inputs: Mapping[str, Array]) -> Arrays:
        if problem := _too_large(self._lib, self._model):
            raise JudgeRefusal(problem)
        if self._file is None:
            self._file = StoredFile(self._lib.device.put(self._model.content()))
            self._runtime = _with_files(self._runtime, self._model, self._lib)
        outputs = self._call(self._file, inputs)
        if not outputs:
            raise self._faulty("it gave no outputs")
        if (names := self._model.output_names) is not None and set(outputs) != set(names):
            raise self._faulty("its outputs are not named as the model's are")
        for name, array in outputs.items():
            if array.nbytes >= 4 and not array.tobytes().strip(bytes([POISON])):
                raise self._faulty(f"it left output {name!r} unwritten")
        return outputs

    def _call(self, file: bytes | StoredFile, inputs: Mapping[str, Array]) -> Arrays:
        call = self._runtime.export, self._runtime.arguments(file, inputs)
        (reply,) = self._lib.replies([call])
        if isinstance(reply.error, Crashed | Timeout):
            raise self._faulty(str(reply.error))
        if reply.error:
            raise JudgeRefusal(str(reply.error))
        return named_outputs(reply)

    def traces(self, trials: Sequence[ModelTrial]) -> dict[str, Arrays]:
        """Taken now, in case one is needed: no device may be asked while another is held."""
        if self._model.source.format != ONNX:
            return {}
        from crossrig.suites.models.locating import traced_file

        file, found, room = traced_file(self._model), {}, _MOST_TRACE_BYTES
        for trial in trials:
            try:
                found[trial.name] = self._call(file, trial.inputs)
            except JudgeRefusal:
                break
            if (room := room - sum(x.nbytes for x in found[trial.name].values())) < 0:
                break
        return found


def _needs_a_floor(case: Case, reply: Reply) -> bool:
    expect = case.expect
    assert isinstance(expect, ModelOutputs)
    return bool(expect.floors and replace(expect, floors={}).check(reply))


class ModelRun:
    """One model, through one export, on one device."""

    def __init__(
        self, context: SuiteContext, prepared: Prepared, runtime: Runtime, label: str
    ) -> None:
        self._context, self._prepared, self._runtime = context, prepared, runtime
        self._model, self._label = prepared.model, label
        self._job = patient(context.job, self._model.size())
        self._lib = context.lib.options(timeout=self._job.timeout)
        self._rules = runtime.rules(context.job)
        self._kept: list[Case] = []
        """The calls since the runtime was told to keep the model, that one first."""
        self._lacking: list[str] | None = None
        self._answered = False
        self._keep = runtime.keep
        """Empty once the runtime has declined to keep this model."""

    def outcomes(self) -> Iterator[Outcome]:
        context, trials, name = self._context, self._prepared.trials, self._model.source.name
        within = [trial for trial in trials if self._within_dialect(trial)]
        lacking = self._prepared.lacking or _too_large(self._lib, self._model)
        most = self._rules.max_file_bytes
        if not lacking and (not within or (most and self._model.size() > most)):
            lacking = "it is beyond the dialect's limits"
        if lacking:
            count = f", and its {counted(len(trials), 'case')} not run" if trials else ""
            context.untested(f"{name} is not checked{count}: {lacking}")
            for case in [f"{self._label}: {trial.name}" for trial in trials] or [self._label]:
                yield Outcome(case, "unsupported", lacking, category=name)
            return
        self._send_model()
        if beside := self._runtime.beside:
            files = (f"{each.name} (sha256 {each.digests[0][:12]})" for each in beside)
            context.note(f"{name} was sent with {', '.join(files)}")
        for gap in self._prepared.gaps:
            context.untested(gap)
        if self._prepared.note:
            context.note(self._prepared.note)
        if beyond := len(trials) - len(within):
            tell = context.note if trials[0].seeded else context.untested
            tell(f"the dialect's limits leave out {counted(beyond, 'case')} of {name}")
        passed = []
        for trial in within:
            for outcome in self._outcomes_of(trial):
                if outcome.status == "passed":
                    passed.append(trial)
                yield outcome
        if self._keep and passed:  # What one run leaves behind shows only in the next.
            for outcome in self._outcomes_of(replace(passed[0], name=f"{passed[0].name}, again")):
                yield outcome._replace(function=self._keep)

    def _send_model(self) -> None:
        self._file = StoredFile(self._lib.device.put(self._model.content()))
        self._runtime = _with_files(self._runtime, self._model, self._lib)
        self._investigator = ModelInvestigator(self._job, self._lib, self._model, self._runtime)
        if self._prepared.peer:
            self._investigator.suite, self._investigator.peer = "models", self._prepared.peer

    @functools.cached_property
    def _nudgeable_run(self) -> "ModelRun":
        assert self._prepared.nudgeable
        prepared = Prepared(self._prepared.nudgeable, peer=self._prepared.peer)
        run = ModelRun(self._context, prepared, self._runtime, self._label)
        run._send_model()
        return run

    def _within_dialect(self, trial: ModelTrial) -> bool:
        tensors = *trial.inputs.values(), *trial.expected.values()
        return all(self._rules.holds(x.shape) for x in tensors)

    def _outcomes_of(self, trial: ModelTrial) -> Iterator[Outcome]:
        case = self._investigator.case(f"{self._label}: {trial.name}", self._file, trial)
        measure = self._model.describe_measure(trial)
        self._context.note(f"models were judged against {trial.judge}, {measure}")
        reply = self._call_kept(case) if self._keep else self._call(case)
        self._answered |= not reply.error
        mismatch = judge(case.expect, reply)
        if not mismatch and not reply.error and _needs_a_floor(case, reply):
            yield from self._closer_look(trial, case, reply)
        elif mismatch and mismatch.wrong is not None and self._within_own_noise(trial, reply):
            stem = self._model.source.file.stem
            self._context.untested(
                f"{self._model.source.name} misses its stored outputs by no more than rounding "
                "moves this runtime's own, so it may be right. To decide, give --against DEVICE, "
                f"or state cosine, top_k or rtol in {stem}.data.json"
            )
            yield Outcome.of(case, "unsupported")._replace(topics=())
        elif mismatch and not self._on_a_boundary(trial, reply):
            yield from self._failed(trial, FailedCall(case, mismatch, reply.error), reply)
        elif reply.error:
            self._context.untested(self._why_declined(trial, reply))
            yield Outcome.of(case, "unsupported")._replace(topics=())
        else:
            yield Outcome.of(case, "passed", answered=True)

    def _closer_look(self, trial: ModelTrial, case: Case, reply: Reply) -> Iterator[Outcome]:
        """For an answer that is right only under the floor, where a small fault could hide."""
        if trial.nudgeable:
            self._kept = []  # The other file may take the kept model's place.
            run, twin = self._nudgeable_run, trial.nudgeable
            twin_case = run._investigator.case(case.id, run._file, twin)
            yield from run._bias_outcomes(twin, twin_case, run._call(twin_case))
        else:
            yield from self._bias_outcomes(trial, case, reply)

    def _bias_outcomes(self, trial: ModelTrial, case: Case, reply: Reply) -> Iterator[Outcome]:
        expect = case.expect
        assert isinstance(expect, ModelOutputs)
        mismatch = judge(expect, reply)
        if not mismatch and (reply.error or not trial.means):
            who = "the subject" if reply.error else trial.judge
            self._context.untested(
                f"{self._model.source.name} is right only within its noise, and {who} declines "
                "the runs that would show a fault under that. State cosine, top_k or rtol in "
                f"{self._model.source.file.stem}.data.json"
            )
            yield Outcome.of(case, "unsupported")._replace(topics=())
            return
        if not mismatch:
            case = MeanOutputs.of(expect, trial.means).fitted(case, self._lib)
            mismatch = judge(case.expect, reply)
        if mismatch:
            self._kept = []
            yield from self._failed(trial, FailedCall(case, mismatch, reply.error), reply)
        else:
            yield Outcome.of(case, "passed", answered=True)

    def _within_own_noise(self, trial: ModelTrial, reply: Reply) -> bool:
        """For stored outputs that no judge can measure the noise of.

        It is no proof of a right answer, since a fault may make a runtime noisier.
        """
        if trial.judge != STORED or self._model.input_names is not None:
            return False

        def run(inputs: Mapping[str, Array]) -> Arrays:
            case = self._investigator.case("", self._file, replace(trial, inputs=inputs))
            if (answer := self._call(case)).error:
                raise JudgeRefusal(str(answer.error))
            return named_outputs(answer)

        own = replace(trial, expected=named_outputs(reply))
        floors = self._model.with_floors(own, run, self._job).floors
        if not floors or drowned(trial, floors):
            return False
        return not judge(self._model.expectation(replace(trial, floors=floors)), reply)

    def _on_a_boundary(self, trial: ModelTrial, reply: Reply) -> bool:
        if found := self._investigator.on_a_boundary(trial, reply):
            self._kept = []  # The other file may have taken the kept model's place.
            self._context.note(f"{self._model.source.name}: {ON_A_BOUNDARY}")
        return found

    def _why_declined(self, trial: ModelTrial, reply: Reply) -> str:
        name = self._model.source.name
        if isinstance(reply.error, OutOfMemory):
            return f"the device lacks the memory for {name}"
        if self._lacking is None and self._model.source.format == ONNX:
            self._lacking = self._investigator.new_locator().declined(
                trial.inputs, self._trace(trial)
            )
        ops = f", and these of its nodes alone: {listed(self._lacking or [], between='; ')}"
        what = f"some cases of {name}" if self._answered else name
        return f"the subject declines {what}{ops if self._lacking else ''}"

    def _trace(self, trial: ModelTrial) -> Arrays | None:
        return self._prepared.traces.get(trial.name, {}) if self._context.job.against else None

    def _call(self, case: Case) -> Reply:
        return self._investigator.call(case)

    def _call_kept(self, case: Case) -> Reply:
        if not self._kept:
            keep, nothing = self._keep, ModelOutputs({}, None)
            self._kept = [Case("", keep, {"": self._runtime.file(self._file, keep)}, nothing)]
            (reply,) = self._lib.replies([(keep, self._kept[0].args)])
            if nothing.declines(reply):
                self._kept, self._keep = [], ""
                return self._call(case)
            if reply.error:
                return reply
            self._context.note(f"{keep} kept each model loaded between its cases")
        assert isinstance(case.args, Mapping)
        self._kept.append(Case(case.id, case.function, {**case.args, "": b""}, case.expect))
        reply = self._call(self._kept[-1])
        if reply.error and not judge(case.expect, reply):
            self._kept = []
        return reply

    def _failed(self, trial: ModelTrial, failed: FailedCall, reply: Reply) -> Iterator[Outcome]:
        kept, self._kept = self._kept, []
        yield from self._investigator.outcomes(trial, failed, reply, self._trace(trial), kept)
        if self._investigator.unfinished:
            # Or a known failure at one node would excuse whatever lies behind it.
            self._context.untested(f"{self._model.source.name} was not searched to its end")
