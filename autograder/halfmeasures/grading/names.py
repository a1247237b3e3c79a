"""The global names that a cell's code binds and reads, found without running it."""

import functools
import symtable
import warnings
from typing import NamedTuple

from IPython.core.inputtransformer2 import TransformerManager


class Names(NamedTuple):
    binds: frozenset[str] = frozenset()
    reads: frozenset[str] = frozenset()


@functools.lru_cache(maxsize=512)
def names_in(source: str) -> Names:
    """What `source` defines, and what it needs from other cells. Broken code has neither."""
    if source.startswith(("%%time", "%%capture")):
        source = source.partition("\n")[2]
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            top = symtable.symtable(TransformerManager().transform_cell(source), "cell", "exec")
    except (SyntaxError, ValueError, RuntimeError, MemoryError):
        return Names()
    binds: set[str] = set()
    reads: set[str] = set()
    tables = [top]
    while tables:
        table = tables.pop()
        tables += table.get_children()
        for symbol in table.get_symbols():
            if table is top or symbol.is_global():
                if symbol.is_assigned() or symbol.is_imported():
                    binds.add(symbol.get_name())
                elif symbol.is_referenced():
                    reads.add(symbol.get_name())
    return Names(frozenset(binds), frozenset(reads - binds))
