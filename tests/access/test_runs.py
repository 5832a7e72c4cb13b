"""Devices that the user may not use, in listings and in runs."""

import json
import subprocess
import sys
from xml.etree import ElementTree

from tests.access.users import write_access
from tests.support import write_lab


def test_a_run_that_has_lost_access_to_a_device_is_incomplete(start_agent, cli, tmp_path):
    (tmp_path / "ann.token").write_text("ann")
    roles = {"ours": {"ann": "use"}, "seen": {"ann": "view"}, "theirs": {"bob": "use"}}
    entries = {
        name: start_agent("--access", write_access(tmp_path / f"{name}.toml", **users)).entry(
            token_file=str(tmp_path / "ann.token")
        )
        for name, users in roles.items()
    }
    lab = write_lab(tmp_path / "lab.toml", **entries)
    listing = cli("devices", "--lab", lab, "--json")
    rows = [(row["state"], row["role"]) for row in json.loads(listing.stdout)["devices"]]
    assert (listing.returncode, rows) == (
        0,
        [("free", "use"), ("free", "view"), ("forbidden", None)],
    )
    refused = cli("devices", "drain", "ours", "--lab", lab)
    assert (refused.returncode, 'that needs the role "op' in refused.stderr) == (3, True)

    def check(*more):
        return cli("check", "--lab", lab, "--suite=platform", *more)

    done = check("--junit", tmp_path / "junit.xml")
    assert (done.returncode, done.stdout.count("you may not use it")) == (3, 2), done.stdout
    errors = ElementTree.parse(tmp_path / "junit.xml").findall(".//testcase[error]")
    assert {"seen", "theirs"} <= {case.get("name") for case in errors}
    (tmp_path / "pytest.ini").write_text("[pytest]\ncrossrig_lab = lab.toml\n")
    (tmp_path / "test_it.py").write_text("def test_it(device): pass\n")
    argv = [sys.executable, "-m", "pytest", "-q", "-pno:labgrid", "test_it.py"]
    tested = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)
    assert "1 passed, 2 errors" in tested.stdout, tested.stdout + tested.stderr
    assert check("--device=ours").returncode == 0


def test_an_agent_needs_a_way_to_tell_who_calls(cli, tmp_path):
    path = tmp_path / "access.toml"
    path.write_text('version = 1\n[users.ann]\nrole = "use"\ncertificate = "client-ann"\n')
    for flags, complaint in (([], "--token-file, --access"), (["--access", path], "client-ca")):
        done = cli("agent", "--listen=127.0.0.1:0", *flags)
        assert (done.returncode, complaint in done.stderr) == (2, True)
