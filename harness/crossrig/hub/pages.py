"""The routes for browsers.

Pages are whole HTML, and work with no script. static/hub.js keeps one live by fetching it again. A
form must carry Tornado's token, and come from this origin by the browser's own word. A report is a
user's HTML, so it is served into a sandbox with no script, no origin and nothing to load.
"""

import base64
import re
import time
from collections import Counter
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

from markupsafe import Markup

from crossrig.hub.devices import HubDevice, NotFound
from crossrig.hub.handler import NAME, NUMBER, Handler, HttpRefusal
from crossrig.hub.keys import SESSION_SECONDS
from crossrig.hub.queries import SHOWN_TESTS, Usage
from crossrig.hub.runs import REPLAY_NAME
from crossrig.hub.views import SPANS, DeviceView, device_url
from crossrig_rpc.access import Role, User

SHOWN_DEVICES = 500
_SHOWN_ROWS = 15
_SHOWN_RUNS = 50
_YEAR = 365 * 86400
_REPORT_POLICY = (
    "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'"
)
_STATIC = {"hub.css": "text/css", "hub.js": "text/javascript", "icon.svg": "image/svg+xml"}


class _Page(Handler):
    @property
    def cookie_name(self) -> str:
        name: str = self.settings["session_cookie"]
        return name

    @property
    def session(self) -> str:
        return self.get_cookie(self.cookie_name) or ""

    def identify(self) -> User:
        if user := self.hub.keys.signed_in(self.session):
            return user
        raise HttpRefusal(401, "")

    def check_xsrf_cookie(self) -> None:
        """Cookies are shared by a host's ports, so the token alone would trust its other sites."""
        headers = self.request.headers
        if site := headers.get("Sec-Fetch-Site"):
            own = site == "same-origin"
        else:  # Browsers send that only over TLS and to loopback.
            origin = headers.get("Origin")
            own = origin is None or urlsplit(origin).netloc.lower() == self.request.host.lower()
        if not own:
            raise HttpRefusal(403, "the form came from another site")
        super().check_xsrf_cookie()

    def show(self, template: str, **values: Any) -> None:
        user = getattr(self, "user", None)
        problems = [self.hub.storage.problem]
        if user and user.role >= Role.OPERATE and (problem := self.hub.keys.access.problem):
            problems.append(f"the last good access file is still in force: {problem}")
        page = self.settings["templates"].get_template(template)
        self.finish(
            page.render(
                user=user,
                problems=[each for each in problems if each and user],
                form_token=Markup(self.xsrf_form_html()),
                link=self._link,
                **values,
            )
        )

    def explain(self, status: int, message: str) -> None:
        if status == 401:
            back = self.request.uri if self.request.method == "GET" else "/"
            self.show("sign_in.html", error=message, back=self.get_body_argument("back", back))
        else:
            self.show("error.html", status=status, message=message)

    async def views(self, devices: list[HubDevice]) -> tuple[str, list[DeviceView]]:
        """The span of time that is chosen, and the devices with what they did in it."""
        everyone = self.hub.devices.by_name.values()
        cookie = self.settings["span_cookie"]
        if (span := self.get_argument("span", "")) in SPANS:
            self.set_cookie(cookie, span, max_age=_YEAR, **self.settings["xsrf_cookie_kwargs"])
        elif (span := self.get_cookie(cookie) or "") not in SPANS:
            age = time.time() - min((device.joined for device in everyone), default=time.time())
            span = next((name for name in ("15m", "1h") if age < SPANS[name]), "24h")
        storage, now = self.hub.storage, time.time()
        pools = {each.name: each.entry.pool.lower() for each in everyone if each.entry.pool}
        now, usage = await storage.read_shared(
            span, lambda: (now, storage.queries.usage(now - SPANS[span], now))
        )
        suspects = await storage.read_shared("pools", lambda: storage.queries.suspects(pools, now))
        return span, [
            DeviceView(
                d, usage.get(d.name) or Usage(), suspects.get(d.name), now - SPANS[span], now
            )
            for d in devices
        ]

    def _link(self, **changes: str) -> str:
        """This page's address, with some of its options changed."""
        options = {key: self.get_query_argument(key, "") for key in ("show", "find", "span")}
        return "?" + urlencode({key: value for key, value in (options | changes).items() if value})


class Overview(_Page):
    role = Role.VIEW

    async def get(self) -> None:
        def order(device: HubDevice) -> list[object]:
            """With board9 before board10."""
            pieces = re.split("([0-9]+)", device.name.lower())
            return [int(piece) if at % 2 else piece for at, piece in enumerate(pieces)]

        span, every = await self.views(sorted(self.hub.devices.by_name.values(), key=order))
        show, find = self.get_argument("show", ""), self.get_argument("find", "")[:200]
        chosen = [view for view in every if show in view.groups and view.matches(find)]
        self.show(
            "overview.html",
            span=span,
            show=show,
            find=find,
            counts=Counter(group for view in every for group in view.groups),
            views=chosen[:SHOWN_DEVICES],
            more=max(len(chosen) - SHOWN_DEVICES, 0),
        )


class DevicePage(_Page):
    role = Role.VIEW

    async def get(self, name: str) -> None:
        device, storage = self.hub.devices.find(name), self.hub.storage
        span, (view,) = await self.views([device])
        self.show(
            "device.html",
            span=span,
            view=view,
            operator=self.user.role >= Role.OPERATE,
            leases=await storage.read(storage.queries.leases, name, _SHOWN_ROWS),
            outages=await storage.read(storage.queries.outages, name, _SHOWN_ROWS),
            runs=await storage.read(storage.queries.runs_of, name, _SHOWN_ROWS),
        )


