"""How the files in stored_d9b22fe/ were made. They stand for what users have, so never redo them.

It ran at the root of a checkout of commit d9b22fe, as `PYTHONPATH=. python THIS_FILE`, so its
imports are that commit's. sum.c and the settings, lab and dialect files were typed. The only edit
to what crossrig wrote is that the temporary folder's name becomes /project.
"""

import contextlib
import io
import shutil
import tempfile
from pathlib import Path

from crossrig.cli import main
from tests.compat import write_stored
from tests.compat.write_stored import command, keep

STORED = Path(__file__).with_name("stored_d9b22fe")
WRONG_PRODUCT = "return a * b;", "return a * b + 1;"


def only_replay(folder):
    (path,) = *folder.glob("*.json"), *folder.glob("*/replay.json")
    return path.read_text()


def write_function_files(folder):
    for name in ("sum.c", "pyproject.toml", "lab.toml"):
        shutil.copy(STORED / name, folder)
    command(folder, "check", "--json=report.json", "--cases=cases.jsonl", "--findings=found")
    keep("replays/function.json", only_replay(folder / "found"), folder)
    command(folder, "check", "--known=known.toml", "--update-known")
    command(folder, "check", "--cflags=-DFIXED", "--speeds=speeds.json", "--update-speeds")
    for name in ("report.json", "cases.jsonl", "known.toml", "speeds.json"):
        keep(name, (folder / name).read_text(), folder)


def write_replays(folder):
    from tests.runtimes.support import EXAMPLE, planted, saved

    shutil.copy(STORED.with_name("stored") / "subject.c", folder)
    check = "check", "-n1", "--subject=subject.c"
    command(folder, *check, "--device=powerpc", "--suite=broadcast", "--findings=op")
    keep("replays/op.json", only_replay(folder / "op"), folder)

    shutil.copytree(EXAMPLE, folder / "runtime")
    planted(folder / "runtime", WRONG_PRODUCT)
    sources = [str(path.relative_to(folder)) for path in sorted(folder.glob("runtime/*.c"))]
    saved(folder / "m.onnx", "m (float[3] x) => (float[3] y) { a = Relu(x)\n y = Mul(a, x) }")
    flags = "--device=x86_64", "--suite=models", "--model=m.onnx", "--findings=model"
    command(folder, "check", "-n1", *flags, "--subject", *sources)
    keep("replays/model.json", only_replay(folder / "model"), folder)


def write_access_file(folder):
    """The token is kept beside it, and opens nothing."""
    with contextlib.redirect_stdout(io.StringIO()) as token:
        main(["access", str(folder / "access.toml"), "--add=ann.lee", "--role=operate"])
    keep("access.toml", (folder / "access.toml").read_text(), folder)
    keep("access.txt", token.getvalue(), folder)


def write_image(folder):
    """Its files are lines of text, since the record and the digest are the same for any content."""
    from crossrig_devices.images import image, layout
    from crossrig_devices.targets import get_target

    root = STORED / "image"
    for name in (image.PYTHON, image.LOADER, "lib/python3.11/os.txt"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"This stands for {name}.\n")
    (root / image.PYTHON).chmod(0o755)
    image.Image(
        root, get_target("mips"), "3.11", "grpclib", layout.digest_of(root)
    ).write_manifest()


if __name__ == "__main__":
    write_stored.STORED = STORED
    writers = write_function_files, write_replays, write_access_file, write_image
    for write in (
        *writers,
        write_stored.write_store_and_etcd_entry,
        write_stored.write_deploy_record,
    ):
        with tempfile.TemporaryDirectory() as temporary:
            write(Path(temporary))
