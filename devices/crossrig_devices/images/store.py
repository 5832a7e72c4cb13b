"""The cache of images: built on first need, exported and imported."""

import gzip
import shutil
import sys
import tarfile
import zlib
from pathlib import Path, PurePosixPath
from typing import IO

from crossrig_devices.cache import cache_dir
from crossrig_devices.errors import InputError
from crossrig_devices.images import from_packages, from_sources, layout
from crossrig_devices.images.image import SCHEMA, Image
from crossrig_devices.images.tools import ImageError, Progress
from crossrig_devices.images.turns import scratch, turn
from crossrig_devices.targets import Target
from crossrig_devices.user_files import replacing

MAX_UNPACKED_BYTES = 2 << 30
MAX_FILES = 50_000


def cached_image(target: Target) -> Image | None:
    """None also if a file of it is lost or changed. A cleaner takes those that are seldom read."""
    try:
        image = Image.read(_folder() / target.name)
        return image if layout.digest_of(image.root) == image.digest else None
    except (InputError, OSError):
        return None


def ensure_image(target: Target, *, rebuild: bool = False) -> Image:
    """The cached image. If there is none it is built, with progress on standard error."""
    if not rebuild and (image := cached_image(target)):
        return image
    progress = _progress(target)
    with turn(_folder(), target.name, progress):
        if not rebuild and (image := cached_image(target)):
            return image
        if not rebuild and (_folder() / target.name).exists():
            progress("files of the cached one are lost or changed, so building it again")
        try:
            with scratch(_folder()) as work:
                parts = from_packages.extract(target, work, progress)
                parts = parts or from_sources.cross_build(target, work, progress)
                built = layout.lay_out(parts, target, work / "image")
                # If this process was suspended, another may be running an image of its own by now.
                image = (None if rebuild else cached_image(target)) or _install(built, work)
        except (ImageError, OSError) as error:
            raise ImageError(f"cannot build the Python image for {target}: {error}") from error
    progress(f"ready, with Python {image.python} and {image.stack}")
    return image


def write_tar(image: Image, stream: IO[bytes] | gzip.GzipFile) -> None:
    """Plain files in the oldest tar format, which toybox and BusyBox both unpack."""
    with tarfile.open(fileobj=stream, mode="w|", format=tarfile.USTAR_FORMAT) as archive:
        for path in layout.files_of(image.root):
            entry = tarfile.TarInfo(path.relative_to(image.root).as_posix())
            status = path.stat()
            entry.size, entry.mode = status.st_size, 0o755 if status.st_mode & 0o100 else 0o644
            entry.mtime = 1  # GNU tar warns of 0, and a board's clock may be anywhere after it.
            with path.open("rb") as file:
                archive.addfile(entry, file)


def export_image(target: Target, destination: Path) -> None:
    with replacing(destination) as file, gzip.GzipFile("", "wb", 6, file, mtime=0) as zipped:
        write_tar(ensure_image(target), zipped)


def import_image(archive: Path) -> Image:
    """Puts an exported image in the cache, in place of any for the same target."""
    with scratch(_folder()) as work:
        try:
            _unpack(archive, work / "image")
            image = Image.read(work / "image")
            if layout.digest_of(image.root) != image.digest:
                raise InputError("its files do not match its digest")
        except (InputError, OSError, EOFError, tarfile.TarError, zlib.error) as error:
            raise InputError(
                f"cannot import {archive}: {error}. Make one with `crossrig image export`."
            ) from error
        with turn(_folder(), image.target.name, _progress(image.target)):
            return _install(image, work)


def _unpack(archive: Path, root: Path) -> None:
    # By hand, as tarfile has no extraction filters before Python 3.11.4.
    total = 0
    with tarfile.open(archive, "r|gz") as entries:
        for count, entry in enumerate(entries, 1):
            name = PurePosixPath(entry.name)
            total += entry.size
            if total > MAX_UNPACKED_BYTES or count > MAX_FILES:
                raise InputError(f"it is over {MAX_UNPACKED_BYTES >> 30} GiB or {MAX_FILES} files")
            if entry.isdir():
                continue
            if name.is_absolute() or ".." in name.parts or not entry.isreg():
                raise InputError(f"{entry.name!r} is not a plain file inside the image")
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            content = entries.extractfile(entry)
            assert content
            with (root / name).open("wb") as file:
                shutil.copyfileobj(content, file)
            (root / name).chmod(0o755 if entry.mode & 0o100 else 0o644)


def _install(image: Image, work: Path) -> Image:
    final = _folder() / image.target.name
    if final.exists():
        final.rename(work / "replaced")
    return Image.read(image.root.rename(final))


def _folder() -> Path:
    return cache_dir("images", f"v{SCHEMA}")


def _progress(target: Target) -> Progress:
    return lambda text: print(f"Python image for {target}: {text}", file=sys.stderr, flush=True)
