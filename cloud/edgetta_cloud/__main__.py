import sys

from edgetta_cloud.cli.main import main

sys.exit(main())
