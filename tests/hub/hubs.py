"""A real hub process, and agents that dial it."""

import http.client
import http.cookies
import json
import re
import subprocess
import sys
from urllib.parse import urlencode

from crossrig.hub import READY
from crossrig.hub.runs import ReportedRun
from crossrig_rpc.addresses import split_address
from crossrig_rpc.hub.client import HubClient
from crossrig_rpc.hub.url import parse_hub_url
from tests.access.users import write_access
from tests.agents import TOKEN, Agent

USERS = {"vera": "view", "uma": "use", "olga": "operate"}
"""A user's token is their name."""


class Hub:
    """It keeps its address and its folder when restarted."""

    def __init__(self, folder, *flags, listen="127.0.0.1:0", prefix=(), ca=None):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.address, self._ca = folder, listen, ca
        self.access = write_access(folder / "access.toml", **USERS)
        self.log = folder / "log"
        for name in (*USERS, "agents"):
            (folder / f"{name}.token").write_text(name)
        (folder / "devices.token").write_text(TOKEN)
        self._argv = [*prefix, sys.executable, "-m", "crossrig", "hub", "--state-dir", folder]
        self._argv += map(str, flags)
        self._agents = []
        self.start()

    def start(self):
        with self.log.open("ab") as log:
            argv = [*self._argv, "--listen", self.address]
            self.process = subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=log, text=True)
        with self.process.stdout as output:
            line = output.readline()
        assert line.startswith(READY), self.log.read_text()
        self.page = line.removeprefix(READY).strip()
        self.address = self.page.partition("//")[2]

    def url(self, user):
        ca = f"&ca={self._ca}" if self._ca else ""
        return f"hub://{self.address}?hub_token_file={self.folder}/{user}.token{ca}"

    def lab(self, user="uma"):
        return f"{self.url(user)}&token_file={self.folder}/devices.token"

    def client(self, user="olga"):
        return HubClient(parse_hub_url(self.url(user)).read_files())

    def add_agent(self, name, *flags, **options):
        flags = "--connect", self.url("agents"), "--name", name, *flags
        self._agents.append(Agent(self.folder / f"{name}-{len(self._agents)}", *flags, **options))
        return self._agents[-1]

    def states(self):
        listed = self.client().call("GET", "devices")["devices"]
        return {device["name"]: device["state"] for device in listed}

    def history(self, name):
        return self.client().call("GET", f"devices/{name}/history?limit=100000")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def close(self):
        for agent in self._agents:
            agent.kill()
        self.process.terminate()
        try:
            self.process.wait(60)
        finally:
            self.kill()
        assert "Traceback" not in self.log.read_text(), self.log.read_text()


class Visitor:
    """Plain HTTP, with a browser's cookies and forms."""

    def __init__(self, hub, user=None):
        self._address, self.cookies, self.form_token = split_address(hub.address), {}, ""
        self.ask("GET", "/sign-in")
        if user:
            assert self.post("/sign-in", token=user).status == 303

    def ask(self, method, path, body=None, headers=()):
        cookie = "; ".join(f"{name}={value}" for name, value in self.cookies.items())
        connection = http.client.HTTPConnection(*self._address, timeout=60)
        try:
            connection.request(method, path, body, {"Cookie": cookie, **dict(headers)})
            reply = connection.getresponse()
            reply.text = reply.read().decode()
        finally:
            connection.close()
        for header in reply.headers.get_all("Set-Cookie", ()):
            self.cookies |= {k: v.value for k, v in http.cookies.SimpleCookie(header).items()}
        if found := re.search('name="_xsrf" value="(.*?)"', reply.text):
            self.form_token = found[1]
        return reply

    def post(self, path, headers=(), **fields):
        kind = {"Content-Type": "application/x-www-form-urlencoded", **dict(headers)}
        return self.ask("POST", path, urlencode({"_xsrf": self.form_token, **fields}), kind)


def a_run(**changes):
    """As JSON, the way that `check --send` sends one."""
    run = ReportedRun(
        "pass", 1.5, "mine.c", "crossrig check", "", [], [], {"html": "<p>hi", "json": "{}"}
    )
    return json.loads(json.dumps(run.to_json() | changes))
