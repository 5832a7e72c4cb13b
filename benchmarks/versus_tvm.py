"""crossrig against Apache TVM's RPC server and tracker, with raw TCP as the limit.

    python -m benchmarks.versus_tvm

All run on loopback, in interleaved rounds. crossrig is used through its public API, with its
token check and memory guards on. Every answer is checked, outside the timing.
"""

import argparse
import contextlib
import itertools
import os
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np

import crossrig
from benchmarks import bare_grpc, tcp
from tests.agents import Agent, fetch
from tests.support import wait_until, write_lab

ROUND_TRIP = 0.020
A, B = np.arange(12, dtype=np.float32).reshape(2, 3, 2)
Trial = Callable[[], float]
"""Does the work, and returns the seconds for one unit of it."""


def timed(work: Callable[[], object], count: int = 1, expected: np.ndarray | None = None) -> Trial:
    def trial() -> float:
        started = time.perf_counter()
        results = [work() for _ in range(count)]
        seconds = time.perf_counter() - started
        assert expected is None or all(np.array_equal(each, expected) for each in results)
        return seconds / count

    return trial


def mapped(lib: crossrig.Library, count: int) -> Trial:
    def trial() -> float:
        started = time.perf_counter()
        results = list(lib.map("add", itertools.repeat((A, B), count)))
        seconds = time.perf_counter() - started
        assert np.array_equal(results, np.broadcast_to(A + B, (count, 3, 2)))
        return seconds / count

    return trial


