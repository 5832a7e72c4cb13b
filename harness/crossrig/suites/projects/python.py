"""pytest, on the device's own CPython.

All of a part's tests run in one process, since starting one takes an emulator seconds. If it dies,
its log names the test that it died in, and a new process takes those that are left.
"""

import json
import os
import re
import shlex
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from crossrig.calls.driver import file_request, words
from crossrig.core.errors import BuildError
from crossrig.suites.projects import debian
from crossrig.suites.projects.building import Build
from crossrig.suites.projects.python_root import PIP, PythonRoot, python_root, requirement
from crossrig.suites.projects.session import (
    FAILURES,
    Result,
    Session,
    after_retry,
    failed_start,
    failure,
)
from crossrig.suites.projects.tree import target_of
from crossrig.toolchain.artifact import Artifact
from crossrig_devices.typed_files import read_toml

_PLUGIN = Path(__file__).with_name("on_device") / "crossrig_events.py"
_ORDERS, _LOG = "pytest-orders.json", "pytest-log"
_NO_TESTS_STATUS = 5


def build(build: Build) -> Artifact:
    folder, tree = build.project.folder, build.tree
    settings = folder / "pyproject.toml"
    document = read_toml(settings, str(settings))[1] if settings.is_file() else {}
    declared = document.get("project", {}).get("dependencies", [])
    chosen = {requirement(text).name.lower() for text in build.project.packages}
    declared = [text for text in declared if requirement(text).name.lower() not in chosen]
    root = python_root(build, [*build.project.packages, *declared])
    _add_python(build, root)
    wanted = ["pytest", *(requirement(text).name for text in (*build.project.packages, *declared))]
    found = (f"{n} {each.version}" for n in dict.fromkeys(wanted) if (each := root.distribution(n)))
    build.notes.append(f"Python {root.version}, with {', '.join(found)}")
    # An extension that was built in place is for this machine, and may be stale.
    tree.add_folder(folder, lambda path: build.left_out(path) or _is_extension(path))
    sources = [each for each in (folder / "src", folder) if each.is_dir()]
    path = [*sources, *root.sites]
    tests = {"python": str(root.executable), "folder": str(folder)}
    if not ("build-system" in document or (folder / "setup.py").is_file()):
        return build.finish(tests | {"path": list(map(str, path))})
    build.needs_cxx = build.has_cxx_sources()
    with build.folder(root.folder, build.toolchain().cc) as work:
        site = _installed(build, root, work)
        tree.add_folder(site, lambda path: path.name == "__pycache__")
        # Tests import the package from its sources, so what the build made goes beside those.
        for made in (path.relative_to(site) for path in site.rglob("*") if path.is_file()):
            homes = (each for each in sources if (each / made.parts[0]).is_dir())
            if (home := next(homes, None)) and (_is_extension(made) or not (home / made).exists()):
                tree.add_file(site / made, built=False, at=home / made)
        path.insert(len(sources), site)
        return build.finish(tests | {"path": list(map(str, path))})


def _is_extension(path: Path) -> bool:
    return bool(re.search(r"\.(cpython-[\w-]+|abi3)\.so$", path.name))


def _add_python(build: Build, root: PythonRoot) -> None:
    def left_out(path: Path) -> bool:
        name = str(path.relative_to(root.folder))
        kept = re.match(r"wheels|usr(/lib)?$|usr/lib/python3|usr/share(/zoneinfo|$)", name)
        return not kept or path.name.startswith("config-3") or path.suffix == ".a"

    build.tree.add_folder(root.folder, left_out)
    build.tree.add_file(root.executable)
    build.library_dirs += [*debian.library_dirs(root.folder), root.folder / "usr/lib"]
    if (root.folder / "loader").exists():  # An image has it under a name of its own.
        link = root.folder / "usr/lib" / build.tree.programs[str(root.executable)][0]
        if not link.exists():
            shutil.copy(root.folder / "loader", link)


def _installed(build: Build, root: PythonRoot, work: Path) -> Path:
    """The host's pip builds the project, with the target's compiler and headers."""
    state, note, site = build.source_state(), work / "built", work / "site"
    if note.exists() and note.read_text() == state:
        return site
    note.unlink(missing_ok=True)
    shutil.rmtree(site, ignore_errors=True)
    build.copy_source(work / "source")
    shutil.rmtree(work / "source/build/lib", ignore_errors=True)
    for stale in (*work.glob("source/build/lib.*"), *work.glob("source/build/temp.*")):
        shutil.rmtree(stale)
    if (history := build.project.folder / ".git").exists():  # A version may come from a tag.
        (work / "source/.git").symlink_to(history)
    toolchain, include = build.toolchain(), root.folder / "usr/include"
    numpy = [found for each in root.sites for found in each.glob("numpy/*core/include")]
    flags = [f"-I{each}" for each in (include / f"python{root.version}", *numpy)]
    flags += ["-idirafter", str(include), "-O2", "-fwrapv", *build.job.cflags]
    env = {
        "CC": toolchain.cc,
        "CXX": toolchain.cxx,
        "AR": toolchain.ar,
        "LDSHARED": [*toolchain.cc, "-shared"],
        "LDCXXSHARED": [*toolchain.cxx, "-shared"],
        "CFLAGS": flags,
        "CXXFLAGS": flags,
    }
    variables = {name: shlex.join(words) for name, words in env.items()}
    abi = next(root.folder.glob("usr/lib/python3.*/lib-dynload/*.cpython-*.so"), None)
    variables["SETUPTOOLS_EXT_SUFFIX"] = "".join(abi.suffixes[-2:]) if abi else ".so"
    argv = [*PIP, "install", "--no-deps", "--no-compile", f"--target={site}", str(work / "source")]
    try:
        with build.step("building the project with pip"):
            build.tool("building the project", argv, cwd=work, env=variables)
    except BuildError as error:
        if (include / f"python{root.version}").is_dir():
            raise
        raise BuildError(
            f"{build.target} runs only pure Python, as its image has no headers. "
            f"{debian.example_target()} is big-endian, and builds extensions. {error}"
        ) from None
    for path in site.rglob("*.so"):
        if target_of(path) != build.target:
            raise BuildError(
                f"the project's build made {path.name} for {target_of(path)}, not {build.target}. "
                "Its build backend must honour CC and CFLAGS, as setuptools does."
            )
    note.write_text(state)
    return site


