"""A grpcio stream that only echoes bytes: the least that any call through grpcio can cost."""

import contextlib
import multiprocessing
import os
import queue
import subprocess
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection

import grpc


def _through_cat(requests: Iterator[bytes]) -> Iterator[bytes]:
    """An agent keeps a subject in a process of its own, so it cannot do with less than this."""
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as cat:
        assert cat.stdin
        assert cat.stdout
        for request in requests:
            os.write(cat.stdin.fileno(), request)
            yield os.read(cat.stdout.fileno(), len(request))


def _serve(parent: Connection, piped: bool) -> None:
    handler = grpc.stream_stream_rpc_method_handler(
        lambda requests, _: _through_cat(requests) if piped else requests
    )
    server = grpc.server(ThreadPoolExecutor(1))
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler("bare", {"Echo": handler})]
    )
    parent.send(server.add_insecure_port("127.0.0.1:0"))
    server.start()
    server.wait_for_termination()


@contextlib.contextmanager
def echo_stream(*, piped: bool = False) -> Iterator[Callable[[], bytes]]:
    """Gives a function that makes one round trip on a stream that is already open."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(
        target=_serve, args=[theirs, piped], daemon=True
    )
    process.start()
    outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
    try:
        address = f"127.0.0.1:{ours.recv()}"
        with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
            replies = channel.stream_stream("/bare/Echo")(iter(outbox.get, None))
            yield lambda: outbox.put(bytes(100)) or next(replies)
            outbox.put(None)
    finally:
        process.kill()
        process.join()
