"""Every route, with each role and with none; forged requests; and bad input."""

import json
import re

import pytest

from crossrig.hub import api, pages
from crossrig_devices.errors import DeviceUnavailable
from crossrig_rpc.hub import MAX_RUN_BYTES, UPGRADE
from tests.access.users import write_access
from tests.hub.hubs import USERS, Visitor, a_run
from tests.support import wait_until

CALLERS = [None, "stranger", "agents", *USERS]
ANYBODY, VIEWERS, USERS_UP = set(CALLERS), set(USERS), {"uma", "olga"}
DEVICE = "/api/v1/devices/board"
# Who may call each route, and the status that they get. Written out, not read from the code.
API = {
    ("GET", "/api/v1/user"): (VIEWERS, 200),
    ("GET", "/api/v1/devices"): (VIEWERS, 200),
    ("GET", "/api/v1/tests"): (VIEWERS, 200),
    ("GET", f"{DEVICE}/history"): (VIEWERS, 200),
    ("GET", f"{DEVICE}/relay"): (VIEWERS, 101),
    ("POST", "/api/v1/runs"): (USERS_UP, 200),
    ("POST", f"{DEVICE}/operate"): ({"olga"}, 200),
    ("GET", f"{DEVICE}/link"): ({"agents"}, 101),
    ("GET", f"{DEVICE}/tunnels/unasked"): ({"agents"}, 404),
    ("GET", "/api/v2/devices"): (VIEWERS, 404),
}
PAGES = {
    ("GET", "/"): (VIEWERS, 200),
    ("GET", "/devices/board"): (VIEWERS, 200),
    ("POST", "/devices/board/operate"): ({"olga"}, 303),
    ("GET", "/runs"): (VIEWERS, 200),
    ("GET", "/runs/1"): (VIEWERS, 200),
    ("GET", "/runs/1/report.html"): (VIEWERS, 200),
    ("GET", "/runs/1/report.json"): (VIEWERS, 200),
    ("GET", "/runs/1/replays/none.json"): (VIEWERS, 404),
    ("GET", "/tests"): (VIEWERS, 200),
    ("GET", "/tests/history"): (VIEWERS, 404),
    ("GET", "/nowhere"): (VIEWERS, 404),
    ("GET", "/static/hub.css"): (ANYBODY, 200),
    ("GET", "/sign-in"): (ANYBODY, 200),
    ("POST", "/sign-out"): (ANYBODY, 303),
}


def call(hub, user, method, path, body=None, visitor=None):
    headers = {"Upgrade": UPGRADE} | ({"Authorization": f"Bearer {user}"} if user else {})
    if method == "POST" and body is None:
        body = json.dumps(a_run(action="restore"))
    return (visitor or Visitor(hub)).ask(method, path, body, headers)


def test_the_tables_here_have_every_route():
    routes = [*api.ROUTES, *pages.ROUTES]
    reached = {next(r for r in routes if re.fullmatch(r[0], path)) for _, path in API | PAGES}
    assert reached == set(routes)


@pytest.mark.parametrize("stack", ["grpcio", "grpclib"])
def test_each_route_with_each_role_and_with_none(shared_hub, stack):
    agent = shared_hub.add_agent(stack, "--stack", stack)
    wrong = []
    for (method, path), (allowed, status) in (API | PAGES).items():
        asked = path.replace("board", stack)
        for user in CALLERS:
            if (method, path) in API:
                got = call(shared_hub, user, method, asked)
                refusal = 403 if user in USERS and allowed <= VIEWERS else 401
            else:
                visitor = Visitor(shared_hub)
                if user:
                    signed_in = visitor.post("/sign-in", token=user).status
                    assert signed_in == (303 if user in USERS else 401)
                post = method == "POST"
                got = visitor.post(asked, action="restore") if post else visitor.ask("GET", asked)
                refusal = 403 if user in USERS else 401
            if got.status != (status if user in allowed else refusal):
                wrong.append((method, path, user, got.status))
    assert wrong == []
    assert [event["user"] for event in agent.events("operated")] == ["olga", "olga"]


def test_a_session_opens_no_api_route_and_a_token_no_page(shared_hub):
    visitor = Visitor(shared_hub, "olga")
    assert {call(shared_hub, None, *route, visitor=visitor).status for route in API} == {401}
    assert call(shared_hub, "olga", "GET", "/").status == 401


@pytest.mark.parametrize(
    ("headers", "fields"),
    [
        ({}, {"_xsrf": ""}),
        ({}, {"_xsrf": "2|00000000|" + "0" * 32 + "|1"}),
        ({"Sec-Fetch-Site": "cross-site"}, {}),
        ({"Sec-Fetch-Site": "same-site"}, {}),
        ({"Origin": "http://127.0.0.1:1"}, {}),
        ({"Origin": "null"}, {}),
    ],
)
def test_a_forged_form_does_nothing(shared_hub, headers, fields):
    visitor = Visitor(shared_hub, "olga")
    for path in ("/devices/board/operate", "/sign-out", "/sign-in"):
        assert visitor.post(path, headers, action="drain", token="vera", **fields).status == 403
    assert visitor.ask("GET", "/devices/board/operate?action=drain").status == 405
    assert shared_hub.board.events("operated") == []
    assert "olga" in visitor.ask("GET", "/").text


