"""Builds a CMake project as a native one of the target, and reads its tests from CTest."""

import contextlib
import fnmatch
import functools
import itertools
import json
import os
import re
import shutil
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from crossrig.cases.project import Project
from crossrig.core.errors import BuildError, InputError
from crossrig.core.text import listed
from crossrig.packing import debian, programs_c
from crossrig.packing.executables import linking_of, target_of
from crossrig.packing.host_tools import CORES, ToolFailed, key_of, run_tool
from crossrig.packing.sources import ProjectFiles, patterns
from crossrig.packing.tree import Tree
from crossrig.suites.projects import cxx_frameworks, googletest
from crossrig.suites.projects.build_options import build_with_tests, note_further_tests
from crossrig.suites.projects.building import Build
from crossrig.suites.projects.manifest import Manifest
from crossrig.suites.projects.named_tests import programs_among
from crossrig.suites.projects.places import NOT_SENT
from crossrig.suites.projects.results import distinct
from crossrig.toolchain.artifact import Artifact
from crossrig.toolchain.toolchains import find_toolchain
from crossrig_devices.targets import Target
from crossrig_devices.typed_files import read_source

_GOOGLETEST = Path("/usr/src/googletest")


def is_build_dir(folder: Path) -> bool:
    return (folder / "CMakeCache.txt").is_file()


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


def build(build: Build) -> Any:
    lists = _cmake_files(build.sources)
    # With no languages named, project() wants both C and C++.
    names_c = re.search(r"(?i:project)\s*\([^)]*\s(C|NONE)\b", lists)
    roots, needs_cxx = build.packages(), not names_c
    if _GOOGLETEST.is_dir() and re.search(r"(?i)find_package\s*\(\s*GTest\b", lists):
        roots.append(_googletest(build, with_mock="gmock" in lists.lower()))
    build.prepare(roots, needs_cxx=needs_cxx)
    for name in ("CMakeCache.txt", "CMakeFiles"):  # Of a build that the user made in the sources.
        build.remove(build.copy / name)
    with build.step("building with CMake"):
        configure = ["cmake", "-S", str(build.copy), "-B", str(build.out), *_generator(build.args)]
        # CMake before 3.21 does not read the variable.
        configure.append(f"-DCMAKE_TOOLCHAIN_FILE={build.folder / 'toolchain.cmake'}")

        def configure_and_build(options: Sequence[str]) -> None:
            if options or not is_build_dir(build.out):
                build.run("configuring", [*configure, *options, *build.args])
            build.run("building", ["cmake", "--build", build.out, "--parallel", str(CORES)])

        build.run("configuring", [*configure, *build.args])
        has_tests = _has_tests(build)
        off = _options_that_are_off(build, _top_list(build) if has_tests else lists, has_tests)
        given = build_with_tests(build, off, has_tests, configure_and_build)
        off = _options_that_are_off(build, lists, only_own=True)
        note_further_tests(build, {name: flag for name, flag in off.items() if flag not in given})
        _build_programs_of_tests(build)
    listing = build.run("listing the tests", _listing(build.project, build.out), cwd=build.out)
    tests = _tests(build.project, build.target, build.out, listing, build.folder / "work")
    if not tests and not _has_tests(build) and not build.project.labels:
        tests = _named_as_tests(build)
    for test in tests:
        if test["argv"] and Path(test["argv"][0]).is_relative_to(build.folder / "work"):
            build.manifest.programs += test["argv"][:1] if target_of(test["argv"][0]) else []
        build.manifest.scripts += _scripts(test["argv"], build.out)
    _note_discovered(build, tests)
    if not _builds_in_tests(tests):  # Objects are most of what each device would have to copy.
        for made in list(build.out.glob("**/CMakeFiles/**/*.o")):
            made.unlink(missing_ok=True)
    return tests


def _build_programs_of_tests(build: Build) -> None:
    """Those that are EXCLUDE_FROM_ALL, which a project builds by a `check` target of its own."""
    missing = set()
    for file in build.out.rglob("CTestTestfile.cmake"):
        text = file.read_text(errors="surrogateescape")
        for program in re.findall(r'(?m)^ *add_test\((?:\[=*\[.*?\]=*\]|\S+) "([^"]+)"', text):
            is_ours = "/" not in program or Path(program).is_relative_to(build.folder)
            if is_ours and not (file.parent / program).exists() and not shutil.which(program):
                missing.add(Path(program).name)

    def is_built(names: Iterable[str]) -> bool:
        argv = ["cmake", "--build", str(build.out), "--parallel", str(CORES), "--target", *names]
        with contextlib.suppress(ToolFailed):  # Its test is then reported as not run.
            build.run("building", argv)
            return True
        return False

    if missing and not is_built(sorted(missing)) and len(missing) > 1:
        for name in sorted(missing):
            is_built([name])


def _has_tests(build: Build) -> bool:
    files = build.out.rglob("CTestTestfile.cmake")
    return any(re.search(rb"(?m)^ *(add_test|include)\(", path.read_bytes()) for path in files)


