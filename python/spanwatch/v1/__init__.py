"""The gRPC messages and stubs, which `make python-stubs` generates from proto/."""
