"""Give each module its place, and each parameter or buffer its owner."""

import gc
import weakref
from dataclasses import dataclass, replace
from typing import Any

import torch

from halfmeasures.diagnosis.measure.evidence import LOSS, Place, Weight
from halfmeasures.diagnosis.measure.table import RowTotals
from halfmeasures.diagnosis.torch import tensors


@dataclass(frozen=True)
class Variable:
    """A tensor that a module keeps under a name, to which a step may bind a new one."""

    key: int
    module: Any
    name: str
    is_registered: bool
    """It is a parameter or a buffer, and not a plain attribute."""

    @property
    def tensor(self) -> Any:
        return getattr(self.module, self.name, None)


class Modules:
    """The modules of a model, and of any other that its training loop calls."""

    def __init__(self, model: Any, table: RowTotals) -> None:
        self.table = table
        self._places: weakref.WeakKeyDictionary[Any, Place] = weakref.WeakKeyDictionary()
        self._roots: list[weakref.ref[Any]] = []
        self._keys: dict[int, int] = {}
        """The key of each parameter, by its address. That holds for one probe only."""
        if model is not None:
            self._add_root(model)

    def _add_root(self, root: Any) -> None:
        """The first model gets the names that `named_modules` gives, and others their class too."""
        prefix = type(root).__name__ if self._roots else ""
        self._roots.append(weakref.ref(root))
        self._name(root, prefix)

    def _name(self, root: Any, prefix: str) -> None:
        for name, module in root.named_modules(prefix=prefix):
            kind = None if type(module).__module__.startswith("torch.") else type(module)
            self._places.setdefault(module, Place(name, False, kind, type(module).__name__))

    @property
    def roots(self) -> list[Any]:
        return [root for each in self._roots if (root := each()) is not None]

    @property
    def places(self) -> list[Place]:
        return list(self._places.values())

    def place(self, module: Any, caller: Place | None = None) -> Place:
        """A module that no model lists is a part of its caller, another model, or a loss."""
        if module in self._places:
            return self._places[module]
        for root in self.roots:  # It may have been added since, as an adapter is.
            self._name(root, self._places[root].name)
        if module not in self._places:
            if caller or next(module.parameters(), None) is None:
                return self._places.setdefault(module, caller or LOSS)
            self._add_root(module if self._roots else _outermost_owner(module))
        with tensors.unseen():
            self.variables()  # A probe may be under way, and their gradients are yet to come.
        return self._places[module]

    def is_model(self, module: Any) -> bool:
        return tensors.has_weights(module) or module in self.roots

    def add_replica(self, replica: Any, module: Any) -> None:
        """DataParallel calls copies of a module, which take its place."""
        self._places[replica] = self.place(module)

    def key(self, weight: Any) -> int:
        """What identifies a weight from probe to probe. A freed one's address may be used again."""
        return self._keys.get(id(weight), id(weight))

    def variables(self) -> list[Variable]:
        """The float tensors that the modules keep, each entered in the table under its owner."""
        found, self._keys = [], {}
        for module, place in list(self._places.items()):
            registered = dict([*module._parameters.items(), *module._buffers.items()])
            for name, tensor in (registered | vars(module)).items():
                if isinstance(tensor, torch.Tensor) and tensors.floats_in(tensor):
                    key = hash((place, id(module), name))
                    if name in module._parameters:  # Tied weights are their first owner's.
                        key = self._keys.setdefault(id(tensor), key)
                    weight = Weight(name, place, tensors.dtype_name(tensor), tensor.requires_grad)
                    self.table.weights[key] = replace(
                        weight, place=self.table.weights.get(key, weight).place
                    )
                    found.append(Variable(key, module, name, name in registered))
        return found

    def parameters(self) -> list[Any]:
        """Those that training can change."""
        found = {id(p): p for root in self.roots for p in root.parameters() if p.requires_grad}
        return tensors.floats_in(list(found.values()))

    def broken_weight(self) -> str:
        """The name of a parameter that holds NaN, or of a trainable one that holds inf, or ""."""
        with tensors.unseen():
            for root in self.roots:
                for name, weight in root.named_parameters(prefix=self._places[root].name):
                    is_suspect = tensors.floats_in(weight) and not tensors.is_finite(weight)
                    if is_suspect and (weight.requires_grad or weight.isnan().any()):
                        return str(name)
        return ""


def _outermost_owner(module: Any) -> Any:
    """The largest model that holds a module. Lightning, for one, calls only a model's parts."""
    models = [each for each in gc.get_objects() if issubclass(type(each), torch.nn.Module)]
    owners = [m for m in models if "_modules" in vars(m) and any(module is p for p in m.modules())]
    return max(owners, key=lambda owner: sum(1 for _ in owner.modules()), default=module)
