"""Builds a CMake project for a target, outside its source tree, and reads its tests from CTest."""

import contextlib
import fnmatch
import itertools
import json
import re
import shlex
import shutil
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from crossrig.core.errors import BuildError, DeviceUnavailable, InputError
from crossrig.suites.projects import debian
from crossrig.suites.projects.building import CORES, Build, key_of, locked
from crossrig.suites.projects.googletest import is_googletest
from crossrig.suites.projects.tree import source_filter, target_of, walk
from crossrig.toolchain.artifact import Artifact
from crossrig.toolchain.cache import file_digest
from crossrig_devices.cache import lost_files, note_files
from crossrig_devices.probe import own_target
from crossrig_devices.targets import Target
from crossrig_devices.transports.qemu import launcher

_GOOGLETEST = Path("/usr/src/googletest")
_NOT_SENT = re.compile(
    r"CMakeFiles|Testing|\.cmake|\.ninja_\w+|build\.ninja|Makefile|CMakeCache\.txt|\.git|.*\.[oa]"
)


def is_build_dir(folder: Path) -> bool:
    return (folder / "CMakeCache.txt").is_file()


def is_not_sent(path: Path) -> bool:
    """Of what is in a build folder."""
    return bool(_NOT_SENT.fullmatch(path.name))


def cached_value(build_dir: Path, name: str) -> str:
    try:
        text = (build_dir / "CMakeCache.txt").read_text(errors="surrogateescape")
    except OSError:
        raise InputError(
            f"{build_dir} is no CMake build folder: it has no CMakeCache.txt"
        ) from None
    found = re.search(rf"(?m)^{name}:\w+=(.*)$", text)
    return found[1] if found else ""


def target_of_build(build_dir: Path) -> Target:
    """By the program with which CMake measured the compiler."""
    cached_value(build_dir, "CMAKE_HOME_DIRECTORY")
    for probe in sorted(build_dir.glob("CMakeFiles/*/CMakeDetermineCompilerABI_*.bin")):
        if target := target_of(probe):
            return target
    raise InputError(f"{build_dir} is built for none of the targets, or is not configured")


def build(build: Build) -> Artifact:
    project = build.project
    if project.build_dirs:
        if not (own := project.build_dirs.get(build.target.name)):
            raise BuildError(f"no --build-dir is for {build.target}")
        build.compiler = f"as built in {own}"
        return _collect(build, own)
    lists = _cmake_files(build)
    # With no languages named, project() wants both C and C++.
    names_c = re.search(r"(?i:project)\s*\([^)]*\s(C|NONE)\b", lists)
    build.needs_cxx = not names_c or bool(re.search(r"\sCXX\b", lists))
    roots = [debian.unpacked(build, project.packages)] if project.packages else []
    build.library_dirs += [each for root in roots for each in debian.library_dirs(root)]
    if _GOOGLETEST.is_dir() and re.search(r"(?i)find_package\s*\(\s*GTest\b", lists):
        roots.append(_googletest(build, with_mock="gmock" in lists.lower()))
    toolchain = _toolchain_file(build, roots)
    with build.folder(toolchain) as folder:
        with build.step("building with CMake"):
            _forget_what_changed(build, folder)
            _make(build, project.folder, folder, toolchain, project.build_args)
        return _collect(build, folder / "build")


def _forget_what_changed(build: Build, folder: Path) -> None:
    """Drops as much of the kept build as makes the next one equal to a fresh one.

    CMake alone misses a file that a glob would now find or that it copied while configuring, an
    option's new default, and an edit with an old date.
    """
    files = (path for path in walk(build.project.folder, build.left_out) if path.is_file())
    started = time.time_ns()
    now = {str(path): [file_digest(path), path.stat().st_mtime_ns] for path in files}
    try:
        built, before = json.loads((folder / "sources.json").read_text())
    except (OSError, ValueError):
        built, before = None, {}
    changed = {name for name in now.keys() & before.keys() if now[name][0] != before[name][0]}
    gone = {Path(name).name for name in before.keys() - now.keys()}
    edited = {Path(name).name for name in changed}
    # file(COPY) keeps a copy whose date is within a second of its source's.
    unseen = any(now[name][1] < max(built, before[name][1] + 2 * 10**9) for name in changed)
    copied = gone and any(path.name in gone for path in (folder / "build").rglob("*"))
    if built is None or unseen or copied:
        shutil.rmtree(folder / "build", ignore_errors=True)
    elif any(name == "CMakeLists.txt" or name.endswith(".cmake") for name in edited):
        (folder / "build/CMakeCache.txt").unlink(missing_ok=True)
    if changed or now.keys() != before.keys():
        (folder / "configured").unlink(missing_ok=True)
    (folder / "sources.json").write_text(json.dumps([started, now]))


