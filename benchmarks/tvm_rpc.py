"""Apache TVM's RPC server and tracker on loopback, used in their fastest form."""

import contextlib
from pathlib import Path
from typing import Any

import numpy as np
import tvm
from tvm import rpc, te
from tvm.rpc.tracker import Tracker

from benchmarks import tcp
from tests.support import free_port


class Adder:
    """A compiled add on a session, with its tensors allocated once."""

    def __init__(self, session: Any, library: Path) -> None:
        session.upload(str(library))
        self._module = session.load_module(library.name)
        self._add = self._module["add"]
        self._tensors = [tvm.runtime.empty((3, 2), "float32", session.cpu()) for _ in range(3)]

    def __call__(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        first, second, result = self._tensors
        self._add(first.copyfrom(a), second.copyfrom(b), result)
        return result.numpy()


class TvmRig:
    def __init__(self, folder: Path, undo: contextlib.ExitStack, round_trip: float) -> None:
        a, b = (te.placeholder((3, 2), "float32") for _ in range(2))
        total = te.compute((3, 2), lambda i, j: a[i, j] + b[i, j])
        function = te.create_prim_func([a, b, total]).with_attr("global_symbol", "add")
        tvm.compile(function, target="llvm").export_library(str(library := folder / "add.so"))

        def serve(**options: object) -> Any:
            port = free_port()
            server = rpc.Server("127.0.0.1", port, port + 100, silent=True, **options)
            undo.callback(server.terminate)
            return server

        port = free_port()
        tracker = Tracker("127.0.0.1", port, port + 100, silent=True)
        undo.callback(tracker.terminate)
        serve(tracker_addr=("127.0.0.1", tracker.port), key="board", custom_addr="127.0.0.1")
        self.tracker = rpc.connect_tracker("127.0.0.1", tracker.port)
        self.session = rpc.connect("127.0.0.1", serve().port)
        self.add = Adder(self.session, library)
        self.nothing = self.session.get_function("testing.nop")
        far = undo.enter_context(tcp.delayed(serve().port, round_trip))
        self.far_add = Adder(rpc.connect("127.0.0.1", far), library)
        undo.callback(vars(self).clear)  # Remote objects must go before their servers do.

    def remote_tensor(self, like: np.ndarray) -> Any:
        return tvm.runtime.empty(like.shape, str(like.dtype), self.session.cpu())

    def is_free(self) -> bool:
        return bool(self.tracker.summary()["queue_info"].get("board", {}).get("free"))
