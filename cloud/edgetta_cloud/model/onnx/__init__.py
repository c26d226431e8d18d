"""Reading, running and editing ONNX graphs."""
