"""The hub's page in Chromium, for a small lab and a large one.

    python -m benchmarks.hub_page

The hub and the browser are real. The agents only speak the link, and tell of a day's leases.
"""

import argparse
import contextlib
import statistics
import tempfile
import time
from pathlib import Path

from playwright.sync_api import Browser

from tests.hub.hubs import Hub
from tests.hub.pretend import busy_lab
from tests.reports.browser import chromium
from tests.support import wait_until

_LOAD = """async () => {
  const started = performance.timeOrigin;
  await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  return Date.now() - started;
}"""
# Every row changes, which is the worst case.
_UPDATE = """async () => {
  const text = (await (await fetch(location.href)).text()).replaceAll("%<", "% <");
  const started = performance.now();
  update(main, new DOMParser().parseFromString(text, "text/html").getElementById("main"));
  document.body.getBoundingClientRect();
  return performance.now() - started;
}"""


def measure(browser: Browser, devices: int, leases: int, rounds: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as undo:
        hub = undo.enter_context(contextlib.closing(Hub(Path(folder))))
        for agent in busy_lab(hub, devices, leases):
            undo.callback(agent.close)
        for name in hub.states():
            wait_until(lambda n=name: len(hub.history(n)["leases"]) >= leases // devices, 600)
        tab = undo.enter_context(browser.new_context(base_url=hub.page)).new_page()
        tab.goto("/runs")
        tab.fill("#token", "vera")
        with tab.expect_navigation():
            tab.press("#token", "Enter")

        def load(path: str) -> float:
            tab.goto(path)
            return tab.evaluate(_LOAD)

        def history() -> float:
            started = time.perf_counter()
            hub.client().call("GET", "devices/board1/history")
            return 1000 * (time.perf_counter() - started)

        found = {"ms to show the lab, the first time": load("/?span=24h")}
        assert tab.locator(".devices tbody tr").count() == devices
        for name, work in {
            "ms to show it again": lambda: load("/?span=24h"),
            "ms of the browser's for an update": lambda: tab.evaluate(_UPDATE),
            "ms to show a search": lambda: load("/?span=24h&find=rack1+leased"),
            "ms to show a device": lambda: load("/devices/board1?span=24h"),
            "ms to fetch a device's history": history,
        }.items():
            found[name] = statistics.median(work() for _ in range(rounds))
        return found | {"MiB of history": Path(folder, "history.sqlite").stat().st_size / 2**20}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"devices": 200, "leases": 100_000, "rounds": 5}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args(argv)
    with chromium(loopback=True) as browser:
        small = measure(browser, args.devices // 10, args.leases // 10, args.rounds)
        large = measure(browser, args.devices, args.leases, args.rounds)
    print(f"{'':36}{'a tenth':>8}{'in full':>8}")
    for name, value in large.items():
        print(f"{name:36}{small[name]:8,.0f}{value:8,.0f}{value / small[name]:6.1f}×")


if __name__ == "__main__":
    main()