def _named_as_tests(build: Build) -> list[dict[str, Any]]:
    """For a project that tells CTest of no test."""
    made = (path for path in build.out.rglob("*") if "CMakeFiles" not in path.parts)
    programs = programs_among(made, build.target)
    names = list(distinct(path.name for path in programs))
    if programs:
        build.manifest.notes.append(f"CTest knows no test, so the tests are {listed(names)}")
    return [
        _test(
            build.target,
            path.parent,
            {"name": name, "command": [str(path)]},
            cxx_frameworks.framework_of,
        )
        for path, name in zip(programs, names, strict=True)
    ]


def _options_that_are_off(build: Build, lists: str, only_own: bool) -> dict[str, str]:
    """Each with the flag that turns it on. Those that the user set are left out.

    With `only_own`, so are those that the text `lists` does not name.
    """
    if build.project.programs:
        return {}
    cache = read_source(build.out / "CMakeCache.txt")
    off = re.findall(r"(?im)^(\w+):BOOL=(?:off|no|false|0|)$", cache)
    if only_own:
        words = set(re.findall(r"\w+", lists))
        off = [name for name in off if name in words]
    # A project may also ask for a variable that it never declares.
    asked = re.findall(r"(?im)^\s*if\s*\(\s*(\w+)\s*\)", lists)
    undeclared = (name for name in sorted(set(asked)) if f"\n{name}:" not in cache)
    off += [
        name
        for name in undeclared
        if not (only_own and re.search(rf"(?i)set\s*\(\s*{name}\b", lists))
    ]
    return {name: f"-D{name}=ON" for name in off if name not in " ".join(build.args)}


def _top_list(build: Build) -> str:
    """Its options are the project's own, and not those of a library that it holds."""
    return re.sub("#.*", "", read_source(build.copy / "CMakeLists.txt"))


def _generator(args: Sequence[str]) -> list[str]:
    chosen = any(word.startswith("-G") for word in args) or "CMAKE_GENERATOR" in os.environ
    return ["-GNinja"] if shutil.which("ninja") and not chosen else []


def _cmake_files(sources: ProjectFiles) -> str:
    """The text of them all, without comments."""
    files = (
        p for p in sources.regular_files() if p.name == "CMakeLists.txt" or p.suffix == ".cmake"
    )
    return re.sub("#.*", "", "\n".join(read_source(path) for path in files))


def _googletest(build: Build, with_mock: bool) -> Path:
    """Debian's libgtest-dev is for the host alone, so each target's is built from its sources."""
    toolchain = find_toolchain(build.target, build.job.toolchain, cxx=True)
    flags = build.job.cflags

    def make(root: Path) -> None:
        build.prepare(needs_cxx=True)
        out = build.out / "googletest"
        options = {
            "CMAKE_INSTALL_PREFIX": root,
            "CMAKE_INSTALL_LIBDIR": "lib",
            "CMAKE_POSITION_INDEPENDENT_CODE": "ON",
            "CMAKE_DISABLE_FIND_PACKAGE_Python": "ON",
            "CMAKE_DISABLE_FIND_PACKAGE_Python3": "ON",
            "BUILD_GMOCK": int(with_mock),
        }
        words = [*_generator(()), *(f"-D{name}={value}" for name, value in options.items())]
        with build.step(f"building GoogleTest from {_GOOGLETEST}, once"):
            build.run("configuring GoogleTest", ["cmake", "-S", _GOOGLETEST, "-B", out, *words])
            build.run("building GoogleTest", ["cmake", "--build", out, "--parallel", str(CORES)])
            build.run("installing GoogleTest", ["cmake", "--install", out])
        build.remove(out)

    variables = [os.environ.get(name) for name in ("CXXFLAGS", "CPPFLAGS")]
    key = key_of(toolchain.cxx, toolchain.version, flags, build.job.sanitize, variables, with_mock)
    return debian.made_once(f"gtest-{build.target}-{key}", make)


def _builds_in_tests(tests: Iterable[dict[str, Any]]) -> bool:
    """A program of the project's own is taken not to."""
    programs = {test["argv"][0] for test in tests if test["argv"]}
    return any("/work/" not in program or not target_of(program) for program in programs)


def _note_discovered(build: Build, tests: list[dict[str, Any]]) -> None:
    """Keeps the list that a GoogleTest program gave the build, which another CPU may not give."""
    asked = set()
    for test in tests:
        is_googletest = test["framework"] == cxx_frameworks.GOOGLETEST
        is_discovered = is_googletest and "--gtest_also_run_disabled_tests" in test["argv"]
        if is_discovered and test["argv"][0] not in asked:
            asked.add(test["argv"][0])
            argv = ["env", test["argv"][0], "--gtest_list_tests"]
            folder = Path(test["properties"]["WORKING_DIRECTORY"])
            with contextlib.suppress(ToolFailed):
                test["discovered"] = googletest.names(build.run("listing", argv, cwd=folder))


