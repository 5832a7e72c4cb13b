"""TLS on both stacks, with the certificates that crossrig makes."""

import subprocess

import grpc
import pytest

from crossrig.lab.certificates import Authority
from crossrig_devices.targets import TARGETS
from crossrig_rpc.launch.device import emulated_command
from crossrig_rpc.v1 import agent_pb2 as pb
from tests.protocol.agents import STACKS, Agent, Client, command_for, upload

# These use the images' own OpenSSL, and Debian's older grpcio.
EMULATED = [
    pytest.param("powerpc64", marks=pytest.mark.exhaustive),
    pytest.param("aarch64", marks=pytest.mark.slow),
]


@pytest.fixture
def ours(tmp_path):
    return Authority(tmp_path / "ours")


def serving(authority, *, mutual):
    pair = authority.for_agent("localhost")
    demand = ["--tls-client-ca", authority.files.certificate] if mutual else []
    return ["--tls-cert", pair.certificate, "--tls-key", pair.key, *demand]


def credentials(trusted, pair=None):
    shown = (pair.key.read_bytes(), pair.certificate.read_bytes()) if pair else ()
    return grpc.ssl_channel_credentials(trusted.files.certificate.read_bytes(), *shown)


@pytest.mark.parametrize("stack", STACKS)
def test_tls_still_needs_the_token(stack, ours, tmp_path):
    with Agent(command_for(stack), tmp_path, *serving(ours, mutual=False)) as agent:
        for token, trust, status in (
            (..., credentials(ours), "OK"),
            (None, credentials(ours), "UNAUTHENTICATED"),
            (..., credentials(Authority(tmp_path / "theirs")), "UNAVAILABLE"),
            (..., None, "UNAVAILABLE"),
        ):
            with Client(agent, token, trust) as client:
                assert client.status("Describe", pb.DescribeRequest()) == status


@pytest.mark.parametrize("kind", [*STACKS, *EMULATED])
def test_with_an_untrusted_certificate_nothing_is_stored_or_run(kind, ours, tmp_path):
    if kind in STACKS:
        command = command_for(kind)
    else:
        command = [*emulated_command(TARGETS[kind]), "--via=qemu", f"--target={kind}"]
    untrusted = (None, Authority(tmp_path / "theirs").for_client("me"), ours.for_agent("other"))
    with (
        Agent(command, tmp_path, *serving(ours, mutual=True), "--heartbeat-timeout=600") as agent,
        Client(agent, credentials=credentials(ours, ours.for_client("me"))) as client,
        client.lease() as lease,
    ):
        script = client.put(lease, f"#!/bin/sh\ntouch {tmp_path}/ran\n".encode())
        run = pb.RunRequest(lease=lease, executable=script, name="script")
        for pair in untrusted:
            with Client(agent, credentials=credentials(ours, pair)) as stranger:
                assert stranger.status("Put", *upload(lease, b"not wanted")) == "UNAVAILABLE"
                assert stranger.status("Run", run) == "UNAVAILABLE"
        assert [path.name for path in agent.stored()] == [script]
        assert not (tmp_path / "ran").exists()
    assert "Traceback" not in agent.log.read_text()


@pytest.mark.parametrize("stack", STACKS)
def test_an_unsafe_or_broken_setup_does_not_start(stack, ours, tmp_path):
    one, other = ours.for_agent("one"), ours.for_agent("other")
    for flags, complaint in (
        (["--listen=device.invalid:0"], "--insecure"),
        (["--tls-cert", one.certificate, "--tls-key", other.key], "does not fit the certificate"),
        (["--tls-cert", one.certificate, "--tls-key", tmp_path / "no"], "cannot read the TLS key"),
    ):
        own = ["--listen=127.0.0.1:0", "--token-file=token", "--state-dir=state"]
        done = subprocess.run(
            [*command_for(stack), *own, *flags], cwd=tmp_path, capture_output=True, text=True
        )
        assert (done.returncode, done.stdout) == (2, "")
        assert complaint in done.stderr


def test_the_command_makes_what_openssl_accepts_and_overwrites_nothing(cli, tmp_path):
    folder = tmp_path / "tls"
    assert cli("certificates", folder, "rack1.example", "--client", "ci").returncode == 0
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert cli("certificates", folder, "rack1.example", "192.0.2.7").returncode == 0
    assert all(path.read_bytes() == content for path, content in before.items())
    assert {path.stat().st_mode & 0o777 for path in folder.glob("*.key")} == {0o600}

    def verified(name, *conditions):
        command = ["openssl", "verify", "-x509_strict", "-CAfile", "ca.pem", *conditions, name]
        return subprocess.run(command, cwd=folder, capture_output=True).returncode == 0

    assert verified("agent-rack1.example.pem", "-verify_hostname", "rack1.example")
    assert not verified("agent-rack1.example.pem", "-verify_hostname", "rack2.example")
    assert verified("agent-192.0.2.7.pem", "-purpose", "sslserver", "-verify_ip", "192.0.2.7")
    assert verified("client-ci.pem", "-purpose", "sslclient", "-attime", "60"), "a clock in 1970"


@pytest.mark.parametrize(
    "args", [["rack1:7357"], ["../up"], ["--client", "a/b"], ["--days", "0"], ["häuschen"]]
)
def test_bad_names_make_no_files(cli, tmp_path, args):
    done = cli("certificates", tmp_path / "tls", *args)
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])
