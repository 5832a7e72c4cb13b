"""Steps that the tests of named lines share."""

import json

from tests.locating.test_functions import marked_line


def assert_at_its_mark(findings, name, source):
    location = findings[name]["location"]
    assert location, findings[name]["notes"]
    assert (location["file"], location["line"]) == (source.name, marked_line(source, name))


def finding_under_make(cli, folder, source, device, cflags=""):
    """The one finding of a program that `make check` runs on x86_64 and on that device."""
    (folder / "t.c").write_text(source)
    (folder / "Makefile").write_text(f"t: t.c\n\t$(CC) {cflags} t.c -o t\ncheck: t\n\t./t\n")
    words = "--device=x86_64", f"--device={device}", "--explain=300", "--json=r.json"
    assert cli("test", *words, cwd=folder).returncode == 1
    (finding,) = json.loads((folder / "r.json").read_text())["findings"]
    return finding
