"""The report files of one check."""

import contextlib
import importlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from crossrig.core.errors import InputError
from crossrig_devices.user_files import trying_to

if TYPE_CHECKING:
    from crossrig.check.results import Results


class ReportFiles:
    FORMATS: ClassVar = {
        "json": "json_report",
        "junit": "junit",
        "html": "html",
        "markdown": "markdown",
        "cases": "cases",
        "coverage": "lcov",
        "code_quality": "annotations",
    }
    """Each flag, and the module here whose `render` serves it."""

    def __init__(self, paths: Mapping[str, Path | None]) -> None:
        self._paths = {name: path for name, path in paths.items() if path}
        self._is_written = False

    def clear(self, inputs: Iterable[str]) -> None:
        """Finds a bad path before the run, and leaves no earlier verdict there if the run dies."""
        taken = {Path(each).resolve(): "an input" for each in inputs}
        for name, path in self._paths.items():
            if (use := taken.get(path.resolve())) and not path.is_char_device():
                raise InputError(
                    f"--{name.replace('_', '-')} would overwrite {path}, which is {use}"
                )
            taken[path.resolve()] = f"the file for --{name.replace('_', '-')}"
        for path in self._paths.values():
            _write(path, "")

    def write(self, results: "Results", findings_folder: Path | None) -> None:
        """With no folder, no replay is saved."""
        from crossrig.check.replays import with_replay
        from crossrig.diagnosis.findings import save_replays

        try:
            if findings_folder:
                _remove_earlier_findings(findings_folder)
                found = [with_replay(finding, results) for finding in results.findings]
                saved = save_replays(found, findings_folder)
                results.replays = {index: path for index, path in enumerate(saved) if path}
        except InputError as error:  # As in a read-only checkout. The verdict still stands.
            results.warnings.append(f"{error}. Name another folder with --findings.")
        self._render(results)

    def write_error(self, results: "Results") -> None:
        """For a run that an error ended. An empty file would tell a reader of CI's page nothing."""
        if not self._is_written:
            with contextlib.suppress(InputError):  # The run's own error is the one to show.
                self._render(results)

    def _render(self, results: "Results") -> None:
        self._is_written = True
        for name, path in self._paths.items():
            module = importlib.import_module(f"crossrig.reports.{self.FORMATS[name]}")
            _write(path, module.render(results))


def _remove_earlier_findings(folder: Path) -> None:
    from crossrig.diagnosis import written_files

    with trying_to(f"write in {folder}"):
        written_files.remove(folder)


def _write(path: Path, text: str | Iterable[str]) -> None:
    with trying_to(f"write {path}"):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w", encoding="utf-8") as file:
            file.writelines([text] if isinstance(text, str) else text)
