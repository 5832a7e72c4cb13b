"""The replay file: JSON that names the subject and holds the calls, with what they expect."""

import dataclasses
import importlib
import json
import math
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from crossrig.calls.wire import Reply
from crossrig.cases.case import Case, Expectation, judge
from crossrig.cases.suite import Job, all_suites
from crossrig.core import plugins
from crossrig.core.errors import InputError
from crossrig.core.folders import from_here
from crossrig.core.json_files import explaining_damage, read_json, unpack
from crossrig.diagnosis.peers import Peer
from crossrig.diagnosis.replay_values import decode, encode
from crossrig.subjects.functions.spec import function_spec
from crossrig.subjects.settings import runtime_with_models
from crossrig.subjects.variants import Variant
from crossrig.toolchain.artifact import Artifact
from crossrig.toolchain.toolchains import anchored
from crossrig.tvm.named import NamedModule
from crossrig_devices.targets import Target

FORMAT = "crossrig-replay"
VERSION = 2
"""Version 1 has no variant, suite, peer or rerun."""
EMBEDDED = "model"
_WHAT = "a replay file"

_BUILD_SETTINGS = ("subjects", "cflags", "toolchain", "link", "sanitize", "seed", "timeout")
_LEFT_OUT_IF_EMPTY = ("packages", "cpu_flags", "variant_flags")


@dataclasses.dataclass(frozen=True)
class Rerun:
    """What a replay holds in place of calls: see `check.replays`."""

    command: Sequence[str]
    cases: Sequence[str]
    """Empty for the whole suite."""
    other_devices: Sequence[str]
    """Those that it is compared with."""
    files: Sequence[str]
    """A few of the run's, by which a checkout of the project is known."""
    position: int = 0
    """How many of `other_devices` came before its own. The first gives what is expected."""
    variant: Variant | None = None
    """As the run defined it."""


class Replay(NamedTuple):
    title: str
    case: str
    device: str
    target: str
    job: Job
    calls: Sequence[Case]
    """The last is the one that failed."""
    cpu: str | None = None
    qemu_cpu: str | None = None
    """The value of QEMU_CPU, if that chose the device's CPU."""
    model: bytes | None = None
    """An ONNX file to build into the reference runtime, under the name `EMBEDDED`."""
    suite: str = ""
    peer: Peer | None = None
    """The cell that gave the expected answer, if one did."""
    rerun: Rerun | None = None
    folder: str = ""
    """Where the run was made. It is known once the file is read."""


def embedding_artifact(job: Job, model: bytes, target: Target) -> Artifact:
    """The reference runtime, with a replay's `model` built in."""
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        Path(file.name).write_bytes(model)
        return runtime_with_models(job, {EMBEDDED: file.name}, target)


def _build_settings(job: Job) -> dict[str, Any]:
    settings = {name: getattr(job, name) for name in _BUILD_SETTINGS}
    settings |= {name: getattr(job, name) for name in _LEFT_OUT_IF_EMPTY if getattr(job, name)}
    return settings | {"subjects": list(map(from_here, job.subjects)), "variant": job.variant}


def dump_replay(replay: Replay) -> str:
    data: dict[str, int] = {}
    calls = [
        {
            "function": case.function,
            "args": encode(case.args, data),
            "expect": case.expect.kind,
            "fields": {
                name: encode(value, data)
                for name, value in vars(case.expect).items()
                if not name.startswith("_")
            },
        }
        for case in replay.calls
    ]
    document = {
        "format": FORMAT,
        "version": VERSION,
        "title": replay.title,
        "case": replay.case,
        "device": replay.device,
        "target": replay.target,
        "cpu": replay.cpu,
        "qemu_cpu": replay.qemu_cpu,
        "folder": str(Path.cwd()),
        "functions": [each.for_replay() for each in replay.job.functions],
        "build": _build_settings(replay.job),
        "suite": replay.suite,
        "peer": replay.peer and replay.peer._asdict() | {"job": _build_settings(replay.peer.job)},
        "rerun": replay.rerun and dataclasses.asdict(replay.rerun),
        "plugins": [from_here(each) for each in replay.job.plugins],
        "calls": calls,
        **({"model": encode(replay.model, data)} if replay.model else {}),
        "data": list(data),
    }
    lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in document.items())
    return "{\n" + ",\n".join(lines) + "\n}\n"


def _texts(values: Any) -> tuple[str, ...]:
    if not isinstance(values, list) or not all(isinstance(each, str) for each in values):
        raise ValueError(f"{values!r:.60} should be text")
    return tuple(values)


