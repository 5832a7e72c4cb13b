"""`crossrig access`."""

import argparse
import json
import shutil
import tempfile
from pathlib import Path

from crossrig.core.errors import InputError
from crossrig.core.text import table
from crossrig_rpc import access
from crossrig_rpc.credentials import new_token

HELP = "check an access file and list its users, or add one with a new token"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=Path, metavar="FILE")
    add("--add", metavar="NAME", help="print a new token for this user, and list its digest")
    add("--role", choices=[str(role) for role in access.Role], help="with --add; default: use")


def run(args: argparse.Namespace) -> int:
    if args.add is not None:
        print(_add(args.file, args.add, args.role or "use"))
        return 0
    if args.role:
        raise InputError("--role goes with --add. To change a user's role, edit the file.")
    rows = [
        (user.name, str(user.role), f"{user.proof[:18]}..." if kind == "token" else user.proof)
        for user in access.read_access_file(args.file).by_proof.values()
        for kind in user.proof.split()[:1]
    ]
    print(table([("user", "role", "proven by"), *rows]))
    return 0


def _add(path: Path, name: str, role: str) -> str:
    """The file is changed only if an agent would accept the result."""
    access.check_name(name)
    before = f"version = {access.VERSION}\n".encode()
    if path.exists():
        users = access.read_access_file(path).by_proof.values()
        if any(user.name.lower() == name.lower() for user in users):
            raise InputError(f"{path} has {name} already. Remove that entry first.")
        before = path.read_bytes()
    token = new_token()
    entry = (
        f"\n[users.{json.dumps(name, ensure_ascii=False)}]\n"
        f'role = "{role}"\ntoken_sha256 = "{access.token_digest(token)}"\n'
    )
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=f"{path.name}.") as draft:
        draft.write(before + entry.encode())
        draft.flush()
        access.read_access_file(Path(draft.name))
        shutil.copyfile(draft.name, path)  # In place, so its owner, mode and links stay.
    return token
