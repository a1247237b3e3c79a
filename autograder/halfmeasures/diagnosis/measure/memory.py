"""Tell an error that says only that memory ran out, and so nothing about precision."""

import re

_NO_MEMORY = re.compile(
    "out of memory|allocate memory|bad_alloc|ALLOC_FAILED|could not create|OOM when allocating"
)


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or bool(_NO_MEMORY.search(str(error)))
