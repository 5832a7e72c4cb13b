"""A real labgrid coordinator and exporter on loopback, with one place.

Its board has a real sshd. Its power switch is an HTTP server, which labgrid's `rest` driver
drives, and its console is a TCP port. Those two stand in for hardware.
"""

import contextlib
import http.server
import os
import socket
import subprocess
import sys
import threading
from pathlib import Path

import grpc
import yaml

from tests.remote.rigs import Board
from tests.support import free_port, wait_until

PLACE = "rack-1"


class SwitchedBoard(Board):
    def start(self):
        super().start()
        self._down = self.folder / "down"
        self.wrap("reach", f'[ ! -e {self._down} ] || exit 1\nexec "$@"')
        self.config.write_text(self.config.read_text().replace("Command ", "Command reach "))
        self.powered, self.switched = True, []
        self.consoles = []
        listener = self._cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
        self._cleanup.callback(listener.shutdown, socket.SHUT_RDWR)
        self.console_port = listener.getsockname()[1]
        threading.Thread(target=self._accept, args=[listener], daemon=True).start()
        switch = self._cleanup.enter_context(http.server.HTTPServer(("127.0.0.1", 0), _Switch))
        switch.board, self.switch_port = self, switch.server_port
        threading.Thread(target=switch.serve_forever, daemon=True).start()
        self._cleanup.callback(switch.shutdown)

    def power(self, on):
        if on and not self.powered:
            self._down.unlink()
            self.print(b"U-Boot\r\n")
        elif not on:
            self.die()
        self.powered = on

    def die(self):
        """It stays dead until its power is cycled."""
        self._down.touch()
        self.drop_link()

    def print(self, data):
        for console in list(self.consoles):
            with contextlib.suppress(OSError):
                console.sendall(data)

    def _accept(self, listener):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._echo, args=listener.accept()[:1], daemon=True).start()

    def _echo(self, console):
        self.consoles.append(console)
        with console, contextlib.suppress(OSError):
            while data := console.recv(1024):
                console.sendall(data.upper())
        self.consoles.remove(console)


class _Switch(http.server.BaseHTTPRequestHandler):
    def do_PUT(self):
        on = self.rfile.read(1) == b"1"
        self.server.board.switched.append("on" if on else "off")
        self.server.board.power(on)
        self.do_GET()

    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"%d" % self.server.board.powered)

    def log_message(self, *_):
        """The tests read `switched`."""


class Labgrid:
    def __init__(self, folder, stack):
        from labgrid.remote.generated import labgrid_coordinator_pb2 as pb
        from labgrid.remote.generated.labgrid_coordinator_pb2_grpc import CoordinatorStub

        self.folder, self._stack, self._pb = folder, stack, pb
        self.board = board = stack.enter_context(SwitchedBoard(folder))
        self.address = f"127.0.0.1:{free_port()}"
        self.via = f"labgrid://{PLACE}?coordinator={self.address}"
        self.env = board.env | {
            "LG_COORDINATOR": self.address,
            "LG_SSH_CONNECT_TIMEOUT": "8",
            "CROSSRIG_STATE_DIR": str(folder / "state"),
            "no_proxy": "127.0.0.1",
        }
        self.start_coordinator()
        switch = f"http://127.0.0.1:{board.switch_port}/{{index}}"
        resources = {
            # The rig's ssh reaches the board whatever the address.
            "NetworkService": {"address": "127.0.0.1", "port": free_port(), "username": "tester"},
            "NetworkPowerPort": {"model": "rest", "host": switch, "index": 1},
            "NetworkSerialPort": {
                "host": "127.0.0.1",
                "port": board.console_port,
                "protocol": "raw",
            },
        }
        (folder / "exports.yaml").write_text(yaml.safe_dump({"board": resources}))
        self._exporter = None
        self.start_exporter()
        channel = stack.enter_context(grpc.insecure_channel(self.address))
        self._stub = CoordinatorStub(channel)
        self.ask("AddPlace", name=PLACE)
        self.ask("AddPlaceMatch", placename=PLACE, pattern="rack/board/*")

    def start_exporter(self):
        if self._exporter:
            self._exporter.kill()
        self._exporter = self._start("exporter", "-nrack", "--hostname=127.0.0.1", "exports.yaml")
        wait_until(lambda: self.client("resources").count("rack/board/") == 3)

    def start_coordinator(self):
        self.coordinator = self._start("coordinator", f"--listen={self.address}")

    def _start(self, name, *args):
        with (self.folder / f"{name}.log").open("a") as log:
            process = subprocess.Popen(
                [Path(sys.executable).with_name(f"labgrid-{name}"), *args],
                cwd=self.folder,
                env=os.environ | self.env,
                stdout=log,
                stderr=log,
            )
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)
        if name == "coordinator":
            wait_until(self._listening)
        return process

    def _listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", int(self.address.rpartition(":")[2]))) == 0

    def ask(self, method, **fields):
        request = getattr(self._pb, f"{method}Request")(**fields)
        return getattr(self._stub, method)(request, timeout=60, wait_for_ready=True)

    def holder(self):
        return next(p.acquired for p in self.ask("GetPlaces").places if p.name == PLACE)

    def reservations(self):
        return [each.owner for each in self.ask("GetReservations").reservations]

    def client(self, *args):
        """Another user, with labgrid's own client."""
        program = Path(sys.executable).with_name("labgrid-client")
        env = os.environ | self.env | {"LG_USERNAME": "other", "LG_HOSTNAME": "desk"}
        place = [] if args == ("resources",) else ["-p", PLACE]
        done = subprocess.run([program, *place, *args], env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout
