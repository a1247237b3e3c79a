"""All that the rest of the course asks of a framework. Each has one module with an `ADAPTER`."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from importlib import util
from typing import Any, Literal

from halfmeasures.errors import HalfMeasuresError, to_type
from halfmeasures.frameworks import cuda

Framework = Literal["numpy", "tensorflow", "mxnet", "torch"]
WHAT_IS_MISSING = (
    f"`{to_type('halfmeasures env')}` says which is missing; the device 'cpu' runs every lesson."
)


@dataclass
class Findings:
    """What `env` shows. `gpus` describes each GPU that the framework sees."""

    works: bool = False
    gpus: list[str] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)


class Adapter:
    """As it stands, this is NumPy's. A framework overrides what it does differently."""

    name: Framework = "numpy"
    """Also the name by which it is imported."""
    title = "NumPy"
    track: str | None = None
    """The id of the track that its lessons belong to. None is every track."""
    no_gpu = "A GPU was asked for, but this machine has no NVIDIA driver. Use the device 'cpu'."
    first_cell = ""
    """Lines for a notebook's first cell, which install it where it is missing, as on Colab."""
    has_speed_test = False

    @property
    def missing(self) -> str:
        """What to say where it is not installed."""
        return ""

    def is_installed(self) -> bool:
        return util.find_spec(self.name) is not None

    def load(self) -> None:
        """Import it, and start no thread or device: a fork server calls this too."""

    def gpu_count(self) -> int:
        """How many GPUs it sees. That does not mean that it can run on them."""
        return 0

    def why_gpu_fails(self) -> str | None:
        """Try one real op on the GPU, and leave the CPU usable. None if the op worked."""
        return None

    def start(self, request: str) -> bool:
        """Make it ready for `auto`, `cpu` or `gpu`, and say whether it will use a GPU."""
        if request == "gpu" and not cuda.has_driver():
            raise HalfMeasuresError(self.no_gpu)
        return False  # NumPy has only the CPU, and its report says so.

    def seed(self, seed: int) -> None:
        """Seed its own random numbers."""

    def isolated(self, kind: str, index: int) -> AbstractContextManager[object]:
        """Run a block on one device from the default settings, then put the caller's back."""
        return nullcontext()

    def raising_in_time(self) -> AbstractContextManager[object]:
        """Have an error surface within the block that caused it, and not in a later one."""
        return nullcontext()

    def to_numpy(self, value: Any) -> Any:
        """A tensor of its own in a form that NumPy reads. Anything else is returned as it is."""
        return value

    def survey(self) -> Findings:
        return Findings(works=True)

    def uses_gpu(self, request: str, gpus: int) -> bool:
        """`gpu` never falls back to the CPU."""
        if request == "gpu" and not gpus:
            raise HalfMeasuresError(self.no_gpu)
        return gpus > 0 and request != "cpu"
