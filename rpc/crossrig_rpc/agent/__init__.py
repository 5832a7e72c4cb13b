"""The gRPC server for one device. It needs only the standard library, protobuf and a stack."""
