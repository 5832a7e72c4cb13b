"""Results of pytest, `check` and `test`, as the hub's page shows them in Chromium."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.hub.test_page import browser, open_page  # noqa: F401

pytestmark = pytest.mark.slow

TESTS = """
import os
import pytest

def test_steady(device): pass

@pytest.mark.parametrize("size", [1])
def test_moody(device, size): assert os.environ["MOOD"] == "good", "<b>bad mood</b>"

def test_broken(): assert False
"""


def test_pytests_results_show_each_tests_history_and_the_flaky_ones(
    open_page,  # noqa: F811
    shared_hub,
    tmp_path,
):
    (tmp_path / "test_it.py").write_text(TESTS)
    (tmp_path / "pytest.ini").write_text("[pytest]\ncrossrig_project = codec\n")
    argv = [sys.executable, "-m", "pytest", "-pno:labgrid", f"--crossrig-lab={shared_hub.lab()}"]
    for mood, flags in (("bad", ["-n1"]), ("good", ["-k", "moody"])):
        env = os.environ | {"MOOD": mood}
        done = subprocess.run(
            [*argv, *flags, "--crossrig-send"],
            cwd=tmp_path,
            env=env,
            capture_output=True,
            text=True,
        )
        assert "the run is at" in done.stdout, done.stdout + done.stderr

    page = open_page("/runs", "vera", width=360)
    newer, older = (page.locator("#runs tbody tr").nth(row) for row in (0, 1))
    expect(newer.locator(".pill")).to_have_text(["pass", "filtered"])
    expect(older.locator(".pill")).to_have_text(["fail"])
    page.get_by_role("link", name="Tests").click()
    expect(page.locator("#flaky tbody a")).to_have_text(["test_it.py::test_moody[1]"])
    expect(page.locator("#failing tbody a")).to_have_text(["test_it.py::test_broken"])
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.locator("#flaky tbody a").click()
    expect(page.locator("h2")).to_contain_text("board")
    expect(page.locator("tbody .pill")).to_have_text(["passed", "failed"])
    expect(page.locator("tbody")).to_contain_text("<b>bad mood</b>")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.goto("/tests?find=STEADY")
    expect(page.locator("#found .pill")).to_have_text(["passed"])


def test_a_run_says_what_it_left_out_and_its_replay_can_be_had(
    open_page,  # noqa: F811
    shared_hub,
    cli,
    tmp_path,
):
    (tmp_path / "t.c").write_text("int main(void) { return 1; }")
    send = f"--send={shared_hub.url('uma')}", f"--findings={tmp_path}/only-the-senders"
    flags = "--program=t.c", "--device=x86_64", "--device=nowhere", "--case=t*"
    done = cli("test", *flags, *send, cwd=tmp_path)
    page = open_page(done.stderr.split()[-1], "vera")
    expect(page.locator("#title .pill")).to_have_text(["fail", "filtered"])
    expect(page.locator(".remark").first).to_contain_text("NOT TESTED no device")
    expect(page.locator("#failed-tests tbody tr")).to_have_count(1)
    with page.expect_download() as download:
        page.locator("#replays a").click()
    name = download.value.suggested_filename
    download.value.save_as(tmp_path / name)
    page.get_by_role("link", name="Open the report").click()
    expect(page.locator(".replay")).to_have_text(f"crossrig replay {name}")
    assert Path(name).suffix == ".json"
    assert cli("replay", name, cwd=tmp_path).returncode == 1
