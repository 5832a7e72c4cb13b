"""The page, in a real Chromium."""

import contextlib
import re
import socket

import pytest
from playwright.sync_api import expect

import crossrig
from tests.hub.hubs import a_run
from tests.hub.pretend import PretendAgent
from tests.reports.browser import chromium
from tests.support import wait_until

pytestmark = pytest.mark.slow
expect.set_options(timeout=60_000)

HOSTILE = "\"'><img src=x onerror=alert(1)></pre><script>alert(2)</script>" + "W" * 90


@pytest.fixture(scope="module")
def browser():
    with chromium(loopback=True) as started:
        yield started


@pytest.fixture
def open_page(browser, shared_hub):
    """Signs in by keyboard. No page may ask for anything from outside, or raise an error."""
    trouble = []

    def visit(path, user, width=1280):
        page = contexts.enter_context(
            browser.new_context(viewport={"width": width, "height": 800}, base_url=shared_hub.page)
        ).new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("request", lambda r: r.url.startswith(shared_hub.page) or trouble.append(r.url))
        page.on("console", lambda m: "Security Policy" in m.text and trouble.append(m.text))
        assert page.goto(path).status == 401
        expect(page.get_by_label("Your token")).to_be_focused()
        page.keyboard.insert_text(user)
        page.keyboard.press("Enter")
        expect(page.get_by_role("button", name="Sign out")).to_be_visible()
        return page

    visit.trouble = trouble
    with contextlib.ExitStack() as contexts:
        yield visit
    assert trouble == []


def tab_to(page, control):
    for _ in range(40):
        page.keyboard.press("Tab")
        if control.evaluate("control => control === document.activeElement"):
            return
    pytest.fail("the keyboard does not reach it")


def test_an_operator_watches_revokes_drains_and_restores_by_keyboard(open_page, shared_hub):
    page = open_page("/", "olga")
    page.on("dialog", lambda dialog: dialog.accept())
    row, link = page.locator("#device-board"), page.get_by_role("link", name="board", exact=True)
    expect(row).to_contain_text("free")
    tab_to(page, link)
    with crossrig.Lab.open(shared_hub.lab()) as lab:
        held = lab.lease("board")
        expect(row).to_contain_text("(pid ")
        expect(row.locator(".state")).to_have_text("leased")
        expect(link).to_be_focused()
        page.keyboard.press("Enter")

        tab_to(page, page.get_by_label("Reason"))
        page.keyboard.insert_text("new fan")
        before = page.locator("#claims").inner_text()
        expect(page.locator("#claims")).not_to_have_text(before, use_inner_text=True)
        tab_to(page, page.get_by_role("button", name="Revoke"))
        with page.expect_navigation():
            page.keyboard.press("Enter")
        with pytest.raises(crossrig.DeviceLost, match=r"by olga \[on the hub]: new fan"):
            held.put(b"late")
    for button, state in (("Drain", "drained"), ("Restore", "free")):
        tab_to(page, page.get_by_role("button", name=button))
        with page.expect_navigation():
            page.keyboard.press("Enter")
        expect(page.locator("#title .pill")).to_have_text(state)
    expect(page.locator("#outages")).to_contain_text("by olga")
    expect(page.locator("#leases")).to_contain_text("new fan")


def test_users_text_stays_text_and_every_page_fits_a_phone(open_page, shared_hub):
    name = "p" * 100
    odd = {"system": HOSTILE, "cpu": HOSTILE, "warnings": [HOSTILE], "state_reason": HOSTILE}
    with (
        contextlib.closing(PretendAgent(shared_hub, name, pool="p1", state="DRAINING", **odd)) as a,
        contextlib.closing(PretendAgent(shared_hub, "twin", pool="p1")),
    ):
        a.print(b"\x1b[1;31m" + HOSTILE.encode() + b"\r\n\xff\x07Kernel panic\r\n")
        a.lease(HOSTILE, 60, 30, failed=True)
        a.lease(HOSTILE, 20)
        a.wait(HOSTILE, 5)
        a.flush()
        report = "<h1>Report</h1><script>document.body.textContent = 'it ran'</script>"
        run = a_run(
            **dict.fromkeys(("subject", "command", "commit"), HOSTILE),
            devices=[[name, 1, 1], [HOSTILE, 2, 0]],
            parts=[["key", name, HOSTILE, True], ["key", "twin", HOSTILE, False]],
            reports={"html": report},
        )
        number = shared_hub.client().call("POST", "runs", run)["id"]
        wait_until(lambda: shared_hub.history(name)["outages"])
        page = open_page("/", "vera", width=360)
        page.on("dialog", lambda dialog: open_page.trouble.append(dialog.message))
        expect(page.locator(f"#device-{name}")).to_contain_text("fails alone")
        expect(page.locator(f"#device-{name}")).to_contain_text("50% of 2 leases")
        expect(page.locator("#device-twin")).not_to_contain_text("fails alone")
        for path in ("/", "/runs", f"/runs/{number}", f"/devices/{name}"):
            page.goto(path)
            assert HOSTILE in page.locator("main").text_content(), path
            assert page.locator("main img, main script").count() == 0, path
            assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
        assert page.locator("pre").text_content() == f"{HOSTILE}\n\ufffd\\x07Kernel panic\n"
        assert page.locator("main button").count() == 0  # A viewer is offered no action.

    page.goto(f"/runs/{number}")
    page.get_by_role("link", name="Open the report").click()
    expect(page.locator("body")).to_have_text("Report")
    assert page.evaluate("window.origin") == "null"


