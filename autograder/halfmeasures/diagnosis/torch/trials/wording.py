"""A remedy as text for the user's program, and the means to run that very text."""

import linecache
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from halfmeasures.diagnosis.experiment.trial import Change, Changes, PlaceSurvey
from halfmeasures.diagnosis.remedy import TRAINABLE, Remedy, as_sentence, in_words
from halfmeasures.diagnosis.torch.trials.models import Models, named_tensors
from halfmeasures.diagnosis.torch.trials.weights import Weights

_KEEP_IN_FLOAT32 = """\
def keep_in_float32(module):
    def widen(x):
        return x.float() if torch.is_tensor(x) and x.is_floating_point() else x

    module.float().register_forward_pre_hook(lambda _, args: tuple(map(widen, args)))
    module.forward = torch.autocast({device!r}, enabled=False)(module.forward)

for name in {names}:
    keep_in_float32(model.get_submodule(name))"""
_NARROW_AGAIN = """\
for module in model.modules():  # A float32 result stays so until a 16-bit product takes it.
    weight = dict(module.named_parameters(recurse=False)).get("weight")
    if isinstance(module, (torch.nn.LayerNorm, torch.nn.GroupNorm)):
        keep_in_float32(module)
    elif weight is not None and weight.ndim > 1 and not isinstance(module, torch.nn.Embedding):
        module.register_forward_pre_hook(lambda m, args: (args[0].to(m.weight.dtype), *args[1:]))"""
_TRAINABLE = """\
for weight in model.parameters():
    if weight.requires_grad:
        weight.data = weight.data.float()"""
_STORED = """\
tensors = dict(model.named_parameters()) | dict(model.named_buffers())
for name in {names}:
    tensors[name].data = tensors[name].data.float()"""
_AUTOCAST = "model.forward = torch.autocast({device!r}, torch.{dtype})(model.forward)"
_FRESH_CASTS = "register_module_forward_pre_hook(lambda *_: torch.clear_autocast_cache())"
_FRESH_CASTS_IMPORT = "from torch.nn.modules.module import register_module_forward_pre_hook"
_NO_CACHE = "# Or give torch.autocast cache_enabled=False.\n"
_IN_YOUR_OWN_CODE = {
    "casts": "Or cast at that line yourself, so that its operands and constants fit one dtype.",
    "dtype": "Or give that dtype to torch.autocast, and wherever else your code names one.",
    "loss_scaler": "Or make one torch.amp.GradScaler for the whole run, and use it as its docs do.",
    "unrounded": "float32_model is the model of your reference run, before it is rounded.",
}


@dataclass(frozen=True)
class Text:
    """`setup` changes `model` once it is built, and `block` is a context manager for the run."""

    imports: str = "import torch"
    setup: str = ""
    block: str = ""
    comments: str = ""

    def code(self, kind: str) -> str:
        setup = self.setup and f"# Once `model`, your {kind}, is built:\n{self.setup}"
        run = f"{self.comments}with {self.block}:\n    run()" if self.block else "run()"
        return "\n\n".join(filter(None, [self.imports, setup, run])) + "\n"

    @contextmanager
    def applied(self, names: dict[str, Any]) -> Iterator[None]:
        """`setup` is run on the first model that is called, and undone when the block ends."""
        exec(self.imports, names := dict(names))
        with ExitStack() as stack:
            weights, done = Weights(), weakref.WeakSet[Any]()

            def set_up(model: Any, prefix: str) -> None:
                if not prefix and model not in done:
                    done.add(model)
                    stack.enter_context(_undone(model, weights))
                    exec(self.setup, names | {"model": model})

            if self.setup:
                stack.enter_context(weights.managed())
                stack.enter_context(Models(set_up).followed())
            if self.block:
                stack.enter_context(eval(self.block, names))
            yield


@contextmanager
def _undone(model: Any, weights: Weights) -> Iterator[None]:
    kept = [(m, vars(m).get("forward"), set(m._forward_pre_hooks)) for m in model.modules()]
    before = [(module, name, t.dtype) for _, module, name, t in named_tensors(model, "")]
    for module, name, _ in before:
        weights.note(getattr(module, name))
    try:
        yield
    finally:
        for module, forward, hooks in kept:
            vars(module).pop("forward", None)
            vars(module).update({"forward": forward} if forward else {})
            for added in set(module._forward_pre_hooks) - hooks:
                del module._forward_pre_hooks[added]
        for module, name, dtype in before:  # A cast of a module gives it new buffers.
            if module._buffers.get(name) is not None:
                module._buffers[name] = module._buffers[name].to(dtype)


