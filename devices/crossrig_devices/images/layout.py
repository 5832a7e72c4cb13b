"""Lays a Python out as an image, with only the libraries that it loads, and no links."""

import hashlib
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from elftools.elf.elffile import ELFFile

from crossrig_devices.images.image import LOADER, MANIFEST, PYTHON, Image
from crossrig_devices.images.tools import ImageError, host_pythons, run
from crossrig_devices.targets import Target

_LEFT_OUT = shutil.ignore_patterns(
    "__pycache__", "config-3*", "curses", "dbm", "distutils", "ensurepip", "idlelib", "lib2to3",
    "pydoc_data", "sitecustomize.py", "sqlite3", "test", "tests", "tkinter", "turtle*", "venv",
    "_codecs_*.so", "_crypt.*", "_curses*", "_dbm.*", "_sqlite3.*", "_test*", "_xx*", "nis.*",
    "readline.*", "xx*.so",
)  # fmt: skip

# glibc loads this by name when a thread is cancelled, so no ELF header mentions it.
_LOADED_AT_RUN_TIME = "libgcc_s.so.1"


@dataclass(frozen=True)
class ImageParts:
    """Where an image's files come from."""

    version: str
    executable: Path
    stdlib: Path
    packages: Sequence[Path]
    """Further modules and packages to make importable."""
    library_dirs: Sequence[Path]
    licences: dict[str, Path]


def lay_out(parts: ImageParts, target: Target, root: Path) -> Image:
    stdlib = root / "lib" / f"python{parts.version}"
    shutil.copytree(parts.stdlib, stdlib, ignore=_LEFT_OUT, ignore_dangling_symlinks=True)
    for package in parts.packages:
        if package.is_dir():
            shutil.copytree(package, stdlib / package.name, ignore=_LEFT_OUT)
        else:
            shutil.copy(package, stdlib)
    # Python finds its home by this folder, and archives leave empty folders out.
    (stdlib / "lib-dynload").mkdir(exist_ok=True)
    (stdlib / "lib-dynload" / ".keep").touch()
    (root / PYTHON).parent.mkdir()
    shutil.copy(parts.executable, root / PYTHON)
    _copy_libraries(root, parts.library_dirs)
    (root / "licences").mkdir()
    for name, path in parts.licences.items():
        shutil.copyfile(path, root / "licences" / name)
    if compiler := host_pythons().get(parts.version):
        # Bytecode is the same for every CPU, and a slow board would take a minute to make it.
        options = ["-q", "--invalidation-mode", "unchecked-hash", "-s", str(root)]
        run([compiler, "-I", "-m", "compileall", *options, stdlib])
    stack = "grpcio" if (stdlib / "grpc").is_dir() else "grpclib"
    image = Image(root, target, parts.version, stack, digest_of(root))
    image.write_manifest()
    return image


def files_of(root: Path) -> list[Path]:
    return sorted(path for path in root.rglob("*") if path.is_file())


def digest_of(root: Path) -> str:
    digest = hashlib.sha256()
    for path in files_of(root):
        if path != root / MANIFEST:
            digest.update(bytes(path.relative_to(root)) + b"\0")
            digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()


def _copy_libraries(root: Path, library_dirs: Sequence[Path]) -> None:
    with (root / PYTHON).open("rb") as file:
        (segment,) = ELFFile(file).iter_segments("PT_INTERP")
        loader = Path(segment.get_interp_name()).name
    shutil.copy(_find_library(loader, library_dirs), root / LOADER)
    copied = {loader}
    wanted = {_LOADED_AT_RUN_TIME}.union(
        *map(needed_libraries, [root / PYTHON, *root.rglob("*.cp*.so")])
    )
    while wanted := wanted - copied:
        name = wanted.pop()
        copied.add(name)
        shutil.copy(_find_library(name, library_dirs), root / "lib" / name)
        wanted |= needed_libraries(root / "lib" / name)


def needed_libraries(path: Path) -> set[str]:
    with path.open("rb") as file:
        segments = ELFFile(file).iter_segments("PT_DYNAMIC")
        return {tag.needed for segment in segments for tag in segment.iter_tags("DT_NEEDED")}


def _find_library(name: str, library_dirs: Sequence[Path]) -> Path:
    for folder in library_dirs:
        path = folder / name
        # An absolute link in an unpacked package would lead to this host's own library.
        if path.is_file() and not (path.is_symlink() and path.readlink().is_absolute()):
            return path
    raise ImageError(f"{name} is in none of {', '.join(map(str, library_dirs))}")
