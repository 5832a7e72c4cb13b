"""The replay file: JSON that names the subject and holds the calls, with what they expect.

Arrays are little-endian, compressed and in base64. An array that is used twice is stored once.
"""

import base64
import dataclasses
import json
import math
import tempfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from crossrig.calls.files import OnDisk, Sparse, StoredFile
from crossrig.calls.wire import Keyword, Out, Reply
from crossrig.cases.case import Case, Expectation, judge
from crossrig.cases.compare import Tolerance
from crossrig.cases.suite import Job, all_suites
from crossrig.core import dtypes, plugins
from crossrig.core.errors import InputError
from crossrig.subjects.build import build
from crossrig.subjects.functions.spec import function_spec
from crossrig.toolchain.artifact import Artifact
from crossrig.toolchain.toolchains import anchored
from crossrig_devices.targets import Target

FORMAT = "crossrig-replay"
VERSION = 1
MAX_BYTES = 1 << 30
"""For the file, and for each array in it."""
EMBEDDED = "model"

_BUILD_SETTINGS = ("subjects", "cflags", "toolchain", "link", "sanitize", "seed", "timeout")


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


def embedding_artifact(job: Job, model: bytes, target: Target) -> Artifact:
    """The reference runtime, with a replay's `model` built in."""
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        Path(file.name).write_bytes(model)
        return build(
            models={EMBEDDED: file.name},
            target=target,
            cflags=job.cflags,
            toolchain=job.toolchain,
            link=job.link,
            sanitize=job.sanitize,
        )


def _pack(data: bytes) -> str:
    return base64.b64encode(zlib.compress(data)).decode()


def _unpack(text: str) -> bytes:
    inflater = zlib.decompressobj()
    data = inflater.decompress(base64.b64decode(text, validate=True), MAX_BYTES)
    if not inflater.eof:
        raise ValueError("its data is cut short, or over 1 GiB")
    return data


def _encode(value: Any, data: dict[str, int]) -> Any:
    def place(raw: bytes) -> int:
        return data.setdefault(_pack(raw), len(data))

    match value:
        case np.ndarray() | np.generic():
            array = np.asarray(value)
            raw = dtypes.to_bytes(array, "little").tobytes()
            return {"array": place(raw), "dtype": array.dtype.name, "shape": array.shape}
        case bytes() | bytearray() | memoryview():
            return {"bytes": place(bytes(value))}
        case StoredFile():
            return {"stored": value.digest}
        case OnDisk():
            beside = {"beside": _encode(value.beside, data)} if value.beside else {}
            return {"on_disk": _encode(value.content, data), "name": value.name, **beside}
        case Sparse():
            return {"sparse": value.size, "pieces": _encode(value.pieces, data)}
        case Keyword():
            return {"keyword": value.name, "value": _encode(value.value, data)}
        case Out():
            return {"out": value.dtype.name, "shape": value.shape}
        case Tolerance():
            return {"tolerance": dataclasses.asdict(value)}
        case Mapping():
            return {"named": [[key, _encode(each, data)] for key, each in value.items()]}
        case tuple() | list():
            return [_encode(each, data) for each in value]
    return value


def _decode(value: Any, data: Sequence[bytes]) -> Any:
    match value:
        case {"array": int(place), "dtype": str(name), "shape": list(shape)}:
            dtype = dtypes.BY_CODE[dtypes.dlpack_code(name)]
            return dtypes.from_bytes(data[place], dtype, tuple(shape), "little")
        case {"bytes": int(place)}:
            return data[place]
        case {"stored": str(digest)}:
            return StoredFile(digest)
        case {"on_disk": content, "name": str(name)}:
            return OnDisk(_decode(content, data), name, _decode(value.get("beside", []), data))
        case {"sparse": int(size), "pieces": list(pieces)}:
            return Sparse(size, _decode(pieces, data))
        case {"keyword": str(name), "value": inner}:
            return Keyword(name, _decode(inner, data))
        case {"out": str(name), "shape": list(shape)}:
            return Out(shape, name)
        case {"tolerance": dict(bounds)}:
            return Tolerance(**bounds)
        case {"named": list(pairs)}:
            return {key: _decode(each, data) for key, each in pairs}
        case list():
            return tuple(_decode(each, data) for each in value)
        case dict():
            raise ValueError(f"a value has the unknown keys {list(value)}")
    return value


