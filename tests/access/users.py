"""Access files for tests. A user's token is their name."""

from crossrig_rpc.access import token_digest


def write_access(path, **roles):
    entries = (
        f'[users.{name}]\nrole = "{role}"\ntoken_sha256 = "{token_digest(name)}"\n'
        for name, role in roles.items()
    )
    path.write_text("\n".join(["version = 1\n", *entries]))
    return path
