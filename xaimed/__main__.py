import sys

from xaimed.cli import main

sys.exit(main())
