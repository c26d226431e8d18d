import sys

from edgetta_cloud.cli import main

sys.exit(main())
