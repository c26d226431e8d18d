import sys

from edgetta_edge.cli import main

sys.exit(main())
