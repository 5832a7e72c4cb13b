"""One virtual machine: qemu, its console, and the ssh login that leads into it.

The guest has no disk. It boots into an archive of BusyBox and Dropbear, so each boot is clean, and
from then on it is a device like any other that has ssh. qemu's network is restricted: the guest
reaches nothing, and one port of this host's loopback leads to its ssh server. Other users of the
host can reach that port, so both ends have keys, made for this machine alone.

A kernel that panics reboots at once, and qemu exits in place of rebooting. That closes the link, so
a crash is noticed without waiting for a timeout. A reset is a new qemu.
"""

import os
import select
import shutil
import struct
import tempfile
import threading
import time
from collections.abc import Callable
from importlib import resources
from pathlib import Path

from cryptography.hazmat.primitives import serialization as keys
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from crossrig_devices.elf import elf_cpu
from crossrig_devices.errors import DeviceUnavailable, InputError
from crossrig_devices.images.guest import KERNEL, ensure_guest
from crossrig_devices.images.initramfs import Archive, module_files, read_module
from crossrig_devices.targets import Cpu, Target
from crossrig_devices.transports.host_process import LocalProcess
from crossrig_devices.transports.remote.link import free_port
from crossrig_devices.transports.ssh import SshLink
from crossrig_devices.transports.vm.options import BOOT_SECONDS, DEFAULT_MEMORY, VmOptions

_READY = b"crossrig: ready"
_KEPT_BYTES = 16 << 10
_PORT_TAKEN = "Could not set up host forwarding"
_TYPING_SECONDS = 10.0


def find_system_emulator(target: Target) -> str:
    assert target.vm
    if path := shutil.which(target.vm.emulator):
        return path
    raise DeviceUnavailable(
        f"a virtual machine for {target} needs {target.vm.emulator}. "
        f"Run: sudo apt-get install {target.vm.emulator_package}"
    )


def boot_files(target: Target, options: VmOptions) -> tuple[Path, Path, Path | None]:
    """The archive of programs, the kernel, and the folder of its modules. It may download."""
    assert target.vm
    find_system_emulator(target)
    if options.kernel is None:
        userland, folder = ensure_guest(target, options.kernel_package or target.vm.kernel_package)
        assert folder
        return userland, folder / KERNEL, folder
    _check_kernel(options.kernel, target)
    if options.modules and not options.modules.is_dir():
        raise InputError(f"modules names a folder, and {options.modules} is none")
    return ensure_guest(target, None)[0], options.kernel.absolute(), options.modules


def _check_kernel(kernel: Path, target: Target) -> None:
    """A wrong image would only hang, with nothing on its console."""
    assert target.vm
    if not kernel.is_file() or not os.access(kernel, os.R_OK):
        raise InputError(f"the kernel {kernel} is not a file that can be read")
    with kernel.open("rb") as file:
        start = file.read(1 << 17)
    if (cpu := elf_cpu(start[:64])) and cpu.target != target:
        raise InputError(f"the kernel {kernel} is for {cpu}, not {target}")
    if not cpu and not any(start.startswith(magic, at) for at, magic in target.vm.kernel_magic):
        raise InputError(
            f"{kernel} is not a Linux kernel for {target}. Use a build's {target.vm.kernel_file}."
        )


