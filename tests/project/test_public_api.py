"""Pins what users' programs may rely on.

A line of public_api.txt may gain optional parameters, and lines may be added. Anything else breaks
somebody. `python -m tests.project.test_public_api` prints the file as it should be.
"""

import argparse
import inspect
from pathlib import Path

import crossrig
from crossrig.cli import make_parser

# crossrig's own modules call these. No page documents them, so they may change.
INTERNAL = {"Graph.leading_to", "Graph.unused_name", "Library.pinned", "Library.replies"}


def parameters(function):
    signature = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    return str(signature.replace(parameters=bare, return_annotation=signature.empty))


def python_names():
    for name in sorted(crossrig.__all__):
        value = getattr(crossrig, name)
        if inspect.isfunction(value):
            yield name + parameters(value)
        elif inspect.isclass(value) and issubclass(value, Exception):
            bases = [base.__name__ for base in value.__mro__[1:-2]]
            yield f"{name} < {', '.join(bases)}"
        elif inspect.isclass(value):
            for field in getattr(value, "__dataclass_fields__", ()):
                yield f"{name}.{field}"
            for member in sorted(m for m in vars(value) if not m.startswith("_")):
                found = getattr(value, member)
                public = f"{name}.{member}" not in INTERNAL
                if public and (callable(found) or isinstance(found, property)):
                    yield f"{name}.{member}{parameters(found) if callable(found) else ''}"
            yield name
        else:
            yield name


def flags(parser, command="crossrig"):
    actions = parser._actions
    shown = [a for a in actions if a.help != argparse.SUPPRESS and a.dest != "help"]
    yield from (f"{command} {option}" for action in shown for option in action.option_strings)
    for action in actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, subparser in action.choices.items():
                yield from flags(subparser, f"{command} {name}")


def surface():
    return sorted({*python_names(), *flags(make_parser())})


def test_the_public_api_is_as_pinned():
    assert surface() == Path(__file__).with_name("public_api.txt").read_text().splitlines()


if __name__ == "__main__":
    print("\n".join(surface()))
