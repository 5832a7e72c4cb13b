"""One cell's own cases: its saver on every sample, and its loader on every good file."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from crossrig.cases.case import Answer, Case, FailedCall
from crossrig.cases.compare import Mismatch
from crossrig.cases.suite import Outcome, SuiteContext
from crossrig.core.dtypes import Array
from crossrig.diagnosis.playing import outcome_of, run_case
from crossrig.suites.params.exchange.exchanging import Exchange, library
from crossrig.suites.params.exchange.expectations import (
    DECLINED,
    HOST,
    Arrives,
    as_savers_fault,
    file_of,
    load_mismatch,
)
from crossrig.suites.params.exchange.matrix import Matrix, SavedFile
from crossrig.suites.params.exchange.survey import may_be_refused, padded
from crossrig.suites.params.samples import ParamsSample

_BYTES_A_TIMEOUT = 4 << 20


class CaseOrigin(NamedTuple):
    """What a case was made from."""

    matrix: Matrix
    file: SavedFile | None
    """The one that it loads, or that its saver wrote."""


@dataclass
class Judging:
    context: SuiteContext
    exchange: Exchange
    origins: dict[str, CaseOrigin] = field(default_factory=dict)
    """By the case's id."""
    saved_again: dict[Matrix, bytes] = field(default_factory=dict)
    """What the saver wrote in its own case, which was the second time that it was asked."""
    passed: list[Case] = field(default_factory=list)
    failures: list[FailedCall] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.pair, self.name = self.exchange.pair, self.context.cell.name
        self.saver = self.pair.saver(self.context.lib)
        self.loader = self.pair.loader(self.context.lib)

    def run(self, matrices: Sequence[Matrix]) -> Iterator[Outcome]:
        """Gives all outcomes but those of the `failures`."""
        has_saver_cases = self.saver and not self.pair.is_public
        saves = {self._save_case(matrix): matrix for matrix in matrices if has_saver_cases}
        saved = list(self.context.answers(saves))
        for case, answer in saved:
            if (data := file_of(answer)) is not None:
                self.saved_again[saves[case]] = data
        loads = [case for matrix in matrices if self.loader for case in self._load_cases(matrix)]
        for case, answer in self.context.answers(loads):
            assert isinstance(case.expect, Arrives)
            if answer and (file := self.origins[case.id].file):
                file.loads[self.name] = load_mismatch(case.expect, answer)
            yield from self._settle(case, answer)
        yield from self._settle_saves(saved)

    def _settle_saves(self, saved: Sequence[tuple[Case, Answer | None]]) -> Iterator[Outcome]:
        """A file is right only once somebody has loaded it, which this cell may have failed to."""
        origins = [self.origins[case.id] for case, _ in saved]
        doubted = [
            matrix
            for matrix, file in origins
            if file and not file.loaded_by and file.loads.get(self.name) is not DECLINED
        ]
        if doubted:
            self.exchange.load_everywhere(self.context, doubted, saved[0][0].id)
        for (case, answer), (matrix, file) in zip(saved, origins, strict=True):
            if file_of(answer) is None or (file and (file.loaded_by or matrix.objection(file))):
                yield from self._settle(case, answer)
            elif file is None:  # It was given up when this cell was first asked.
                yield from self._settle(case, None)
            elif file.loads.get(self.name) is DECLINED or not self.loader:
                yield Outcome.of(case, "unsupported")._replace(topics=())

    def _settle(self, case: Case, reply: Answer | None) -> Iterator[Outcome]:
        found = outcome_of(case, reply and case.expect.reworded(reply))
        if isinstance(found, FailedCall):
            self.failures.append(found)
            return
        if found.status == "passed":
            self.passed.append(case)
        yield found

    def _register(self, case: Case, origin: CaseOrigin) -> Case:
        self.origins[case.id] = origin
        case.timeouts += sum(a.nbytes for a in (case.source or {}).values()) // _BYTES_A_TIMEOUT
        return case

    def _smaller(self, sample: ParamsSample, tensors: Mapping[str, Array]) -> ParamsSample:
        smaller = padded(sample._replace(items=tensors), self.exchange.terms.least)
        if not (self.pair.holds(smaller) and self.exchange.terms.offers(smaller)):
            raise ValueError("the pair does not take these tensors")
        if len(smaller.items) > len(tensors):
            raise ValueError("the format needs more tensors")
        return smaller

    def _save_case(self, matrix: Matrix) -> Case:
        own = matrix.file_of(self.name)
        objection = matrix.objection(own) if own else None
        judge_name = objection[0] if objection else ""
        another_saves = any(saver != HOST for file in matrix.files for saver in file.savers)
        optional = not another_saves and may_be_refused(
            self.pair, self.exchange.terms, matrix.sample
        )

        def make(sample: ParamsSample) -> Case:
            def verdict(file: bytes) -> Mismatch | None:
                if objection is None:
                    return None
                is_known = sample is matrix.sample
                mismatch = objection[1] if is_known else self._load_on(judge_name, sample, file)
                return as_savers_fault(mismatch, judge_name)

            case = self.pair.save_case(
                self.saver,
                sample,
                optional=optional,
                host_format=self.pair.format if judge_name == HOST else "",
                loader=self.loader if objection else "",
                _judge=verdict,
            )
            case.rebuild = lambda tensors: make(self._smaller(sample, tensors))
            return case

        return self._register(make(matrix.sample), CaseOrigin(matrix, own))

    def _load_cases(self, matrix: Matrix) -> Iterable[Case]:
        terms, sample = self.exchange.terms, matrix.sample
        own = matrix.file_of(self.name)
        for file in matrix.files_for(self.name):
            if self.pair.is_public and HOST not in file.loaded_by:
                continue
            a_device_loads = any(loader != HOST for loader in file.loaded_by)
            is_taken = a_device_loads or (sample.category == "ranks" and terms.offers(sample))
            optional = not (own or a_device_loads) and may_be_refused(self.pair, terms, sample)
            required = bool(own) and is_taken and not self.pair.is_public
            data = self.saved_again.get(matrix, file.data) if file is own else file.data
            case = self.load_case(sample, file, data, optional=optional, required=required)
            yield self._register(case, CaseOrigin(matrix, file))

    def load_case(self, sample: ParamsSample, file: SavedFile, data: bytes, **fields: bool) -> Case:
        """`data` holds this sample, as the savers of `file` write it."""
        is_own = self.name in file.savers
        saver = self.saver if is_own else ""
        case = self.pair.load_case(self.loader, sample, data, file.savers[0], saver=saver, **fields)

        def rebuild(tensors: Mapping[str, Array]) -> Case:
            smaller = self._smaller(sample, tensors)
            saved = self.save_on(self.name if is_own else file.savers[0], smaller)
            return self.load_case(smaller, file, saved, **fields)

        case.rebuild = rebuild
        return case

    def save_on(self, party: str, sample: ParamsSample) -> bytes:
        """Raises ValueError if it gives no file."""
        if party == HOST:
            data = self.pair.saved_by_host(sample)
        else:
            lib = library(self.context, party)
            (reply,) = lib.replies([self.pair.save_case(self.pair.saver(lib), sample).call])
            data = file_of(reply)
        if data is None:
            raise ValueError(f"{party} does not save these tensors")
        return data

    def _load_on(self, party: str, sample: ParamsSample, file: bytes) -> Mismatch | None:
        if party == HOST:
            return self.pair.loaded_by_host(sample, file)
        lib = library(self.context, party)
        case = self.pair.load_case(self.pair.loader(lib), sample, file, required=True)
        failed = run_case(lib, case)[1]
        return failed.mismatch if failed else None
