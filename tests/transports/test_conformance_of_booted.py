"""The tests of every transport that look only through it, on a VM and on a labgrid place."""

from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest

from crossrig_devices.probe import own_target
from crossrig_devices.targets import TARGETS
from crossrig_devices.transports import open_transport
from tests.labgrid.places import Labgrid
from tests.transports import test_conformance as shared

pytestmark = pytest.mark.exhaustive


@pytest.fixture(scope="module", params=["vm", "labgrid"])
def bench(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("rig")
    with ExitStack() as stack:
        via, target = "vm", TARGETS["powerpc64le"]
        if request.param == "labgrid":
            labgrid = Labgrid(folder, stack)
            patch = stack.enter_context(pytest.MonkeyPatch.context())
            for name, value in labgrid.env.items():
                patch.setenv(name, value)
            via, target = labgrid.via, own_target()
        transport = stack.enter_context(closing(open_transport(via, target, folder)))
        yield SimpleNamespace(target=target, transport=transport)


@pytest.fixture
def transport(bench):
    return bench.transport


workspace = shared.workspace
test_arguments = shared.test_arguments_and_environment_arrive_as_they_are
test_streams = shared.test_streams_are_binary_and_separate
test_conversation = shared.test_a_conversation_is_not_held_up_by_buffers
test_unread_input = shared.test_input_that_is_never_read_does_not_hide_the_exit
test_files = shared.test_files_go_there_and_back_under_any_name
test_copies = shared.test_each_workspace_has_its_own_copy
test_regular_files = shared.test_only_regular_files_inside_the_folder_open


def test_exit_statuses(bench, workspace):
    shared.test_exit_statuses_are_not_mistaken_for_signals_or_a_dropped_link(bench, workspace)
