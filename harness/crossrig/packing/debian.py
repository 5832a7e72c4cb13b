"""The distribution's packages for a target, unpacked into the cache. Nothing is installed."""

import contextlib
import re
import shutil
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path

from crossrig.core.errors import BuildError, InputError, ToolchainMissing
from crossrig.packing.host_tools import key_of, locked, step
from crossrig_devices import host_programs
from crossrig_devices.cache import lost_files, note_files
from crossrig_devices.images.apt import PrivateApt, system_mirrors
from crossrig_devices.images.tools import ImageError
from crossrig_devices.targets import TARGETS, Target
from crossrig_devices.transports.folders import remove_tree

OF_THE_COMPILER = r"libc6-dev|linux-libc-dev|lib(stdc\+\+|gcc)-\d+-dev"
"""The cross compiler has its own. These name their files by absolute paths."""
_LIST_SECONDS = 24 * 3600
_MISSING = (
    r"Could NOT find (\w+)",
    r'package configuration file provided by\s+"([\w-]+)"',
    r"(?i)package '([\w.+-]+)'[^\n]* not found|No package '([\w.+-]+)' found",
    r'[Dd]ependency "([\w.+-]+)" not found|[Dd]ependency ([\w.+-]+) found: NO',
    r"fatal error: '?([\w./+-]+?)\.h(?:pp)?\b",
    r"cannot find -l([\w.+-]+)",
)
_MISSED_BY_CONFIGURE = r"(?m)^checking for (?:([\w/+-]+)\.h|\w+ in -l([\w+-]+))\.\.\. no$"
_MISSED_BY_AUTORECONF = {
    "autopoint": r'exec "autopoint": No such file',
    "libtool": r"'LIBTOOL' is undefined|undefined macro: (AC_PROG_LIBTOOL|LT_INIT)",
    "pkg-config": r"undefined macro: PKG_|unexpected token .*\n.*`\s*PKG_CHECK_MODULES",
    "autoconf-archive": r"undefined macro: AX_",
}
"""Packages for this machine, each with the sign of its lack."""
_PACKAGES = {
    "z": "zlib1g-dev", "zlib": "zlib1g-dev", "openssl": "libssl-dev", "crypto": "libssl-dev",
    "libcrypto": "libssl-dev", "bzip2": "libbz2-dev", "bzlib": "libbz2-dev",
    "expat": "libexpat1-dev", "curl": "libcurl4-openssl-dev", "libcurl": "libcurl4-openssl-dev",
    "check": "check", "catch2": "catch2", "curses": "libncurses-dev", "libxml-2.0": "libxml2-dev",
    "fftw3f": "libfftw3-dev", "glib-2.0": "libglib2.0-dev", "doctest": "doctest-dev",
    "cmocka": "libcmocka-dev", "cunit": "libcunit1-dev", "criterion": "libcriterion-dev",
    "cpputest": "libcpputest-dev", "catch": "catch2",
}  # fmt: skip
"""Those whose names do not follow from the library's."""
HEADERS_ONLY = ("catch2", "doctest-dev")
TEST_FRAMEWORKS = (
    *("check", "libcmocka-dev", "libcpputest-dev", "libcriterion-dev", "libcunit1-dev"),
    *HEADERS_ONLY,
)
"""A build that lacks one gets it without --with, as it is no part of what is tested."""


def example_target() -> str:
    """A big-endian one that Debian has packages for."""
    return next(t.name for t in TARGETS.values() if t.in_debian and t.byteorder == "big")


@contextlib.contextmanager
def apt_for(target: Target) -> Iterator[PrivateApt]:
    """Its lists of packages are kept for a day."""
    if not target.in_debian:
        raise BuildError(
            f"Debian has no packages for {target}. {example_target()} has them, and is big-endian."
        )
    try:
        with locked(f"apt-{target}") as folder:
            entries = [mirror.entry("deb") for mirror in system_mirrors(target.debian)]
            apt = PrivateApt(folder, entries, target.debian)
            stamp = folder / "updated"
            if not stamp.exists() or abs(time.time() - stamp.stat().st_mtime) > _LIST_SECONDS:
                apt.update()
                stamp.touch()
            for earlier in folder.glob("cache/archives/*.deb"):  # They would be unpacked too.
                earlier.unlink()
            yield apt
    except ImageError as error:
        raise ToolchainMissing(f"cannot fetch packages for {target}: {error}") from None


def made_once(name: str, make: Callable[[Path], object]) -> Path:
    """A root in the cache. `make` fills it, unless it is there and whole."""
    with locked(name) as folder:
        root, done = folder / "root", folder / "done"
        if not done.exists() or not root.is_dir() or lost_files(root):
            done.unlink(missing_ok=True)
            remove_tree(root)
            root.mkdir()
            make(root)
            _keep_paths_inside(root)
            note_files(root)
            done.touch()
        return root


def check_name(package: str) -> None:
    if not re.fullmatch(r"[a-z0-9][a-z0-9+.-]+(=[\w.+:~-]+)?", package):
        raise InputError(f"{package!r} is not the name of a Debian package")


