"""Says which side of a pair is wrong, and why, for the one failure pipeline."""

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from crossrig.cases.case import Case, FailedCall
from crossrig.cases.dialect import toml_line
from crossrig.core.dtypes import Array
from crossrig.core.text import listed
from crossrig.diagnosis import causes
from crossrig.diagnosis.causes import Cause
from crossrig.diagnosis.explain import Explanation, explain
from crossrig.diagnosis.fields import (
    WIDTHS,
    ByteField,
    name_fields,
    small_numbers,
    with_reversed,
)
from crossrig.diagnosis.investigate import ExportInvestigator
from crossrig.diagnosis.pipeline import Evidence, NoReplay, Reproduction
from crossrig.diagnosis.saved_bytes import BAD_FILE, HOST_ORDER
from crossrig.suites.params.exchange import comparing
from crossrig.suites.params.exchange.comparing import FileDifference
from crossrig.suites.params.exchange.expectations import HOST, Writes
from crossrig.suites.params.exchange.judging import Judging
from crossrig.suites.params.exchange.matrix import Matrix, SavedFile
from crossrig.suites.params.exchange.pairs import tensors_of
from crossrig.suites.params.limits import NATIVE_LINE

_FILES_COMPARED = 100

_LIMITS: dict[str, Callable[[Mapping[str, Array]], int]] = {
    "max_tensors": len,
    "max_name_bytes": lambda tensors: max((len(name.encode()) for name in tensors), default=0),
}


class _BadSaver(NamedTuple):
    """Why this cell's files do not load, and the smallest sample that shows it."""

    difference: FileDifference
    matrix: Matrix


