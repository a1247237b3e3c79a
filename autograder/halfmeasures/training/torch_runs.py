"""The digits as PyTorch tensors, and the means to observe a run. Importing this imports PyTorch."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch

from halfmeasures.frameworks.devices import label_of
from halfmeasures.training import data

Batch = tuple[Any, Any]
Sightings = dict[str, tuple[str, str]]
SIDE = 14


class SmallDigits(NamedTuple):
    """Images of 14 × 14 pixels as rows of 196, float32 in [0, 1], and int64 labels."""

    x_train: Any
    y_train: Any
    x_test: Any
    y_test: Any

    def batches(self, batch_size: int, steps: int, seed: int) -> list[Batch]:
        """`steps` training batches. One seed gives a run and its twin one order."""
        return list(data.batches(self.x_train, self.y_train, batch_size, steps, seed))

    def accuracy(self, model: Any) -> float:
        """The share of the held-out digits that a model reads rightly. A NaN output is wrong."""
        with torch.no_grad():
            scores = model(self.x_test)
        right = (scores.argmax(dim=1) == self.y_test) & scores.isfinite().all(dim=1)
        return float(right.float().mean())


def shrunk(images: Any, device: str, *, mirrored: bool = False) -> Any:
    """Images of shape (n, 28, 28, 1), in the form that `SmallDigits` has."""
    small = torch.nn.functional.avg_pool2d(torch.tensor(images[..., 0]), 2)
    return (small.flip(2) if mirrored else small).flatten(1).to(device)


def small_digits(device: str, *, mirrored: bool = False) -> SmallDigits:
    """The course's digits at half their size, on a device such as "cpu" or "cuda"."""
    digits = data.digits()
    return SmallDigits(
        shrunk(digits.x_train, device, mirrored=mirrored),
        torch.tensor(digits.y_train, device=device),
        shrunk(digits.x_test, device, mirrored=mirrored),
        torch.tensor(digits.y_test, device=device),
    )


def dtype_name(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def sighting(tensor: Any) -> tuple[str, str]:
    """A tensor's dtype and device, as `trained` lists them."""
    return dtype_name(tensor), label_of(tensor.device)


def are_finite(tensors: Iterable[Any]) -> bool:
    return all(bool(each.isfinite().all()) for each in tensors)


@contextmanager
def outputs_of(model: Any, names: Iterable[str]) -> Iterator[Sightings]:
    """Note what these modules put out in the block. Of two dtypes, the wider is the one kept."""
    seen: Sightings = {}
    widths: dict[str, int] = {}

    def note(name: str, output: Any) -> None:
        if output.element_size() > widths.get(name, 0):
            seen[name], widths[name] = sighting(output), output.element_size()

    with ExitStack() as stack:
        for name in names:
            hook = model.get_submodule(name).register_forward_hook
            stack.enter_context(hook(lambda _, __, output, name=name: note(name, output)))
        yield seen
