"""One turn at a place, through labgrid's own client and drivers. It runs in the keeper."""

import argparse
import asyncio
import contextlib
import io
import logging
import os
import socket
import threading
from collections.abc import Awaitable
from typing import Any

import grpc
from labgrid import Environment, Target
from labgrid.driver import SerialDriver, SSHDriver
from labgrid.exceptions import NoDriverFoundError, NoResourceFoundError, NoSupplierFoundError
from labgrid.remote import client
from labgrid.remote.common import ReservationState
from labgrid.remote.generated import labgrid_coordinator_pb2 as pb
from labgrid.resource.remote import RemotePlace, RemotePlaceManager
from labgrid.util.proxy import proxymanager

from crossrig_devices.errors import DeviceUnavailable
from crossrig_devices.transports.labgrid.address import Address
from crossrig_devices.transports.labgrid.marker import abandoned
from crossrig_devices.transports.remote.link import run_tool

_ANSWER_SECONDS = 30.0
_DEFAULT_PORT = 20408
_NO_SUCH_RESOURCE = (NoResourceFoundError, NoSupplierFoundError)


class LabgridPlace:
    def __init__(self, address: Address, console: socket.socket) -> None:
        self._address = address
        self._env = Environment(file) if (file := os.environ.get("LG_ENV")) else None
        default = os.environ.get("LG_COORDINATOR", f"127.0.0.1:{_DEFAULT_PORT}")
        self._coordinator = address.coordinator or (
            self._env.config.get_option("coordinator_address", default) if self._env else default
        )
        self._loop = client.ensure_event_loop()
        self._session: Any = None
        self._name = address.place
        self._reservation = ""
        self._target: Any = None
        """Set once the place is ours."""
        self._ssh: Any = None
        self._console = _Console(console)

    def acquire(self) -> str:
        """Empty once the place is ours. Otherwise who has it, and we are in its queue."""
        place = self._current()
        if marker := abandoned(place.acquired or ""):
            self._ask("ReleasePlace", placename=self._name, fromuser=place.acquired)
            marker.unlink(missing_ok=True)
            place = self._current()
        if not place.acquired:
            self._session.check_matches(place)
            try:
                self._ask("AcquirePlace", placename=self._name)
            except grpc.aio.AioRpcError as error:
                place = self._current()
                if not place.acquired and error.code() != grpc.StatusCode.PERMISSION_DENIED:
                    raise
            place = self._current()
        if place.acquired != self._me():
            self._queue()
            return str(place.acquired or "somebody's reservation")
        self.leave_queue()
        if self._target is None:
            self._target = self._make_target()
            with contextlib.suppress(*_NO_SUCH_RESOURCE):
                self._console.start(self._target, self._driver(SerialDriver))
        return ""

    def power_on(self) -> bool:
        """Whether it may have been off."""
        with contextlib.suppress(AttributeError):  # Some drivers cannot tell.
            if (state := self._power("get")) is None or state.endswith(" on"):
                return False
        return self._power("on") is not None

    def cycle(self) -> bool:
        """False if the place has no switch."""
        self._disconnect()
        return self._power("cycle") is not None

    def connect(self) -> dict[str, str]:
        """The control socket of a new ssh login, or what ssh said when it failed."""
        self._require_ours()
        self._disconnect()
        try:
            driver = self._driver(SSHDriver)
        except _NO_SUCH_RESOURCE as error:
            raise DeviceUnavailable(
                f"it needs one NetworkService, for ssh ({error}). Add a match for one, "
                "or choose among several in the file that LG_ENV names."
            ) from None
        said = io.StringIO()
        driver.logger.addHandler(handler := logging.StreamHandler(said))
        try:
            self._target.activate(driver)
        except Exception as error:  # labgrid raises a bare one.
            lines = [line.removeprefix("ssh:").strip() for line in said.getvalue().splitlines()]
            return {"said": " ".join(dict.fromkeys(filter(None, lines)))[:400] or str(error)}
        finally:
            driver.logger.removeHandler(handler)
        self._ssh = driver
        return {"control": driver.control}

    def was_taken(self) -> bool:
        """Whether we had the place, and the coordinator now says otherwise."""
        if self._target is None:
            return False
        with contextlib.suppress(DeviceUnavailable, grpc.aio.AioRpcError):
            self._sync()
            place = self._session.places.get(self._name)
            return not place or place.acquired != self._me()
        return False  # While the coordinator is down, nobody else can acquire it.

    def leave_queue(self) -> None:
        token, self._reservation = self._reservation, ""
        if token:
            with contextlib.suppress(DeviceUnavailable, grpc.aio.AioRpcError):
                self._ask("CancelReservation", token=token)

    def release(self) -> None:
        """Does nothing to a place that somebody else has."""
        self._disconnect()
        self._console.stop()
        self.leave_queue()
        self._sync()
        for name, place in list(self._session.places.items()):
            if place.acquired == self._me():
                self._ask("ReleasePlace", placename=name, fromuser=self._me())

    @property
    def reached_coordinator(self) -> bool:
        return self._session is not None

    def _me(self) -> str:
        return f"{self._session.gethostname()}/{self._session.getuser()}"

    def _run(self, step: Awaitable[Any]) -> Any:
        try:
            return self._loop.run_until_complete(asyncio.wait_for(step, _ANSWER_SECONDS))
        except (TimeoutError, client.ServerError):
            raise DeviceUnavailable(
                f"no labgrid coordinator answers at {self._coordinator}. "
                "Name it in LG_COORDINATOR, or add ?coordinator=HOST:PORT to the address."
            ) from None

    def _ask(self, method: str, **fields: object) -> Any:
        async def call() -> Any:
            request = getattr(pb, f"{method}Request")(**fields)
            return await getattr(self._session.stub, method)(request)

        return self._run(call())

    def _sync(self) -> None:
        session = self._session
        if session and not session.stopping.is_set():
            with contextlib.suppress(DeviceUnavailable):
                if self._run(session.sync_with_coordinator()):
                    return
        if session:
            self._run(session.close())
        arguments = argparse.Namespace(name=None, delay=None, state=None, initial_state=None)
        address = proxymanager.get_grpc_address(self._coordinator, default_port=_DEFAULT_PORT)
        session = client.ClientSession(address, self._loop, env=self._env, args=arguments)
        try:
            self._run(session.start())
        except DeviceUnavailable:
            self._run(session.close())
            raise
        self._session, manager = session, RemotePlaceManager.get()
        manager.session, manager.loop = session, self._loop

    def _current(self) -> Any:
        """labgrid's client takes any part of a name. A lab file must give all of it."""
        self._sync()
        places = self._session.places
        aliased = [name for name, place in places.items() if self._name in place.aliases]
        if self._name not in places and len(aliased) == 1:
            self._name = aliased[0]
        if self._name not in places:
            known = ", ".join(sorted(places)[:20]) or "none"
            raise DeviceUnavailable(f"{self._coordinator} has no such place. It has {known}.")
        return places[self._name]

    def _require_ours(self) -> None:
        if self._target is None or self.was_taken():
            raise DeviceUnavailable("it was released from outside")

    def _queue(self) -> None:
        """A free place goes to the oldest reservation, so asking again and again could starve."""
        if self._reservation:
            with contextlib.suppress(grpc.aio.AioRpcError):
                state = self._ask("PollReservation", token=self._reservation).reservation.state
                if ReservationState(state).name in ("waiting", "allocated"):
                    return
        filters = {"main": pb.Reservation.Filter(filter={"name": self._name})}
        self._reservation = self._ask("CreateReservation", filters=filters).reservation.token

    def _make_target(self) -> Any:
        roles = self._env.config.get_targets() if self._env else {}
        if self._env and (role := client.find_role_by_place(roles, self._name)):
            return self._env.get_target(role)
        target = Target(self._name, env=self._env)
        RemotePlace(target, name=self._name)
        return target

    def _driver(self, kind: Any) -> Any:
        try:
            return self._target.get_driver(kind, activate=False)
        except NoDriverFoundError:
            return kind(self._target, name=None)

    def _power(self, action: str) -> str | None:
        """What `labgrid-client power` prints, since that knows each switch's driver."""
        self._require_ours()
        vars(self._session.args).update(place=self._name, action=action)
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            try:
                self._session.power()
            except client.UserError as error:
                if "no compatible resource" not in str(error):
                    raise
                return None
        return printed.getvalue().strip()

    def _disconnect(self) -> None:
        driver, self._ssh = self._ssh, None
        if driver:
            # labgrid would first wait a minute for a board that is dead.
            run_tool(["ssh", "-F", "none", "-S", driver.control.replace("%", "%%"), "-Oexit", "x"])
            self._target.deactivate(driver)


