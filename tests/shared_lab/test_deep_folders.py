"""An agent whose program left 1,500 nested folders."""

import subprocess

import pytest

from crossrig.toolchain.quota import disk_usage
from crossrig_devices.probe import own_target
from crossrig_devices.transports.folders import remove_tree
from tests.transports.support import subject

NO_PRIVILEGES = ["unshare", "--map-user=2000", "--map-group=2000"]  # Root may read any folder.


@pytest.mark.slow
def test_it_cleans_up_and_starts_again(start_agent, open_lab):
    agent, nest = start_agent(prefix=NO_PRIVILEGES), [subject(own_target()), "nest", "1500", "d"]
    work = agent.state / "work"
    with open_lab(board=agent.entry()).lease("board") as device:
        assert device.run(nest[0], nest[1:]).returncode == 0
    assert (agent.describe().state_reason, list(work.iterdir())) == ("", [])

    agent.kill()
    subprocess.run(nest, cwd=work, check=True)
    try:
        assert disk_usage(work) > 0
        agent.start()
        assert list(work.iterdir()) == []
    finally:
        remove_tree(work)  # pytest could not.