class _Boot:
    """One qemu process, and the thread that reads what it prints."""

    def __init__(self, argv: list[str], folder: Path, output: Callable[[bytes], object]) -> None:
        self.process = LocalProcess(argv, folder, os.environ)
        os.set_blocking(self.process.stdin, False)
        self.tail = b""
        self.ready = False
        self.settled = threading.Event()
        """Set once it is ready, or has ended."""
        self.reader = threading.Thread(target=self._read, args=[output], name="vm", daemon=True)
        self.reader.start()

    def _read(self, output: Callable[[bytes], object]) -> None:
        poller, streams = select.poll(), {self.process.stdout, self.process.stderr}
        for fd in streams:
            poller.register(fd, select.POLLIN)
        while streams:
            for fd, _ in poller.poll():
                if not (data := os.read(fd, _KEPT_BYTES // 2)):
                    poller.unregister(fd)
                    streams.remove(fd)
                    continue
                output(data)
                self.tail = (self.tail + data)[-_KEPT_BYTES:]
                if not self.ready and _READY in self.tail:
                    self.ready = True
                    self.settled.set()
        self.settled.set()


class Machine:
    def __init__(self, target: Target, cpu: Cpu | None, options: VmOptions, work_dir: Path) -> None:
        assert target.vm
        self.cpu = cpu or target.get_cpu(target.vm.cpu)
        self.output: Callable[[bytes], object] = lambda _: None
        """Is given all that the console prints."""
        self._target, self._row, self._options = target, target.vm, options
        userland, self._kernel, modules = boot_files(target, options)
        own = _own_files(modules)
        self._folder = Path(tempfile.mkdtemp(prefix="vm-", dir=work_dir)).absolute()
        self._make_keys(own)
        (self._folder / "initramfs").write_bytes(userland.read_bytes() + own.finish())
        self._lock = threading.Lock()
        self._boot: _Boot | None = None
        self._closed = False
        self.link = SshLink("the virtual machine", ["-F", str(self._folder / "ssh_config"), "vm"])

    @property
    def running(self) -> bool:
        boot = self._boot
        return bool(boot and boot.ready and boot.reader.is_alive())

    def boot(self) -> None:
        """Cuts the power if it is on. Returns once the guest takes logins."""
        for _ in range(3):  # Another process may take a free port before qemu does.
            self.power_off()
            port = free_port()
            self._write_ssh_config(port)
            with self._lock:
                if self._closed:
                    raise DeviceUnavailable("the virtual machine is closed")
                boot = self._boot = _Boot(self._command(port), self._folder, self.output)
            in_time = boot.settled.wait(BOOT_SECONDS)
            if boot.ready:
                return
            self.power_off()
            if _PORT_TAKEN not in self.last_lines():
                break
        problem = "stopped as it booted" if in_time else f"did not boot in {BOOT_SECONDS:.0f} s"
        said = self.last_lines() or "nothing"
        raise DeviceUnavailable(f"the virtual machine {problem}. Its console said:\n{said}")

    def last_lines(self) -> str:
        """Of the latest boot's console, safe to print. They start at a panic, if there is one."""
        lines = (self._boot.tail if self._boot else b"").decode(errors="replace").splitlines()
        lines = ["".join(filter(str.isprintable, line))[:200] for line in lines if line.strip()]
        panics = [at for at, line in enumerate(lines) if "Kernel panic" in line]
        return "\n".join(lines[max(panics[-1] - 4, 0) :][:15] if panics else lines[-15:])

    def type(self, data: bytes) -> None:
        deadline = time.monotonic() + _TYPING_SECONDS
        while data:
            with self._lock:
                if not (self._boot and self._boot.reader.is_alive()):
                    raise DeviceUnavailable("the virtual machine is not running")
                try:
                    data = data[os.write(self._boot.process.stdin, data) :]
                    continue
                except BlockingIOError:
                    if time.monotonic() > deadline:
                        raise DeviceUnavailable("the virtual machine takes no input") from None
            time.sleep(0.05)

    def power_off(self) -> None:
        with self._lock:
            if self._boot:
                self._boot.process.kill()
                self._boot.reader.join()
                self._boot.process.close()

    def close(self) -> None:
        self._closed = True
        self.power_off()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _command(self, port: int) -> list[str]:
        row, options = self._row, self._options
        # Quiet, so that a new boot does not push the last one's panic out of a report.
        words = f"console={row.console} quiet panic=-1 oops=panic {options.kernel_args or ''}"
        return [
            find_system_emulator(self._target),
            *("-nodefaults", "-no-user-config", "-display", "none", "-no-reboot"),
            *("-machine", row.machine, "-accel", "tcg"),
            *("-cpu", self.cpu.qemu_system or self.cpu.qemu),
            *("-m", f"{(options.memory or DEFAULT_MEMORY) >> 20}M"),
            *("-kernel", str(self._kernel), "-initrd", "initramfs", "-append", words),
            *("-chardev", "stdio,id=console,signal=off", "-serial", "chardev:console"),
            *("-netdev", f"user,id=net,restrict=on,ipv6=off,hostfwd=tcp:127.0.0.1:{port}-:22"),
            *("-device", f"{row.network},netdev=net", "-device", row.random),
        ]

    def _make_keys(self, guest: Archive) -> None:
        ours, theirs = Ed25519PrivateKey.generate(), Ed25519PrivateKey.generate()
        identity = self._folder / "identity"
        identity.touch(0o600)
        identity.write_bytes(
            ours.private_bytes(keys.Encoding.PEM, keys.PrivateFormat.OpenSSH, keys.NoEncryption())
        )
        (self._folder / "known_hosts").write_bytes(b"vm " + _public_line(theirs))
        guest.add("root/.ssh/authorized_keys", _public_line(ours))
        # Dropbear's format: the kind of key and then both its halves, each after its length.
        parts = b"ssh-ed25519", theirs.private_bytes_raw() + theirs.public_key().public_bytes_raw()
        guest.add("etc/host_key", b"".join(struct.pack(">I", len(p)) + p for p in parts))

    def _write_ssh_config(self, port: int) -> None:
        folder = str(self._folder).replace("%", "%%").replace("\\", "\\\\").replace('"', '\\"')
        settings = {
            "HostName": "127.0.0.1",
            "Port": port,
            "User": "root",
            "HostKeyAlias": "vm",
            "IdentityFile": f'"{folder}/identity"',
            "IdentitiesOnly": "yes",
            "IdentityAgent": "none",
            "UserKnownHostsFile": f'"{folder}/known_hosts"',
            "GlobalKnownHostsFile": "/dev/null",
            "StrictHostKeyChecking": "yes",
            "UpdateHostKeys": "no",
            "KexAlgorithms": "curve25519-sha256",  # The cheapest for an emulated CPU.
        }
        lines = (f"{key} {value}\n" for key, value in settings.items())
        (self._folder / "ssh_config").write_text("".join(lines))


def _own_files(modules: Path | None) -> Archive:
    archive = Archive()
    init = resources.files(__package__).joinpath("init.sh").read_bytes()
    archive.add("init", init, executable=True)
    archive.add("etc/passwd", b"root:x:0:0::/root:/bin/sh\n")
    archive.add("etc/group", b"root:x:0:\n")
    archive.add("etc/crossrig-vm", b"")
    for place, path in enumerate(module_files(modules) if modules else ()):
        archive.add(f"modules/{place:02}-{path.name.partition('.')[0]}.ko", read_module(path))
    return archive


def _public_line(key: Ed25519PrivateKey) -> bytes:
    return key.public_key().public_bytes(keys.Encoding.OpenSSH, keys.PublicFormat.OpenSSH) + b"\n"
