"""A real etcd with --client-cert-auth, and what `crossrig certificates` makes for it."""

import shlex
import ssl
import subprocess
from contextlib import ExitStack

import pytest

import crossrig
from crossrig.lab.certificates import Authority
from crossrig_rpc.registry.etcd import Etcd as Client
from crossrig_rpc.registry.url import parse_registry_url
from tests.agents import Etcd
from tests.support import wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def start_etcd(tmp_path):
    def start(*flags):
        context = ssl.create_default_context(cafile=tmp_path / "tls/ca.pem")
        me = Authority(tmp_path / "tls").for_client("me")
        context.load_cert_chain(me.certificate, me.key)
        etcd = Etcd(tmp_path, *flags, "--bcrypt-cost=4", tls=context)
        stack.callback(etcd.kill)
        return etcd

    with ExitStack() as stack:
        yield start


def url_of(etcd, tls, pair="client-me", user=""):
    shown = f"&cert={tls}/{pair}.pem&key={tls}/{pair}.key" if pair else ""
    password = f"&password_file={tls}/password" if user else ""
    return f"etcds://{user}{etcd.address}?ca={tls}/ca.pem{shown}{password}"


def refusal(url):
    with pytest.raises(crossrig.DeviceUnavailable) as caught:
        Client(parse_registry_url(url)).values("/crossrig/x")
    assert "?ca=" not in str(caught.value)
    return str(caught.value)


def test_agents_and_clients_get_in_with_users_and_without(cli, tmp_path, start_etcd, start_agent):
    tls = tmp_path / "tls"
    printed = cli("certificates", tls, "--etcd=127.0.0.1", "--client=me").stdout
    etcd = start_etcd(*shlex.split(printed.split("etcd on 127.0.0.1:\n")[1].splitlines()[0]))

    def registers(name, url):
        agent = start_agent("--registry", url, "--name", name)
        wait_until(lambda: Client(parse_registry_url(url)).values(f"/crossrig/devices/{name}"))
        with crossrig.Lab.open(f"{url}&token_file={agent.token_file}") as lab:
            lab.lease(name).release()

    registers("before", url_of(etcd, tls))
    assert "?cert= and key= must name a client" in refusal(url_of(etcd, tls, pair=None))

    etcdctl = ["etcdctl", "--endpoints", etcd.url, "--cacert", tls / "ca.pem"]
    etcdctl += ["--cert", tls / "client-me.pem", "--key", tls / "client-me.key"]
    for command in ("user add root:s3cret", "auth enable"):
        argv = [*etcdctl, "--command-timeout=60s", *command.split()]
        subprocess.run(argv, check=True, capture_output=True)
    (tls / "password").write_text("s3cret")
    registers("after", url_of(etcd, tls, user="root@"))
    assert "password_file" in refusal(url_of(etcd, tls)), "a certificate alone is no user"
    assert "common name" in refusal(url_of(etcd, tls, "etcd-127.0.0.1", "root@"))


def test_an_etcd_with_an_agents_certificate_is_told_which_to_use(tmp_path, start_etcd):
    authority = Authority(tmp_path / "tls")
    pair = authority.for_agent("127.0.0.1")
    etcd = start_etcd(
        *("--cert-file", pair.certificate, "--key-file", pair.key),
        *("--client-cert-auth", "--trusted-ca-file", authority.files.certificate),
    )
    assert "--etcd HOST" in refusal(url_of(etcd, tmp_path / "tls"))
