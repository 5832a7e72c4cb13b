"""Leases from many clients while agents, clients and etcd are killed, frozen and restarted.

    python -m benchmarks.lab_chaos [--hub]

With --hub, every second agent dials a hub and is reached only through it. The hub is killed too.

Exits 1 if a device had two holders, if a lease outlived its holder's use of it, or if --limit
seconds were not enough for all the leases.
"""

import argparse
import contextlib
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import crossrig
from benchmarks.lease_history import Span, overlaps
from tests.agents import TOKEN, Agent, Etcd
from tests.hub.hubs import Hub

POOL_SIZE = 10


def client(urls: list[str], folder: Path, seed: int, agents: int, hot: int, uses: int) -> None:
    """Half of its requests go to a few devices by name, so that queues form; half go to pools."""
    rng, parent = random.Random(seed), os.getppid()
    with contextlib.ExitStack() as undo:
        labs = [undo.enter_context(crossrig.Lab.open(url)) for url in urls]
        history = undo.enter_context((folder / "history").open("a", buffering=1))
        while not (folder / "stop").exists() and os.getppid() == parent:
            by_name = rng.random() < 0.5
            number = rng.randrange(hot if by_name else agents)
            selector = f"d{number}" if by_name else f"p{number // POOL_SIZE}"
            lab = labs[number % len(labs)]
            try:
                with lab.lease(selector, timeout=30, priority=rng.randrange(3)) as device:
                    start = time.monotonic()
                    for _ in range(uses):
                        time.sleep(rng.uniform(0, 0.02))  # The client's work.
                        end = time.monotonic()
                        device.put(b"proof")
                        history.write(json.dumps(Span(device.name, start, end, seed)) + "\n")
            except (crossrig.DeviceLost, crossrig.DeviceUnavailable):
                time.sleep(0.1)
        # It stays alive and connected, so that a lease that it leaked would still be held.
        (folder / f"idle-{seed}").touch()
        sys.stdin.read()


