"""What a deploy may not take away, decided without a device."""

import socket

import pytest

from crossrig_devices.errors import DeviceUnavailable
from crossrig_rpc.deploy import replacing


def test_a_newer_agent_is_not_downgraded():
    replacing.refuse_losses([], "0.9.0", "0.10.0")
    replacing.refuse_losses([], "", "0.1.0")
    with pytest.raises(DeviceUnavailable, match=r"is of crossrig 0\.10\.0, and this is 0\.9\.0"):
        replacing.refuse_losses([], "0.10.0", "0.9.0")


def test_tls_and_an_address_are_not_dropped_by_leaving_them_out():
    earlier = ["--tls-cert=tls/tls-cert", "--slots", "2", "--listen=0.0.0.0:1", "--target=armv7"]
    assert replacing.users_flags(earlier) == ["--slots", "2"]
    dropped = replacing.dropped_flags(earlier, ["--slots=3", "--target=armv7"])
    with pytest.raises(DeviceUnavailable, match="deployed with --address and --tls"):
        replacing.refuse_losses(dropped, "0.1.0", "0.1.0")


def test_only_open_connections_to_the_port_count_as_clients():
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        assert replacing.clients_of(port) == 0
        with socket.create_connection(("127.0.0.1", port)), server.accept()[0]:
            assert replacing.clients_of(port) == 1
        assert replacing.clients_of(port) == 0
