"""Reading an access file, and `crossrig access`."""

import pytest

from crossrig_devices.errors import InputError
from crossrig_rpc.access import Role, read_access_file, token_digest

DIGEST = token_digest("secret")
HEAD = 'version = 1\n\n[users.ann]\nrole = "use"\n'
ANN = f'{HEAD}token_sha256 = "{DIGEST}"\n'


def test_each_kind_of_proof_names_its_user(tmp_path):
    (tmp_path / "old.token").write_text("old\r\n")
    text = f'{ANN}Token-File = ["old.token"]\n[users."b.c"]\nROLE = " View"\ncertificate = "c1"\n'
    (tmp_path / "access.toml").write_text(text.replace("\n", "\r\n"), "utf-8-sig")
    users = read_access_file(tmp_path / "access.toml")
    found = [users.with_token("secret"), users.with_token("old"), users.with_certificate("c1")]
    assert [(user.name, user.role) for user in found] == [
        ("ann", Role.USE),
        ("ann", Role.USE),
        ("b.c", Role.VIEW),
    ]
    assert not any(map(users.with_token, ["", DIGEST, "c1", "ann"]))
    assert not users.with_certificate("ann")


@pytest.mark.parametrize(
    ("text", "line", "fix"),
    [
        ("", 1, "version = 1"),
        ("\nversion = 2", 2, "Upgrade"),
        ("version = 1\n[user.ann]", 2, "Did you mean 'users'?"),
        (HEAD, 3, "add token_sha256"),
        (ANN.replace('"use"', '"operator"'), 4, "Did you mean 'operate'?"),
        (ANN.replace('role = "use"', ""), 3, "add role"),
        (ANN.replace('"use"', "use"), 4, "in quotes"),
        (f'{HEAD}token_sha256 = "secret"', 5, "64 hex digits"),
        (f'{HEAD}token_sha256 = "{token_digest("")}"', 5, "64 hex digits"),
        (f'{HEAD}token = "secret"', 5, "Did you mean 'token_file'?"),
        (f'{HEAD}token_file = "none"', 5, "cannot read the token file"),
        (f'{HEAD}certificate = "ann.pem"', 5, "not its file"),
        (f"{HEAD}certificate = 7", 5, "text in quotes"),
        (f'{ANN}[users.bob]\nrole = "view"\ntoken_sha256 = "{DIGEST}"', 8, "ann has the same"),
        (ANN.replace("ann", "ann.lee"), 3, 'quotes: [users."ann.lee"]'),
        (ANN.replace("ann", '"ann [x]"'), 3, "letters, digits"),
    ],
)
def test_an_error_has_its_line_and_a_fix_and_no_token(tmp_path, text, line, fix):
    (tmp_path / "access.toml").write_text(text)
    with pytest.raises(InputError, match=rf"line {line}\b") as raised:
        read_access_file(tmp_path / "access.toml")
    assert fix in str(raised.value)
    assert "secret" not in str(raised.value)


def test_the_command_adds_users_and_keeps_only_digests(cli, tmp_path):
    path = tmp_path / "access.toml"
    ann = cli("access", path, "--add", "ann.lee", "--role", "operate").stdout.strip()
    bob = cli("access", path, "--add", "bob").stdout.strip()
    users, before = read_access_file(path), path.read_text()
    assert (users.with_token(ann).role, users.with_token(bob).role) == (Role.OPERATE, Role.USE)
    assert ann not in before
    assert "ann.lee" in cli("access", path).stdout
    assert cli("access", path, "--add", "BOB").returncode == 2
    assert (path.read_text(), list(tmp_path.iterdir())) == (before, [path])
