from pathlib import Path

import grpc_tools.protoc
from google.protobuf import descriptor_pb2

from crossrig_rpc.v1 import agent_pb2

ROOT = Path(__file__).parents[2]


def test_the_stubs_are_current(tmp_path):
    described = tmp_path / "descriptor"
    argv = ["protoc", f"-I{ROOT / 'protos'}", f"-o{described}", agent_pb2.DESCRIPTOR.name]
    assert grpc_tools.protoc.main(argv) == 0
    (source,) = descriptor_pb2.FileDescriptorSet.FromString(described.read_bytes()).file
    for message in source.message_type:
        for each in (message, *message.nested_type):
            for field in each.field:
                field.ClearField("json_name")  # Stubs leave it out, since it can be derived.
    stubs = descriptor_pb2.FileDescriptorProto.FromString(agent_pb2.DESCRIPTOR.serialized_pb)
    assert stubs == source, "run scripts/stubs"
