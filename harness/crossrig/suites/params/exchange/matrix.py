"""The files that were saved for one sample, who loads which, and so which side is wrong."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from crossrig.cases.compare import Mismatch
from crossrig.core.text import listed, table
from crossrig.suites.params.exchange.expectations import DECLINED, HOST
from crossrig.suites.params.samples import ParamsSample

_NAMES_SHOWN = 3


@dataclass(eq=False)
class SavedFile:
    data: bytes
    savers: list[str]
    loads: dict[str, Mismatch | None] = field(default_factory=dict)
    """For each party that has tried it: what was wrong, or None."""
    discredited: bool = False
    """True if its savers wrote bad files for other samples, so that it may be good only by luck."""

    @property
    def loaded_by(self) -> list[str]:
        return [loader for loader, mismatch in self.loads.items() if mismatch is None]


@dataclass(eq=False)
class Matrix:
    """Parties are added in the order of trust: the host, and then the plainest CPU."""

    sample: ParamsSample
    files: list[SavedFile] = field(default_factory=list)

    def add(self, saver: str, data: bytes) -> None:
        for file in self.files:
            if file.data == data:
                file.savers.append(saver)
                return
        self.files.append(SavedFile(data, [saver]))

    def file_of(self, saver: str) -> SavedFile | None:
        return next((file for file in self.files if saver in file.savers), None)

    @property
    def reference(self) -> SavedFile | None:
        """The most trusted file that the host loads, or else that any party does."""
        loaded = [file for file in self.files if file.loaded_by]
        return min(loaded, key=lambda file: HOST not in file.loaded_by, default=None)

    @property
    def judges(self) -> list[str]:
        """The loaders that have shown that they know the format. The host needs no second."""
        loaders = self.reference.loaded_by if self.reference else []
        return [HOST] if HOST in loaders else loaders

    def objection(self, file: SavedFile) -> tuple[str, Mismatch] | None:
        """If no judge loads the file, it is bad: the first that tried it, and what that found."""
        verdicts = [(judge, file.loads[judge]) for judge in self.judges if judge in file.loads]
        objections = [(judge, mismatch) for judge, mismatch in verdicts if mismatch]
        return objections[0] if verdicts and len(objections) == len(verdicts) else None

    def files_for(self, loader: str) -> list[SavedFile]:
        """Those that it must load. If nobody loads any, its own shows the fault."""
        if self.reference:
            good = [file for file in self.files if set(file.loaded_by) & set(self.judges)]
            return [file for file in good if not file.discredited]
        own = self.file_of(loader)
        return [own] if own else self.files[:1]

    def lines(self, parties: Sequence[str]) -> list[str]:
        """A row for each file. Loaders that fare alike share a column."""

        def mark(file: SavedFile, loader: str) -> str:
            if loader not in file.loads:
                return "-"
            mismatch = file.loads[loader]
            return "ok" if mismatch is None else "declines" if mismatch is DECLINED else "FAILS"

        columns: dict[tuple[str, ...], list[str]] = {}
        for loader in parties:
            if any(loader in file.loads for file in self.files):
                marks = tuple(mark(file, loader) for file in self.files)
                columns.setdefault(marks, []).append(loader)
        rows = [["saved on \\ loaded on", *(listed(n, _NAMES_SHOWN) for n in columns.values())]]
        for at, file in enumerate(self.files):
            rows.append([listed(file.savers, _NAMES_SHOWN), *(marks[at] for marks in columns)])
        return table(rows).split("\n")


def discredit_bad_savers(matrices: Sequence[Matrix]) -> None:
    """A wrong count, say, goes unseen by one loader in a file of zeros, and crashes another."""
    bad = {
        saver
        for matrix in matrices
        for file in matrix.files
        if matrix.objection(file)
        for saver in file.savers
    }
    for matrix in matrices:
        for file in matrix.files:
            file.discredited = file is not matrix.reference and bad.issuperset(file.savers)
