"""Sends the bytes that a chain writes on one device to its later calls on the others.

Every cell runs each trial once, and says what it had written at each crossing. A cell then runs
the chain again for each distinct set of those bytes that is not its own, with them put in place of
its own. It must give what their saver gave. So bytes may differ as long as they are read alike,
and the work grows with the number of ways in which they differ.
"""

import functools
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from crossrig.calls.device import Library
from crossrig.cases.case import VALID_INPUT, FailedCall
from crossrig.cases.suite import FURTHER, Outcome, SuiteContext
from crossrig.core import dtypes
from crossrig.core.sequences import evenly_spaced
from crossrig.core.text import listed
from crossrig.diagnosis.causes import Cause
from crossrig.diagnosis.explain import Explanation
from crossrig.diagnosis.peers import Peer, PeerSilent, ask_peer, peer_of
from crossrig.diagnosis.pipeline import Evidence
from crossrig.diagnosis.saved_bytes import BAD_FILE, compare_bytes
from crossrig.subjects.functions.signature import Signature
from crossrig.subjects.functions.spec import FunctionSpec
from crossrig.suites.functions.asking import MOST_JUDGE_DEATHS, Asker
from crossrig.suites.functions.calling import Caller, caller_in
from crossrig.suites.functions.inputs import Inputs
from crossrig.suites.functions.investigator import FunctionInvestigator, diagnosed
from crossrig.suites.functions.judging import FunctionJudge, condition_of
from crossrig.suites.functions.saved import TRAVELLED, trial_of
from crossrig.suites.functions.trial import Answers, Arrived, Trial, TrialResult, Values

MISREAD = Cause(
    "does-not-travel",
    "bytes that another device wrote are read wrongly",
    "Start from the first byte at which the two devices differ.",
)
_COMPARED = 12


def with_bytes_of(saver: Caller, trials: Sequence[Trial]) -> dict[Trial, TrialResult]:
    """Each trial with what the saver writes for it now, and the saver's own result."""
    found = {}
    results = saver([replace(trial, arrived=None) for trial in trials])
    for trial, result in zip(trials, results, strict=True):
        assert trial.arrived
        if result.outputs:
            arrived = trial.arrived._replace(values=result.sent[trial.arrived.crossing])
            found[replace(trial, arrived=arrived)] = result
        else:
            found[replace(trial)] = result
    return found


class _Loader(Caller):
    """It asks the saver first, since a trial that was changed needs other bytes."""

    def __init__(self, own: Caller, saver: Caller) -> None:
        super().__init__(own.lib, own.name, own.signature, own.align)
        self._own, self._saver = own, saver

    def __call__(self, trials: Sequence[Trial], most_deaths: int = 4) -> list[TrialResult]:
        return self._own(list(with_bytes_of(self._saver, trials)), most_deaths)


class TravelJudge(FunctionJudge):
    """The judge is the saver, which reads its own bytes."""

    def __init__(self, inputs: Inputs, own: Caller, saver: Caller) -> None:
        def at_home(trials: Sequence[Trial]) -> list[TrialResult]:
            return saver([replace(trial, arrived=None) for trial in trials])

        super().__init__(inputs, _Loader(own, saver), at_home, "device")
        self._own, self._saver = own, saver

    def check(self, trials: Sequence[Trial]) -> list[FailedCall]:
        saved = with_bytes_of(self._saver, trials)
        saved = {x: y for x, y in saved.items() if y.outputs and not self.condition.unmet(x, y)}
        return self.failures(dict(zip(saved, self._own(list(saved)), strict=True)), saved)


class _Saver(NamedTuple):
    peer: Peer
    signature: Signature
    answers: Answers | None
    """None if its types or extents are not this cell's."""


class _Journey(NamedTuple):
    """One distinct set of bytes, for one trial and crossing."""

    expected: TrialResult
    savers: list[str]
    written: Mapping[str, Values]
    """What every cell wrote there, this one too."""


def _as_bytes(values: Values) -> bytes:
    return b"".join(dtypes.to_bytes(each, "little").tobytes() for each in values.values())