def users_build(project: Project, target: Target) -> Artifact:
    """A build folder of the user's own is taken as it is. Every device is sent a copy."""
    if not (build_dir := project.build_dirs.get(target.name)):
        raise BuildError(f"no --build-dir is for {target}")
    argv = _listing(project, build_dir)
    listing = run_tool(target, "listing the tests", argv, cwd=build_dir, install="cmake")
    source = Path(cached_value(build_dir, "CMAKE_HOME_DIRECTORY"))
    top = project.folder if source.is_relative_to(project.folder) else source
    sources = ProjectFiles(top, project.excluded_files, project.included_files, project.own_files)
    tree, tests = Tree(target), _tests(project, target, build_dir, listing, build_dir)
    tree.add_sources(sources)
    add_build_dir(tree, build_dir, project.excluded_files)
    for argv in (test["argv"] for test in tests if test["argv"]):
        inside = any(map(Path(argv[0]).is_relative_to, tree.folders))
        if inside and argv[0] not in tree.programs and target_of(argv[0]) == target:
            tree.add_file(Path(argv[0]))  # It was built into the sources.
        tree.scripts += _scripts(argv, build_dir)
    toolchain = find_toolchain(target)
    return Manifest(
        target.name,
        project=str(top),
        compiler=f"as built in {build_dir}",
        driver=str(programs_c.driver(toolchain)),
        host_driver=programs_c.host_driver(),
        tests=tests,
        notes=sources.notes(),
        withheld=sources.withheld_names(but=build_dir),
        packed=tree.packed(toolchain),
    ).artifact()


def add_build_dir(tree: Tree, build_dir: Path, excluded: Sequence[str]) -> None:
    """What the build made. Where it lies among the sources, only its programs can be told apart."""
    among_sources = build_dir == Path(cached_value(build_dir, "CMAKE_HOME_DIRECTORY"))

    unwanted = patterns(excluded).match_file

    def left_out(path: Path) -> bool:
        name = f"{path.relative_to(build_dir)}{'/' * path.is_dir()}"
        if NOT_SENT.fullmatch(path.name) or path.suffix in (".o", ".a") or unwanted(name):
            return True
        return among_sources and not path.is_dir() and not target_of(path)

    tree.add_folder(build_dir, left_out, lambda _: True)


def _listing(project: Project, build_dir: Path) -> list[str]:
    argv = ["ctest", "--show-only=json-v1"]
    argv += [word for label in project.labels for word in ("-L", label)]
    argv += [word for label in project.excluded_labels for word in ("-LE", label)]
    if configurations := cached_value(build_dir, "CMAKE_CONFIGURATION_TYPES"):
        argv += ["-C", configurations.partition(";")[0]]
    return argv


def _scripts(argv: Sequence[str], build_dir: Path) -> list[str]:
    """The generated CMake scripts that a test runs."""
    named = (word for word in argv if word.endswith(".cmake"))
    return [word for word in named if Path(word).is_relative_to(build_dir) and Path(word).is_file()]


def _tests(
    project: Project, target: Target, build_dir: Path, listing: str, built_in: Path
) -> list[dict[str, Any]]:
    known = json.loads(listing[listing.find("{") :])["tests"] if "{" in listing else []
    for pattern in project.programs:  # For a project that builds tests, and tells CTest of none.
        paths = (p for p in sorted(built_in.rglob("*")) if "CMakeFiles" not in p.parts)
        named = (path for path in paths if fnmatch.fnmatchcase(str(path), f"*/{pattern}"))
        found = [path for path in named if target_of(path) and linking_of(path).is_program]
        if not found:
            raise BuildError(f"--program {pattern!r} matches no program built for {target}")
        known += [{"name": path.name, "command": [str(path)]} for path in found]
    framework_of = functools.cache(cxx_frameworks.framework_of)
    tests = [_test(target, build_dir, test, framework_of) for test in known]
    for test, name in zip(tests, distinct([test["name"] for test in tests]), strict=True):
        test["name"] = name
    return tests


def _is_runner(argv: Sequence[str]) -> bool:
    return any(Path(a).name == "crossrig" and b == "exec" for a, b in itertools.pairwise(argv[:4]))


def _test(
    target: Target, build_dir: Path, test: Any, framework_of: Callable[[str], str]
) -> dict[str, Any]:
    argv = list(test.get("command", ()))
    # The device has its own emulator, or needs none.
    if argv and (re.match("qemu-", Path(argv[0]).name) or _is_runner(argv)):
        own = (at for at, word in enumerate(argv) if at and target_of(word) == target)
        argv = argv[next(own, 0) :]
    properties = {each["name"]: each["value"] for each in test.get("properties", ())}
    return {
        "name": test["name"],
        "argv": argv,
        "framework": framework_of(argv[0]) if argv else "",
        "properties": {"WORKING_DIRECTORY": str(build_dir)} | properties,
    }