@dataclass
class _Log:
    """What one process did."""

    collected: list[str] = field(default_factory=list)
    results: dict[str, Result] = field(default_factory=dict)
    modules: list[Result] = field(default_factory=list)
    """Those that failed or were skipped as they were imported."""
    running: str = ""
    importing: str = ""


def _read_log(data: bytes) -> _Log:
    log, unended = _Log(), dict[str, Result]()
    for line in data.split(b"\n")[:-1]:
        event, name, message = json.loads(line)
        if event == "collected":
            log.collected.append(name)
        elif event in ("importing", "imported"):
            log.importing = name
        elif event == "module-skipped":
            log.modules.append(Result(name, "skipped"))
        elif event == "module-failed":
            last = re.findall(r"(?m)^E +(.*)", message)[-1:]
            text = f"cannot be imported: {''.join(last)}\n{message}"
            log.modules.append(Result(f"{name}/start", "no-start", _short(text)))
        elif event == "started":
            log.running = name
        elif event == "ended":
            log.running, log.results[name] = "", unended.get(name, Result(name, "passed"))
        elif name not in unended or unended[name].how == "skipped":
            unended[name] = Result(
                name, "skipped" if event == "skipped" else "failed", _short(message)
            )
    return log


def _short(message: str) -> str:
    lines = message.strip().splitlines()
    return "\n".join(lines if len(lines) <= 30 else [lines[0], "...", *lines[-28:]])


def run(session: Session) -> Iterator[Result]:
    session.driver.send(file_request(f"plugin/{_PLUGIN.name}", _PLUGIN.read_bytes()))
    python = session.mapped(session.tests["python"])
    session.driver.send(words("link", "bin/python", python, "link", "bin/python3", python))
    crashing: list[str] = []
    only = None
    if session.project.filtered:
        listed = list(_run(session, None, crashing, collect_only=True))
        only = [
            each.name for each in listed if each.how == "unstarted" and session.keeps(each.name)
        ]
        crashing.clear()
    failed: dict[str, Result] = {}
    try:
        for result in _run(session, only, crashing):
            if result.how in FAILURES:
                failed[result.name] = result
            else:
                yield result
        for _ in range(session.project.retries):
            steady = [name for name, each in failed.items() if each.how != "flaky"]
            for again in _run(session, steady, crashing) if steady else ():
                if again.name in steady:
                    failed[again.name] = after_retry(failed[again.name], again)
    except Exception:  # A device that is lost takes no failure with it.
        yield from failed.values()
        raise
    yield from failed.values()


def _run(
    session: Session, only: Sequence[str] | None, crashing: list[str], collect_only: bool = False
) -> Iterator[Result]:
    """`crashing` gains the modules whose import kills Python, which are then passed over."""
    tests, folder = session.tests, session.driver.folder
    argv = [
        tests["python"],
        "-m",
        "pytest",
        "-p",
        _PLUGIN.stem,
        f"--crossrig-orders={folder}/{_ORDERS}",
    ]
    argv += ["--tb=short", "--color=no", "-v", *["--collect-only"] * collect_only]
    env = {
        "PYTHONPATH": os.pathsep.join([*tests["path"], f"{folder}/plugin"]),
        "PYTHONHASHSEED": "0",  # Or tests that are made from a set would change their names.
        "PYTHONUNBUFFERED": "1",
    }
    command = session.command([*argv, *session.project.args], tests["folder"], env)
    command = replace(command, log=_LOG)  # So the timeout is for one test.
    first = True
    while True:
        orders = {"log": f"{folder}/{_LOG}", "root": session.root, "crashing": crashing}
        settings = orders | {"only": only, "shard": [session.shard, session.project.shards]}
        session.driver.send(
            file_request(_ORDERS, json.dumps(settings).encode()) + file_request(_LOG, b"")
        )
        (ended,) = session.ended([command])
        log = _read_log(session.driver.read(_LOG))
        if log.importing:
            crashing.append(log.importing)
            if session.owns(log.importing):
                yield failed_start(log.importing, ended, command.timeout)
            continue
        if first:
            yield from (each for each in log.modules if session.owns(each.name))
        yield from log.results.values()
        if log.running:
            crash = re.search(rb"Fatal Python error.*(\n(?!.*/_pytest/).*){0,12}", ended.stdout)
            ended = replace(ended, stdout=crash[0] if crash else ended.stdout[-500:])
            died = failure(log.running, ended, command.timeout, "ended Python in mid-test")
            yield replace(died, how="crashed") if ended.normally else died
        elif not collect_only:
            hows = {each.how for each in (*log.results.values(), *log.modules)}
            explained = ended.status == 1 and bool(hows & {"failed", "no-start"})
            if not ended.normally or not (ended.status in (0, _NO_TESTS_STATUS) or explained):
                yield failed_start("pytest", ended, command.timeout)
        done = {*log.results, log.running}
        left = [name for name in (log.collected if first else only or ()) if name not in done]
        if not left or not log.running:
            yield from (Result(name, "unstarted", "pytest ended before it") for name in left)
            return
        only, first = left, False