@dataclass
class Wording:
    """What the texts need to know of the run. `unrounded` is the model of the user's reference."""

    places: dict[Change, PlaceSurvey]
    kind_of_model: str
    device: str
    dtype: str
    uses_a_scaler: bool
    changes_weights: bool
    """Otherwise parameters can be widened for one op at a time, which takes far less memory."""
    unrounded: Any = None

    def arguments(self, changes: Changes) -> dict[str, Any]:
        """Those of `precision`, with each place in the order in which it first ran."""
        order = {change: number for number, change in enumerate(self.places)}
        ranked = sorted(changes, key=lambda change: (order.get(change, -1), change))

        def named(*kinds: str) -> list[str]:
            return [change.name for change in ranked if change.kind in kinds]

        trainable = {c.name for c, p in self.places.items() if p.family == TRAINABLE}
        weights = named("weight")
        if trainable and trainable <= set(weights):
            weights = [TRAINABLE, *(name for name in weights if name not in trainable)]
        if Change("dtype", "float32") in changes:
            buffers = [c.name for c, p in self.places.items() if p.family == "buffer"]
            weights = ["*"] if self.changes_weights else buffers
        found = {
            "float32": named("module", "line"),
            "float32_weights": weights,
            "casts": named("cast"),
            "dtype": next((getattr(torch, name) for name in named("dtype")), None),
            "loss_scaler": Change("loss-scaler") in changes,
            "fresh_casts": Change("fresh-casts") in changes,
        }
        given = {name: value for name, value in found.items() if value}
        return given | ({"loss_scaler": False} if Change("no-scaler") in changes else {})

    def summary(self, changes: Changes, most: int = 3) -> str:
        return in_words(self.arguments(changes), most, self.uses_a_scaler)

    def remedies(self, changes: Changes) -> list[Remedy]:
        """Each way to write the changes, the plainest first. The last is what the search ran."""
        whole = self._whole_modules(changes)
        texts = [(each, text) for each in filter(None, [whole]) for text in self._plain(each)]
        return [self._remedy(*each) for each in (*texts, (changes, self._exact(changes)))]

    def _remedy(self, changes: Changes, text: Text) -> Remedy:
        given = self.arguments(changes)
        places = [*given.get("float32", []), *given.get("casts", [])]
        places += [
            change.name for change in self.places if change.kind == "weight" and change in changes
        ]
        names = {"float32_model": self.unrounded} if "float32_model" in text.block else {}
        return Remedy(
            as_sentence(self.summary(changes)),
            places,
            text.code(self.kind_of_model),
            lambda: text.applied(names),
            changes_format="dtype" in given,
        )

    def _whole_modules(self, changes: Changes) -> Changes | None:
        """With each line replaced by the modules that it ran in. Plain code cannot name a line."""
        lines = {change for change in changes if change.kind == "line"}
        inside = {name for line in lines for name in self.places[line].inside}
        if not all(inside):
            return None
        return changes - lines | {Change("module", str(name)) for name in inside}

    def _plain(self, changes: Changes) -> list[Text]:
        given = self.arguments(changes)
        if given.keys() & {"casts", "loss_scaler"}:
            return []
        if "dtype" in given:
            has_weights = any(change.kind == "weight" for change in self.places)
            return [Text(setup=f"model.to({given['dtype']})")] * has_weights
        modules, weights = given.get("float32", []), given.get("float32_weights", [])
        stored = [name for name in weights if name != TRAINABLE]
        setup = [_TRAINABLE] * (TRAINABLE in weights)
        setup += [_STORED.format(names=_literal(stored))] * bool(stored)
        kept = _KEEP_IN_FLOAT32.format(
            device=self.device, dtype=self.dtype, names=_literal(modules)
        )
        setup += [kept] * bool(modules)
        glues: list[list[str]] = [[]]
        if any(change.kind == "weight" for change in self.places):
            glues += [[_NARROW_AGAIN]] * bool(modules)
            glues += [[_AUTOCAST.format(device=self.device, dtype=self.dtype)]] * bool(setup)
        is_fresh = "fresh_casts" in given
        imports = "\n".join(["import torch", *[_FRESH_CASTS_IMPORT] * is_fresh])
        block, comment = _FRESH_CASTS * is_fresh, _NO_CACHE * is_fresh
        return [Text(imports, "\n\n".join(setup + glue), block, comment) for glue in glues]

    def _exact(self, changes: Changes) -> Text:
        given = self.arguments(changes)
        if "float32_weights" in given and self.unrounded is not None:
            given["unrounded"] = "float32_model"
        lines = filter(_text_of, (*given.get("float32", []), *given.get("casts", [])))
        comments = [f"{Path(line).name} is: {_text_of(line)}" for line in lines]
        comments += ["If your edit moves a line, change its number below."] * bool(comments)
        comments += [said for name, said in _IN_YOUR_OWN_CODE.items() if given.get(name)]
        written = [f"{name}={_literal(value, 4)}" for name, value in given.items()]
        inside = ", ".join(written)
        if len(inside) > 60 or "\n" in inside:
            inside = "".join(f"\n    {each}," for each in written) + "\n"
        imports = "import torch\n" * ("dtype" in given) + "import halfmeasures"
        block = f"halfmeasures.precision({inside})"
        return Text(imports, "", block, "".join(f"# {each}\n" for each in comments))


def _text_of(line: str) -> str:
    file, _, number = line.rpartition(":")
    return linecache.getline(file, int(number)).strip()[:120] if file and number.isdigit() else ""


def _literal(names: Any, indent: int = 0) -> str:
    if not isinstance(names, list) or len(str(names)) < 70:
        return str(names)
    margin = " " * indent
    return "[\n" + "".join(f"{margin}    {name!r},\n" for name in names) + f"{margin}]"