def _portable(path: str) -> str:
    """Relative where it can be, so that a file from CI replays in another checkout."""
    here = Path.cwd()
    return str(Path(path).relative_to(here)) if Path(path).is_relative_to(here) else path


def dump_replay(replay: Replay) -> str:
    data: dict[str, int] = {}
    calls = [
        {
            "function": case.function,
            "args": _encode(case.args, data),
            "expect": case.expect.kind,
            "fields": {
                name: _encode(value, data)
                for name, value in vars(case.expect).items()
                if not name.startswith("_")
            },
        }
        for case in replay.calls
    ]
    settings = {name: getattr(replay.job, name) for name in _BUILD_SETTINGS}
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
        "build": settings | {"subjects": [_portable(each) for each in replay.job.subjects]},
        "plugins": [_portable(each) for each in replay.job.plugins],
        "calls": calls,
        **({"model": _encode(replay.model, data)} if replay.model else {}),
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
    there = Path(folder, path)
    return str(there) if there.exists() and not Path(path).exists() else path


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
    job = Job(**{name: settings[name] for name in _BUILD_SETTINGS})
    _texts([job.toolchain or "", job.link])
    if not 0 < job.timeout <= math.inf:
        raise ValueError("its timeout is not above 0")
    subjects = tuple(_located(each, folder) for each in _texts(settings["subjects"]))
    # A relative toolchain is the one in the run's folder, if that is on this machine.
    toolchain = job.toolchain and anchored(job.toolchain, folder if Path(folder).is_dir() else ".")
    cflags = _texts(settings["cflags"])
    return dataclasses.replace(job, subjects=subjects, cflags=cflags, toolchain=toolchain)


def _parse(document: Mapping[str, Any]) -> Replay:
    all_suites()  # They define the expectations.
    title, case, device, target, folder = _texts(
        [document[key] for key in ("title", "case", "device", "target", "folder")]
    )
    data = [_unpack(each) for each in document["data"]]
    calls = []
    for call in document["calls"]:
        fields = {name: _decode(value, data) for name, value in call["fields"].items()}
        expect = Expectation.KINDS[call["expect"]](**fields)
        judge(expect, Reply(None, [np.zeros(1)], [None]))  # Bad fields show now, not on a device.
        args = _decode(call["args"], data)
        if not isinstance(args, tuple | dict):
            raise ValueError("a call's arguments are not a list")
        calls.append(Case(case, _texts([call["function"]])[0], args, expect))
    if not calls:
        raise ValueError("it holds no call")
    cpu, qemu_cpu = _texts([document.get(key) or "" for key in ("cpu", "qemu_cpu")])
    if not (cpu + qemu_cpu).isprintable():
        raise ValueError("its CPU's name is not printable")
    functions = tuple(function_spec(each, Path(folder)) for each in document.get("functions", ()))
    job = dataclasses.replace(_job(document["build"], folder), functions=functions)
    if not isinstance(model := _decode(document.get("model"), data), bytes | None):
        raise ValueError("its model is not a file")
    return Replay(title, case, device, target, job, calls, cpu or None, qemu_cpu or None, model)


def load_replay(path: Path) -> Replay:
    try:
        with path.open("rb") as file:
            document = json.loads(file.read(MAX_BYTES))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not a replay file, or is damaged: {error}") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise InputError(f"{path} is not a replay file. `crossrig check` saves one a finding.")
    if document.get("version") != VERSION:
        raise InputError(
            f"{path} has version {document.get('version')!r:.20} of the replay format, and this "
            f"crossrig reads version {VERSION}. Upgrade crossrig."
        )
    missing: list[InputError] = []
    try:
        missing = _load_plugins(document)
        return _parse(document)
    except KeyError as error:
        if missing:
            raise InputError(f"{path} needs a plugin for {error}, but {missing[0]}") from None
        raise InputError(f"{path} is damaged: {error} is missing or unknown") from None
    except (ValueError, TypeError, AttributeError, IndexError, RecursionError, zlib.error) as error:
        raise InputError(f"{path} is damaged: {error}") from None