def _make(build: Build, source: Path, folder: Path, toolchain: str, args: Sequence[str]) -> None:
    configured = folder / "configured"
    needed = (configured, folder / "toolchain.cmake", folder / "build/CMakeCache.txt")
    if not all(path.exists() for path in needed):
        if configured.exists() or not (folder / "sources.json").exists():  # A cleaner was here.
            shutil.rmtree(folder / "build", ignore_errors=True)
        configured.unlink(missing_ok=True)
        (folder / "toolchain.cmake").write_text(toolchain, errors="surrogateescape")
        ninja = shutil.which("ninja") and not any(arg.startswith("-G") for arg in args)
        argv = ["cmake", "-S", str(source), "-B", str(folder / "build"), *["-GNinja"] * bool(ninja)]
        argv += [f"-DCMAKE_TOOLCHAIN_FILE={folder / 'toolchain.cmake'}", *args]
        build.tool("configuring", argv)
        configured.touch()
    build.tool("building", ["cmake", "--build", folder / "build", "--parallel", str(CORES)])


def _toolchain_file(build: Build, roots: Sequence[Path]) -> str:
    target, toolchain, cflags = build.target, build.toolchain(), build.job.cflags
    packages = [root for root in roots if (root / "usr").is_dir()]
    includes = [word for root in packages for word in ("-idirafter", f"{root}/usr/include")]
    includes += [
        f"-idirafter{each}" for root in packages for each in root.glob("usr/include/*-linux-*")
    ]
    flags = [shlex.join([*toolchain.spelled(cflags), *includes])]
    settings: dict[str, Sequence[str | Path]] = {
        "C_COMPILER": toolchain.cc,
        "CXX_COMPILER": toolchain.cxx,
        "C_FLAGS_INIT": flags,
        "CXX_FLAGS_INIT": flags,
        "PREFIX_PATH": [each for root in roots for each in (root, root / "usr")],
    }
    links = [f"{flag}{each}" for each in build.library_dirs for flag in ("-L", "-Wl,-rpath-link,")]
    settings |= {f"{k}_LINKER_FLAGS_INIT": [shlex.join(links)] for k in ("EXE", "SHARED", "MODULE")}
    variables = {}
    if packages or target != own_target():  # pkg-config would find the host's libraries.
        folders = [*build.library_dirs, *(root / "usr/share" for root in packages)]
        variables["PKG_CONFIG_LIBDIR"] = (
            ":".join(f"{each}/pkgconfig" for each in folders) or "/none"
        )
        variables |= {"PKG_CONFIG_SYSROOT_DIR": str(packages[0])} if packages else {}
    if target != own_target():
        settings |= {"SYSTEM_NAME": ["Linux"], "SYSTEM_PROCESSOR": [target.machine]}
        settings["FIND_ROOT_PATH"] = [*roots, Path("/usr", target.gnu_triple)]
        settings["FIND_ROOT_PATH_MODE_PROGRAM"] = ["NEVER"]
        settings |= {
            f"FIND_ROOT_PATH_MODE_{k}": ["ONLY"] for k in ("LIBRARY", "INCLUDE", "PACKAGE")
        }
        # For what a build runs itself: try_run, generators and gtest_discover_tests.
        with contextlib.suppress(DeviceUnavailable):
            libraries = ":".join(map(str, build.library_dirs))
            more = ["-E", f"LD_LIBRARY_PATH={libraries}"] * bool(libraries)
            settings["CROSSCOMPILING_EMULATOR"] = [*launcher(target), *more]
    named = {f"CMAKE_{name}": values for name, values in settings.items() if any(values)}
    named |= {f"ENV{{{name}}}": [value] for name, value in variables.items()}
    return "".join(
        f"set({name} {' '.join(f'[==[{value}]==]' for value in values)})\n"
        for name, values in named.items()
    )


