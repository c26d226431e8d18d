"""Run a command where it can reach nothing but loopback, with a HOME that keeps Ray quiet.

A Ray head node asks the cloud providers' metadata addresses unless that HOME has a bootstrap
file, and Ray's processes listen on every interface.
"""

import fcntl
import os
import secrets
import socket
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

MARK = "ONLY_LOOPBACK"
_SIOCSIFFLAGS, _UP_AND_RUNNING = 0x8914, 0x41


def main(arguments):
    if arguments[0] != "--inside":
        unshare = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--mount-proc"]
        return subprocess.call(
            [*unshare, "--kill-child", sys.executable, __file__, "--inside", *arguments]
        )
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _UP_AND_RUNNING))
    with tempfile.TemporaryDirectory(prefix="home-") as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        quiet = {MARK: "1", "HOME": home, "RAY_TMPDIR": home, "RAY_USAGE_STATS_ENABLED": "0"}
        quiet |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        command = subprocess.Popen(arguments[1:], env=os.environ | quiet)
        while True:  # as the namespace's first process, this one inherits its orphans
            pid, status = os.wait()
            if pid == command.pid:
                return os.waitstatus_to_exitcode(status)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
