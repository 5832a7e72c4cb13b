"""Go's tests. Subtests count within their top-level test."""

import functools
import json
import os
import re
import shutil
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from crossrig.calls.programs import Command, Ended
from crossrig.core.errors import BuildError
from crossrig.packing.host_tools import ToolFailed, key_of
from crossrig.suites.projects import frameworks
from crossrig.suites.projects.building import Build, inner_projects
from crossrig.suites.projects.results import How, Result, distinct, failure, text_of
from crossrig.suites.projects.session import ProjectSession, Test
from crossrig_devices.typed_files import read_source

_MARKS: dict[str, How] = {"PASS": "passed", "FAIL": "failed", "SKIP": "skipped"}
_LINE = re.compile(r"=== RUN +(\w+)\n|--- (PASS|SKIP|FAIL): (\w+) \(([\d.]+)s\)")
_WITH_TESTS = (
    "{{if or .TestGoFiles .XTestGoFiles}}"
    '{{.ImportPath}}\t{{.Dir}}\t{{join .TestGoFiles "\\t"}}\t{{join .XTestGoFiles "\\t"}}{{end}}'
)
_IGNORED = '{{range .IgnoredGoFiles}}{{$.Dir}}/{{.}}{{"\\n"}}{{end}}'
_GOS_TAG = re.compile(r"go1\.\d+|goexperiment\..*|cgo|gc|gccgo|unix|race|msan|asan|ignore")
_REPLACED = "{{with .Module}}{{with .Replace}}{{.Dir}}{{end}}{{end}}"


def build(build: Build) -> Any:
    if not build.target.go_arch:
        raise BuildError(f"Go does not build for {build.target}. Leave that device out.")
    build.prepare(build.packages())
    go = functools.partial(_go, build, build.copy, {})
    build.compiler = go("version").strip()
    if not any((build.copy / name).exists() for name in ("go.mod", "go.work")):
        module = _module_name(build)
        go("mod", "init", module)
        build.manifest.notes.append(f"it has no go.mod, so it was built as the module {module}")
    # Go turns cgo off in a cross build, which would leave out the tests that use it.
    ports = json.loads(go("tool", "dist", "list", "-json"))
    own = (p for p in ports if (p["GOOS"], p["GOARCH"]) == ("linux", build.target.go_arch))
    has_cgo = any(port["CgoSupported"] for port in own)
    build.manifest.variables["CGO_ENABLED"] = os.environ.get("CGO_ENABLED") or str(int(has_cgo))
    with build.step("building with Go"):
        programs = _build_modules(build)
    build.also_read.add(go("env", "GOENV").strip())
    names = distinct(program["name"] for program in programs)
    return [program | {"name": name} for program, name in zip(programs, names, strict=True)]


def _go(build: Build, module: Path, env: Mapping[str, str], *words: str) -> str:
    return build.run("building", ["go", *words], cwd=module, env=env, install="golang-go")


def _build_modules(build: Build) -> list[dict[str, Any]]:
    """`./...` stops at a folder that has a go.mod of its own, so each is built in turn."""
    programs = _build_module(build, build.copy, {}) if (build.copy / "go.mod").exists() else []
    in_workspace = []
    if (build.copy / "go.work").exists():
        in_workspace = _go(build, build.copy, {}, "list", "-m", "-f", "{{.Dir}}").splitlines()
    for module in map(build.copy_of, inner_projects(build, "go.mod")):
        texts = map(read_source, module.rglob("*_test.go"))
        if not any(re.search(r"(?m)^func (Test|Example|Fuzz)", text) for text in texts):
            continue  # Benchmarks often have a module of their own, for its dependencies.
        try:
            env = {} if str(module) in in_workspace else {"GOWORK": "off"}
            programs += _build_module(build, module, env)
        except ToolFailed as error:
            name = module.relative_to(build.copy)
            first, _, rest = str(error).partition("\n")
            why = f"{first}\nTo leave it out, give --exclude {name}/go.mod.\n{rest}"
            build.manifest.unrun[f"the module in {name}"] = why
    # In a workspace, `./...` may reach into the inner modules too.
    return list({program["folder"]: program for program in programs}.values())


def _build_module(build: Build, module: Path, env: Mapping[str, str]) -> list[dict[str, Any]]:
    go = functools.partial(_go, build, module, env)
    # `go test` also fails for a package that has no tests and does not compile. Go's cache would
    # miss a change to a C header outside a package.
    go("build", *["-a"] * build.outside_changed, "-o", os.devnull, *build.args, "./...")
    programs = []
    for line in filter(None, go("list", *build.args, "-f", _WITH_TESTS, "./...").split("\n")):
        package, folder, *files = line.split("\t")
        kept = build.kept / f"{key_of(folder)}.test"  # Go does not link it again there.
        go("test", "-c", "-vet=off", "-o", str(kept), *build.args, package)
        program = shutil.copy(kept, build.out)
        sources = [read_source(Path(folder, name)) for name in files if name]
        has_tests = any(re.search(r"(?m)^func Test(?!Main\()\w*\(", text) for text in sources)
        programs.append(
            {"name": package, "path": program, "folder": folder, "has_tests": has_tests}
        )
    for path in filter(None, go("list", *build.args, "-e", "-f", _IGNORED, "./...").split("\n")):
        if path.endswith("_test.go") and (tags := _own_tags(build, Path(path))):
            name = os.path.relpath(path, build.copy)
            build.manifest.turned_off[name] = f"--build-arg=-tags={','.join(tags)}"
    _note_reads(build, go("list", *build.args, "-deps", "-test", "-f", _REPLACED, "./..."))
    return programs