class Journeys:
    def __init__(
        self, context: SuiteContext, asker: Asker, caller: Caller, spec: FunctionSpec
    ) -> None:
        self._context, self._asker, self._caller, self._spec = context, asker, caller, spec
        self._inputs = Inputs(spec, caller.signature, context.job.seed, portable=True)
        self._trials = [each for each in asker.plain_trials(self._inputs) if not each.overlap]

    def outcomes(self, actual: Answers, failed: Collection[Trial]) -> Iterator[Outcome]:
        """One for each trial. `failed` are those that are wrong with this cell's own bytes."""
        asker, inputs, caller = self._asker, self._inputs, self._caller
        if not (savers := self._savers()):
            return
        wrong_at_home = {trial.id for trial in failed}
        trials = [trial for trial in self._trials if trial.id not in wrong_at_home]
        if actual.keys().isdisjoint(trials):  # A `long` had values of 64 bits.
            actual = asker.own_answers(inputs, caller, trials)
        trials = [trial for trial in trials if trial in actual and actual[trial].outputs]
        journeys = dict(x for each in trials for x in self._journeys(each, actual[each], savers))
        loaded = asker.own_answers(inputs, caller, journeys)
        failures: dict[str, Outcome] = {}
        for name, saver in savers.items():
            own = {x: y for x, y in loaded.items() if journeys[x].savers[0] == name}
            for case, outcome in self._failures(saver, own, journeys).items():
                further = f"{case}{FURTHER}from {name}" if case in failures else case
                failures[further] = outcome._replace(case=further)
        unloaded = {x.id for x in journeys if x not in loaded or not loaded[x].outputs}
        for case in (f"{trial.id}/{TRAVELLED}" for trial in trials):
            outcome = Outcome(case, "not_run", "", self._spec.name, inputs.dtype)
            outcome = outcome._replace(category=f"seeded {TRAVELLED}")
            if case not in unloaded:
                outcome = outcome._replace(status="passed", topics=(VALID_INPUT,), answered=True)
            yield failures.pop(case, outcome)
        yield from failures.values()

    def _savers(self) -> dict[str, _Saver]:
        context, found = self._context, {}
        about = "saved", self._inputs.outline
        for name in context.peers:
            try:
                saver = ask_peer(context, name, functools.partial(self._save, name), about=about)
            except PeerSilent:  # Its own part reports why.
                continue
            if saver.answers is None:
                context.incomplete(
                    f"{self._spec.name} has other types or extents on {name}, so its bytes could "
                    f"not travel. If they never do, write local({self._sent_names[0]}[...])."
                )
            else:
                found[name] = saver
        if not context.peers:
            context.note(f"with no other device, {listed(self._sent_names)} did not travel")
        return found

    @property
    def _sent_names(self) -> list[str]:
        return list(dict.fromkeys(x.names[0] for x in self._caller.signature.crossings))

    def _save(self, name: str, lib: Library) -> _Saver:
        spec, own = self._spec, self._inputs
        given = [each.name for each in own.signature.inputs]
        caller = caller_in(lambda: lib, spec, given)
        peer, signature = peer_of(self._context, name, lib), caller.signature
        outline = Inputs(spec, signature, own.seed, portable=True).outline
        if (outline, signature.crossings) != (own.outline, own.signature.crossings):
            return _Saver(peer, signature, None)
        results = zip(self._trials, caller(self._trials, MOST_JUDGE_DEATHS), strict=True)
        condition = condition_of(own)
        sound = {x: y for x, y in results if y.outputs and not condition.unmet(x, y)}
        return _Saver(peer, signature, sound)

    def _journeys(
        self, trial: Trial, own: TrialResult, savers: Mapping[str, _Saver]
    ) -> Iterator[tuple[Trial, _Journey]]:
        results = {
            x: y.answers[trial]
            for x, y in savers.items()
            if trial in (y.answers or ()) and y.answers
        }
        for crossing, at_home in enumerate(own.sent):
            written = {name: result.sent[crossing] for name, result in results.items()}
            by_bytes: dict[bytes, list[str]] = {}
            for name, values in written.items():
                by_bytes.setdefault(_as_bytes(values), []).append(name)
            by_bytes.pop(_as_bytes(at_home), None)
            written[self._context.cell.name] = at_home
            for names in by_bytes.values():
                arrived = Arrived(crossing, names[0], written[names[0]])
                sent = replace(trial, id=f"{trial.id}/{TRAVELLED}", arrived=arrived)
                yield sent, _Journey(results[names[0]], names, written)

    def _failures(
        self, saver: _Saver, loaded: Answers, journeys: Mapping[Trial, _Journey]
    ) -> dict[str, Outcome]:
        lib = functools.partial(self._context.beside, saver.peer.name)
        judge = TravelJudge(
            self._inputs, self._caller, self._caller.elsewhere(lib, saver.signature)
        )
        wrongs = judge.failures(loaded, {trial: journeys[trial].expected for trial in loaded})
        return diagnosed(
            _TravelInvestigator(self._context, judge, wrongs, saver.peer, journeys), wrongs
        )


