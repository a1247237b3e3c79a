"""Note each matrix product that really runs. Importing this imports PyTorch."""

from typing import Any

from torch.utils._python_dispatch import TorchDispatchMode

from halfmeasures.training.torch_runs import sighting

_PRODUCTS = ("mm", "addmm", "bmm", "baddbmm")


class Products(TorchDispatchMode):
    """It sees below hooks, wrappers and autocast, so it does not matter how a model is written."""

    def __init__(self) -> None:
        super().__init__()
        self.seen: list[dict[str, Any]] = []

    def __torch_dispatch__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        with self:  # In inference mode, an op that is made of others arrives whole.
            result = func.decompose(*args, **kwargs)
        if result is not NotImplemented:
            return result
        result = func(*args, **kwargs)
        if func.overloadpacket.__name__ in _PRODUCTS:
            (dtype, device), terms = sighting(args[-1]), args[-1].shape[-2]
            work = terms * result.numel()
            self.seen.append({"dtype": dtype, "device": device, "terms": terms, "work": work})
        return result
