"""The server: preparing a model, the methods, the learners and the gRPC service."""