class _Console:
    """Copies between the agent's socket and the driver's port, which may drop with the power."""

    def __init__(self, agent: socket.socket) -> None:
        self._agent = agent
        self._stopped = threading.Event()
        self._reader: threading.Thread | None = None

    def start(self, target: Any, driver: Any) -> None:
        try:
            target.activate(driver)
        except Exception as error:  # A board is of use without its console.
            self._agent.sendall(f"[crossrig: the console does not open: {error}]\n".encode())
        if driver.serial.port:
            self._reader = threading.Thread(target=self._read, args=[driver.serial], daemon=True)
            self._reader.start()
            threading.Thread(target=self._type, args=[driver.serial], daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()
        if self._reader:
            self._reader.join(_ANSWER_SECONDS)

    def _read(self, port: Any) -> None:
        while not self._stopped.is_set():
            try:
                if not port.is_open:
                    port.open()
                port.timeout = 0.1
                while not self._stopped.is_set():
                    self._agent.sendall(port.read(max(port.in_waiting, 1)))
            except (OSError, ValueError):
                port.close()
                self._stopped.wait(0.5)
        port.close()

    def _type(self, port: Any) -> None:
        with contextlib.suppress(OSError):
            while data := self._agent.recv(4096):
                with contextlib.suppress(OSError):
                    port.write(data)
