"""Leases from many clients while agents, clients and etcd are killed, frozen and restarted.

    python -m benchmarks.lab_chaos

Exits 1 if a device had two holders, or if a lease outlived its holder's use of it.
"""

import argparse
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

POOL_SIZE = 10


def client(url: str, folder: Path, seed: int, agents: int, hot: int) -> None:
    """Half of its requests go to a few devices by name, so that queues form; half go to pools."""
    rng, parent = random.Random(seed), os.getppid()
    pools = -(-agents // POOL_SIZE)
    with crossrig.Lab.open(url) as lab, (folder / "history").open("a", buffering=1) as history:
        while not (folder / "stop").exists() and os.getppid() == parent:
            selector = (
                f"d{rng.randrange(hot)}" if rng.random() < 0.5 else f"p{rng.randrange(pools)}"
            )
            try:
                with lab.lease(selector, timeout=30, priority=rng.randrange(3)) as device:
                    start = time.monotonic()
                    for _ in range(2):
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
        self.started = 0

    def start_agent(self, number: int) -> Agent:
        flags = [
            "--registry",
            self.url,
            "--name",
            f"d{number}",
            "--pool",
            f"p{number // POOL_SIZE}",
        ]
        flags += ["--heartbeat-timeout", self.args.heartbeat_timeout, "--slots", self.args.slots]
        return Agent(self.folder / f"d{number}", *flags, "--registry-ttl", 30)

    def start_client(self) -> None:
        self.started += 1
        seed, args = self.args.seed * 100_000 + self.started, self.args
        call = (
            f"client({self.url!r}, Path({str(self.folder)!r}), {seed}, {args.agents}, {args.hot})"
        )
        self.clients[seed] = subprocess.Popen(
            [sys.executable, "-c", f"from benchmarks.lab_chaos import *; {call}"],
            stdin=subprocess.PIPE,
            stderr=(self.folder / "clients.log").open("ab"),
        )

    def spans(self) -> list[Span]:
        """One for each lease."""
        lines = (self.folder / "history").read_text().splitlines(keepends=True)
        spans = (Span(*json.loads(line)) for line in lines if line.endswith("\n"))
        return list({(span.client, span.start): span for span in spans}.values())

    def strike(self, fault: str) -> None:
        self.faults[fault] += 1
        if fault == "agent killed":
            number = self.rng.randrange(self.rng.choice([self.args.hot, self.args.agents]))
            self.agents[number].kill()
            self.agents[number] = self.start_agent(number)
        elif fault == "etcd killed":
            self.etcd.kill()
            time.sleep(self.rng.uniform(0, 2))
            self.etcd.start()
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
            if process.poll() is not None:  # It began while etcd was down, or else it failed.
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
        plan = [kinds[n % len(kinds)] for n in range(-1, args.faults - 1)]
        self.rng.shuffle(plan)
        started = time.monotonic()
        while (done := len(self.spans())) < args.leases or plan:
            if time.monotonic() - started > args.limit:
                raise SystemExit(f"only {done} leases in {args.limit} s")
            if plan and done >= (self.faults.total() + 1) * args.leases // (args.faults + 1):
                self.strike(plan.pop())
            self.tend_clients()
            time.sleep(0.2)
        (self.folder / "stop").touch()
        while not all((self.folder / f"idle-{seed}").exists() for seed in self.clients):
            if time.monotonic() - started > args.limit:
                raise SystemExit("a client hangs")
            self.tend_clients()
            time.sleep(0.2)
        spans, states = self.spans(), [agent.describe() for agent in self.agents]
        return {
            "leases": len(spans),
            "devices used": len({span.device for span in spans}),
            "seconds": round(time.monotonic() - started),
            "faults": dict(self.faults),
            "two holders": len(overlaps(spans)),
            "leaked": sum(len(state.holders) + state.waiting for state in states),
        }

    def close(self) -> None:
        for process in self.clients.values():
            process.kill()
            process.communicate()
        for agent in self.agents:
            agent.kill()
        self.etcd.kill()


def measure(argv: list[str] | None = None) -> dict[str, object]:
    parser = argparse.ArgumentParser(description=__doc__)
    defaults = {"agents": 200, "clients": 64, "leases": 10_000, "faults": 100, "hot": 8, "seed": 0}
    for name, default in {**defaults, "heartbeat-timeout": 5, "limit": 1800}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--slots", type=int, default=1, help="2 shows that the check can fail")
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
    sys.exit(bool(result["two holders"] or result["leaked"]))
