"""Fills in the matrices: every party saves each sample, and loads the files that differ."""

import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from crossrig.calls.device import Library
from crossrig.cases.cell import Cell
from crossrig.cases.suite import SuiteContext, T
from crossrig.diagnosis.peers import PeerSilent, ask_peer, in_order_of_trust
from crossrig.suites.params.exchange.expectations import HOST, Arrives, file_of, load_mismatch
from crossrig.suites.params.exchange.matrix import Matrix, discredit_bad_savers
from crossrig.suites.params.exchange.pairs import Pair
from crossrig.suites.params.exchange.survey import Terms, answers, merged, survey
from crossrig.suites.params.samples import ParamsSample


def cells_by_trust(context: SuiteContext, pair: Pair) -> list[Cell]:
    """Those among which the pair's files travel."""
    cells = in_order_of_trust(context.cells)
    if pair.stays_in_order:
        return [cell for cell in cells if cell.target.byteorder == pair.order]
    return cells


def library(context: SuiteContext, name: str) -> Library:
    """The subject in any cell. The next call may let it go."""
    return context.lib if name == context.cell.name else context.beside(name)


@dataclass
class Exchange:
    """What a worker knows of one pair. It holds no device, so all cells share it."""

    pair: Pair
    cells: Sequence[Cell]
    terms: Terms = field(default_factory=lambda: Terms({}))
    silent: list[str] = field(default_factory=list)
    """The cells in which the subject could not be run."""

    @property
    def parties(self) -> list[str]:
        return [HOST, *(cell.name for cell in self.cells)]

    def _ask_all(
        self, context: SuiteContext, about: Hashable, question: Callable[[str, Library], T]
    ) -> list[T]:
        found = []
        for name in (cell.name for cell in self.cells if cell.name not in self.silent):
            try:
                key = self.pair.label, self.parties[1], context.cell.name, about
                found.append(ask_peer(context, name, functools.partial(question, name), about=key))
            except PeerSilent:
                self.silent.append(name)
        return found

    def find_terms(self, context: SuiteContext) -> None:
        self.terms = merged(self._ask_all(context, "terms", lambda _, lib: survey(self.pair, lib)))
        self.pair = self.pair.with_names(self.terms.named is not False)

    def save_everywhere(
        self, context: SuiteContext, samples: Iterable[ParamsSample], about: Hashable = None
    ) -> list[Matrix]:
        pair, matrices = self.pair, [Matrix(sample) for sample in samples]
        for matrix in matrices:
            if (data := pair.saved_by_host(matrix.sample)) is not None:
                matrix.add(HOST, data)

        def save(name: str, lib: Library) -> bool:
            if saver := pair.saver(lib):
                cases = [pair.save_case(saver, matrix.sample) for matrix in matrices]
                for matrix, answer in zip(matrices, answers(pair, lib, cases), strict=True):
                    if (data := file_of(answer)) is not None:
                        matrix.add(name, data)
            return bool(saver and pair.loader(lib))

        all_have_both = all(self._ask_all(context, ("save", about), save))
        if pair.is_public or pair.has_plugin:
            for matrix in matrices:
                for file in matrix.files:
                    file.loads[HOST] = pair.loaded_by_host(matrix.sample, file.data)
        if not pair.is_public:
            # Where all wrote the same bytes, each cell's own cases say all that there is to say.
            unsettled = [m for m in matrices if len(m.files) > 1 or not all_have_both]
            self.load_everywhere(context, unsettled, about)
        discredit_bad_savers(matrices)
        return matrices

    def load_everywhere(
        self, context: SuiteContext, matrices: Sequence[Matrix], about: Hashable
    ) -> None:
        def load(name: str, lib: Library) -> None:
            loader = self.pair.loader(lib)
            tries = [
                (rank, file, self.pair.load_case(loader, matrix.sample, file.data))
                for matrix in matrices
                for rank, file in enumerate(matrix.files)
                if loader and name not in file.loads
            ]
            # The most trusted files go first, before crashes on the others use up the budget.
            tries.sort(key=lambda tried: tried[0])
            found = answers(self.pair, lib, [case for *_, case in tries])
            for (_, file, case), answer in zip(tries, found, strict=True):
                assert isinstance(case.expect, Arrives)
                if answer:
                    file.loads[name] = load_mismatch(case.expect, answer)

        names = [cell.name for cell in self.cells if cell.name not in self.silent]
        if any(name not in file.loads for m in matrices for file in m.files for name in names):
            self._ask_all(context, ("load", about), load)
