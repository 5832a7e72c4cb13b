"""Keeps gRPC's finalizers from running while the interpreter shuts down.

They take locks that gRPC's daemon threads also take. Python stops such a thread wherever it is, so
a lock may never be released, and a finalizer that waited for it would hang the process for good.
"""

import atexit
import threading
import weakref
from typing import TypeVar

_Kept = TypeVar("_Kept")
_lock = threading.Lock()
_alive: weakref.WeakSet[object] = weakref.WeakSet()


def outlives_exit(thing: _Kept) -> _Kept:
    """If it is still in use when the program ends, it is never freed, nor is what it refers to."""
    with _lock:
        _alive.add(thing)
    return thing


@atexit.register
def _leak() -> None:
    with _lock:
        alive = list(_alive)
    if alive:
        import ctypes

        ctypes.pythonapi.Py_IncRef(ctypes.py_object(alive))
