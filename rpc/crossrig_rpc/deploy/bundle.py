"""The agent as one file, which any CPython from 3.11 on runs with nothing installed."""

import contextlib
import hashlib
import importlib.metadata
import importlib.util
import marshal
import os
import time
import zipfile
from collections.abc import Iterator
from pathlib import Path

from crossrig_devices.cache import cache_dir
from crossrig_devices.errors import DeviceUnavailable
from crossrig_devices.user_files import replacing

# Each has a pure-Python form. The agent uses this protobuf even where the device has one, since
# the stubs of health and reflection load only on one as new as their generator.
_DISTRIBUTIONS = {
    "google.protobuf": "protobuf",
    "grpc_health": "grpcio-health-checking",
    "grpc_reflection": "grpcio-reflection",
    "grpclib": "grpclib",
    "h2": "h2",
    "hpack": "hpack",
    "hyperframe": "hyperframe",
    "multidict": "multidict",
    "prometheus_client": "prometheus-client",
    "serial": "pyserial",
}
_HOST_ONLY = ("crossrig_devices/images/",)
_UNCHECKED_HASH = (1).to_bytes(4, "little")
_KEEP_SECONDS = 30 * 86400


def bundle() -> Path:
    """The bundle of the installed packages. Its name changes with its content."""
    files = dict(sorted(_files()))
    digest = hashlib.sha256(importlib.util.MAGIC_NUMBER)
    for name, content in files.items():
        digest.update(f"{name}\0{len(content)}\0".encode() + content)
    path = cache_dir("bundles") / f"agent-{digest.hexdigest()[:16]}.pyz"
    try:
        os.utime(path)
    except FileNotFoundError:
        _write(files, path)
        _prune(path.parent)
    return path


def _files() -> Iterator[tuple[str, bytes]]:
    yield "__main__.py", Path(__file__).with_name("entry.py").read_bytes()
    # Makes it a plain package, so that no part of it comes from the device.
    yield "google/__init__.py", b""
    for package in ("crossrig_devices", "crossrig_rpc", *_DISTRIBUTIONS):
        spec = importlib.util.find_spec(package)
        if not spec or not spec.submodule_search_locations:
            raise DeviceUnavailable(f"the agent's bundle needs {package}. Install crossrig again.")
        folder = Path(spec.submodule_search_locations[0])
        for path in (*folder.rglob("*.py"), *folder.rglob("*.sh")):
            name = f"{package.replace('.', '/')}/{path.relative_to(folder)}"
            if not name.startswith(_HOST_ONLY):
                yield name, path.read_bytes()
    for distribution in _DISTRIBUTIONS.values():
        for file in importlib.metadata.files(distribution) or ():
            if file.name.startswith(("LICENSE", "NOTICE")):
                yield f"licences/{distribution}/{file.name}", file.read_binary()


def _write(files: dict[str, bytes], path: Path) -> None:
    with replacing(path) as file:
        os.fchmod(file.fileno(), 0o755)
        file.write(b"#!/usr/bin/env python3\n")
        # Not compressed, so that it needs no zlib.
        with zipfile.ZipFile(file, "w") as archive:
            for name, content in files.items():
                archive.writestr(zipfile.ZipInfo(name), content)
                if name.endswith(".py"):
                    archive.writestr(zipfile.ZipInfo(f"{name}c"), _bytecode(name, content))


def _bytecode(name: str, source: bytes) -> bytes:
    """Python caches nothing for a zip file. One of another version ignores this, and compiles."""
    code = compile(source, name, "exec", dont_inherit=True, optimize=0)
    header = importlib.util.MAGIC_NUMBER + _UNCHECKED_HASH + importlib.util.source_hash(source)
    return header + marshal.dumps(code)


def _prune(folder: Path) -> None:
    for path in folder.iterdir():
        with contextlib.suppress(OSError):
            if path.stat().st_mtime < time.time() - _KEEP_SECONDS:
                path.unlink()