def _cmake_files(build: Build) -> str:
    """The text of them all, without comments."""
    files = (path for path in walk(build.project.folder, build.left_out) if path.is_file())
    lists = (path for path in files if path.name == "CMakeLists.txt" or path.suffix == ".cmake")
    return re.sub("#.*", "", "\n".join(path.read_text(errors="replace") for path in lists))


def _googletest(build: Build, with_mock: bool) -> Path:
    """Debian's libgtest-dev is for the host alone, so each target's is built from its sources."""
    toolchain = _toolchain_file(build, [])
    with locked(f"googletest-{build.target}-{key_of(toolchain, with_mock)}") as folder:
        if not (folder / "done").exists() or lost_files(folder / "root"):
            for name in ("done", "configured"):
                (folder / name).unlink(missing_ok=True)
            args = [f"-DCMAKE_INSTALL_PREFIX={folder / 'root'}", "-DCMAKE_INSTALL_LIBDIR=lib"]
            args += ["-DCMAKE_POSITION_INDEPENDENT_CODE=ON", f"-DBUILD_GMOCK={int(with_mock)}"]
            with build.step(f"building GoogleTest from {_GOOGLETEST}, once"):
                _make(build, _GOOGLETEST, folder, toolchain, args)
            build.tool("installing GoogleTest", ["cmake", "--install", folder / "build"])
            note_files(folder / "root")
            (folder / "done").touch()
        return folder / "root"


def _collect(build: Build, build_dir: Path) -> Artifact:
    project, tree = build.project, build.tree
    argv = ["ctest", "--show-only=json-v1"]
    argv += [word for label in project.labels for word in ("-L", label)]
    argv += [word for label in project.excluded_labels for word in ("-LE", label)]
    if configurations := cached_value(build_dir, "CMAKE_CONFIGURATION_TYPES"):
        argv += ["-C", configurations.partition(";")[0]]
    listing = build.tool("listing the tests", argv, cwd=build_dir, install="cmake")
    source = Path(cached_value(build_dir, "CMAKE_HOME_DIRECTORY"))
    if source != build_dir:
        top = project.folder if source.is_relative_to(project.folder) else source
        tree.add_folder(top, source_filter(top, project.excluded_files))
    tree.add_folder(build_dir, is_not_sent, built=True)
    listed = json.loads(listing[listing.find("{") :])["tests"] if "{" in listing else []
    for pattern in project.programs:  # For a project that builds tests, and tells CTest of none.
        found = sorted(p for p in tree.programs if fnmatch.fnmatchcase(p, f"*/{pattern}"))
        if not found:
            raise BuildError(f"--program {pattern!r} matches no program built for {build.target}")
        listed += [{"name": Path(path).name, "command": [path]} for path in found]
    known: dict[str, bool] = {}
    tests = [_test(build, build_dir, each, known) for each in listed]
    seen: dict[str, int] = {}
    for test in tests:  # Two folders may each have a test of one name.
        seen[test["name"]] = count = seen.get(test["name"], 0) + 1
        test["name"] += f" #{count}" * (count > 1)
    return build.finish(tests)


def _is_runner(argv: Sequence[str]) -> bool:
    return any(Path(a).name == "crossrig" and b == "exec" for a, b in itertools.pairwise(argv[:4]))


def _test(build: Build, build_dir: Path, test: Any, googletest: dict[str, bool]) -> dict[str, Any]:
    argv, tree = list(test.get("command", ())), build.tree
    # The device has its own emulator, or needs none.
    if argv and (re.match("qemu-", Path(argv[0]).name) or _is_runner(argv)):
        own = (at for at, word in enumerate(argv) if at and target_of(Path(word)) == build.target)
        argv = argv[next(own, 0) :]
    if argv and argv[0] not in googletest:
        program = Path(argv[0])
        inside = argv[0] not in tree.programs and any(map(program.is_relative_to, tree.folders))
        if inside and target_of(program) == build.target:  # Built into the source tree.
            tree.add_file(program)
        googletest[argv[0]] = argv[0] in tree.programs and is_googletest(program)
    scripts = (w for w in argv if w.endswith(".cmake") and Path(w).is_relative_to(build_dir))
    tree.scripts += [word for word in scripts if word not in tree.scripts and Path(word).is_file()]
    properties = {each["name"]: each["value"] for each in test.get("properties", ())}
    return {
        "name": test["name"],
        "argv": argv,
        "googletest": bool(argv) and googletest[argv[0]],
        "properties": {"WORKING_DIRECTORY": str(build_dir)} | properties,
    }
