"""Ask TensorFlow's own loader whether it can open its CUDA libraries. This needs no card.

    python scripts/cuda_libraries.py    # on Linux x86-64, with the `gpu` extra installed

Without a driver TensorFlow never tries to open them, so the script calls the loader directly.
"""

import ctypes
import sys
from pathlib import Path

from halfmeasures.frameworks import cuda, tf

LOADER = "_ZN3tsl8internal9DsoLoader22TryDlopenCUDALibrariesEv"
OK = 1  # How absl::Status stores success.


def loader_succeeds() -> bool:
    library = ctypes.CDLL(str(Path(tf.load().__file__).with_name("libtensorflow_framework.so.2")))
    status = ctypes.c_size_t()  # C++ returns it through a hidden first argument.
    library[LOADER](ctypes.byref(status))
    return status.value == OK


if __name__ == "__main__":
    cuda.preload()  # What the course does wherever there is a driver.
    works = loader_succeeds()
    print("TensorFlow opens", "every CUDA library." if works else "only some of its libraries.")
    sys.exit(not works)
