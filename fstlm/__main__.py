"""`python -m fstlm`."""

import sys

from fstlm.cli import main

sys.exit(main())
