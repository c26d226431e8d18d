"""A bundle, and its graphs on ONNX Runtime."""
