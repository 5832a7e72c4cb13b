"""Decides which experiments a finding needs, and what they prove.

Each one costs a build, so they are chosen by what is known so far. A trace comes first. If the
traced build still fails, the optimiser and the compiler are cleared at once, and comparing its
trace with a right run's gives the line. Only if that build passes, or there is no right run, are
the flags tried one by one.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from crossrig.core.folders import from_here
from crossrig.core.text import listed
from crossrig.diagnosis import causes
from crossrig.diagnosis.causes import Cause
from crossrig.diagnosis.experiments import changes
from crossrig.diagnosis.experiments.bench import Bench
from crossrig.diagnosis.experiments.bisection import bisect
from crossrig.diagnosis.experiments.changes import Change
from crossrig.diagnosis.experiments.comparing import compare_traces
from crossrig.diagnosis.experiments.predefined import missing_macros
from crossrig.diagnosis.experiments.trials import Attempt, Setup
from crossrig.diagnosis.explained import Explained
from crossrig.diagnosis.location import location_at
from crossrig.diagnosis.traces.aliasing import puns
from crossrig.diagnosis.traces.telling import Statement, statement_of_pun
from crossrig.lab.spec import BUILT_IN
from crossrig_devices.probe import own_target
from crossrig_devices.targets import TARGETS

Spare = Callable[[str], Setup | None]
"""Gives the built-in lab's device for a selector. None in any other lab."""
_BUS_ERROR = re.compile("SIGBUS|Bus error")
_TRACED = "Clang at -O0, as traces are built"
_LEFT_TO_THE_CPU = (
    causes.BYTE_ORDER,
    causes.OTHER_WIDTH,
    causes.BIT_FIELDS,
    causes.CHAR_SIGN,
    causes.WORD_SIZE,
)
_DIFFERS_BY_CPU = ("shift out of range", "float that does not fit", "division by zero")


