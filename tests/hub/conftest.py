import contextlib

import pytest

from tests.hub.hubs import Hub, a_run


@pytest.fixture
def start_hub(tmp_path):
    with contextlib.ExitStack() as hubs:
        yield lambda *flags, **options: hubs.enter_context(
            contextlib.closing(Hub(tmp_path / "hub", *flags, **options))
        )


@pytest.fixture(scope="module")
def shared_hub(tmp_path_factory):
    """It has one device, `board`, and one run."""
    with contextlib.closing(Hub(tmp_path_factory.mktemp("hub"))) as hub:
        hub.board = hub.add_agent("board")
        hub.client().call("POST", "runs", a_run())
        yield hub
