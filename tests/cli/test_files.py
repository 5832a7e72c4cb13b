"""A path that cannot be used is named, early, and nothing is lost to it."""

import pytest

from crossrig.cli import main


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()


@pytest.mark.parametrize("line", ["runner --copy file", "certificates file/tls", "bundle file/a"])
def test_the_path_is_named(line, capsys):
    assert main(line.split()) == 2
    said = capsys.readouterr().err
    assert said.startswith("crossrig: cannot use ")
    assert said.endswith(": Not a directory\n")


def test_bundle_does_not_blame_its_output_for_the_cache(cli, tmp_path):
    done = cli("bundle", "agent.pyz", env={"CROSSRIG_CACHE_DIR": str(tmp_path / "file")})
    assert done.returncode == 2
    assert str(tmp_path / "file") in done.stderr
