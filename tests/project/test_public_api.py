"""Pins what users' programs may rely on.

A line of public_api.txt may gain optional parameters, and lines may be added. Anything else breaks
somebody. `python -m tests.project.test_public_api` prints the file as it should be.
"""

import argparse
import inspect
import json
import re
from collections import Counter
from dataclasses import is_dataclass
from pathlib import Path
from types import SimpleNamespace

import crossrig
from crossrig import plugin
from crossrig.cases.suite import Job
from crossrig.check.results import DeviceResult, Results
from crossrig.cli import make_parser
from crossrig.core import plugins
from crossrig.reports import json_report
from crossrig.toolchain.compiler import C_DIR, MODELS_DIR
from crossrig_rpc.methods import methods_of
from crossrig_rpc.v1 import agent_pb2

# crossrig's own modules use these. No page documents them, so they may change.
INTERNAL = {
    *(f"Library.{name}" for name in ("pinned", "replies")),
    *(f"Graph.{name}" for name in ("inputs", "params", "outputs", "nodes")),
    *(f"Graph.{name}" for name in ("leading_to", "unused_name")),
    *(f"Suite.{name}" for name in ("run", "tests_subject", "files", "builds", "exports_for")),
    "Suite.is_asked_for",
    "Suite.finished_programs",
    "Artifact.extensions",
    "Suite.subject_reads",
    "Suite.file_classes",
    "Suite.with_fresh_judge",
    *(
        f"Case.{name}"
        for name in (
            "source",
            "rebuild",
            "timeouts",
            "selective",
            "operands",
            "call",
            "covers",
            "excused_by",
        )
    ),
    *(f"Job.{name}" for name in vars(Job()) if name not in ("seed", "profile")),
    *(f"{name}.bounded" for name in ("Expectation", "Refuses", "Survives")),
    "Library.raw",
    "OnDisk.payload",
    *(f"Operator.{name}" for name in ("takes", "compute")),
    *(
        f"ParamsFormat.{name}"
        for name in ("read", "why_unwritable", "write", "byteorders", "quantised")
    ),
    *(f"{kind}.check{name}" for kind in ("Returns", "Refuses") for name in ("", "_refusal")),
    "Refuses.check_unreadable",
    "Refuses.mentions",
    *(f"OnDisk.{name}" for name in ("nbytes", "digests")),
    "StoredFile.digests",
    "Library.has",
    "Refuses.declines",
    "Refuses.wants_answer",
}


def parameters(function):
    signature = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    return str(signature.replace(parameters=bare, return_annotation=signature.empty))


def members(name, kind):
    """Fields, what the constructor sets, properties and methods."""
    source = (
        inspect.getsource(kind.__init__)
        if "__init__" in vars(kind) and not is_dataclass(kind)
        else ""
    )
    attributes = [
        *getattr(kind, "__dataclass_fields__", ()),
        *getattr(kind, "_fields", ()),
        *re.findall(r"self\.([a-z]\w*)(?::.*?)? = ", source),
    ]
    found = {f"{name}.{each}": "" for each in attributes}
    for member in (each for each in vars(kind) if not each.startswith("_")):
        value = getattr(kind, member)
        if callable(value) or isinstance(value, property):
            found[f"{name}.{member}"] = parameters(value) if callable(value) else ""
    return [key + signature for key, signature in found.items() if key not in INTERNAL]


def python_names():
    for name in sorted(crossrig.__all__):
        value = getattr(crossrig, name)
        if inspect.isfunction(value):
            yield name + parameters(value)
        elif inspect.isclass(value) and issubclass(value, Exception):
            yield f"{name} < {', '.join(base.__name__ for base in value.__mro__[1:-2])}"
        else:
            yield name
        if inspect.isclass(value):
            yield from members(name, value)


def pytest_options():
    added = []
    group = SimpleNamespace(addoption=lambda name, **_: added.append(name))
    plugin.pytest_addoption(
        SimpleNamespace(getgroup=lambda *_: group, addini=lambda name, _: added.append(name))
    )
    return [f"pytest {name}" for name in added]


def protos():
    for method in methods_of(agent_pb2):
        yield f"proto {method.path} {method.kind} {method.request.__name__} {method.reply.__name__}"
    for message in agent_pb2.DESCRIPTOR.message_types_by_name.values():
        for field in message.fields:
            yield f"proto {message.name}.{field.name} = {field.number}, type {field.type}"
        for value in message.enum_values_by_name.values():
            yield f"proto {message.name}.{value.name} = {value.number}"


def declarations(header):
    """Each statement of a C header, on one line."""
    text = re.sub(r"/\*.*?\*/", "", header.read_text(), flags=re.DOTALL)
    text = re.sub(
        r"#ifdef __cplusplus.*?#endif|^#(?:\\\n|[^\n])*", "", text, flags=re.DOTALL | re.MULTILINE
    )
    for statement in re.findall(r"(?:[^;{]|\{[^}]*\})+;", text):
        yield f"{header.name}: {' '.join(statement.split())}"


def json_keys():
    results = Results(Job(), [], {"d": DeviceResult("d", "d", "pool", suites={"s": Counter()})})
    report = json.loads(json_report.render(results))
    (device,) = report["devices"]
    for where, keys in (
        ("", report),
        ("devices.", device),
        ("devices.suites.", device["suites"]["s"]),
    ):
        yield from (f"check --json {where}{key}" for key in keys)


def flags(parser, command="crossrig"):
    actions = parser._actions
    shown = [a for a in actions if a.help != argparse.SUPPRESS and a.dest != "help"]
    yield from (f"{command} {option}" for action in shown for option in action.option_strings)
    for action in actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, subparser in action.choices.items():
                yield f"{command} {name}"
                yield from flags(subparser, f"{command} {name}")


def hooks():
    return [f"hook {name}{parameters(getattr(plugins._Hooks, name))}" for name in plugins._HOOKS]


def surface():
    headers = C_DIR / "include/crossrig.h", MODELS_DIR / "crossrig_model.h"
    parts = python_names(), flags(make_parser()), pytest_options(), protos(), json_keys(), hooks()
    return sorted({line for part in (*parts, *map(declarations, headers)) for line in part})


def test_the_public_api_is_as_pinned():
    assert surface() == Path(__file__).with_name("public_api.txt").read_text().splitlines()


if __name__ == "__main__":
    print("\n".join(surface()))
