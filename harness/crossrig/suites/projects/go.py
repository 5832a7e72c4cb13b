"""Go's tests. Subtests count within their top-level test."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace

from crossrig.calls.programs import Command, Ended
from crossrig.core.errors import BuildError
from crossrig.suites.projects import frameworks
from crossrig.suites.projects.building import Build, key_of
from crossrig.suites.projects.session import How, Result, Session, Test, failure
from crossrig.toolchain.artifact import Artifact

_MARKS: dict[str, How] = {"PASS": "passed", "FAIL": "failed", "SKIP": "skipped"}
_WITH_C = "{{if and .CgoFiles (not .Standard)}}{{.ImportPath}}{{end}}"
_WITH_TESTS = '{{if or .TestGoFiles .XTestGoFiles}}{{.ImportPath}} {{.Dir}}{{"\\n"}}{{end}}'


def build(build: Build) -> Artifact:
    project, target = build.project, build.target
    if not target.go_arch:
        raise BuildError(f"Go does not build for {target}. Leave that device out.")
    env = {"GOOS": "linux", "GOARCH": target.go_arch, "CC": shlex.join(build.toolchain().cc)}

    def go(*words: str) -> str:
        return build.tool("building", ["go", *words], env=env, install="golang-go")

    build.compiler = go("version").strip()
    # A cross build leaves out the files that use cgo, and their tests, unless it is asked.
    env["CGO_ENABLED"] = "1"
    uses_c = go("list", *project.build_args, "-deps", "-test", "-f", _WITH_C, "./...").strip()
    env["CGO_ENABLED"] = os.environ.get("CGO_ENABLED") or str(int(bool(uses_c)))
    build.tree.add_folder(project.folder, build.left_out)
    programs = []
    with build.folder() as folder, build.step("building with Go"):
        build.tree.folders.append(str(folder))
        # `go test` also fails for a package that has no tests and does not compile.
        go("build", "-o", os.devnull, *project.build_args, "./...")
        for line in filter(
            None, go("list", *project.build_args, "-f", _WITH_TESTS, "./...").split("\n")
        ):
            package, _, source = line.partition(" ")
            path = folder / f"{key_of(package)}.test"
            go("test", "-c", "-vet=off", "-o", str(path), *project.build_args, package)
            build.tree.add_file(path)
            programs.append({"name": package, "path": str(path), "folder": source})
        return build.finish(programs)


def run(session: Session) -> Iterator[Result]:
    programs = {
        each["name"]: session.command([each["path"], *session.project.args], each["folder"])
        for each in session.tests
    }
    framework = frameworks.Framework(["-test.list=."], ["-test.v"], _tests, _marks)
    return frameworks.run(session, framework, programs)


def _marks(output: str) -> list[tuple[str, How]]:
    found = re.findall(r"--- (PASS|SKIP|FAIL): (\w+) \(", output)
    return [(name, _MARKS[mark]) for mark, name in found]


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
    name, output = test.name.rpartition("::")[2], ended.stdout.decode(errors="replace")
    mark = re.search(rf"--- (PASS|SKIP|FAIL): {name} ", output)
    if mark and mark[1] != "FAIL" and ended.normally and not ended.status:
        return [Result(test.name, "passed" if mark[1] == "PASS" else "skipped")]
    if ended.normally and (panic := re.search(r"(?m)^(panic|fatal error): .*(\n.*){0,20}", output)):
        return [Result(test.name, "crashed", panic[0])]
    said = re.sub(r"(?m)^(=== .*|FAIL|\s*--- PASS.*)\n| \([\d.]+s\)$", "", output)
    why = "failed" if mark and mark[1] == "FAIL" else ""
    why = why or ("" if ended.status else "exited in the middle of the test")
    return [failure(test.name, replace(ended, stdout=said.encode()), test.command.timeout, why)]