def unpacked(target: Target, packages: Sequence[str]) -> Path:
    """A root that holds them, and all that they depend on."""
    for name in packages:
        check_name(name)

    def make(root: Path) -> None:
        with step(target, f"fetching {', '.join(packages)}, once"), apt_for(target) as apt:
            for name in packages:
                if not apt.has_package(name.partition("=")[0]):
                    raise BuildError(f"Debian has no package {name} for {target}")
            apt.unpack(packages, root, OF_THE_COMPILER)

    return made_once(f"debs-{target}-{key_of(sorted(packages))}", make)


def _keep_paths_inside(root: Path) -> None:
    """An absolute path in a link, or in a file of settings, would lead to this machine's own."""
    for path in root.rglob("*"):
        if path.is_symlink():
            if (to := path.readlink()).is_absolute() and root not in to.parents:
                path.unlink()
                path.symlink_to(root / to.relative_to("/"))
        elif path.suffix == ".pc" or re.fullmatch(r"_sysconfigdata_.*\.py", path.name):
            rebase(path, root)


def rebase(file: Path, root: Path) -> None:
    """Moves the paths into /usr that a text file holds to `root`."""
    outside = rb"(?:(?<![\w./-])|(?<=-[IL]))/usr(?=/include|/lib|/share|$)"
    text = re.sub(outside, lambda _: bytes(root / "usr"), file.read_bytes(), flags=re.MULTILINE)
    file.write_bytes(text)


def library_dirs(root: Path) -> list[Path]:
    """With the folders of BLAS and LAPACK, which a package's scripts would have linked."""
    found = *root.glob("lib/*-linux-*"), *root.glob("usr/lib/*-linux-*")
    folders = [path for path in found if path.is_dir()]  # A loader may have such a name too.
    inner = (path for folder in folders for path in sorted(folder.iterdir()) if path.is_dir())
    plain = [root / "usr/lib"] if (root / "usr/lib").is_dir() else []
    return [*folders, *(path for path in inner if re.search("blas|lapack", path.name)), *plain]


def link_libraries(folders: Iterable[Path], into: Path) -> None:
    """Gathers the shared libraries in one folder. Of two with one name, the first stays."""
    into.mkdir(parents=True, exist_ok=True)
    for folder in folders:
        for path in folder.iterdir():
            if ".so" in path.name or path.name in ("gconv", "ossl-modules"):
                with contextlib.suppress(FileExistsError):
                    (into / path.name).symlink_to(path)


def framework_of_library(name: str) -> str:
    """The one of TEST_FRAMEWORKS that the linker's -lNAME asks for. Empty if it is none of them."""
    package = _PACKAGES.get(name.lower(), "")
    return package if package in TEST_FRAMEWORKS else ""


def missing_in(said: str) -> Iterator[tuple[str, str]]:
    """Each dependency that a build did not find, with its package. The likeliest cause is first."""
    for sign in _MISSING:
        # A build may go on without the earlier ones.
        matches = reversed(list(re.finditer(sign, said)))
        for name in dict.fromkeys(next(filter(None, found.groups())) for found in matches):
            if package := _package_of(name):
                yield name, package
    # `configure` looks for dozens that only other systems have.
    for header, library in dict.fromkeys(re.findall(_MISSED_BY_CONFIGURE, said)):
        pattern = f"include/{header}.h" if header else f"lib/*/lib{library}.so"
        if any(Path("/usr").glob(pattern)) and (package := _package_of(header or library)):
            yield header or library, package


def is_installed(package: str) -> bool:
    if not shutil.which("dpkg-query"):
        return False
    asked = ["dpkg-query", "--show", "--showformat=${db:Status-Status} ", package]
    return "installed" in host_programs.run_for_text(asked).stdout.split()


def advice_for(said: str, target: Target, but: Collection[str] = ()) -> str:
    """Names the package of a dependency that a build did not find. Empty if it names none."""
    for tool, sign in _MISSED_BY_AUTORECONF.items():
        if re.search(sign, said) and not is_installed(tool):
            return f"This machine lacks {tool}. Install it with: sudo apt-get install {tool}"
    for name, package in missing_in(said):
        if package not in but:
            return f"{name} is missing for {target}. {how_to_add(package, target)}"
    return ""


def how_to_add(package: str, target: Target) -> str:
    if target.in_debian:
        return f"Add --with {package}."
    return f"Add --with {package}, which builds it from source. {example_target()} has it ready."


def _package_of(name: str) -> str:
    """By this machine's own lists, as a package has one name on every CPU."""
    word = name.partition("/")[0].lower()
    if word in _PACKAGES:
        return _PACKAGES[word]
    if not shutil.which("apt-cache"):
        return ""
    stem = word.removeprefix("lib").replace("_", "-")
    candidates = [f"lib{stem}-dev", f"{stem}-dev"]
    policy = host_programs.run_for_text(["apt-cache", "policy", *candidates]).stdout
    return next((each for each in candidates if f"\n{each}:\n" in f"\n{policy}"), "")
