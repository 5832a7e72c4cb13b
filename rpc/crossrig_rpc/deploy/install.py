"""Gets the bundle, and a Python that runs it, onto a device."""

import sys
import tempfile
from pathlib import Path, PurePosixPath

from crossrig_devices.errors import DeviceUnavailable
from crossrig_devices.images import store
from crossrig_devices.images.image import python_command
from crossrig_devices.targets import Target
from crossrig_devices.transports.remote.session import Refused, RemoteSession

# Small distributions split the standard library into many packages.
_IS_USABLE = (
    "import sys; assert sys.version_info >= (3, 11) and sys.implementation.name == 'cpython'; "
    "import argparse, asyncio, calendar, dataclasses, difflib, encodings.idna, fcntl, hashlib, "
    "hmac, http.server, importlib.resources, ipaddress, json, logging.handlers, platform, secrets, "
    "shlex, ssl, tempfile, urllib.request"
)


def find_python(session: RemoteSession) -> list[str] | None:
    """The command for the device's own Python, or else for an image that was pushed before."""
    found = session.ask("pythons").decode(errors="surrogateescape").splitlines()
    for path in map(PurePosixPath, found):
        command = python_command(path) if path.parent == session.home / "images" else [str(path)]
        try:
            session.ask("run", *command, "-c", _IS_USABLE)
        except Refused:
            continue
        return command
    return None


def push_image(session: RemoteSession, target: Target) -> list[str]:
    image = store.ensure_image(target)
    root = session.home / "images" / f"{target}-{image.digest[:12]}"
    with tempfile.TemporaryFile() as archive:
        store.write_tar(image, archive)
        print(
            f"{session.link.via} has no usable Python, so sending one ({archive.tell() >> 20} MiB)",
            file=sys.stderr,
        )
        archive.seek(0)
        try:
            session.ask("unpack", "image", source=archive)
            session.ask("run", *python_command(session.folder / "image"), "-c", _IS_USABLE)
        except Refused as error:
            raise DeviceUnavailable(
                f"the Python image does not fit or run on {session.link.via}: {error.said}. "
                'With agent = "host", the device needs no Python.'
            ) from None
    session.ask("publish", "image", str(root))
    return python_command(root)


def push_bundle(session: RemoteSession, source: Path, path: PurePosixPath) -> None:
    if not session.exists(str(path)):
        with source.open("rb") as file:
            session.ask("add", "./bundle", "600", str(source.stat().st_size), "", source=file)
        session.ask("publish", "bundle", str(path))
