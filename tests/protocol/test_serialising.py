"""Bulk data that is written straight into a message reads back as protobuf's own would."""

import pytest

from crossrig_rpc.serialising import with_bytes
from crossrig_rpc.v1 import agent_pb2 as pb


@pytest.mark.parametrize("size", [0, 1, 127, 128, 2**14 - 1, 2**14, 2**21 - 1, 2**21])
def test_protobuf_parses_it_to_the_same_message(size):
    data = (bytes(range(251)) * (size // 251 + 1))[:size]
    others = {"replies": 3, "timeout": 0.5, "files": ["a"]}
    pieces = data[:100], b"", memoryview(data)[100:]
    written = with_bytes(pb.HostRequest(**others), pb.HostRequest.CALLS_FIELD_NUMBER, pieces)
    assert pb.HostRequest.FromString(written) == pb.HostRequest(calls=data, **others)
