"""The gRPC server that devices and operators call."""
