"""`crossrig params`: look at, compare and convert params files. It needs no device."""

import argparse
import json
import math
import sys
from pathlib import Path

from crossrig.cli import options
from crossrig.cli.overview import add_action
from crossrig.core.text import counted, printable
from crossrig_devices.errors import InputError

HELP = "inspect, compare or convert params files"

_FILE = (
    "a TVM params, safetensors, GGUF, .npy, .npz, PyTorch, ONNX or TFLite file, or a sharded "
    "model's index or folder"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)

    inspect = add_action(actions, "params inspect", "list a file's tensors and metadata")
    inspect.add_argument("file", type=Path, help=_FILE)
    inspect.add_argument("--json", action="store_true", help="print JSON")

    diff = add_action(actions, "params diff", "compare two files' tensors; exit 1 if they differ")
    diff.add_argument("first", type=Path, help=_FILE)
    diff.add_argument("second", type=Path)

    convert = add_action(actions, "params convert", "change a file's format or byte order")
    convert.add_argument("source", type=Path, help=_FILE)
    convert.add_argument("output", type=Path, help="its suffix chooses the format")
    convert.add_argument("--format", help="tvm, safetensors, gguf, npz or npy")
    convert.add_argument(
        "--byteorder", choices=("little", "big"), default="little", help="of GGUF or NumPy output"
    )
    convert.add_argument(
        "--dequantise",
        "--dequantize",
        action="store_true",
        help="store quantised tensors as float32",
    )
    convert.add_argument(
        "--for-tvm-version", metavar="VERSION", help="the TVM that will read the output, if old"
    )
    convert.add_argument("--force", action="store_true", help="replace an existing file")

    for action in (inspect, diff, convert):
        options.add_plugins(action.add_argument)
        action.add_argument(
            "--tvm-version", metavar="VERSION", help="the TVM that wrote the input, if before 0.21"
        )


def run(args: argparse.Namespace) -> int:
    options.load_plugins(args.plugin or options.only_keys("check", {"plugin"}).get("plugin"))
    try:
        return {"inspect": _inspect, "diff": _diff, "convert": _convert}[args.action](args)
    except MemoryError:
        raise InputError(
            "there is not enough memory. Most files are streamed, but these are read whole: a "
            "tensor that is not stored row by row, an ONNX model's own file, and a plugin's format."
        ) from None


def _inspect(args: argparse.Namespace) -> int:
    from crossrig.params.base import Options
    from crossrig.params.formats import open_params

    with open_params(args.file, Options(tvm_version=args.tvm_version), partial=True) as file:
        metadata = {key: str(value) for key, value in file.metadata.items()}
    if args.json:
        tensors = [
            {
                "name": t.name,
                "dtype": t.declared.type_name,
                "shape": t.declared.shape,
                "bytes": t.stored_bytes,
            }
            for t in file.tensors
        ]
        facts = {"schema": 1, "format": file.format, "byteorder": file.byteorder}
        unread = [lost._asdict() for lost in file.unread]
        contents = {"metadata": metadata, "tensors": tensors, "unread": unread}
        print(json.dumps({**facts, **contents}, indent=2))
        return 0
    shards = f" in {len(file.shards)} shards" if file.shards else ""
    values = sum(math.prod(t.declared.shape) for t in file.tensors)
    print(
        f"{printable(str(args.file))}: {file.format}{shards}, {file.byteorder}-endian, "
        f"{counted(len(file.tensors), 'tensor')}, {values:,} values, "
        f"{sum(t.stored_bytes for t in file.tensors):,} bytes"
    )
    for key, value in metadata.items():
        shown = printable(repr(value[:80])) + ("..." if len(value) > 80 else "")
        print(f"  {_one_line(key)} = {shown}")
    rows = [("name", "dtype", "shape", "bytes")] + [
        (
            _one_line(t.name),
            printable(t.declared.type_name),
            str(t.declared.shape),
            f"{t.stored_bytes:,}",
        )
        for t in file.tensors
    ]
    widths = [min(80, max(map(len, column))) for column in zip(*rows, strict=True)]
    print()
    for *texts, size in rows:
        print(*map(str.ljust, texts, widths), size.rjust(widths[-1]), sep="  ")
    for lost in file.unread:
        print(f"not read: {printable(str(lost))}")
    return 0


def _one_line(name: str) -> str:
    return name if name and name.isprintable() else repr(name)


def _diff(args: argparse.Namespace) -> int:
    from crossrig.params.base import Options
    from crossrig.params.diff import differences, other_differences
    from crossrig.params.formats import open_params

    options = Options(tvm_version=args.tvm_version)
    with (
        open_params(args.first, options, partial=True) as first,
        open_params(args.second, options, partial=True) as second,
    ):
        found = list(differences(first, second))
    unread = [(args.first, lost) for lost in first.unread]
    unread += [(args.second, lost) for lost in second.unread]
    for path, lost in unread:
        print(printable(f"not compared: in {path}, {lost}"))
    if unread and not found:
        tensors = counted(len({lost.name for _, lost in unread}), "tensor")
        print(f"The files may differ: {tensors} could not be read. The rest are the same.")
        return 3
    if not found:
        print(f"The files hold the same {counted(len(first.tensors), 'tensor')}, bit for bit.")
        if besides := other_differences(first, second):
            print(printable(besides))
        if first.byteorder != second.byteorder:
            print(
                f"The first is {first.byteorder}-endian and the second {second.byteorder}-endian: "
                "a correctly byte-swapped copy."
            )
        return 0
    for each in found:
        print(f"{_one_line(each.name)}: {printable(each.text)}")
    names = {tensor.name for tensor in first.tensors} | {each.name for each in found}
    verb = "differs" if len(found) == 1 else "differ"
    print(f"{len(found):,} of {counted(len(names), 'tensor')} {verb}.")
    if not unread and all(each.swapped for each in found):
        print(
            "Every difference is a byte swap: one file is a byte-swapped copy of the other, "
            "with its data in the opposite byte order to the one that it declares."
        )
    return 1


def _convert(args: argparse.Namespace) -> int:
    from crossrig.params.base import Options
    from crossrig.params.convert import convert
    from crossrig.params.formats import all_formats, get_format, open_params

    output: Path = args.output
    by_suffix = {each.suffix: name for name, each in all_formats().items()}
    if not (name := args.format or by_suffix.get(output.suffix.lower())):
        raise InputError(
            f"cannot tell the format from the name {output}. End it in one of "
            f"{', '.join(by_suffix)}, or pass --format."
        )
    format, options = get_format(name), Options(args.byteorder, args.for_tvm_version)
    if output.is_file() and output.stat().st_size and not args.force:
        raise InputError(f"{output} exists, and would be lost. Pass --force to replace it.")
    with open_params(args.source, Options(tvm_version=args.tvm_version)) as file:
        notes = convert(file, output, format, options, dequantise=args.dequantise)
    for note in notes:
        print(f"note: {printable(note)}", file=sys.stderr)
    tensors = counted(len(file.tensors), "tensor")
    print(f"Wrote {tensors} to {printable(str(output))} as {format.name}.")
    return 0
