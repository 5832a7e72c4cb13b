"""Agents that run on their own, as in a shared lab, and the etcd that they register in."""

import json
import signal
import subprocess
import sys
import urllib.request

from crossrig_rpc.agent.arguments import READY
from crossrig_rpc.client import Endpoint
from crossrig_rpc.client.connection import Connection
from tests.support import free_port, wait_until

TOKEN = "a-token-for-tests"


class Agent:
    """A real `crossrig agent` process. It keeps its address and its folder when restarted."""

    def __init__(self, folder, *flags, listen="127.0.0.1:0", prefix=(), env=None, in_cache=False):
        folder.mkdir(parents=True, exist_ok=True)
        self.state = folder / "state"
        self.token_file = folder / "token"
        self.token_file.write_text(TOKEN)
        self.log_file = folder / "log"
        self.address = listen
        self._argv = [*prefix, sys.executable, "-m", "crossrig_rpc.agent", *map(str, flags)]
        self._argv += ["--token-file", self.token_file]
        self._argv += [] if in_cache else ["--state-dir", self.state]
        self._argv += ["--log-file", self.log_file]
        self._env = env
        self.start()

    def start(self):
        self.process = subprocess.Popen(
            [*self._argv, *(["--listen", self.address] if self.address else [])],
            stdout=subprocess.PIPE,
            text=True,
            env=self._env,
        )
        with self.process.stdout as output:
            line = output.readline()
        assert line.startswith(READY), f"the agent ended with status {self.process.wait()}"
        self.address = line.removeprefix(READY).strip()

    def entry(self, **more):
        """Its keys in a lab file."""
        return {"address": self.address, "token_file": str(self.token_file), **more}

    def describe(self):
        connection = Connection("test", Endpoint(self.address, TOKEN))
        try:
            return connection.describe()
        finally:
            connection.close()

    def events(self, name):
        lines = self.log_file.read_text().splitlines(keepends=True)
        records = [json.loads(line) for line in lines if line.endswith("\n")]
        return [record for record in records if record["event"] == name]

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGCONT)
            self.process.terminate()
        try:
            return self.process.wait(60)
        finally:
            self.kill()


class Etcd:
    """A real etcd on loopback. It keeps its ports and its data when restarted."""

    def __init__(self, folder, *flags, tls=None):
        self.address = f"127.0.0.1:{free_port()}"
        self.url = f"{'https' if tls else 'http'}://{self.address}"
        self._tls, self._log = tls, folder / "etcd.log"
        peer = f"http://127.0.0.1:{free_port()}"
        self._argv = ["etcd", "--data-dir", folder / "etcd", *flags]
        self._argv += ["--listen-client-urls", self.url, "--advertise-client-urls", self.url]
        self._argv += ["--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer]
        self._argv += ["--initial-cluster", f"default={peer}"]
        self._argv += ["--heartbeat-interval", "20", "--election-timeout", "200"]
        self.start()

    def start(self):
        with self._log.open("ab") as log:
            self.process = subprocess.Popen(self._argv, stdout=log, stderr=log)
        wait_until(self._healthy)

    def _healthy(self):
        assert self.process.poll() is None, self._log.read_text()[-2000:]
        try:
            return fetch(f"{self.url}/health", self._tls)
        except OSError:
            return False

    def kill(self):
        self.process.kill()
        self.process.wait()


def fetch(url, tls=None):
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls)
    )
    with opener.open(url, timeout=30) as response:
        return response.read().decode()
