import sys

from tpv_oom.cli import main

sys.exit(main())
