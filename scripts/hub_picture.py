"""Redraws docs/hub.svg from the real page of a hub, filled with a made-up lab.

Run it from the repository's root: .venv/bin/python -m scripts.hub_picture [FOLDER]
With a folder, it also saves screenshots of each page there, at a desk's and a phone's width.
"""

import contextlib
import random
import sys
import tempfile
import time
from pathlib import Path

from scripts.report_picture import ROOT, picture_of
from tests.hub.hubs import Hub, a_run
from tests.hub.pretend import PretendAgent
from tests.reports.browser import chromium

HOUR = 3600
DEVICES = {
    # Its target, its pool, how busy it is, and the hours since it was last at work.
    "phone1": ("aarch64", "phones", 0.7, 0),
    "phone2": ("aarch64", "phones", 0.6, 0),
    "phone3": ("aarch64", "phones", 0.5, 0),
    "pi4": ("armv7", None, 0.3, 3),
    "power9": ("powerpc64le", None, 0.9, 0),
    "router": ("mips", None, 0.1, 0),
    "z15": ("s390x", None, 0.4, 5),
}


def fill(hub: Hub) -> list[PretendAgent]:
    rng, agents = random.Random(1), {}
    for name, (target, pool, busy, idle) in DEVICES.items():
        agents[name] = agent = PretendAgent(hub, name, target, pool, system="Linux 6.1")
        ago = 24 * HOUR
        while (ago := ago - (gap := rng.uniform(60, 900))) > idle * HOUR + 1000:
            if rng.random() < busy * (0.4 if 10 * HOUR < ago < 17 * HOUR else 1.2):
                failed = name == "pi4" and rng.random() < 0.2
                agent.lease(f"ci [job {9000 - int(ago / 90)}]", ago + gap, 0.9 * gap, failed)
    agents["phone1"].lease("ci [job 9002]", 140)
    agents["power9"].lease("ci [nightly]", 760)
    agents["power9"].wait("ci [job 9003]", 95)
    agents["power9"].wait("ci [job 9004]", 12)
    for name, state, kind, reason in (
        ("pi4", "QUARANTINED", "quarantined", "the health check failed"),
        ("z15", "DRAINING", "operated", "drained by admin: new disk"),
    ):
        agents[name].event(kind, DEVICES[name][3] * HOUR, action="drain", reason=reason)
        agents[name].found.state, agents[name].found.state_reason = state, reason
    agents["power9"].print(b"".join(b"[ %7.3f] eth0: link is up\n" % n for n in range(40)))
    for agent in agents.values():
        agent.flush()
    for name in [*DEVICES, "phone1", "phone2", "phone3", "power9"]:
        failed = 12 * (name == "phone3")
        run = a_run(verdict="fail" if failed else "pass", subject="kernels.c")
        run |= {"devices": [[name, 64689, failed]], "parts": [["k", name, "add", bool(failed)]]}
        hub.client("uma").call("POST", "runs", run)
    agents["router"].close()
    return list(agents.values())


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(Hub(Path(folder))) as hub,
        chromium(loopback=True) as browser,
    ):
        agents = fill(hub)
        time.sleep(1)
        tab = browser.new_page(viewport={"width": 1180, "height": 700}, base_url=hub.page)
        tab.goto("/?span=24h")
        tab.fill("#token", "olga")
        tab.press("#token", "Enter")
        tab.wait_for_selector("#legend")
        (ROOT / "docs/hub.svg").write_text(picture_of(tab, "#legend", "#f6f8fa"), encoding="utf-8")
        for shots in map(Path, sys.argv[1:]):
            for width, scheme in ((1280, "light"), (375, "dark")):
                tab.set_viewport_size({"width": width, "height": 700})
                tab.emulate_media(color_scheme=scheme)
                for number, path in enumerate(("/", "/devices/power9", "/runs", "/runs/3")):
                    tab.goto(f"{path}?span=24h")
                    tab.screenshot(path=shots / f"{width}-{number}.png", full_page=True)
        for agent in agents:
            agent.close()


if __name__ == "__main__":
    main()