class ExchangeInvestigator(ExportInvestigator):
    def __init__(self, judging: Judging) -> None:
        context = judging.context
        super().__init__(context.job, lambda: context.lib, judging.passed, judging.failures)
        self._judging, self._exchange, self._name = judging, judging.exchange, judging.name
        self._matrices: dict[str, list[str]] = {}
        """By the id of the case that gives a cause its example."""
        self._explained: dict[Cause, tuple[Cause, tuple[str, ...], list[str]]] = {}

    def size(self, failed: FailedCall) -> tuple[int, ...]:
        """An empty tensor makes a poor example: it has no values to follow."""
        is_empty = not any(array.size for array in (failed.case.source or {}).values())
        return is_empty, *super().size(failed)

    def _blames_own_file(self, failed: FailedCall) -> bool:
        """Whether it comes of this cell's own idea of the format, on either side."""
        matrix = self._judging.origins[failed.case.id].matrix
        own = matrix.file_of(self._name)
        if self._judging.pair.is_public or own is None or not matrix.objection(own):
            return False
        if isinstance(failed.case.expect, Writes):
            return failed.error is None
        return self._reads_own_files

    @functools.cached_property
    def _reads_own_files(self) -> bool:
        """Whether this cell loads files of its own that the judges do not."""
        return any(
            self._name in own.loaded_by and matrix.objection(own)
            for matrix, _ in self._judging.origins.values()
            if (own := matrix.file_of(self._name))
        )

    @functools.cached_property
    def _bad_saver(self) -> _BadSaver:
        """One cause stands for all of a cell's bad files, since a small one may fit several."""
        targets = {cell.name: cell.target for cell in self._exchange.cells}
        failures = sorted(filter(self._blames_own_file, self._failures), key=self.size)
        found = []
        for failed in failures[:_FILES_COMPARED]:
            matrix = self._judging.origins[failed.case.id].matrix
            own, good = matrix.file_of(self._name), matrix.reference
            assert own
            assert good
            again = self._judging.saved_again.get(matrix)
            difference = comparing.compare_files(matrix, own, good, targets, again)
            found.append(_BadSaver(difference, matrix))
        commonest = Counter(each.difference.cause for each in found).most_common(1)[0][0]
        return next(each for each in found if each.difference.cause == commonest)

    def explanations(self, failures: Sequence[FailedCall]) -> Iterator[Explanation]:
        if others := [failed for failed in failures if not self._blames_own_file(failed)]:
            yield from explain(others)
        if not (own := list(filter(self._blames_own_file, failures))):
            return
        cause = self._bad_saver.difference.cause
        if own[0].mismatch.symptom != "values":
            yield Explanation(cause, own)
            return
        for explanation in explain(own):  # The wrong values may say more than the bytes did.
            says_more = explanation.cause == causes.WRONG_UNIT or (
                cause == BAD_FILE and explanation.cause != causes.UNKNOWN
            )
            yield explanation if says_more else Explanation(cause, explanation.failures)

    def refine(self, explanation: Explanation, smallest: Callable[[], FailedCall]) -> None:
        chosen = min(explanation.failures, key=self.size)
        if explanation.cause not in self._explained:
            self._explained[explanation.cause] = self._look_into(explanation.cause, chosen)
        explanation.cause, notes, self._matrices[chosen.case.id] = self._explained[
            explanation.cause
        ]
        explanation.notes += notes

    def _look_into(
        self, cause: Cause, failed: FailedCall
    ) -> tuple[Cause, tuple[str, ...], list[str]]:
        """Gives a better cause if there is one, notes, and the matrix."""
        matrix, file = self._judging.origins[failed.case.id]
        is_saver = isinstance(failed.case.expect, Writes)
        notes: tuple[str, ...]
        if self._blames_own_file(failed):
            difference, matrix = self._bad_saver
            notes = self._savers_side(matrix), _about(matrix, difference.text)
            if cause == causes.WRONG_UNIT and self._reads_own_files:
                notes = ("Each CPU reads its own files, so look at how a foreign one is swapped.",)
        elif is_saver or file is None:
            return cause, (), []
        else:
            self._exchange.load_everywhere(self._judging.context, [matrix], failed.case.id)
            if file.loaded_by:
                notes = (f"The loader is wrong: the same file loads on {listed(file.loaded_by)}.",)
                if failed.mismatch.symptom != "values" and (fields := self._misread(failed)):
                    cause = causes.HOST_ORDER_HEADER
                    notes += (_about(matrix, f"The file loads with its {fields} reversed."),)
                elif failed.case.category == "ranks" and self._only_order_explains(failed, file):
                    cause = causes.HOST_ORDER_HEADER
            else:
                notes = ("No device loads this file, so the saver or the loader may be wrong.",)
                if fill := comparing.unwritten(file, matrix):
                    cause, notes = fill.cause, (_about(matrix, fill.text),)
        return cause, notes, matrix.lines(self._exchange.parties)

    def _savers_side(self, matrix: Matrix) -> str:
        own, good = matrix.file_of(self._name), matrix.reference
        assert own
        assert good
        if self._name not in own.loaded_by:
            return f"The saver is wrong: its file does not load on {listed(matrix.judges)}."
        if self._name in good.loaded_by:
            return "The saver is wrong: the plugin does not load its file, though its loader does."
        return (
            "The saver and the loader are wrong in the same way, so each CPU reads its own files. "
            f"The file from {good.savers[0]} was taken to be right."
        )

    def _only_order_explains(self, failed: FailedCall, file: SavedFile) -> bool:
        """For a file that a checksum keeps from loading, whatever is changed in it."""
        tried = [cell for cell in self._exchange.cells if cell.name in file.loads]

        def explains(trait: str) -> bool:
            outcomes = {(getattr(c.target, trait), c.name in file.loaded_by) for c in tried}
            return len(outcomes) == len({value for value, _ in outcomes})

        is_in_header = failed.mismatch.symptom != "values"
        others = explains("pointer_bits") or explains("signed_char")
        return is_in_header and explains("byteorder") and not others

    def _misread(self, failed: FailedCall) -> str:
        """The fields that must be in the device's byte order for its loader to take the file."""
        matrix, file = self._judging.origins[failed.case.id]
        assert file
        order = self._judging.context.cell.target.byteorder
        targets = {cell.name: cell.target for cell in self._exchange.cells}
        if any(targets[name].byteorder == order for name in file.loaded_by if name != HOST):
            return ""
        suspects = small_numbers(file.data, "little" if order == "big" else "big")
        together = [_apart([f for f in suspects if f.width == width]) for width in WIDTHS]
        for fields in filter(None, [*([field] for field in suspects), *together, _apart(suspects)]):
            changed = with_reversed(file.data, fields)
            if self._passes(
                self._judging.pair.load_case(failed.case.function, matrix.sample, changed)
            ):
                return name_fields(fields)
        return ""

    def reproduction(self, cases: Sequence[Case]) -> Reproduction:
        """A replay has one device, on which a saver's fault may show only in its loader."""
        expect = cases[-1].expect
        if not isinstance(expect, Writes) or expect.host_format:
            return super().reproduction(cases)
        fault = [failed for failed in self._failures if failed.case.function == cases[-1].function]
        if not any(map(self._blames_own_file, fault)):
            return super().reproduction(cases)
        if not self._judging.loader:
            raise NoReplay("Only another device can show it, since this one has no loader.")
        matrix = self._bad_saver.matrix
        own, good = matrix.file_of(self._name), matrix.reference
        if expect.loader and own and good and self._name in own.loaded_by:
            return super().reproduction([self._judging.load_case(matrix.sample, good, good.data)])
        return super().reproduction(cases)

    def evidence(self, failed: FailedCall, cause: Cause) -> Evidence:
        evidence = super().evidence(failed, cause)
        file = self._judging.origins[failed.case.id].file
        if file:
            is_saver = isinstance(failed.case.expect, Writes)
            evidence["saved_on"] = [self._name] if is_saver else list(file.savers)
        if lines := self._matrices.get(failed.case.id):
            evidence["matrix"] = lines
        if cause == HOST_ORDER and self._reads_own_files:
            evidence["dialect"] = [NATIVE_LINE]
        elif line := self._limit_line(failed.case):
            evidence["dialect"] = [line]
        return evidence

    @functools.cached_property
    def _most_loaded(self) -> dict[str, int]:
        loaded = [c.source or {} for c in self._passed if not isinstance(c.expect, Writes)]
        return {key: max(map(measure, loaded), default=0) for key, measure in _LIMITS.items()}

    def _limit_line(self, case: Case) -> str:
        """For a case that has more tensors, or a longer name, than any that passed."""
        for key, measure in _LIMITS.items():
            if 0 < self._most_loaded[key] < measure(case.source or {}):
                return toml_line(key, self._most_loaded[key])
        return ""


def _about(matrix: Matrix, sentence: str) -> str:
    arrays = [f"{array.dtype}{list(array.shape)}" for array in tensors_of(matrix.sample).values()]
    return f"For {listed(arrays, 2) or 'no tensors'}, {sentence[0].lower()}{sentence[1:]}"


def _apart(fields: Iterable[ByteField]) -> list[ByteField]:
    """Leaves out each one that overlaps the one before."""
    kept: list[ByteField] = []
    for field in fields:
        if not kept or kept[-1].at + kept[-1].width <= field.at:
            kept.append(field)
    return kept
