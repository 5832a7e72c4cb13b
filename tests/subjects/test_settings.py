import shutil

import pytest

from crossrig.cli.project_file import read_settings
from crossrig.core.errors import InputError
from tests.subjects.support import EXAMPLES, check


def settings(folder, text):
    (folder / "pyproject.toml").write_text(f"[tool.crossrig]\n{text}\n", encoding="utf-8-sig")
    return read_settings(folder / "pyproject.toml")


def test_paths_are_taken_from_the_files_folder(tmp_path):
    for name in ("b.c", "a.c", "[odd].c"):
        (tmp_path / name).touch()
    text = 'subject = ["?.c", "[odd].c"]\ncflags = "-Iinc -I /usr -isystem sys -DX=a/b"\nseed = 7'
    assert settings(tmp_path, text) == {
        "subject": [str(tmp_path / name) for name in ("a.c", "b.c", "[odd].c")],
        "cflags": [f"-I{tmp_path}/inc -I /usr -isystem {tmp_path}/sys -DX=a/b"],
        "seed": 7,
    }


def test_a_file_that_powershell_saved_is_read(tmp_path):
    (tmp_path / "pyproject.toml").write_bytes("[tool.crossrig]\r\nseed = 7\r\n".encode("utf-16"))
    assert read_settings(tmp_path / "pyproject.toml") == {"seed": 7}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("subjects = []", "no key 'subjects'. Did you mean 'subject'"),
        ("subject = []", "subject is empty"),
        ('subject = "src/*.c"', "matches no file"),
        ("subject = [1]", "subject should be text in quotes, or a list"),
        ('sanitize = "yes"', "sanitize should be true or false"),
        ("sanitize = 1", "sanitize should be true or false"),
        ('link = "shared"', "link should be static or dynamic"),
        ("seed = -1", "seed should be a whole number"),
        ("timeout = nan", "timeout should be a number of seconds"),
        ('cflags = "\'"', "cflags"),
        ('cflags = "-Iinc\u00a0-O3"', "no-break space"),
        ("seed = = 1", "line 2.*--no-settings"),
    ],
)
def test_mistakes_are_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        settings(tmp_path, text)


@pytest.mark.slow
def test_check_finds_them_from_below_and_flags_win(cli, tmp_path):
    root = tmp_path / "my project"
    for name in ("inc", "below"):
        (root / name).mkdir(parents=True)
    shutil.copy(EXAMPLES / "loader/fixed.c", root / "inc/loader.h")
    (root / "mine.c").write_text("#include <loader.h>")
    settings(
        root, 'subject = "*.c"\ncflags = ["-Iinc"]\nsuite = "params"\nseed = 5\ndevice = "mips"'
    )

    done, report = check(cli, root / "below", "--seed=0")
    assert done.returncode == 0, done.stdout + done.stderr
    assert (report["seed"], report["subject"]) == (0, [str(root / "mine.c")])
    assert [device["name"] for device in report["devices"]] == ["x86_64"]
    assert f"Taking subject, cflags, suite from {root}/pyproject.toml" in done.stderr

    _, report = check(cli, root, "--no-settings", "--suite=platform")
    assert (report["seed"], report["subject"]) == (0, [])