class OperatePage(_Page):
    async def post(self, name: str) -> None:
        lease = self.number("revoke", 0)
        action = "revoke" if lease else self.get_body_argument("action", "")
        reason = self.get_body_argument("reason", "")
        agent_id = self.get_body_argument(f"agent-of-{lease}", "unknown") if lease else ""
        await self.hub.devices.operate(name, action, self.user, reason, lease, agent_id)
        self.redirect("/" if action == "retire" else device_url(name), status=303)

    def explain(self, status: int, message: str) -> None:
        if status != 401:
            super().explain(status, message)
            return
        name = self.path_args[0]
        error = f"Your sign-in had ended, so nothing was done to {name}. Sign in, and do it again."
        self.show("sign_in.html", error=error, back=device_url(name))


class RunList(_Page):
    role = Role.VIEW

    async def get(self) -> None:
        storage, before = self.hub.storage, self.number("before", 10**15)
        runs = await storage.read(storage.queries.runs, before, _SHOWN_RUNS + 1)
        self.show("runs.html", runs=runs[:_SHOWN_RUNS], older=len(runs) > _SHOWN_RUNS)


class RunPage(_Page):
    role = Role.VIEW

    async def get(self, number: str) -> None:
        if not (run := await self.hub.storage.read(self.hub.storage.queries.run, int(number))):
            raise NotFound(f"there is no run {number}. The oldest go when the history is full.")
        self.show("run.html", run=run, known=self.hub.devices.by_name)


class Report(_Page):
    role = Role.VIEW

    async def get(self, number: str, form: str) -> None:
        storage = self.hub.storage
        if (data := await storage.read(storage.queries.report, int(number), form)) is None:
            raise NotFound(f"run {number} has no report. The oldest go when the history is full.")
        self.set_header("Content-Security-Policy", _REPORT_POLICY)
        if form != "html":
            self.set_header("Content-Type", "application/json")
            self.set_header("Content-Disposition", f'attachment; filename="run-{number}.json"')
        self.finish(data)


class ReplayPage(_Page):
    role = Role.VIEW

    async def get(self, number: str, name: str) -> None:
        storage = self.hub.storage
        data = await storage.read(storage.queries.report, int(number), f"replay/{name}")
        if data is None:
            raise NotFound(f"run {number} has no such replay")
        try:
            data = base64.b64decode(data) if name.endswith(".zip") else data
        except ValueError:
            raise NotFound(f"that replay of run {number} was sent damaged") from None
        self.set_header("Content-Type", "application/octet-stream")
        self.set_header("Content-Disposition", f'attachment; filename="{name}"')
        self.finish(data)


class TestList(_Page):
    role = Role.VIEW

    async def get(self) -> None:
        storage, find = self.hub.storage, self.get_argument("find", "")[:200]
        if find:
            found = await storage.read(storage.queries.tests, find)
        else:
            found = await storage.read_shared("tests", lambda: storage.queries.tests(""))
        more = len(found) > SHOWN_TESTS
        self.show("tests.html", find=find, histories=found[:SHOWN_TESTS], more=more)


class TestPage(_Page):
    role = Role.VIEW

    async def get(self) -> None:
        storage = self.hub.storage
        project, name = (self.get_argument(key, "", strip=False) for key in ("project", "name"))
        if not (found := await storage.read(storage.queries.test, project, name)):
            raise NotFound("there is no such test. The oldest runs go when the history is full.")
        found.sort(key=lambda history: history.device)
        self.show("test.html", project=project, name=name, histories=found)


class SignIn(_Page):
    role = None

    def post(self) -> None:
        keys = self.hub.keys
        if not (user := keys.access.users.with_token(self.get_body_argument("token", ""))):
            raise HttpRefusal(401, "That token is not in the hub's access file.")
        keys.sign_out(self.session)
        lasting = {"max_age": SESSION_SECONDS, **self.settings["xsrf_cookie_kwargs"]}
        self.set_cookie(self.cookie_name, keys.sign_in(user), **lasting)
        # Only to a path of this site. Quoting leaves no backslash for a browser to read as a slash.
        back = quote(self.get_body_argument("back", "/")[:2000], safe="/?=&%+")
        self.redirect(back if re.match("/(?!/|sign-)", back) else "/", status=303)

    def get(self) -> None:
        self.show("sign_in.html", error="", back="/")


class SignOut(_Page):
    role = None

    def post(self) -> None:
        self.hub.keys.sign_out(self.session)
        self.clear_cookie(self.cookie_name)
        self.redirect("/sign-in", status=303)


class Static(_Page):
    role = None

    def get(self, name: str) -> None:
        if name not in _STATIC:
            raise NotFound("there is no such file")
        self.set_header("Content-Type", f"{_STATIC[name]}; charset=utf-8")
        self.finish((Path(__file__).with_name("static") / name).read_bytes())


class UnknownPage(_Page):
    role = Role.VIEW

    def prepare(self) -> None:
        super().prepare()
        raise NotFound("there is no such page")


ROUTES: list[tuple[str, type[Handler]]] = [
    ("/", Overview),
    (f"/devices/{NAME}", DevicePage),
    (f"/devices/{NAME}/operate", OperatePage),
    ("/runs", RunList),
    (f"/runs/{NUMBER}", RunPage),
    (rf"/runs/{NUMBER}/report\.(html|json)", Report),
    (f"/runs/{NUMBER}/replays/({REPLAY_NAME})", ReplayPage),
    ("/tests", TestList),
    ("/tests/history", TestPage),
    ("/sign-in", SignIn),
    ("/sign-out", SignOut),
    ("/static/([^/]+)", Static),
    (".*", UnknownPage),
]
