"""Harnesses that each start an agent of their own, on the host, for one board."""

import os
from contextlib import closing

import pytest

import crossrig
from crossrig_devices.probe import own_target
from crossrig_devices.transports import open_link
from crossrig_devices.transports.remote.transport import RemoteTransport
from tests.remote.rigs import Board, Phone
from tests.support import sampled, wait_until
from tests.transports.support import marked, subject


@pytest.mark.slow
@pytest.mark.parametrize("rig", sampled([Board, Phone], 0, always=[Board]), indirect=True)
def test_one_harness_has_the_board_and_the_other_waits(rig):
    lab, mark, program = rig.lab(agent="host"), os.urandom(8).hex(), subject(own_target())
    with crossrig.Lab.open(rig.folder / "lab.toml") as ours:
        ours.lease("dut", timeout=0).release()  # An agent that is idle keeps nobody out.
        with rig.crossrig("run", lab, program, "--", "spawn", "hang", mark) as other:
            try:
                assert other.stdout.readline() == "ready\n", other.communicate()
                with pytest.raises(crossrig.DeviceUnavailable, match=f"held by .*pid {other.pid}"):
                    ours.lease("dut", timeout=0)
            finally:
                other.kill()
        with ours.lease("dut", timeout=120):
            assert not marked(mark)
    wait_until(rig.is_idle)
    assert not rig.home.exists()


@pytest.mark.parametrize("rig", [Board], indirect=True)
def test_a_lock_that_was_lost_with_the_link_is_not_assumed(rig):
    with (
        closing(RemoteTransport(open_link(rig.via), None)) as first,
        closing(RemoteTransport(open_link(rig.via), None)) as second,
    ):
        assert first.lock("it's $(me)") is None
        assert second.lock("two") == "it's $(me)"
        rig.drop_link()
        wait_until(rig.is_idle)
        assert second.lock("two") is None
        with pytest.raises(crossrig.DeviceLost, match="two has taken it"):
            first.workspace()
        second.unlock()
        first.workspace().close()
        assert second.lock("two") == "it's $(me)"
