"""Where the PyTorch diagnosis's tests run. HALFMEASURES_TEST_DEVICE=cuda puts them on a GPU."""

import os

DEVICE = os.environ.get("HALFMEASURES_TEST_DEVICE", "cpu")
