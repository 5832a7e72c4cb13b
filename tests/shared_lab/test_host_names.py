"""A name that only NSS knows, as raspberrypi.local is to a host with mDNS.

systemd's module `myhostname` stands in for mDNS: it answers for the machine's own name, with no
packet sent. All runs in namespaces that have only a loopback.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.remote.userland import userland

NAME = "raspberrypi.local"
ENTER = 'ip link set lo up && mount --bind "$0" /etc/nsswitch.conf && exec "$@"'
INSIDE = f"""
import grpc  # As a user's own code may, before crossrig is loaded.
import socket, sys
from pathlib import Path
import crossrig
from crossrig.lab.certificates import Authority
from tests.agents import Agent
from tests.support import write_lab

socket.sethostname({NAME!r})
folder = Path(sys.argv[1])
authority = Authority(folder / "tls")
for port, named in enumerate([{NAME!r}, "another.local"], 7401):
    pair = authority.for_agent(named)
    flags = "--tls-cert", pair.certificate, "--tls-key", pair.key
    agent = Agent(folder / named, *flags, listen=f"127.0.0.2:{{port}}")
    keys = agent.entry(address=f"{NAME}:{{port}}", tls_ca=str(authority.files.certificate))
    try:
        with crossrig.Lab.open(write_lab(folder / "lab.toml", pi=keys)) as lab:
            lab.lease("pi").release()
            print("leased")
    except crossrig.DeviceUnavailable as error:
        print(error)
    finally:
        agent.stop()
"""


@pytest.mark.slow
def test_a_name_from_nss_is_reached_and_tls_still_checks_it(tmp_path):
    module = next(userland().glob("**/libnss_myhostname.so.2"))
    (tmp_path / module.name).symlink_to(module)
    (tmp_path / "nsswitch.conf").write_text("hosts: myhostname\n")
    env = {name: value for name, value in os.environ.items() if name != "GRPC_DNS_RESOLVER"}
    env |= {"LD_LIBRARY_PATH": str(tmp_path), "PATH": env["PATH"] + ":/usr/sbin:/sbin"}
    command = ["unshare", "--map-root-user", "--net", "--mount", "--uts", "sh", "-c", ENTER]
    command += [tmp_path / "nsswitch.conf", sys.executable, "-c", INSIDE, tmp_path]
    root = Path(__file__).parents[2]
    done = subprocess.run(command, cwd=root, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    right, wrong = done.stdout.splitlines()
    assert right == "leased"
    assert "hostname verification" in wrong.lower() or "not in peer certificate" in wrong
