"""What the device and the server both need. Never imports torch."""

import os

# ONNX Runtime's official builds report to Microsoft unless this is set before they load.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
