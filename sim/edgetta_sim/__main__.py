import sys

from edgetta_sim.cli import main

sys.exit(main())