class Chaos:
    def __init__(self, args: argparse.Namespace, folder: Path) -> None:
        self.args, self.folder, self.rng = args, folder, random.Random(args.seed)
        self.faults: Counter[str] = Counter()
        self.agents: list[Agent] = []
        self.clients: dict[int, subprocess.Popen[bytes]] = {}
        self.frozen: dict[int, float] = {}
        self.etcd = Etcd(folder)
        (folder / "token").write_text(TOKEN)
        (folder / "history").touch()
        self.url = f"etcd://{self.etcd.address}?token_file={folder / 'token'}"
        self.hub = Hub(folder / "hub") if args.hub else None
        self.urls = [self.url, *([self.hub.lab()] if self.hub else [])]
        self.started = 0
        self._spans: dict[tuple[int, float], Span] = {}
        self._read = 0

    def start_agent(self, number: int) -> Agent:
        relayed = self.hub and number % 2
        flags = ["--connect", self.hub.url("agents")] if relayed else ["--registry", self.url]
        flags += ["--name", f"d{number}", "--pool", f"p{number // POOL_SIZE}"]
        flags += ["--heartbeat-timeout", self.args.heartbeat_timeout, "--slots", self.args.slots]
        return Agent(self.folder / f"d{number}", *flags, "--registry-ttl", 30)

    def start_client(self) -> None:
        self.started += 1
        seed, args = self.args.seed * 100_000 + self.started, self.args
        sizes = args.agents, args.hot, args.uses
        call = f"client({self.urls!r}, Path({str(self.folder)!r}), {seed}, *{sizes})"
        self.clients[seed] = subprocess.Popen(
            [sys.executable, "-c", f"from benchmarks.lab_chaos import *; {call}"],
            stdin=subprocess.PIPE,
            stderr=(self.folder / "clients.log").open("ab"),
        )

    def spans(self) -> list[Span]:
        """One for each lease."""
        with (self.folder / "history").open("rb") as history:
            history.seek(self._read)
            lines = [line for line in history.read().splitlines(True) if line.endswith(b"\n")]
        self._read += sum(map(len, lines))
        for span in (Span(*json.loads(line)) for line in lines):
            self._spans[span.client, span.start] = span
        return list(self._spans.values())

    def strike(self, fault: str) -> None:
        self.faults[fault] += 1
        if fault == "agent killed":
            number = self.rng.randrange(self.rng.choice([self.args.hot, self.args.agents]))
            self.agents[number].kill()
            self.agents[number] = self.start_agent(number)
        elif fault in ("etcd killed", "hub killed"):
            server = self.hub if fault == "hub killed" else self.etcd
            server.kill()
            time.sleep(self.rng.uniform(0, 2))
            server.start()
        elif fault == "client killed":
            victim = self.clients.pop(self.rng.choice(list(self.clients)))
            victim.kill()
            victim.communicate()
            self.start_client()
        else:
            seed = self.rng.choice(list(self.clients))
            self.clients[seed].send_signal(signal.SIGSTOP)
            self.frozen[seed] = time.monotonic() + 1.5 * self.args.heartbeat_timeout

    def tend_clients(self) -> None:
        for seed, process in list(self.clients.items()):
            if process.poll() is not None:  # It began while a server was down, or else it failed.
                self.clients.pop(seed).communicate()
                self.start_client()
            elif seed in self.frozen and self.frozen[seed] < time.monotonic():
                del self.frozen[seed]
                process.send_signal(signal.SIGCONT)

    def run(self) -> dict[str, object]:
        args = self.args
        with ThreadPoolExecutor(4) as pool:
            self.agents += pool.map(self.start_agent, range(args.agents))
        for _ in range(args.clients):
            self.start_client()
        kinds = ["agent killed", "client killed", "client frozen"] * 3 + ["etcd killed"]
        kinds += ["hub killed"] * args.hub
        plan = [kinds[n % len(kinds)] for n in range(-1 - args.hub, args.faults - 1 - args.hub)]
        self.rng.shuffle(plan)
        started = time.monotonic()
        while (done := len(self.spans())) < args.leases or plan:
            if time.monotonic() - started > args.limit:
                break
            if plan and done >= (self.faults.total() + 1) * args.leases // (args.faults + 1):
                self.strike(plan.pop())
            self.tend_clients()
            time.sleep(0.2)
        (self.folder / "stop").touch()
        stopped = time.monotonic()
        while not all((self.folder / f"idle-{seed}").exists() for seed in self.clients):
            if time.monotonic() - stopped > 120:
                raise SystemExit("a client hangs")
            self.tend_clients()
            time.sleep(0.2)
        spans, states = self.spans(), [agent.describe() for agent in self.agents]
        return {
            "leases": len(spans),
            "short by": max(args.leases - len(spans), 0),
            **(self.hub_counts(spans) if self.hub else {}),
            "devices used": len({span.device for span in spans}),
            "seconds": round(time.monotonic() - started),
            "faults": dict(self.faults),
            "two holders": len(overlaps(spans)),
            "leaked": sum(len(state.holders) + state.waiting for state in states),
        }

    def hub_counts(self, spans: list[Span]) -> dict[str, int]:
        """The hub also counts leases that were granted and never used, so it should have more."""
        names = [f"d{number}" for number in range(1, self.args.agents, 2)]
        return {
            "through the hub": sum(span.device in names for span in spans),
            "in its history": sum(len(self.hub.history(name)["leases"]) for name in names),
        }

    def close(self) -> None:
        for process in self.clients.values():
            process.kill()
            process.communicate()
        for agent in self.agents:
            agent.kill()
        self.etcd.kill()
        if self.hub:
            self.hub.close()


def measure(argv: list[str] | None = None) -> dict[str, object]:
    parser = argparse.ArgumentParser(description=__doc__)
    defaults = {"agents": 200, "clients": 64, "leases": 10_000, "faults": 100, "hot": 8, "seed": 0}
    for name, default in {**defaults, "heartbeat-timeout": 5, "limit": 1800}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--uses", type=int, default=2, help="of the device, in each lease")
    parser.add_argument("--slots", type=int, default=1, help="2 shows that the check can fail")
    parser.add_argument("--hub", action="store_true", help="put half of the agents behind a hub")
    args = parser.parse_args(argv)
    with tempfile.TemporaryDirectory() as folder:
        chaos = Chaos(args, Path(folder))
        try:
            return chaos.run()
        finally:
            chaos.close()


if __name__ == "__main__":
    result = measure()
    print(json.dumps(result, indent=2))
    sys.exit(bool(result["two holders"] or result["leaked"] or result["short by"]))
