"""`crossrig hub --demo`: real agents for emulated devices, a real check, and visitors who lease."""

import contextlib
import random
import shlex
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from crossrig.core.errors import DeviceUnavailable, Error
from crossrig.core.threads import in_parallel
from crossrig.hub.main import ADMIN
from crossrig.lab.api import Lab
from crossrig.lab.spec import BUILT_IN
from crossrig_devices import host_programs
from crossrig_devices.probe import runs_natively
from crossrig_devices.targets import Target
from crossrig_rpc.credentials import read_token
from crossrig_rpc.launch.host import ChildAgent, start_host_agent

_POOL = "boards"
_VISITORS = 3


@contextlib.contextmanager
def demo(folder: Path, page: str) -> Iterator[None]:
    first, *others = (target for target in BUILT_IN if not runs_natively(target))
    devices = [(f"board{n}", first, [f"--pool={_POOL}"]) for n in (1, 2)]
    devices += [(target.name, target, []) for target in others[:3]]
    (tokens := folder / "tokens").mkdir()
    hub = f"{page.replace('http', 'hub', 1)}?hub_token_file={quote(str(folder))}"
    lab = f"{hub}/{ADMIN}.token&token_file={quote(str(tokens))}"
    consoles: dict[str, socket.socket] = {}

    with contextlib.ExitStack() as undo:

        def start(device: tuple[str, Target, list[str]]) -> ChildAgent | None:
            name, target, flags = device
            with socket.create_server(("127.0.0.1", 0)) as port:
                flags += [f"--console=socket://127.0.0.1:{port.getsockname()[1]}", f"--name={name}"]
                try:
                    agent = start_host_agent(
                        "qemu", target, [*flags, f"--connect={hub}/agents.token"]
                    )
                except Error as error:
                    print(f"{name} is left out: {error}", file=sys.stderr)
                    return None
                undo.callback(agent.stop)
                consoles[name] = undo.enter_context(port.accept()[0])
            consoles[name].sendall(b"The demo writes these lines: qemu-user has no console.\n")
            (tokens / f"{name}.token").write_text(agent.endpoint.token)
            return agent

        if not any(in_parallel(start, devices)):
            raise DeviceUnavailable("the demo has no emulator. `scripts/demo` installs them.")
        argv = [sys.executable, "-P", "-m", "crossrig", "check", "--no-settings", "--send"]
        argv += [f"--lab={lab}", f"--device={_POOL if 'board1' in consoles else min(consoles)}"]
        check = undo.enter_context(host_programs.start(argv, cwd=folder, stdout=subprocess.DEVNULL))
        undo.callback(check.terminate)
        stopping = threading.Event()
        undo.callback(stopping.set)
        for seed in range(_VISITORS):
            threading.Thread(
                target=_visit, args=[lab, consoles, seed, stopping], daemon=True
            ).start()
        print(f"Sign in at {page}/sign-in#{read_token(folder / f'{ADMIN}.token')}")
        print(f"In another shell, try: crossrig devices --lab {shlex.quote(lab)}")
        print("Ctrl-C ends the demo, and removes its files.", flush=True)
        yield


def _visit(url: str, consoles: dict[str, socket.socket], seed: int, stop: threading.Event) -> None:
    rng = random.Random(seed)
    with contextlib.suppress(Error), Lab.open(url) as lab:
        while not stop.wait(rng.uniform(0.5, 6)):
            name = rng.choice(sorted(consoles))
            with contextlib.suppress(Error, OSError), lab.lease(name, timeout=20, priority=-1):
                consoles[name].sendall(f"{time.strftime('%X')} visitor {seed + 1} came\n".encode())
                stop.wait(rng.uniform(2, 10))