class Rows:
    """Starts everything, and holds each row's trials by contender."""

    def __init__(self, folder: Path, undo: contextlib.ExitStack, mib: int, calls: int) -> None:
        from benchmarks.tvm_rpc import TvmRig  # Not at the top: the TCP helpers import this file.

        self.tvm = tvm = TvmRig(folder, undo, ROUND_TRIP)
        self.agent = Agent(folder / "agent", "--slots=3", "--metrics=127.0.0.1:0")
        undo.callback(self.agent.stop)
        far = undo.enter_context(tcp.delayed(int(self.agent.address.split(":")[1]), ROUND_TRIP))
        lab_file = write_lab(
            folder / "lab.toml",
            near=self.agent.entry(),
            far=self.agent.entry(address=f"127.0.0.1:{far}"),
            ppc={"via": "qemu", "target": "powerpc64"},
        )
        self.lab = undo.enter_context(crossrig.Lab.open(lab_file))
        devices = [undo.enter_context(self.lab.lease(name)) for name in ("near", "far", "ppc")]
        near, far_lib, ppc = (each.load(crossrig.build(target=each.target)) for each in devices)
        self.device = device = devices[0]
        source = Path(__file__).with_name("plumbing.c")
        self.plumbing = plumbing = device.load(crossrig.build([source], target=device.target))
        raw = undo.enter_context(tcp.raw_peer())

        self.file, self.resent = folder / "weights", 0
        self.large = large = np.random.default_rng(0).random(mib << 18, np.float32)
        large.tofile(self.file)
        remote, data, back = tvm.remote_tensor(large), large.data.cast("B"), bytearray(large.nbytes)
        tvm_case = timed(lambda: tvm.add(A, B), calls, A + B)
        tvm_upload = timed(lambda: tvm.session.upload(str(self.file)))
        raw_case = timed(lambda: raw(data[:48], memoryview(back)[:24]), calls)
        self.trials: dict[str, dict[str, Trial]] = {
            "map": {"TVM": tvm_case, "crossrig": mapped(near, 100 * calls)},
            "map, emulated powerpc64": {"TVM": tvm_case, "crossrig": mapped(ppc, 50 * calls)},
            "map, 20 ms round trip": {
                "TVM": timed(lambda: tvm.far_add(A, B), -(-calls // 200), A + B),
                "crossrig": mapped(far_lib, 100 * calls),
            },
            "call": {
                "TVM": tvm_case,
                "crossrig": timed(lambda: near.call("add", A, B), calls, A + B),
                "TCP": raw_case,
            },
            "empty call": {
                "TVM": timed(tvm.nothing, calls),
                "crossrig": timed(lambda: plumbing.call("nothing"), calls),
                "TCP": raw_case,
            },
            "call, with bare grpcio in crossrig's place": {
                "TVM": tvm_case,
                "crossrig": timed(undo.enter_context(bare_grpc.echo_stream()), calls),
            },
            "call, with bare grpcio and a pipe to cat in crossrig's place": {
                "TVM": tvm_case,
                "crossrig": timed(undo.enter_context(bare_grpc.echo_stream(piped=True)), calls),
            },
            "upload": {
                "TVM": tvm_upload,
                "crossrig": self.upload,
                "TCP": timed(lambda: raw(data, memoryview(back)[:1])),
            },
            "upload again": {"TVM": tvm_upload, "crossrig": self.upload_again},
            "tensor there and back": {
                "TVM": timed(lambda: remote.copyfrom(large).numpy(), 1, large),
                "crossrig": timed(lambda: plumbing.call("echo", large), 1, large),
                "TCP": timed(lambda: raw(data, memoryview(back))),
            },
            "tensor there and back, into new device buffers": {
                "TVM": timed(lambda: tvm.remote_tensor(large).copyfrom(large).numpy(), 1, large),
                "crossrig": self.first_tensor,
            },
            "lease": {"TVM": self.tvm_lease, "crossrig": self.lease},
        }
        undo.callback(self.trials.clear)

    def first_tensor(self) -> float:
        with contextlib.closing(self.device.load(self.plumbing.artifact)) as lib:
            return timed(lambda: lib.call("echo", self.large), 1, self.large)()

    def upload(self) -> float:
        with self.file.open("r+b") as file:
            file.write(os.urandom(16))  # So that the store lacks it.
        return timed(lambda: self.device.put(self.file))()

    def upload_again(self) -> float:
        self.device.put(self.file)
        before = self._received()
        seconds = timed(lambda: self.device.put(self.file))()
        self.resent += self._received() - before
        return seconds

    def _received(self) -> int:
        text = fetch(f"http://{self.agent.events('metrics_served')[0]['address']}")
        return int(float(text.partition("\ncrossrig_upload_bytes_total ")[2].split()[0]))

    def lease(self) -> float:
        times = []
        for _ in range(50):
            started = time.perf_counter()
            with self.lab.lease("near"):
                times.append(time.perf_counter() - started)
        return statistics.median(times)

    def tvm_lease(self) -> float:
        times = []
        for _ in range(5):
            wait_until(self.tvm.is_free)
            started = time.perf_counter()
            session = self.tvm.tracker.request("board")
            times.append(time.perf_counter() - started)
            del session
        return statistics.median(times)


def touching(mib: int) -> str:
    """A virtual machine may give its free pages back to its host, and must then fetch them."""
    time.sleep(5 * mib / 256)
    buffer = np.empty(mib << 20, np.uint8)
    first, again = (timed(lambda: buffer.fill(1))() * 1e3 for _ in range(2))
    return f"Filling {mib} MiB: {first:.0f} ms in new pages, {again:.0f} ms in used ones"


def show(row: str, seconds: float, mib: int) -> str:
    if row.startswith("map"):
        return f"{1 / seconds:,.0f}/s"
    if row.startswith(("upload", "tensor")):
        return f"{mib / seconds:,.0f} MiB/s"
    return f"{seconds * 1e6:,.0f} µs" if seconds < 1e-3 else f"{seconds * 1e3:.1f} ms"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--mib", type=int, default=256)
    parser.add_argument("--calls", type=int, default=2000, help="maps take 100 times as many")
    parser.add_argument("--only", default="", metavar="WORD", help="the rows that have this word")
    args = parser.parse_args()
    times: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as undo:
        rows = Rows(Path(folder), undo, args.mib, args.calls)
        for _ in range(args.rounds):
            for row in [row for row in rows.trials if args.only in row]:
                for who in rows.trials[row]:
                    times[row][who].append(rows.trials[row][who]())
    print("| Work | TVM | crossrig | Raw TCP | crossrig's speed ÷ TVM's (range) |")
    print("|---|---|---|---|---|")
    for row, by in times.items():
        names = ("TVM", "crossrig", "TCP")
        cells = [show(row, statistics.median(by[n]), args.mib) if by[n] else "" for n in names]
        ratios = [theirs / ours for theirs, ours in zip(by["TVM"], by["crossrig"], strict=True)]
        spread = f"{statistics.median(ratios):.2f}× ({min(ratios):.2f}–{max(ratios):.2f})"
        print(f"| {row} | {' | '.join(cells)} | {spread} |")
    if "upload again" in times:
        print(f"\nPayload of crossrig's second uploads: {rows.resent} bytes")
    if "tensor there and back" in times:
        print(touching(args.mib))
    if "map" in times:
        pairs = zip(
            times["map"]["crossrig"], times["map, 20 ms round trip"]["crossrig"], strict=True
        )
        print(
            f"Share of the map rate kept at 20 ms: {statistics.median(a / b for a, b in pairs):.0%}"
        )


if __name__ == "__main__":
    main()
