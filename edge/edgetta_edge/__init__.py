"""The device: answers every frame with ONNX Runtime, and adapts in the background."""

from edgetta_edge.client import Client
from edgetta_edge.results import Answer, Diagnostics, Summary
from edgetta_edge.settings import Settings
from edgetta_shared.errors import EdgettaError, FrameError

__all__ = ["Answer", "Client", "Diagnostics", "EdgettaError", "FrameError", "Settings", "Summary"]