class _TravelInvestigator(FunctionInvestigator):
    """Whatever the symptom, the cause lies in how the two devices' bytes differ."""

    def __init__(
        self,
        context: SuiteContext,
        judge: FunctionJudge,
        failures: Sequence[FailedCall],
        saver: Peer,
        journeys: Mapping[Trial, _Journey],
    ) -> None:
        super().__init__(context, judge, failures, (), saver)
        self._saver, self._journeys, self._failures = saver.name, journeys, failures

    def explanations(self, failures: Sequence[FailedCall]) -> Iterator[Explanation]:
        cause, notes = self._cause
        yield Explanation(cause.of(self._spec.name), list(failures), notes, peer=self._saver)

    @functools.cached_property
    def _cause(self) -> tuple[Cause, tuple[str, ...]]:
        """The one that most of a sample show, with the bytes of the smallest that does."""
        ordered = sorted(self._failures, key=self.size)
        found = [self._compared(trial_of(x)) for x in evenly_spaced(ordered, _COMPARED)]
        named = Counter(cause for cause, _, _ in found if cause != MISREAD)
        cause = named.most_common(1)[0][0] if named else MISREAD
        _, name, text = next(each for each in found if each[0] == cause)
        buffer = name.partition(".")[0]
        opt_out = f"If {buffer} never leaves its device, write local({buffer}[...])."
        return cause, (f"Each device reads its own {name} rightly. {text}".strip(), opt_out)

    def _compared(self, trial: Trial) -> tuple[Cause, str, str]:
        own, written = self._context.cell.name, self._journeys[trial].written
        ours, theirs = written[own], written[self._saver]
        buffers = [name for name, each in ours.items() if each.ndim and each.itemsize == 1]
        name = next((x for x in buffers if ours[x].tobytes() != theirs[x].tobytes()), "")
        if not name:
            return MISREAD, buffers[0], ""
        files = {cell: x[name].tobytes().rstrip(bytes([trial.fill])) for cell, x in written.items()}
        targets = {cell.name: cell.target for cell in self._context.cells}
        cause, field = compare_bytes(files[self._saver], files[own], files, targets)
        shown = [field.of(files[cell])[:8].hex(" ") or "nothing" for cell in (self._saver, own)]
        text = (
            f"For {trial.id.removesuffix(f'/{TRAVELLED}')}, {self._saver} wrote {shown[0]} at "
            f"offset {field.at}, where {own} wrote {shown[1]}."
        )
        return MISREAD if cause == BAD_FILE else cause, name, text

    def refine(self, explanation: Explanation, smallest: Callable[[], FailedCall]) -> None:
        """Hypotheses about the values would only describe what the wrong bytes decode to."""

    def evidence(self, failed: FailedCall, cause: Cause) -> Evidence:
        return Evidence(saved_on=self._journeys[trial_of(failed)].savers)

    def about_peer(self, name: str) -> str:
        return f"The expected values are what {name} read from the same bytes."
