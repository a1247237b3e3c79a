"""`python -m halfmeasures`."""

import sys

from halfmeasures.cli import main

sys.exit(main())
