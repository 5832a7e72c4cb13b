"""One share of a project's tests, in one cell."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from urllib.parse import quote

from crossrig.calls.driver import Driver
from crossrig.cases.suite import SuiteContext
from crossrig.core.errors import BuildError, Error, ToolchainMissing
from crossrig.core.text import counted
from crossrig.packing.sources import patterns
from crossrig.subjects.variants import COVERAGE
from crossrig.suites.projects import reaching
from crossrig.suites.projects.hiding import Secrets
from crossrig.suites.projects.manifest import Manifest
from crossrig.suites.projects.results import Result
from crossrig.suites.projects.session import ProjectSession, open_session

BUILD = "project"


class Part:
    def __init__(self, context: SuiteContext, shard: int) -> None:
        assert context.job.project
        self.context, self.shard, self.project = context, shard, context.job.project
        self.secrets = Secrets(self.project.env)
        exchange = self.project.exchange
        self.exchange = exchange if exchange and exchange.is_dir() else None
        """None for a worker on another host."""
        self.notes: list[str] = []
        self.done = 0
        """How many tests have a result."""

    @property
    def manifest(self) -> Manifest:
        try:
            return Manifest.read(self.context.artifact(BUILD).path)
        except ToolchainMissing:
            raise
        except BuildError as error:  # A gap in this cell alone.
            raise Error(self.secrets.hide(str(error))) from None

    @contextlib.contextmanager
    def session(self, keep_files: bool = True) -> Iterator[ProjectSession]:
        """A fresh copy of the build, on the cell's device."""
        context, manifest = self.context, self.manifest

        def keeps(name: str, as_prefix: bool = False) -> bool:
            shown = self.secrets.hide_in_name(manifest.unmapped(name))
            return context.keeps(shown, as_prefix=as_prefix)

        builds = [(cell.target, cell.variant, cell.built_for) for cell in context.cells]
        own = context.cell.target, context.cell.variant, context.cell.built_for
        is_shared = builds.count(own) > 1 or context.cell.group.capacity > 1
        device, timeout = context.device, context.job.timeout
        with (
            contextlib.closing(Driver(device, Path(manifest.driver))) as driver,
            open_session(
                device, driver, manifest, self.project, timeout, self.shard, keeps, is_shared
            ) as session,
        ):
            session.on_start = self._show_progress
            if counts_lines := COVERAGE in context.job.cflags:
                session.set_variables(reaching.counting_variables(session))
            yield session
            if counts_lines:
                context.counted(reaching.counts_of(session))
            elif not context.job.variant:
                reaching.keep_compilations(session, self.secrets.hide)
            if keep_files and self.project.kept_files:
                self._keep_files(session)
            self.notes += map(session.unmapped, [*manifest.notes, *session.notes])

    def each_result(self, run: Callable[[ProjectSession], Iterator[Result]]) -> Iterator[Result]:
        with self.session() as session:
            for name, why in session.manifest.unrun.items():
                if session.owns(name) and session.keeps(name, as_prefix=True):
                    yield session.in_users_terms(Result(name, "unstarted", why))
            for name, flag in session.manifest.turned_off.items():
                if session.owns(name) and session.keeps(name, as_prefix=True):
                    yield Result(name, "skipped", f"it needs {flag}", turned_on_by=flag)
            for result in run(session):
                yield session.in_users_terms(result)

    def _keep_files(self, session: ProjectSession) -> None:
        wanted = patterns(self.project.kept_files)
        folder = self.project.findings / "kept" / quote(self.context.cell.name, safe="@+")
        names = {path: session.name_of(path) for path in session.place.written()[0]}
        kept = {path: name for path, name in names.items() if wanted.match_file(name)}
        for path, name in kept.items():
            copy = folder.joinpath(*(part for part in Path(name).parts if part != ".."))
            try:
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(session.place.read(path))
            except OSError as error:
                raise Error(
                    f"cannot keep {copy}: {error.strerror}. --findings names another folder."
                ) from None
        if kept:
            session.notes.append(f"kept {counted(len(kept), 'file')} in {folder}")
        elif self.project.shards == 1:
            session.notes.append("--keep matches no file that the tests wrote")

    def _show_progress(self, running: str) -> None:
        """The run's progress line shows this file's first line (see `Suite.activity`)."""
        if self.exchange and running:
            path = progress_file(self.exchange, self.context.cell.name, str(self.shard))
            name = self.secrets.hide_in_name(running)
            line = f"test {self.done + 1:,}, {name},\n".encode(errors="replace")
            # The line overwrites the last. Emptying the file would make ext4 wait for the disk.
            descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
            try:
                os.write(descriptor, line)
            finally:
                os.close(descriptor)


def progress_file(exchange: Path, cell: str, part: str) -> Path:
    return exchange / f"progress-{quote(cell, safe='')}-{part}"
