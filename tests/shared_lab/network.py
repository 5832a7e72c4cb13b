"""Hosts in network namespaces of their own, joined to a hub. User namespaces stand in for root."""

import subprocess


class Host:
    def __init__(self, make):
        # The namespace lasts as long as this process, which lasts as long as our end of its pipe.
        argv = [*make, "sh", "-c", "echo && exec cat"]
        self._keeper = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._keeper.stdout.readline(), "cannot make a network namespace"
        self.pid = self._keeper.pid
        self.enter = [
            "nsenter",
            f"--target={self.pid}",
            "--user",
            "--net",
            "--preserve-credentials",
        ]
        # With small buffers, a cut always finds a bulk sender in the middle of a write.
        self.run("ip link set lo up; echo 4096 16384 65536 > /proc/sys/net/ipv4/tcp_wmem")

    def run(self, script):
        script = f"PATH=$PATH:/usr/sbin:/sbin; {script}"
        subprocess.run([*self.enter, "sh", "-ec", script], check=True)

    def cut_off(self):
        """Drops its packets without a word, as a pulled cable does."""
        self.run(
            "nft 'add table inet cut;"
            " add chain inet cut in { type filter hook input priority 0; policy drop; };"
            " add chain inet cut out { type filter hook output priority 0; policy drop; }'"
        )

    def close(self):
        self._keeper.communicate()


class Network:
    def __init__(self):
        self.hub = Host(["unshare", "--user", "--map-root-user", "--net"])
        self.hub.address = "192.0.2.1"
        self.hub.run(f"ip link add lan type bridge; ip addr add {self.hub.address}/24 dev lan")
        self.hub.run("ip link set lan up")
        self._hosts = [self.hub]

    def add_host(self):
        self._hosts.append(host := Host([*self.hub.enter, "unshare", "--net"]))
        number = len(self._hosts)
        host.address = f"192.0.2.{number}"
        self.hub.run(
            f"ip link add v{number} up master lan type veth peer name eth0 netns {host.pid}"
        )
        host.run(f"ip addr add {host.address}/24 dev eth0; ip link set eth0 up")
        return host

    def close(self):
        for host in self._hosts:
            host.close()