class Inquiry:
    def __init__(
        self,
        bench: Bench,
        found: Explained,
        wrong: Setup,
        right: Setup | None,
        failing: Sequence[Setup],
        spare: Spare,
        judge: Setup | None = None,
    ) -> None:
        """It fills in `found` as it goes, so that nothing is lost if the time runs out.

        `judge` is the cell that gave the expected answers, if one did.
        """
        self._bench, self._found, self._spare = bench, found, spare
        self._wrong, self._right, self._failing, self._judge = wrong, right, failing, judge
        self._first = Attempt(failed=True)
        self._is_project = bench.reproducer.is_project
        self._no_line = ""
        self._is_in_doubt = False
        """True once traces have shown two places, between which bisecting cannot choose."""
        self._has_no_undefined_behaviour = False
        """True once the sanitizer has watched the case, and found none."""
        self._is_reversed = False
        """True once the judge has turned out to be the one to look into."""

    def run(self, first: Attempt) -> None:
        """`first` is the failure itself, on the wrong setup as it is."""
        self._first, is_project = first, self._is_project
        if is_project and first.undefined:
            self._tell_what_the_sanitizer_found()
            return
        self._find_a_right_run()
        if self._right:
            differing = changes.differing_traits(self._wrong.target, self._right.target)
            alike = (words for words in changes.TRAITS if words not in differing)
            self._found.like_traits = [changes.TRAITS[words] for words in alike]
        if is_project and self._blames_the_emulator():
            return
        if self._bench.reproducer.sources:
            self._vary_the_build()
            if is_project and first.crashed:
                self._find_the_crash()
        if not self._found.proof and not self._found.location:
            self._blame_a_variants_compiler()
        if not self._found.proof and not self._found.location:
            self._try_nearest_cpus()
            if not is_project:
                self._blames_the_emulator()
        if self._no_line and not self._found.location:
            self._found.notes.append(self._no_line)
        if self._judge:
            self._say_who_is_wrong()

    # Other devices

    def _find_a_right_run(self) -> None:
        if self._right:
            if self._right.cell.group != self._wrong.cell.group:
                self._bench.record(self._moving_to(self._right), True)
            return
        if (own := own_target()) and all(each.target != own for each in self._failing):
            native = self._spare(own.name) if self._bench.can_afford_more else None
            if native and self._passes_on(native):
                self._right = native

    def _moving_to(self, other: Setup) -> str:
        traits = changes.differing_traits(self._wrong.target, other.target)
        features = sorted(set(self._wrong.cell.features) ^ set(other.cell.features))
        if other.target == self._wrong.target:
            traits = features
        how = f", which differs in {listed(traits, 4)}" if traits else ""
        return f"{other.name} in place of {self._wrong.name}{how}"

    def _passes_on(self, other: Setup) -> bool | None:
        """None if it cannot be tried there."""
        text = self._moving_to(other)
        if trial := self._bench.run(text, lambda: other):
            self._bench.record(text, not trial.failed)
        return None if trial is None else not trial.failed

    def _try_nearest_cpus(self) -> None:
        """For each trait that the two runs differ in, a CPU that differs in that one alone."""
        wrong, tried = self._wrong, {each.name for each in self._failing}
        traits = changes.differing_traits(wrong.target, self._right.target) if self._right else []
        selectors = []
        for trait in traits if len(traits) > 1 else ():
            targets = (*BUILT_IN, *TARGETS.values())
            near = (t for t in targets if changes.differing_traits(wrong.target, t) == [trait])
            selectors += [target.name for target in near][:1]
        is_own_build = wrong.cell.built_for or any(f.startswith("-m") for f in wrong.job.cflags)
        has_twin = self._right and self._right.target == wrong.target
        if self._right and wrong.emulated and not (is_own_build or has_twin):
            selectors += [f"{wrong.target}@{cpu}" for cpu in wrong.target.cpus[:1]]
        for selector in (each for each in selectors if each not in tried):
            other = self._spare(selector) if self._bench.can_afford_more else None
            if other and self._passes_on(other) is False:
                differing = changes.differing_traits(wrong.target, other.target)
                self._found.ruled_out += [changes.TRAITS[each] for each in differing]

    def _blames_the_emulator(self) -> bool:
        right = self._right
        models = right.target.cpus if right else ()
        is_native = right and not right.emulated and right.target == own_target()
        if not (right and is_native and models and all(each.emulated for each in self._failing)):
            return False
        model = max(models, key=lambda cpu: len(cpu.features))
        if not (emulated := self._spare(f"{right.target}@{model}")):
            return False
        text = f"{right.name}'s own build under qemu"
        trial = self._bench.run(text, lambda: replace(emulated, job=right.job))
        # An instruction that the model lacks is not the failure that is looked for.
        if trial is None or (trial.failed and trial.crashed != self._first.crashed):
            return False
        self._bench.record(text, not trial.failed)
        if trial.failed:
            self._prove(causes.EMULATOR, f"one build passes on {right.name} and fails under qemu")
        return trial.failed

    # Other builds

    def _may_try_more(self) -> bool:
        """Once a flag has cured the failure, narrowing that down is worth more builds."""
        return self._bench.can_afford_more or bool(self._found.proof)

    def _is_wrong(self, trial: Attempt) -> bool:
        """The judge is wrong for as long as it does not give the other cell's answer."""
        if self._is_reversed:
            return not trial.failed or trial.answer != self._first.answer
        return trial.failed

    def _vary_the_build(self) -> None:
        traced = self._bench.traced(self._wrong) if self._right else None
        if traced and traced.failed and not traced.trace:  # It may have failed before it began.
            self._bench.record(_TRACED, None, "it recorded nothing")
            traced = None
        if traced:
            self._bench.record(_TRACED, not traced.failed)
        stays = traced is not None and traced.failed and traced.crashed == self._first.crashed
        if traced and stays and self._right and self._follow_traces(traced, self._right):
            return
        if traced and not traced.failed and self._lacks_a_macro(traced):
            return
        if self._is_project and _BUS_ERROR.search(self._first.answer) and self._stops_at_a_line():
            return
        if self._judge and self._judge_changes_its_answer(self._judge):
            self._wrong, self._right, self._is_reversed = self._judge, self._wrong, True
            stays = False
        elif self._judge and stays and self._judge_follows_its_compiler(self._judge):
            return
        self._try_flags(optimiser_is_cleared=stays)

    def _lacks_a_macro(self, traced: Attempt) -> bool:
        missing = missing_macros(self._wrong, traced)
        if missing is None or not self._cures(missing.change):
            return False
        if len(missing.tests) == 1:
            self._locate(missing.tests[0])
        else:
            places = (f"{from_here(test.file)}:{test.line}" for test in missing.tests)
            self._no_line = f"Several lines ask for it: {listed(places)}."
        return True

    def _tell_what_the_sanitizer_found(self) -> None:
        self._prove_undefined(self._first.undefined)
        if self._bench.reproducer.sources:
            trial = self._bench.with_change(self._wrong, changes.DEBUGGING)
            if trial and trial.undefined:
                self._found.location, self._found.backtrace = trial.stop, list(trial.backtrace)

    def _blame_a_variants_compiler(self) -> None:
        """The run itself has made this experiment, if only the compiler sets its cells apart."""
        wrong, right = self._wrong, self._right
        if not right or wrong.cell.group != right.cell.group:
            return
        has_other_compiler = changes.toolchain_of(wrong).cc != changes.toolchain_of(right).cc
        if has_other_compiler and wrong.job.cflags == right.job.cflags:
            self._prove(
                causes.COMPILER, f"only the compiler sets {wrong.name} apart from {right.name}"
            )

    def _find_the_crash(self) -> None:
        """A project's own build has no debug information, and nothing that reports a crash."""
        if not self._bench.crash:
            self._bench.with_change(self._wrong, changes.DEBUGGING)
        if crash := self._bench.crash:
            self._found.backtrace = list(crash.backtrace)
            self._found.location = self._found.location or crash.stop

    def _stops_at_a_line(self) -> bool:
        """For a bus error. Only at that line does an unaligned access prove its cause."""
        self._find_the_crash()
        if place := self._found.location:
            self._trap(only_at=Statement(place["file"], place["line"], place["function"], ""))
        return place is not None

    def _follow_traces(self, traced: Attempt, right: Setup) -> bool:
        other = self._bench.traced(right)
        if other and other.failed and not self._judge:
            self._bench.record(f"{_TRACED}, on {right.name}", False)
        if other is None or other.failed:
            return False
        if (statement := self._compare(traced, other)) is None:
            return False
        cause = statement.cause
        if cause == causes.UNINITIALISED:  # A write that no event shows would look the same.
            if is_proved := self._cures(changes.zeroed_memory(self._wrong)):
                self._locate(statement)
            self._no_line = "The traces give no line: they do not show what wrote the wrong value."
            return is_proved
        self._locate(statement)
        if cause:
            self._prove(cause, f"traces on {right.name} and {self._wrong.name} lead to this line")
        elif statement.own_codes_cure and self._is_project:  # A function keeps its guess.
            self._prove(causes.OWN_CODE, statement.own_codes_cure)
        elif statement.may_be_undefined:
            self._trap(only_at=statement)
        if cause == causes.CHAR_SIGN:  # The flag shows whether that is the only fault.
            self._cures(changes.other_char(self._wrong))
        return True

    def _compare(self, wrong: Attempt, right: Attempt) -> Statement | None:
        verdict = compare_traces(self._bench, wrong, right)
        self._is_in_doubt |= verdict.is_in_doubt
        if verdict.statement is None:
            self._no_line = f"The traces of the two runs give no line: {verdict.why_not}."
        return verdict.statement

    def _judge_changes_its_answer(self, judge: Setup) -> bool:
        text = f"-O0 for {judge.name}, the judge"
        trial = self._bench.with_change(judge, changes.UNOPTIMISED._replace(text=text))
        agrees = trial is not None and trial.failed and trial.answer == self._first.answer
        if trial:
            self._bench.record(text, agrees)
        return agrees

    def _judge_follows_its_compiler(self, judge: Setup) -> bool:
        """Tried only if the judge's traced build, which is Clang's, has given another answer."""
        if not ((traced := self._bench.traced(judge)) and traced.failed):
            return False
        change = changes.other_compiler(judge)
        text = f"{change.text} for {judge.name}, the judge"
        trial = self._bench.with_change(judge, change._replace(text=text))
        agrees = trial is not None and trial.failed and trial.answer == self._first.answer
        if trial:
            self._bench.record(text, agrees)
        if agrees:
            self._prove(causes.COMPILER, f"the two agree with {text}")
        return agrees

    def _cures(self, change: Change) -> bool:
        is_idle = change == changes.NO_FUSING and not changes.may_fuse(self._wrong)
        if is_idle or not self._may_try_more():
            return False
        trial = self._bench.with_change(self._wrong, change)
        unchanged = "" if self._is_reversed else self._first.build
        if trial is None or (unchanged and trial.build == unchanged):
            return False  # It changes no instruction, as with fusing on a CPU that cannot.
        text = f"{change.text} for {self._wrong.name}" if self._is_reversed else change.text
        if not (self._is_reversed and change == changes.UNOPTIMISED):
            self._bench.record(text, not self._is_wrong(trial))
        if change.cause == causes.CHAR_SIGN and self._is_wrong(trial):
            self._found.ruled_out.append(causes.CHAR_SIGN.trait)
        if change.cause and not self._is_wrong(trial):
            self._prove(change.cause, f"the failure goes with {text}")
        return not self._is_wrong(trial)

    def _trait_changes(self) -> Iterator[Change]:
        """Only those that could explain which devices fail."""
        others = [self._right] if self._right else self._failing
        signs = {changes.has_signed_char(each) for each in (self._wrong, *others)}
        if len(signs) == 2 if self._right else len(signs) == 1 and not self._is_project:
            yield changes.other_char(self._wrong)
        if "x87" in self._wrong.target.float_quirks:
            yield changes.NO_X87

    def _try_flags(self, optimiser_is_cleared: bool) -> None:
        wrong, cure = self._wrong, next(filter(self._cures, self._trait_changes()), None)
        if not cure and not optimiser_is_cleared:
            cure = self._optimiser_flag()
        if cure == changes.UNOPTIMISED or not (cure or self._is_project):
            cure = next(filter(self._cures, [changes.zeroed_memory(wrong)]), cure)
        needs_the_optimiser = cure == changes.UNOPTIMISED
        if cure and not needs_the_optimiser and self._find_the_line(cure):
            return
        is_undefined = self._trap(explains=cure is not None)
        is_open = not (cure or optimiser_is_cleared or (self._is_project and not self._right))
        if not is_undefined and (is_open or needs_the_optimiser):
            self._ask_the_other_compiler(needs_the_optimiser)
        if cure and not (self._found.location or self._is_in_doubt):
            traced = self._bench.traced(wrong)
            trace = traced.trace if traced else None
            self._locate(bisect(self._bench, wrong, cure, trace, self._is_wrong))

    def _optimiser_flag(self) -> Change | None:
        is_fast = any(flag in ("-ffast-math", "-Ofast") for flag in self._wrong.job.cflags)
        if is_fast and self._cures(changes.NO_FAST_MATH):
            return changes.NO_FAST_MATH
        if not self._cures(changes.UNOPTIMISED):
            # Unoptimised, GCC still takes it that nothing overflows, and Clang still fuses.
            is_gcc = changes.toolchain_of(self._wrong).kind == "gcc"
            change = changes.WRAPPING if is_gcc else changes.NO_FUSING
            return change if self._cures(change) else None
        narrower = changes.NO_FUSING, changes.NO_ALIASING, changes.WRAPPING, changes.NO_VECTORS
        return next(filter(self._cures, narrower), changes.UNOPTIMISED)

    def _find_the_line(self, cure: Change) -> bool:
        bench, wrong = self._bench, self._wrong
        if cure == changes.NO_ALIASING and (traced := bench.traced(wrong)) and traced.trace:
            if len(found := puns(traced.trace)) > 1:
                needing = bisect(bench, wrong, cure, traced.trace, self._is_wrong)
                found = [
                    pun for pun in found if needing and pun.is_in(traced.trace, needing.function)
                ]
            if len(found) == 1:
                self._locate(statement_of_pun(traced.trace, found[0]))
        elif cure.traced_pair and not self._is_reversed:
            cured = replace(wrong, name=f"{wrong.name} with {cure.text.partition(' (')[0]}")
            bad = bench.traced(wrong, cure.traced_pair[0])
            good = bench.traced(cured, cure.traced_pair[1]) if bad and bad.failed else None
            if bad and good and not good.failed:
                self._locate(self._compare(bad, good))
        return self._found.location is not None

    def _trap(self, only_at: Statement | None = None, explains: bool = False) -> bool:
        """Whether the sanitizer stops the case. Its line is taken only if other evidence agrees."""
        if not self._may_try_more():
            return False
        change = changes.trapping(with_alignment=self._first.crashed)
        trial = self._bench.with_change(self._wrong, change)
        if trial is None:
            return False
        if not (trial.undefined and (stop := trial.stop)):
            self._bench.record(change.text, not self._is_wrong(trial), "it finds none")
            self._has_no_undefined_behaviour = True
            return False
        name = stop["file"].rpartition("/")[2]
        self._bench.record(change.text, False, f"{name}:{stop['line']}: {trial.undefined}")
        if only_at:
            explains = (name, stop["line"]) == (only_at.file.rpartition("/")[2], only_at.line)
        elif (self._right and trial.undefined.startswith(_DIFFERS_BY_CPU)) or (
            self._first.crashed and trial.undefined.startswith("unaligned")
        ):
            explains = True
        if explains:
            self._found.location = self._found.location or stop
            if self._found.cause not in (causes.SIGNED_OVERFLOW, causes.ALIASING):
                self._prove_undefined(trial.undefined)
        return True

    def _ask_the_other_compiler(self, needs_the_optimiser: bool) -> None:
        change = changes.other_compiler(self._wrong)
        is_cured = self._cures(change._replace(cause=None) if needs_the_optimiser else change)
        if is_cured and self._has_no_undefined_behaviour:
            own = changes.toolchain_of(self._wrong).version
            what = f"the optimiser of {own}" if needs_the_optimiser else own
            self._found.notes.append(
                f"The failure needs {what}, and the sanitizer finds no undefined behaviour. That "
                "points at the compiler, or at a fault of a kind that the sanitizer does not see."
            )

    # Conclusions

    def _prove(self, cause: Cause, proof: str) -> None:
        self._found.cause, self._found.proof = cause, proof

    def _prove_undefined(self, kind: str) -> None:
        is_cast = kind.startswith("float")
        cause = causes.FLOAT_TO_INT if is_cast else causes.undefined_behaviour(kind, "")
        self._prove(cause, "the sanitizer stops at it")

    def _locate(self, statement: Statement | None) -> None:
        if statement:
            place = statement.file, statement.line, statement.function
            self._found.location = location_at(*place, statement.evidence)

    def _say_who_is_wrong(self) -> None:
        found, judge = self._found, self._judge
        assert judge
        if found.cause in _LEFT_TO_THE_CPU:
            found.who_is_wrong = (
                f"C leaves this to each CPU, so the evidence cannot say that {judge.name} is the "
                "right one. Only a reference can say which answer was meant."
            )
        elif found.cause and found.cause.key.startswith(("undefined", causes.FLOAT_TO_INT.key)):
            found.who_is_wrong = f"C defines no answer here, so {judge.name}'s is no more right."
        elif found.cause == causes.COMPILER:
            found.who_is_wrong = f"The compiler decides, so {judge.name}'s answer is no more right."
        elif self._is_reversed:
            found.wrong_on = [judge.name]
            found.who_is_wrong = (
                f"{judge.name} was the judge, and is the one that is wrong: unoptimised, it gives "
                "the others' answer."
            )
        elif found.cause in (causes.ALIASING, causes.SIGNED_OVERFLOW, causes.UNINITIALISED):
            found.wrong_on = [each.name for each in self._failing]
            found.who_is_wrong = f"{judge.name} is right: it gives the answer of a sound build."
