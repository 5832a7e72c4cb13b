"""What the relay costs, beside a direct link to the same agent.

    python -m benchmarks.hub_relay

Rounds are interleaved. With TLS, the agent has its own, and the relayed link has the hub's around
that. Client, hub and agent all share this machine's cores.
"""

import argparse
import contextlib
import os
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import crossrig
from crossrig.lab.certificates import Authority
from tests.hub.hubs import Hub
from tests.support import write_lab


def timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def rates(lab: crossrig.Lab, mib: int, calls: int) -> Iterator[tuple[str, float]]:
    yield "leases/s", calls / timed(lambda: [lab.lease().release() for _ in range(calls)])
    with lab.lease() as device:
        lib = device.load(crossrig.build(target=device.target))
        pair, data = (np.ones((3, 2), np.float32),) * 2, os.urandom(mib << 20)
        large = np.ones(mib << 18, np.float32), np.float32(1)
        lib.call("add", *large)  # The runner's first large call maps its buffers.
        many = 100 * calls
        yield "cases/s in lib.map", many / timed(lambda: list(lib.map("add", [pair] * many)))
        yield "lib.call/s", calls / timed(lambda: [lib.call("add", *pair) for _ in range(calls)])
        yield "MiB/s uploaded", mib / timed(lambda: device.put(data))
        yield "MiB/s there and back", mib / timed(lambda: lib.call("add", *large))


def compare(folder: Path, tls: bool, args: argparse.Namespace) -> None:
    authority, flags, ca = Authority(folder / "tls"), [], None
    if tls:
        pair, ca = authority.for_agent("board"), authority.files.certificate
        flags = ["--tls-cert", pair.certificate, "--tls-key", pair.key]
    with contextlib.ExitStack() as undo:
        hub = undo.enter_context(contextlib.closing(Hub(folder, *flags, ca=ca)))
        agent = hub.add_agent("board", *flags, "--store-quota", f"{3 * args.mib}M")
        entry = agent.entry(**{"tls_ca": str(ca)} if tls else {})
        sources = write_lab(folder / "lab.toml", board=entry), hub.lab() + f"&tls_ca={ca}" * tls
        labs = [undo.enter_context(crossrig.Lab.open(source)) for source in sources]
        found: dict[str, tuple[list[float], ...]] = defaultdict(lambda: ([], []))
        for _ in range(args.rounds):
            for side, lab in enumerate(labs):
                for name, rate in rates(lab, args.mib, args.calls):
                    found[name][side].append(rate)
    for name, (direct, relayed) in found.items():
        ratios = [b / a for a, b in zip(direct, relayed, strict=True)]
        print(
            f"{'TLS' if tls else 'plain':6}{name:22} direct {statistics.median(direct):8,.0f}  "
            f"relayed {statistics.median(relayed):8,.0f}  "
            f"{statistics.median(ratios):.2f}× ({min(ratios):.2f}–{max(ratios):.2f})"
        )


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"rounds": 5, "mib": 32, "calls": 100}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args(argv)
    for tls in (False, True):
        with tempfile.TemporaryDirectory() as folder:
            compare(Path(folder), tls, args)


if __name__ == "__main__":
    main()
