"""Regenerate the protocol's Python code and type stubs, in place or into the folder given."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

PROTO = Path(__file__).resolve().parent.parent / "proto"


def main() -> None:
    out = sys.argv[1] if len(sys.argv) > 1 else PROTO
    outputs = [f"--{kind}_out={out}" for kind in ("python", "grpc_python", "mypy", "mypy_grpc")]
    # protoc finds the mypy plug-ins on the PATH.
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{PROTO}"]
    subprocess.run(
        [*protoc, *outputs, "edgetta_proto/v1/edgetta.proto"],
        env=os.environ | {"PATH": path},
        check=True,
    )


if __name__ == "__main__":
    main()