def test_a_restart_keeps_the_page_and_a_stale_revoke_ends_nobodys_lease(open_page, shared_hub):
    with contextlib.closing(PretendAgent(shared_hub, "again", has_console=True)) as first:
        first.print(b"before the restart\n")
        first.lease("ann", 5)
        first.flush()
        stale, live = (open_page("/devices/again", "olga") for _ in range(2))
        expect(stale.get_by_role("button", name="Revoke #1")).to_be_visible()
        stale.get_by_role("button", name="Live").click()
        first.stop()
    expect(live.locator("#title .pill")).to_have_text("stopped")
    with contextlib.closing(PretendAgent(shared_hub, "again", agent_id="2", slots=2)) as second:
        second.lease("bob", 1)
        second.flush()
        expect(live.locator("#title .pill")).to_have_text(["leased", "1 of 2 slots"])
        expect(live.locator("#console")).to_contain_text("before the restart")
        expect(live.locator("#outages")).to_contain_text("None.")
        stale.on("dialog", lambda dialog: dialog.accept())
        stale.get_by_role("button", name="Revoke #1").click()
        expect(stale.get_by_role("alert")).to_contain_text("Nothing was revoked")


def test_use_search_and_the_span_on_the_overview(open_page, shared_hub):
    with contextlib.closing(PretendAgent(shared_hub, "new", features=["dotprod"])) as new:
        new.lease("ann", 1200, 600)
        new.wait("the-waiter", 5)
        new.flush()
        wait_until(lambda: shared_hub.history("new")["leases"])
        page = open_page("/", "vera")
        for span in ("1h", "24h", "7d"):
            page.get_by_role("link", name=f"{span}:").click()
            expect(page.locator("#device-new .use")).to_have_text(
                re.compile(r"^(4\d|50)% of 2\d min")
            )
        for words in ("the-waiter", "little-endian dotprod"):
            page.get_by_label("Find devices").fill(words)
            page.keyboard.press("Enter")
            expect(page.locator("#devices tbody th a")).to_have_text(["new"])
        page.get_by_role("link", name="new", exact=True).click()
        expect(page.locator("#use h2")).to_have_text("Last 7 days")


def test_a_panic_stays_with_its_outage_and_a_drain_shows_in_quarantine(
    open_page, shared_hub, tmp_path
):
    (fault := tmp_path / "fault").touch()
    with socket.create_server(("127.0.0.1", 0)) as port:
        flags = f"--console=socket://127.0.0.1:{port.getsockname()[1]}", "--health-every=0.1"
        shared_hub.add_agent("sick", *flags, f"--health-command=test -e {fault}")
        with port.accept()[0] as console:
            console.sendall(b"Kernel panic - not syncing\n" + b"booting\n" * 10_000)
            fault.unlink()
            page = open_page("/devices/sick", "olga")
            expect(page.locator("#cut")).to_contain_text("Earlier output is cut")
            expect(page.locator("#log")).not_to_contain_text("Kernel panic")
            page.get_by_text("The console's last lines").click()
            expect(page.locator("#outages pre")).to_contain_text("Kernel panic - not syncing")
            expect(page.locator("#warning-1")).to_contain_text("has not recovered yet")

            page.get_by_role("button", name="Live").click()
            page.wait_for_load_state("networkidle")
            page.context.clear_cookies(name=re.compile("session"))
            page.get_by_role("button", name="Drain").click()
            expect(page.get_by_role("alert")).to_contain_text("nothing was done to sick")
            page.get_by_label("Your token").fill("olga")
            page.keyboard.press("Enter")

            page.get_by_label("Reason").fill("new fan")
            page.keyboard.press("Enter")
            expect(page.locator("#title .pill")).to_have_text(["quarantined", "drained"])
            expect(page.locator("#title")).to_contain_text("new fan")
            expect(page.locator("#warning-1")).to_contain_text("recovery has stopped")


@pytest.mark.exhaustive
def test_the_page_says_when_it_is_out_of_date(open_page, shared_hub):
    page = open_page("/", "vera")
    shared_hub.kill()
    expect(page.get_by_role("status")).to_contain_text("The hub does not answer")
    shared_hub.start()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
