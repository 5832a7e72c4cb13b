"""A folder on a device that outlasts the programs that run in it."""

import contextlib
import os
import warnings
from pathlib import Path

from crossrig.calls import programs
from crossrig.calls.outputs import OutputReceiver, Outputs, save_output
from crossrig.calls.programs import Content
from crossrig.core.errors import InputError
from crossrig.toolchain import cache
from crossrig_rpc.client.lease import Lease
from crossrig_rpc.v1 import agent_pb2 as pb


class Folder:
    """`Device.folder` lasts as long as the lease, and `Process.folder` as its `with` block."""

    def __init__(self, lease: Lease, key: str) -> None:
        self._lease, self._key = lease, key

    def __repr__(self) -> str:
        return f"<Folder on {self._lease.connection.name}>"

    def put(self, source: Content, name: str | None = None, *, mode: int | None = None) -> None:
        """Sends a file, a folder, a glob's files, bytes or a `StoredFile`.

        Files keep their names and modes, unless `name` or `mode` says otherwise.
        """
        if mode is not None and not (type(mode) is int and 0 < mode <= 0o777):
            raise InputError(f"mode is a number such as 0o755, not {mode!r}")
        request = self._request()
        for each, content in programs.input_files([(name, source)]).items():
            request.inputs[each] = programs.put(self._lease, content)
            request.modes[each] = mode or programs.mode_of(content)
        self._call(request, None)

    def get(self, name: str, to: str | os.PathLike[str]) -> list[Path]:
        """Brings back a file, a folder or a glob's files, with their modes, and gives their paths.

        A file is saved as `to`, or in it if that is a folder. Several are saved under it.
        """
        place = os.fspath(to)
        place += "/" if Path(place).is_dir() else ""
        with cache.scratch() as spool:
            outputs = self._call(self._request(name), Path(spool))
            saved = save_output(outputs, name, place, warnings.warn)
        if not saved:
            raise self._absent(name)
        return saved

    def read(self, name: str) -> bytes:
        """One file's bytes."""
        request = self._request(name)
        request.output_patterns = False
        files = self._call(request, None).files
        if name not in files:
            raise self._absent(name)
        return files[name]

    def _request(self, *outputs: str) -> pb.FilesRequest:
        self._lease.require_current_agent("keep a folder")
        try:
            return pb.FilesRequest(
                lease=self._lease.secret, folder=self._key, outputs=outputs, output_patterns=True
            )
        except (TypeError, UnicodeError):
            raise InputError(f"a name on the device is text, not {outputs[0]!r}") from None

    def _call(self, request: pb.FilesRequest, spool: Path | None) -> Outputs:
        receiver = OutputReceiver(self._lease.connection.name, spool)
        stream = self._lease.invoke("Files", request)
        with contextlib.ExitStack() as undo, self._lease.explaining():
            undo.callback(stream.cancel)
            for event in stream:
                receiver.add(event)
        return receiver.finish()

    def _absent(self, name: str) -> FileNotFoundError:
        return FileNotFoundError(f"the folder on {self._lease.connection.name} has no {name!r}")


def key_of(folder: Folder | None, lease: Lease) -> str:
    """What names it to the agent. Empty for None."""
    if folder is None:
        return ""
    if not isinstance(folder, Folder) or folder._lease is not lease:
        raise InputError("folder should be this device's `folder`, or that of one of its processes")
    lease.require_current_agent("keep a folder")
    return folder._key


def discard(folder: Folder) -> None:
    request = folder._request()
    request.discard = True
    folder._call(request, None)
