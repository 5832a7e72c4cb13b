"""A client's end of the relay: a local socket that gRPC dials as if it were the agent."""

import os
import secrets
import socket
import struct
import threading
import time

from crossrig_devices.errors import Error
from crossrig_rpc.hub.client import HubClient, device_path
from crossrig_rpc.hub.splice import listen, splice
from crossrig_rpc.hub.url import Relay

_PEER = struct.Struct("iII")  # Process, user and group.


class Tunnel:
    def __init__(self, relay: Relay) -> None:
        self._relay = relay
        name = f"crossrig-{secrets.token_hex(12)}"
        self.target = f"unix-abstract:{name}"
        self.problem = ""
        """Why the latest connection could not be made. gRPC sees only that it closed."""
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(f"\0{name}")
        self._listener.listen()
        self.close = listen(self._listener, self._accept)

    def _accept(self) -> None:
        try:
            local, _ = self._listener.accept()
        except BlockingIOError:
            pass
        except OSError as error:  # Out of file descriptors. The caller is still there, so pause.
            self.problem = str(error)
            time.sleep(0.01)
        else:
            threading.Thread(target=self._connect, args=[local], daemon=True).start()

    def _connect(self, local: socket.socket) -> None:
        # Any user of this machine can dial an abstract socket, and it would lend them our token.
        peer = local.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _PEER.size)
        if _PEER.unpack(peer)[1] != os.geteuid():
            local.close()
            return
        try:
            remote = HubClient(self._relay.hub).upgrade(device_path(self._relay.device, "relay"))
        except Error as error:
            self.problem = str(error)
            local.close()
        else:
            self.problem = ""
            splice(local, remote)