def _own_tags(build: Build, file: Path) -> list[str]:
    """The build tags that a file asks for and that are the project's, such as `integration`."""
    line = re.search(r"(?m)^//(?:go:| \+)build (.*)", read_source(file))
    asked = re.findall(r"(?<![!\w.])[\w.]+", re.sub(r"!\([^)]*\)", "", line[1])) if line else []
    if tags := [tag for tag in asked if not _GOS_TAG.fullmatch(tag)]:
        systems = re.findall(r"\w+", _go(build, build.copy, {}, "tool", "dist", "list"))
        return [tag for tag in tags if tag not in systems]
    return []


def _module_name(build: Build) -> str:
    """For a project from before modules: the path by which it imports itself, or else its name."""
    folder = build.project.folder
    if top := next((each for each in folder.parents if (each / "go.mod").is_file()), None):
        raise BuildError(
            f"{folder} is a part of the Go module in {top}. Test that folder, and choose "
            "packages with --case."
        )
    texts = {path: path.read_text(errors="replace") for path in sorted(build.copy.rglob("*.go"))}
    at_top = "\n".join(text for path, text in texts.items() if path.parent == build.copy)
    package = re.search(r"(?m)^package (\w+?)(?:_test)?\b", at_top)
    name = package[1] if package and package[1] != "main" else "project"
    own = rf'(?m)^(?:import)?\s*(?:[\w.]+ )?"([\w-]+\.[\w./-]+/(?:go-)?{name}(?:-go)?)["/]'
    imported = re.search(own, "\n".join(texts.values()))
    return imported[1] if imported else name


def _note_reads(build: Build, folders: str) -> None:
    """`go` is static, so the preloaded library does not see what it reads."""
    for folder in set(filter(None, folders.split("\n"))):
        if not Path(folder).is_relative_to(build.folder):
            build.also_read.update(str(path) for path in Path(folder).rglob("*") if path.is_file())


def run(session: ProjectSession) -> Iterator[Result]:
    programs = {
        # `go test` gives this flag too, by which a test that exits early fails.
        each["name"]: session.command(
            [each["path"], "-test.paniconexit0", *session.project.args], each["folder"]
        )
        for each in session.tests
    }
    with_tests = {each["name"] for each in session.tests if each["has_tests"]}
    silent = []

    def tests(package: str, command: Command, listing: Ended) -> Sequence[Test]:
        found = _tests(package, command, text_of(listing))
        if not found and package in with_tests:
            silent.append(package)
        return found

    framework = frameworks.Framework(["-test.list=."], ["-test.v"], tests, _marks)
    yield from frameworks.run(session, framework, programs)
    for package in silent:
        yield Result(package, "unstarted", "it exits before its tests, as in a TestMain")


def _marks(output: str) -> list[Result]:
    results, starts, skipped = [], {}, dict[str, list[str]]()
    for test, subtest in re.findall(r"--- SKIP: (\w+)/(\S+)", output):
        skipped.setdefault(test, []).append(subtest)
    passing = Counter(re.findall(r"--- PASS: (\w+)/", output))
    for line in _LINE.finditer(output):
        started, mark, name, seconds = line.groups()
        if started:
            starts[started] = line.end()
        else:
            said = output[starts.get(name, line.start()) : line.start()]
            result = Result(name, _MARKS[mark], "", said, float(seconds))
            results.append(
                replace(result, skipped_inside=skipped.get(name, ()), passed_inside=passing[name])
            )
    return results


def _tests(package: str, command: Command, listing: str) -> Sequence[Test]:
    return [
        Test(
            f"{package}::{name}",
            replace(command, argv=[*command.argv, "-test.v", f"-test.run=^{name}$"]),
            _judge,
        )
        for name in re.findall(r"(?m)^(?:Test|Example|Fuzz)\w*$", listing)
    ]


def _judge(test: Test, ended: Ended) -> Sequence[Result]:
    name, output = test.name.rpartition("::")[2], text_of(ended)
    mark = next((mark for mark in _marks(output) if mark.name == name), None)
    if mark and mark.how != "failed" and ended.well:
        return [replace(mark, name=test.name, output=output, seconds=ended.seconds)]
    if ended.normally and (panic := re.search(r"(?m)^(panic|fatal error): .*", output)):
        return [Result(test.name, "crashed", panic[0], output, ended.seconds, panic[0])]
    why = ""
    if mark and mark.how == "failed":
        why = "failed"
    elif not ended.status:
        why = "exited in the middle of the test"
    said = re.sub(r"(?m)^(=== .*|FAIL|\s*--- PASS.*)\n| \([\d.]+s\)$", "", output)
    # Go's own mark comes last, and t.Error prints as t.Log does.
    complaint = re.search(r"(?im)\w+\.go:\d+: .*\b(want|got|expected|error|fail).*", said)
    result = failure(test.name, ended, test.command.timeout, why)
    return [replace(result, output=said, telling=complaint[0] if complaint else "")]
