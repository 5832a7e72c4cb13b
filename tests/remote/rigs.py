"""Devices made of a real sshd or adbd, each in its own user, network, mount and PID namespaces.

Nothing listens on this machine's network. A test reaches a rig through an `ssh` or `adb` on
`rig.env["PATH"]`, which is the real client with the rig's configuration.
"""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

from crossrig_devices.guard import Guard
from tests.remote.userland import dynamic, userland
from tests.support import wait_until, write_lab

SERVERS = "/opt/servers"


def processes():
    """Each live process's id and arguments."""
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if arguments := (folder / "cmdline").read_bytes():
                yield int(folder.name), os.fsdecode(arguments).replace("\0", " ").strip()


class Rig:
    via: str
    home: Path
    """crossrig's folder on the device, as this machine sees it."""

    def __init__(self, folder):
        self.folder = folder
        self.root = folder / "root"
        for name in ("dev", "etc", "noexec", "proc", "small"):
            (self.root / name).mkdir(parents=True)
        (folder / "bin").mkdir()
        self.env = {"PATH": f"{folder / 'bin'}:{os.environ['PATH']}"}
        self.prefix = []
        """Goes before a harness command, to run it where the rig's forwarded ports are."""
        self._cleanup = ExitStack()

    def __enter__(self):
        with self._cleanup:
            self.start()
            self._cleanup = self._cleanup.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def boot(self, mounts, server, port):
        namespaces = ["--map-root-user", "--net", "--mount", "--pid", "--fork"]
        script = Path(__file__).with_name("boot.sh")
        mounts = [f"{source}:{path}" for path, source in {SERVERS: userland(), **mounts}.items()]
        log = self.folder / "server.log"
        with log.open("w") as errors:
            holder = subprocess.Popen(
                ["unshare", *namespaces, "sh", script, self.root, *mounts, "--", *server],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                env={"PATH": os.environ["PATH"] + ":/usr/sbin:/sbin"},
                start_new_session=True,
            )
        self._cleanup.enter_context(holder)
        assert holder.stdout.readline() == b"booted\n", log.read_text()
        self._holder = Path(f"/proc/{holder.pid}")
        self.enter = ["nsenter", f"--target={holder.pid}", "-U", "-n", "--preserve-credentials"]
        wait_until(lambda: port in self.listening())
        self._at_boot = set(self._pids())

    def listening(self):
        """The TCP ports that are open in the device's network namespace."""
        tables = (self._holder / "net" / name for name in ("tcp", "tcp6"))
        rows = (line.split() for t in tables if t.exists() for line in t.read_text().splitlines())
        return {int(row[1].rpartition(":")[2], 16) for row in rows if row[3] == "0A"}

    def _pids(self):
        namespace = (self._holder / "ns/pid_for_children").readlink()
        found = {}
        for pid, arguments in processes():
            with suppress(OSError):
                if Path(f"/proc/{pid}/ns/pid").readlink() == namespace:
                    found[pid] = arguments
        return found

    def running(self, text=""):
        """The processes on the device, other than the rig's own, whose arguments hold `text`."""
        return {p: a for p, a in self._pids().items() if p not in self._at_boot and text in a}

    def clients(self):
        """The ssh or adb processes on this machine that were started for this rig."""
        return {p: a for p, a in processes() if self.client_sign in a and p != self.adb_server}

    adb_server = None

    def wrap(self, name, body):
        path = self.folder / "bin" / name
        path.write_text(f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)

    def tool(self, *command):
        done = subprocess.run(command, env=os.environ | self.env, capture_output=True, text=True)
        return done.stdout + done.stderr

    def crossrig(self, *args):
        """Starts the `crossrig` command where this rig's forwarded ports are."""
        return subprocess.Popen(
            [*self.prefix, sys.executable, "-m", "crossrig", *map(str, args)],
            cwd=self.folder,
            env=os.environ | self.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, *args, status=0):
        """Runs the `crossrig` command. Returns what it printed, and its errors."""
        command = self.crossrig(*args)
        output, errors = command.communicate()
        assert command.returncode == status, output + errors
        assert "Traceback" not in errors
        return output, errors

    def lab(self, **keys):
        write_lab(self.folder / "lab.toml", dut={"via": self.via, **keys})
        return "--lab=lab.toml"

    def is_idle(self):
        """No process of crossrig's on either side, and no forward."""
        return not (self.running() or self.clients() or self.forwards())

    def forwards(self):
        return []  # An ssh tunnel is a process.

    def send(self, pids, number):
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, number)


