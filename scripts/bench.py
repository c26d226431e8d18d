#!/usr/bin/env python3
"""Measure edgetta beside a plain baseline, in one run. docs/benchmarks.md describes each."""

import sys

from edgetta_sim.bench.cli import main

if __name__ == "__main__":
    sys.exit(main())