def _located(path: str, folder: str) -> str:
    """A relative path is looked for here, and then where the run was made."""
    named = NamedModule.parse(path)
    file = named.file if named else Path(path)
    return str(Path(folder, path)) if Path(folder, file).exists() and not file.exists() else path


def _load_plugins(document: Mapping[str, Any]) -> list[InputError]:
    """Returns the errors, which matter only if the case turns out to need that plugin."""
    errors = []
    for name in _texts(document.get("plugins", [])):
        try:
            is_file = name.endswith(".py")
            plugins.load(
                [str(Path(_located(name, document["folder"])).absolute()) if is_file else name]
            )
        except InputError as error:
            errors.append(error)
    return errors


def _job(settings: Mapping[str, Any], folder: str) -> Job:
    stored = {name: settings[name] for name in _BUILD_SETTINGS}
    stored |= {name: _texts(settings.get(name, [])) for name in _LEFT_OUT_IF_EMPTY}
    job = Job(**stored, variant=settings.get("variant", ""))
    _texts([job.toolchain or "", job.link, job.variant])
    if not 0 < job.timeout <= math.inf:
        raise ValueError("its timeout is not above 0")
    subjects = tuple(_located(each, folder) for each in _texts(settings["subjects"]))
    # A relative toolchain is the one in the run's folder, if that is on this machine.
    toolchain = job.toolchain and anchored(job.toolchain, folder if Path(folder).is_dir() else ".")
    cflags = _texts(settings["cflags"])
    return dataclasses.replace(job, subjects=subjects, cflags=cflags, toolchain=toolchain)


def _rerun(stored: Mapping[str, Any]) -> Rerun:
    rerun = msgspec.convert(stored, Rerun)
    if list(rerun.command[:1]) not in (["check"], ["test"]):
        raise ValueError("its command is neither check nor test")
    return rerun


def _peer(stored: Mapping[str, Any], own: Job, folder: str) -> Peer:
    names = [stored["name"], stored["device"], stored["target"], stored["cpu"] or ""]
    name, device, target, cpu = _texts(names)
    job = dataclasses.replace(_job(stored["job"], folder), functions=own.functions)
    return Peer(name, device, target, cpu or None, job)


def _define_expectations() -> None:
    for suite in all_suites().values():
        for module in suite.late_modules:
            importlib.import_module(module)


def _parse(document: Mapping[str, Any]) -> Replay:
    _define_expectations()
    title, case, device, target, folder = _texts(
        [document[key] for key in ("title", "case", "device", "target", "folder")]
    )
    data = [unpack(each) for each in document["data"]]
    calls = []
    for call in document["calls"]:
        fields = {name: decode(value, data) for name, value in call["fields"].items()}
        expect = Expectation.KINDS[call["expect"]](**fields)
        judge(expect, Reply(None, [np.zeros(1)], [None]))  # Bad fields show now, not on a device.
        args = decode(call["args"], data)
        if not isinstance(args, tuple | dict):
            raise ValueError("a call's arguments are not a list")
        calls.append(Case(case, _texts([call["function"]])[0], args, expect))
    rerun = _rerun(document["rerun"]) if document.get("rerun") else None
    if not calls and not rerun:
        raise ValueError("it holds no call")
    cpu, qemu_cpu = _texts([document.get(key) or "" for key in ("cpu", "qemu_cpu")])
    if not (cpu + qemu_cpu).isprintable():
        raise ValueError("its CPU's name is not printable")
    functions = tuple(function_spec(each, Path(folder)) for each in document.get("functions", ()))
    job = dataclasses.replace(_job(document["build"], folder), functions=functions)
    if not isinstance(model := decode(document.get("model"), data), bytes | None):
        raise ValueError("its model is not a file")
    (suite,) = _texts([document.get("suite", "")])
    peer = _peer(document["peer"], job, folder) if document.get("peer") else None
    where = title, case, device, target
    return Replay(
        *where, job, calls, cpu or None, qemu_cpu or None, model, suite, peer, rerun, folder
    )


def own_replay(text: str) -> Replay:
    """For what this very run has dumped."""
    return _parse(json.loads(text))


def load_replay(path: Path) -> Replay:
    document = read_json(path, _WHAT, "version", VERSION)
    if document.get("format") != FORMAT:
        raise InputError(f"{path} is not a replay file. `crossrig check` saves one a finding.")
    with explaining_damage(path, _WHAT):
        missing = _load_plugins(document)
        try:
            return _parse(document)
        except KeyError as error:
            if not missing:
                raise
            unknown = error
    raise InputError(f"{path} needs a plugin for {unknown}, but {missing[0]}")
