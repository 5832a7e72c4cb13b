"""Debian's libraries for a target that Debian has no packages for, such as big-endian PowerPC.

Each is built once from Debian's source package, as any project is: as if on the target, with its
own `configure`, CMake, Meson or Make. It is installed in a root like that of an unpacked package.
"""

import contextlib
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from crossrig.cases.project import Project
from crossrig.cases.suite import Job
from crossrig.core.errors import BuildError, ToolchainMissing
from crossrig.packing import debian
from crossrig.packing.host_tools import CORES, key_of, step
from crossrig.suites.projects.manifest import Manifest
from crossrig.toolchain.artifact import Artifact
from crossrig.toolchain.toolchains import find_toolchain
from crossrig_devices.images.apt import PrivateApt, system_mirrors
from crossrig_devices.images.tools import ImageError
from crossrig_devices.probe import own_target
from crossrig_devices.targets import Target
from crossrig_devices.transports.folders import remove_tree

Builder = Callable[[Job, Target, Callable[[Any], None]], Artifact]
"""`building.build_project`, which in turn asks this module for packages."""


def roots_of(
    target: Target,
    toolchain: str | None,
    package: str,
    builder: Builder,
    needed_by: tuple[str, ...] = (),
) -> list[Path]:
    """The package's root, and then those of the libraries that it depends on."""
    debian.check_name(package)
    compiler = find_toolchain(target, toolchain)

    def make(root: Path) -> None:
        source, needs = _described(target, package)
        roots: list[Path] = []
        for name in (name for name in needs if name not in needed_by):
            with contextlib.suppress(BuildError):  # Debian turns on much that is optional.
                roots += roots_of(target, toolchain, name, builder, (*needed_by, package))
        with step(target, f"building {package} from Debian's source, once"):
            _install(target, toolchain, source, roots, root, builder)
        (root / "needs").write_text("".join(f"{each}\n" for each in dict.fromkeys(roots)))

    try:
        name = f"source-{target}-{key_of(package, compiler.cc, compiler.version)}"
        root = debian.made_once(name, make)
    except (BuildError, ImageError) as error:
        first, _, rest = str(error).partition("\n")
        raise BuildError(
            f"Debian has no {package} for {target}, and building it from source failed: {first}\n"
            f"--device {debian.example_target()} is big-endian, and has packages.\n{rest}".strip()
        ) from None
    others = map(Path, (root / "needs").read_text().splitlines())
    return [root, *filter(Path.is_dir, others)]


def _described(target: Target, package: str) -> tuple[str, list[str]]:
    """Its source package, and the libraries that it needs. Both are the same for every CPU."""
    if not (host := own_target()):
        raise ToolchainMissing(f"this machine has no packages to stand for those of {target}")
    with debian.apt_for(host) as apt:
        if not apt.has_package(package):
            raise BuildError("there is no package of that name")
        needs = [name for name in apt.needs(package) if name.endswith("-dev")]
        source = apt.source_of(package)
    return source, [name for name in needs if not re.fullmatch(debian.OF_THE_COMPILER, name)]


def _install(
    target: Target,
    toolchain: str | None,
    source: str,
    roots: list[Path],
    root: Path,
    builder: Builder,
) -> None:
    def build_it(build: Any) -> None:
        build.prepare(roots)
        _build(build, build.out / "root")

    with tempfile.TemporaryDirectory(prefix="crossrig-source-") as work:
        apt = PrivateApt(Path(work), [mirror.entry("deb-src") for mirror in system_mirrors()])
        apt.update()
        project = Project(folder=apt.source(source, lambda _: None), kind="library")
        artifact = builder(Job(toolchain=toolchain, project=project), target, build_it)
    folder = Path(Manifest.read(artifact.path).folder)
    shutil.copytree(folder / "built/build/root", root, symlinks=True, dirs_exist_ok=True)
    remove_tree(folder)
    for file in list(root.rglob("*.la")):  # libtool's name this machine's folders.
        file.unlink()


def _build(build: Any, root: Path) -> None:
    """Both its prefix and its DESTDIR are private, since a Makefile may heed only one of them."""
    prefix, staged = root / "usr", build.out / "staged"
    for argv in _steps(build, prefix, staged):
        build.run("building", argv, env={"DESTDIR": str(staged)})
    if (installed := staged / prefix.relative_to("/")).is_dir():
        shutil.copytree(installed, prefix, symlinks=True, dirs_exist_ok=True)
    if not prefix.is_dir():
        raise BuildError("it installed nothing")
    for file in prefix.rglob("*.pc"):  # As in a package, whose paths `made_once` moves.
        if not file.is_symlink():
            file.write_bytes(file.read_bytes().replace(bytes(prefix), b"/usr"))


def _steps(build: Any, prefix: Path, staged: Path) -> Iterator[list[str]]:
    def has(name: str) -> bool:
        return Path(build.copy, name).is_file()

    out, places = str(build.out / "out"), [f"--prefix={prefix}", f"--libdir={prefix}/lib"]
    make = ["make", f"-j{CORES}", f"DESTDIR={staged}"]
    if has("Makefile.am") and (shutil.which("autoreconf") or not has("configure")):
        yield ["autoreconf", "-fi"]  # Debian's patches may have changed its inputs.
    if has("configure"):
        yield from (["env", "./configure", *places], make, [*make, "install"])
    elif has("Configure"):  # OpenSSL's
        yield [
            "perl",
            "Configure",
            f"linux-generic{build.target.pointer_bits}",
            "no-tests",
            *places,
        ]
        yield [*make, "install_dev"]
    elif has("CMakeLists.txt"):
        options = [f"INSTALL_PREFIX={prefix}", "INSTALL_LIBDIR=lib", "BUILD_TYPE=Release"]
        words = [f"-DCMAKE_{option}" for option in (*options, "POSITION_INDEPENDENT_CODE=ON")]
        yield ["cmake", "-S", ".", "-B", out, "-DBUILD_TESTING=OFF", *words]
        yield ["cmake", "--build", out, "--parallel", str(CORES)]
        yield ["cmake", "--install", out]
    elif has("meson.build"):
        yield from (["meson", "setup", out, *places], ["meson", "install", "-C", out])
    elif has("Makefile"):
        yield ["make", f"DESTDIR={staged}", f"PREFIX={prefix}", f"prefix={prefix}", "install"]
    else:
        raise BuildError("it has no configure, CMakeLists.txt, meson.build or Makefile")
