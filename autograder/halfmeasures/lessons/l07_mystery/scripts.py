"""Run a case's script."""

import hashlib
import linecache
from typing import Any

from halfmeasures.frameworks import tf as tensorflow


def run_script(source: str, names: dict[str, Any] | None = None) -> dict[str, Any]:
    """Execute a script as a cell would be, with its source on record for tracebacks and tracing."""
    names, keras = {} if names is None else names, tensorflow.load_keras()
    given = {"__name__": "mystery", "tf": tensorflow.load(), "keras": keras, "layers": keras.layers}
    names |= given | names
    file = f"<mystery {hashlib.sha256(source.encode()).hexdigest()[:8]}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    exec(compile(source, file, "exec"), names)
    return names
