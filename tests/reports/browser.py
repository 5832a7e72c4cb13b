"""A real Chromium that reaches nothing but local files, and if asked, loopback."""

import contextlib
import shutil

from playwright.sync_api import sync_playwright


@contextlib.contextmanager
def chromium(loopback=False):
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
    assert path, "Chromium is missing. Install it with: sudo apt-get install chromium"
    with sync_playwright() as playwright:
        rules = "MAP * ~NOTFOUND" + ", EXCLUDE 127.0.0.1" * loopback
        flags = ["--disable-gpu", "--disable-quic", f"--host-resolver-rules={rules}"]
        yield playwright.chromium.launch(executable_path=path, args=flags)
