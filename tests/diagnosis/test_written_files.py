"""The findings folder loses what crossrig wrote there, and nothing else."""

import hashlib
import json

from crossrig.diagnosis import written_files


def names_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


def test_the_users_own_and_edited_files_stay(tmp_path):
    files = ["1-a.json", "2-b/replay.json", "2-b/repro.c", "3-c/data/x.bin"]
    written_files.write(tmp_path, dict.fromkeys(files, b"{}"))
    (tmp_path / "2-b/repro.c").write_text("edited")
    (tmp_path / "notes.txt").write_text("mine")
    written_files.remove(tmp_path)
    assert names_in(tmp_path) == ["2-b", "2-b/repro.c", "notes.txt"]


def test_an_earlier_releases_replays_go(tmp_path):
    for name in "1-broadcast-negated.json", "kept.json":
        (tmp_path / name).write_text('{\n "format": "crossrig-replay"}')
    (tmp_path / "2024-results.json").write_text("{}")
    written_files.remove(tmp_path)
    assert names_in(tmp_path) == ["2024-results.json", "kept.json"]


def test_the_list_cannot_reach_out_of_the_folder(tmp_path):
    (outside := tmp_path / "outside").write_bytes(b"")
    (folder := tmp_path / "findings").mkdir()
    (folder / "link").symlink_to(tmp_path)
    names = "../outside", "link/outside", str(outside)
    files = dict.fromkeys(names, hashlib.sha256(b"").hexdigest())
    (folder / ".written").write_text(json.dumps({"version": 1, "files": files}))
    written_files.remove(folder)
    assert outside.exists()
