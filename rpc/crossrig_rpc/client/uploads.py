"""Sends files to an agent's store, once."""

import hashlib
import io
import os
from collections.abc import Iterator
from pathlib import Path

from crossrig_devices.errors import InputError
from crossrig_devices.user_files import open_regular
from crossrig_rpc import CHUNK_BYTES
from crossrig_rpc.client.lease import Lease
from crossrig_rpc.status import Corrupted
from crossrig_rpc.v1 import agent_pb2 as pb

_SMALL_BYTES = 2 * CHUNK_BYTES


def upload(lease: Lease, content: Path | bytes, digest: str | None = None) -> str:
    """Returns the SHA-256, which is computed unless it is given. Resumes a cut-off upload."""
    with io.BytesIO(content) if isinstance(content, bytes) else open_regular(content) as file:
        digest = digest or hashlib.file_digest(file, "sha256").hexdigest()
        is_small = file.seek(0, os.SEEK_END) <= _SMALL_BYTES
        found = pb.StatReply()
        if not (is_small and lease.connection.probably_lacks(digest)):
            request = pb.StatRequest(lease=lease.secret, digest=digest)
            with lease.explaining():
                found = lease.invoke("Stat", request).result()
        lease.connection.sent.add(digest)
        if found.stored:
            return digest
        try:
            _send(lease, file, digest, found.received)
        except Corrupted:
            # What the agent kept was damaged, or else the file has changed.
            try:
                _send(lease, file, digest, 0)
            except Corrupted as error:
                raise InputError(f"{_name(content)} changed while it was sent ({error})") from None
    return digest


def _name(content: Path | bytes) -> str:
    return str(content) if isinstance(content, Path) else "the data"


def _send(lease: Lease, file: io.BufferedIOBase, digest: str, offset: int) -> None:
    size = file.seek(0, os.SEEK_END)
    file.seek(offset)
    first = pb.PutRequest(lease=lease.secret, digest=digest, size=size, offset=offset)

    def requests() -> Iterator[pb.PutRequest]:
        yield first
        try:
            while chunk := file.read(CHUNK_BYTES):
                yield pb.PutRequest(data=chunk)
        except (OSError, ValueError):
            return  # The agent reports that the upload ended early.

    call = lease.invoke("Put", requests())
    try:
        with lease.explaining():
            call.result()
    finally:
        call.cancel()
