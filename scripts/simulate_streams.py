#!/usr/bin/env python3
"""The load script: N devices against a running server. It is `edgetta-sim load`.

python scripts/simulate_streams.py --server 127.0.0.1:50051 --devices 8
"""

import sys

from edgetta_sim.cli import main

if __name__ == "__main__":
    sys.exit(main(["load", *sys.argv[1:]]))
