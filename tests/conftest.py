import gc
import sys
import uuid

import pytest

from halfmeasures.lab import originals
from halfmeasures.lab.session import SESSION, Session

# With three frameworks imported, the default would spend a fifth of the run in collections.
gc.set_threshold(100_000, 20, 100)


@pytest.fixture(autouse=True)
def _fresh_session(monkeypatch, tmp_path_factory):
    """No test sees another's session, course folder or dtype policy, or writes to the real home."""
    config = tmp_path_factory.getbasetemp() / "config" / uuid.uuid4().hex
    monkeypatch.setenv("XDG_CONFIG_HOME", str(config))
    vars(SESSION).update(vars(Session()))
    yield
    originals.forget()
    if keras := sys.modules.get("keras"):
        keras.mixed_precision.set_global_policy("float32")
    if dynamo := sys.modules.get("torch._dynamo.utils"):
        dynamo.counters.clear()  # `watch` reads them, to tell whether anything is compiled.