@pytest.mark.parametrize(
    ("back", "to"),
    [
        ("/runs?before=3", "/runs?before=3"),
        ("//elsewhere.example", "/"),
        ("https://elsewhere.example", "/"),
        ("/\\elsewhere.example", "/%5Celsewhere.example"),
        ("/\t/elsewhere.example", "/%09/elsewhere.example"),
    ],
)
def test_signing_in_leads_only_to_this_site(shared_hub, back, to):
    reply = Visitor(shared_hub).post("/sign-in", token="vera", back=back)
    assert reply.headers["Location"] == to
    assert "HttpOnly" in reply.headers["Set-Cookie"]


def test_a_cookie_is_dead_after_signing_out(shared_hub):
    visitor = Visitor(shared_hub, "olga")
    cookies = dict(visitor.cookies)
    visitor.post("/sign-out")
    visitor.cookies = cookies
    assert visitor.ask("GET", "/").status == 401


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("runs", "[" * 50_000, 400, "JSON object"),
        ("runs", "{}", 400, "version 1"),
        ("runs", a_run(version=2), 400, "Upgrade"),
        ("runs", a_run(verdict="great"), 400, "verdict"),
        ("runs", a_run(seconds=float("nan")), 400, "seconds"),
        ("runs", a_run(devices=[["board", -1, 0]]), 400, "devices[0][1]"),
        ("runs", a_run(parts=[["key"]]), 400, "cannot be read"),
        ("runs", a_run(reports={"html": 1}), 400, "str"),
        ("runs", a_run(subject="\ud800\0", later="ignored"), 200, "id"),
        ("devices/board/operate", {"action": "format"}, 400, "the actions are"),
        ("devices/board/operate", {"action": "revoke", "lease": 99}, 400, "number 99"),
        ("devices/board/operate", {"action": "revoke", "lease": 2**70}, 400, "whole number"),
        ("devices/board/operate", {"action": "retire"}, 400, "not missing"),
        ("devices/baord/operate", {"action": "drain"}, 404, "Did you mean 'board'"),
        ("devices/%ff/operate", {"action": "drain"}, 400, "bad request"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_is_named(shared_hub, path, body, status, words):
    body = body if isinstance(body, str) else json.dumps(body)
    reply = call(shared_hub, "olga", "POST", f"/api/v1/{path}", body)
    assert (reply.status, words in reply.text) == (status, True), reply.text


def test_a_large_run_is_taken_and_a_huge_one_refused_unread(shared_hub):
    number = shared_hub.client().call("POST", "runs", a_run(reports={"html": "x" * 10**6}))["id"]
    assert Visitor(shared_hub, "vera").ask("GET", f"/runs/{number}/report.html").text == "x" * 10**6
    headers = {"Authorization": "Bearer uma", "Content-Length": str(MAX_RUN_BYTES + 1)}
    assert Visitor(shared_hub).ask("POST", "/api/v1/runs", headers=headers).status == 413


@pytest.mark.parametrize("line", [b"\xff", b"[]", b'{"entry": 1}', b"[" * 100_000], ids=len)
def test_a_link_that_talks_nonsense_is_refused_and_displaces_nobody(shared_hub, line):
    with shared_hub.client("agents").upgrade("devices/board/link") as link:
        link.sendall(line + b"\n")
        assert json.loads(link.makefile().readline())["type"] == "refused"
    assert shared_hub.states()["board"] == "free"


def test_a_change_of_the_access_file_takes_effect_at_once(shared_hub):
    write_access(shared_hub.access, **USERS, tom="operate", rita="use")
    (shared_hub.folder / "rita.token").write_text("rita")
    wait_until(lambda: call(shared_hub, "tom", "GET", "/api/v1/user").status == 200)
    tom, rita = Visitor(shared_hub, "tom"), Visitor(shared_hub, "rita")
    with shared_hub.client("rita").upgrade("devices/board/relay") as relayed:
        write_access(shared_hub.access, **USERS, tom="view")
        while relayed.recv(4096):  # Until the hub cuts it.
            pass
    assert rita.ask("GET", "/").status == 401
    assert tom.post("/devices/board/operate", action="drain").status == 403
    with pytest.raises(DeviceUnavailable, match="refused us"):
        shared_hub.client("rita").entries()

    shared_hub.access.write_text("version = ")
    olga = Visitor(shared_hub, "olga")
    wait_until(lambda: "still in force" in olga.ask("GET", "/").text)
    assert "still in force" not in tom.ask("GET", "/").text
    write_access(shared_hub.access, **USERS)
