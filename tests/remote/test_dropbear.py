from concurrent.futures import ThreadPoolExecutor

import pytest

from crossrig_devices.transports import open_link
from crossrig_devices.transports.remote.session import RemoteSession
from tests.remote.rigs import DropbearBoard


@pytest.mark.parametrize("rig", [DropbearBoard], indirect=True)
def test_a_call_that_starts_as_another_ends_is_not_a_dropped_link(rig):
    with RemoteSession(open_link(rig.via)) as session, ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda n: session.ask("run", "echo", str(n)), range(120)))
    assert answers == [b"%d\n" % n for n in range(120)]
