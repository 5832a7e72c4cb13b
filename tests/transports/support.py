import functools
import hashlib
import os
import select
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

from crossrig_devices.cache import cache_dir
from tests.remote.rigs import processes

SOURCE = Path(__file__).with_name("subject.c")
DEADLINE = 120


def stored(folder, content):
    """A file named as the agent's store names it."""
    path = folder / hashlib.sha256(content).hexdigest()
    path.write_bytes(content)
    return path


@functools.cache
def subject(target):
    name = hashlib.sha256(target.name.encode() + SOURCE.read_bytes()).hexdigest()
    path = cache_dir("test-programs") / name
    if not path.exists():
        with tempfile.TemporaryDirectory(dir=path.parent) as work:
            flags = ["-static", "-std=c99", "-Wall", "-Wextra", "-Werror", "-o", f"{work}/a"]
            subprocess.run([f"{target.gnu_triple}-gcc", *flags, SOURCE], check=True)
            Path(work, "a").replace(path)
    return path


def finish(process, stdin=b""):
    """Feeds a process and reads it to its end. Returns its exit, output and errors."""
    with closing(process):
        output = {process.stdout: b"", process.stderr: b""}
        reading, writing, unsent = set(output), [process.stdin], memoryview(stdin)
        os.set_blocking(process.stdin, False)
        while reading:
            if writing and not unsent:
                process.close_stdin()
                writing = []
            readable, writable, _ = select.select(reading, writing, [], DEADLINE)
            assert readable or writable, "nothing moved"
            try:
                unsent = unsent[os.write(process.stdin, unsent) :] if writable else unsent
            except BrokenPipeError:
                unsent = b""
            for fd in readable:
                output[fd] += (data := os.read(fd, 1 << 20))
                if not data:
                    reading.remove(fd)
        return process.wait(DEADLINE), output[process.stdout], output[process.stderr]


def read(process, size):
    data = b""
    while len(data) < size:
        assert select.select([process.stdout], [], [], DEADLINE)[0], "nothing came"
        data += (more := os.read(process.stdout, size - len(data)))
        assert more, f"the output ended after {data!r}"
    return data


def marked(mark):
    """The subjects that have this argument. Every test device's processes show on this machine."""
    return [
        pid
        for pid, arguments in processes()
        if arguments.endswith(mark) and "sh -c" not in arguments
    ]
