"""Know which layer, loss or optimizer is running, whether it is traced or eager."""

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import keras

from halfmeasures.diagnosis.keras.layers import Layers, definition_of, dtypes
from halfmeasures.diagnosis.keras.ops import SOURCES
from halfmeasures.diagnosis.measure.evidence import LOSS, STEP, Place, Site


def wrap(owner: type, name: str, hook: Callable[..., Any]) -> Any:
    """A patch that sends this thread's calls of a method to `hook(original, *args)`."""
    original, thread = getattr(owner, name), threading.get_ident()

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if threading.get_ident() != thread:
            return original(*args, **kwargs)
        return hook(original, *args, **kwargs)

    return patch.object(owner, name, wrapper)


class Sites:
    def __init__(self, layers: Layers, on_output: Callable[[Place, Any], None]) -> None:
        self.layers, self.table, self._on_output = layers, layers.table, on_output
        self.site = Site(STEP, "forward")
        self.raised_at: Site | None = None
        self.noting_dtypes = True
        self.running: list[Any] = []
        """The layers being called, the innermost last."""
        self.calls = 0
        """How often any model has been called."""
        self._output_losses: Iterator[str] = iter(())

    def reset(self) -> None:
        self.site, self.raised_at = Site(STEP, "forward"), None

    def here(self) -> Site:
        """The site of the op that is running, with its line."""
        site = self.site
        if site.phase == "backward" and site.forward_op:
            return site
        return replace(site, source=SOURCES.here() or site.source)

    def name_of(self, tensor: Any) -> str:
        """The attribute under which the running layer keeps a tensor, or ""."""
        held = vars(self.running[-1]).items() if self.running else ()
        return next((name for name, value in held if value is tensor), "")

    @contextmanager
    def following(self) -> Iterator[None]:
        self.reset()
        with ExitStack() as stack:
            stack.enter_context(wrap(keras.Layer, "__call__", self._layer))
            stack.enter_context(wrap(keras.Loss, "__call__", self._loss))
            stack.enter_context(wrap(keras.Model, "compute_loss", self._all_losses))
            yield

    @contextmanager
    def at(self, site: Site) -> Iterator[None]:
        outer, self.site = self.site, site
        try:
            yield
        except Exception as error:
            raised_at = replace(site, source=SOURCES.of(error) or site.source)
            self.raised_at = self.raised_at or raised_at
            raise
        else:
            self.raised_at = None  # Whatever was raised inside has been caught.
        finally:
            back_to_forward = site.phase == "forward" and outer.phase == "between"
            self.site = Site(STEP, "forward") if back_to_forward else outer

    def _layer(self, call: Any, layer: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not self.running and isinstance(layer, keras.Model):
            self.layers.roots.setdefault(id(layer), layer)
        self.running.append(layer)
        self.calls += isinstance(layer, keras.Model)
        try:
            return self._call_layer(call, layer, args, kwargs)
        finally:
            self.running.pop()

    def _call_layer(self, call: Any, layer: Any, args: Any, kwargs: Any) -> Any:
        outer = self.site
        if outer.place is not STEP and not outer.place.is_model:
            inside = f"{outer.sublayer}/{layer.name}".lstrip("/")
            with self.at(replace(outer, sublayer=inside)):
                return call(layer, *args, **kwargs)
        place = self.layers.place(layer)
        row = None if place.is_model else self.table.enter(place)
        if row and self.noting_dtypes:
            row.input_dtypes = dtypes((args, kwargs))
        with self.at(Site(place, "forward", source=definition_of(type(layer).call))):
            outputs = call(layer, *args, **kwargs)
        if row and self.noting_dtypes:
            row.output_dtypes = dtypes(outputs)
        if row:
            self._on_output(place, outputs)
        return outputs

    def _all_losses(self, call: Any, model: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self.site.place not in (STEP, LOSS):
            return call(model, *args, **kwargs)

        def names() -> Iterator[str]:  # Keras lists its losses only once it has been called.
            several = getattr(getattr(model, "_compile_loss", None), "_flat_losses", None) or ()
            yield from (f"the loss of output {each.name}" for each in several if len(several) > 1)

        self._output_losses = names()
        with self.at(Site(LOSS, "forward", source=definition_of(type(model).compute_loss))):
            return call(model, *args, **kwargs)

    def _loss(self, call: Any, loss: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self.site.place not in (STEP, LOSS):
            return call(loss, *args, **kwargs)
        row = self.table.row(LOSS)
        if self.noting_dtypes:
            row.input_dtypes = dtypes(args[1:2] or kwargs.get("y_pred"))
        which = self.site.sublayer or next(self._output_losses, "")
        source = definition_of(getattr(loss, "fn", None) or type(loss).call)
        with self.at(Site(LOSS, "forward", which, source=source)):
            value = call(loss, *args, **kwargs)
        if self.noting_dtypes:
            row.output_dtypes = dtypes(value)
        self._on_output(LOSS, value)
        return value
