"""The frameworks that lessons may use. Listing them imports none."""

from halfmeasures.frameworks import mx, tf, torch
from halfmeasures.frameworks.protocol import Adapter

ADAPTERS: dict[str, Adapter] = {
    each.name: each for each in (Adapter(), tf.ADAPTER, mx.ADAPTER, torch.ADAPTER)
}
