"""A path that cannot be used is named, early, and nothing is lost to it."""

from types import SimpleNamespace

import pytest

from crossrig.cli import main
from crossrig.lab.file import read_lab_file
from crossrig_rpc.deploy.persistent import Deployed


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


def test_an_image_is_not_built_for_export_to_a_folder(monkeypatch, capsys):
    monkeypatch.delattr("crossrig_devices.images.store.ensure_image")
    assert main(["image", "export", "mips", "."]) == 2
    assert ". is a folder" in capsys.readouterr().err


def test_bundle_does_not_blame_its_output_for_the_cache(cli, tmp_path):
    done = cli("bundle", "agent.pyz", env={"CROSSRIG_CACHE_DIR": str(tmp_path / "file")})
    assert done.returncode == 2
    assert str(tmp_path / "file") in done.stderr


@pytest.mark.parametrize(
    ("output", "words"), [("a=file/b/a", "file is no folder"), ("a=.", ". is a folder")]
)
def test_run_refuses_an_output_before_it_runs_anything(output, words, capsys):
    assert main(["run", "--output", output, "/bin/sh", "-c", "echo ran; echo > a"]) == 2
    printed, said = capsys.readouterr()
    assert not printed
    assert words in said


def test_run_refuses_an_output_in_a_read_only_folder(monkeypatch, capsys):
    monkeypatch.setattr("os.access", lambda *_: False)  # Root may write anywhere.
    assert main(["run", "--output", "new/a", "/bin/true"]) == 2
    assert "cannot write new/a: . is read-only" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "settings"),
    [(["--lab=mine"], ""), ([], 'lab = "./mine"'), ([], 'subject = "mine"')],
)
def test_a_report_never_replaces_an_input(flags, settings, tmp_path, capsys):
    (tmp_path / "mine").write_text("kept")
    (tmp_path / "pyproject.toml").write_text(f"[tool.crossrig]\n{settings}")
    assert main(["check", "--json=mine", *flags]) == 2
    assert (tmp_path / "mine").read_text() == "kept"
    assert "would overwrite" in capsys.readouterr().err


def test_bad_settings_leave_no_earlier_verdict(tmp_path):
    (tmp_path / "old.json").write_text("pass")
    (tmp_path / "pyproject.toml").write_text("[tool.crossrig]\nseed = -1")
    assert main(["check", "--json=old.json"]) == 2
    assert '"verdict": "incomplete"' in (tmp_path / "old.json").read_text()


def test_a_deployed_entry_can_follow_an_unended_line(tmp_path, monkeypatch, capsys):
    found = SimpleNamespace(target="mips", agent_stack="grpclib", version="0.1.0")
    done = Deployed("127.0.0.1:1", "t", found, started=True, notes=[])
    monkeypatch.setattr("crossrig_rpc.deploy.persistent.deploy", lambda *args: args[-1](done))
    assert main(["deploy", "ssh://board"]) == 0
    (tmp_path / "lab.toml").write_text('[devices.desk]\nvia = "local"' + capsys.readouterr().out)
    assert [spec.name for spec in read_lab_file(tmp_path / "lab.toml")] == ["desk", "board"]
