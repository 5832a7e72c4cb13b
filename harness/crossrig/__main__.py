import sys

from crossrig.cli import main

sys.exit(main())