class Board(Rig):
    """A small Linux board: static BusyBox, with no Python and no libc."""

    via = "ssh://board"
    shell = "/bin/sh"
    server_name = "sshd"

    def furnish(self):
        (self.root / "bin").mkdir()
        busybox = shutil.copy(self.busybox(), self.root / "bin")
        for name in subprocess.check_output([busybox, "--list"], text=True).split():
            with suppress(FileExistsError):
                (self.root / "bin" / name).symlink_to("busybox")
        return {}

    def busybox(self):
        return next(userland().glob("**/bin/busybox"))

    def server(self):
        return [*dynamic("usr/sbin/sshd", seen_at=SERVERS), "-Der", "-f", "/etc/sshd_config"]

    def start(self):
        etc, key = self.root / "etc", self.folder / "key"
        (self.root / "home/tester").mkdir(parents=True)
        self.home = self.root / "home/tester/.crossrig"
        for path in (key, etc / "host_key"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)
        shutil.copy(f"{key}.pub", etc / "authorized_keys")
        (self.folder / "known_hosts").write_text("board " + (etc / "host_key.pub").read_text())
        (etc / "passwd").write_text(f"tester:x:2000:2000::/home/tester:{self.shell}\n")
        (etc / "group").write_text("tester:x:2000:\n")
        (etc / "sshd_config").write_text(
            "ListenAddress 127.0.0.1:2222\nHostKey /etc/host_key\nPidFile none\nStrictModes no\n"
            "AuthorizedKeysFile /etc/authorized_keys\nPasswordAuthentication no\n"
            "KexAlgorithms curve25519-sha256\n"
        )
        self.boot(self.furnish(), self.server(), 2222)
        self.config = self.folder / "ssh_config"
        self.client_sign = str(self.config)
        proxy = shlex.join([*self.enter, str(self.busybox()), "nc", "127.0.0.1", "2222"])
        self.config.write_text(
            f"Host *\nProxyCommand {proxy}\nUser tester\nIdentityFile {key}\nIdentitiesOnly yes\n"
            f"IdentityAgent none\nUserKnownHostsFile {self.folder}/known_hosts\n"
            "GlobalKnownHostsFile /dev/null\nUpdateHostKeys no\n"
        )
        self.wrap("ssh", f'exec {shutil.which("ssh")} -F {self.config} "$@"')

    def connect_directly(self):
        """For timings, since nc holds small writes back. A tunnel then ends in the namespace."""
        direct = "HostName 127.0.0.1\nPort 2222\nHostKeyAlias board"
        self.config.write_text(re.sub("ProxyCommand .*", direct, self.config.read_text()))
        ssh = shlex.join([*self.enter, shutil.which("ssh"), "-F", str(self.config)])
        self.wrap("ssh", f'exec {ssh} "$@"')

    def drop_link(self):
        self.send(self.running(self.server_name), signal.SIGKILL)

    def freeze_link(self):
        """As a pulled cable does: neither end is told."""
        self.send(self.running(self.server_name), signal.SIGSTOP)

    def mend_link(self):
        self.drop_link()


class DropbearBoard(Board):
    """The same with Dropbear, as OpenWrt, Buildroot and Yocto ship it. It has no SFTP."""

    server_name = "sbin/dropbear"

    def server(self):
        etc, keys = self.root / "etc", self.root / "home/tester/.ssh"
        keys.mkdir(mode=0o700)
        keys.parent.chmod(0o700)
        Path(shutil.copy(etc / "authorized_keys", keys)).chmod(0o600)
        convert = [*dynamic("usr/bin/dropbearconvert"), "openssh", "dropbear"]
        subprocess.run([*convert, etc / "host_key", etc / "key"], check=True, capture_output=True)
        flags = ["-FEs", "-r", "/etc/key", "-P", "/etc/pid", "-p", "127.0.0.1:2222"]
        return [*dynamic("usr/sbin/dropbear", seen_at=SERVERS), *flags]


