"""`crossrig image`"""

import argparse
from pathlib import Path

from crossrig.cli.overview import add_action
from crossrig.core.errors import InputError
from crossrig_devices.targets import TARGETS, get_target

HELP = "build, list, export or import the Python images that run agents on devices"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    build = add_action(actions, "image build", "build images now, and not on first need")
    build.add_argument("targets", nargs="+", metavar="TARGET")
    build.add_argument("--again", action="store_true", help="replace those that are cached")
    add_action(actions, "image list", "show the cached images")
    export = add_action(actions, "image export", "write an image to a .tar.gz file")
    export.add_argument("target", metavar="TARGET")
    export.add_argument("file", type=Path, metavar="FILE")
    imported = add_action(actions, "image import", "put an exported image in this host's cache")
    imported.add_argument("file", type=Path, metavar="FILE")


def run(args: argparse.Namespace) -> int:
    from crossrig_devices.images import store

    if args.action == "export":
        if args.file.is_dir():
            raise InputError(f"{args.file} is a folder. Name a file, such as python.tar.gz.")
        store.export_image(get_target(args.target), args.file)
        print(args.file)
        return 0
    if args.action == "build":
        targets = [get_target(name) for name in args.targets]
        images = [store.ensure_image(target, rebuild=args.again) for target in targets]
    elif args.action == "import":
        images = [store.import_image(args.file)]
    else:
        images = [image for target in TARGETS.values() if (image := store.cached_image(target))]
    for image in images:
        print(f"{image.target.name:<10} Python {image.python}  {image.stack:<8} {image.root}")
    if not images:
        print("No image is cached. `crossrig image build TARGET` makes one.")
    return 0