class Server(Board):
    """Debian: bash, dash, coreutils and a Python with nothing installed. Its login is chatty."""

    shell = "/bin/bash"

    def furnish(self):
        (self.root / "home/tester/.bashrc").write_text("echo Welcome; printf 'No mail.' >&2\n")
        return {f"/{path.name}": path for path in userland().glob("[blu][is][bnr]*")}


class Phone(Rig):
    """Android's userland as Debian builds it for Linux: adbd, mksh and toybox. No Python."""

    serial = "127.0.0.1:5601"
    via = f"adb://{serial}"

    def start(self):
        (self.root / "data/local/tmp").mkdir(parents=True)
        self.home = self.root / "data/local/tmp/.crossrig"
        tools = self.root / "system/bin"
        tools.mkdir(parents=True)
        (self.root / "bin").symlink_to("system/bin")
        toybox = next(userland().glob("**/bin/toybox")).relative_to(userland())
        shutil.copy(userland() / toybox, tools)
        shutil.copy(userland() / toybox.with_name("mksh"), tools / "sh")
        for name in subprocess.check_output(dynamic(toybox), text=True).split():
            (tools / name).symlink_to("toybox")
        (self.root / "etc/passwd").write_text("shell:x:2000:2000::/:/bin/sh\n")
        libraries = [*userland().glob("lib*"), userland() / "usr/lib"]
        mounts = {f"/{path.relative_to(userland())}": path for path in libraries}
        preload = ("--preload", "/usr/lib/no_vsock.so")
        adbd = dynamic("usr/lib/android-sdk/platform-tools/adbd", *preload, seen_at=SERVERS)
        self.boot(mounts, ["/bin/env", "PATH=/system/bin", "ADBD_PORT=5601", *adbd], 5601)
        assert "AF_VSOCK" not in self._socket_kinds()
        self.prefix = self.enter
        self._start_adb_server()
        self.mend_link()

    def _socket_kinds(self):
        """adbd logs that it listens on vsock whether or not it could, so ask the kernel."""
        kinds = set()
        for fd in (fd for pid in self._at_boot for fd in Path(f"/proc/{pid}/fd").iterdir()):
            with suppress(OSError):
                kinds.add(os.getxattr(fd, "system.sockprotoname").rstrip(b"\0").decode())
        assert kinds & {"TCP", "TCPv6"}
        return kinds

    def _start_adb_server(self):
        self.client_sign = str(self.folder / "adb")
        Path(self.client_sign).symlink_to(userland() / "usr/lib/android-sdk/platform-tools/adb")
        settings = f"HOME={self.folder} TMPDIR={self.folder} ADB_MDNS=0 ADB_EMU=0 ADB_USB=0"
        self.wrap(
            "adb",
            f"export {settings} ADB_SERVER_SOCKET=tcp:5600\n"
            f'set -- {shlex.join(dynamic(self.client_sign))} "$@"\n'
            f"[ /proc/self/ns/net -ef {self._holder}/ns/net ] || "
            f'set -- {shlex.join(self.enter)} "$@"\n'
            'exec "$@"',
        )
        server = subprocess.Popen(
            [self.folder / "bin/adb", "server", "nodaemon"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._cleanup.enter_context(server)
        self._cleanup.callback(Guard.of_group(server.pid).fire)
        self.adb_server = server.pid
        wait_until(lambda: 5600 in self.listening())

    def replace_tool(self, name, body):
        path = self.root / "system/bin" / name
        path.unlink()
        path.write_text(f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)

    def forwards(self):
        return self.tool("adb", "forward", "--list").split()

    def drop_link(self):
        self.tool("adb", "disconnect", self.serial)

    def freeze_link(self):
        self.send([self.adb_server], signal.SIGSTOP)

    def mend_link(self):
        self.send([self.adb_server], signal.SIGCONT)
        self.tool("adb", "connect", self.serial)
        wait_until(lambda: self.tool("adb", "-s", self.serial, "get-state").strip() == "device")


class ForkingPhone(Phone):
    """Its setsid always forks and exits with 0, as that of Android 11 does."""

    def start(self):
        super().start()
        self.replace_tool("setsid", f'exec {SERVERS}/usr/bin/setsid --fork "$@"')
