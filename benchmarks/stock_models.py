"""Look for false alarms on models that others wrote, in both 16-bit formats.

    python benchmarks/stock_models.py keras | transformers | pretrained [NAME ...]

`keras` and `transformers` train freshly initialised models. `pretrained` downloads its weights,
and one of its runs is known to overflow. PyTorch's models go to a GPU if there is one.
The exit status is 1 if any verdict is wrong.
"""

import argparse
import time
import warnings
from typing import Any

import numpy as np

import halfmeasures
from halfmeasures.diagnosis import Report

FORMATS = ("float16", "bfloat16")
APPLICATIONS = (
    "MobileNet MobileNetV2 MobileNetV3Small EfficientNetB0 ResNet50 ResNet50V2 ConvNeXtTiny VGG16"
)
_SIZES = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
_TEXT = _SIZES | {"num_attention_heads": 2, "vocab_size": 64, "pad_token_id": 0}
_DECODER = _TEXT | {"num_key_value_heads": 2, "head_dim": 16}
_BART = {
    f"{side}_{size}": 2 for side in ("encoder", "decoder") for size in ("layers", "attention_heads")
}
FAMILIES: dict[str, tuple[str, dict[str, Any]]] = {
    "gpt2": ("CausalLM", _TEXT),
    "llama": ("CausalLM", _DECODER),
    "gemma2": ("CausalLM", _DECODER),
    "mixtral": ("CausalLM", _DECODER | {"num_local_experts": 4}),
    "bloom": ("CausalLM", _TEXT),
    "mamba": ("CausalLM", _TEXT),
    "bert": ("MaskedLM", _TEXT),
    "deberta-v2": ("MaskedLM", _TEXT),
    "t5": ("Seq2SeqLM", _TEXT | {"d_kv": 16, "d_ff": 64, "decoder_start_token_id": 0}),
    "bart": (
        "Seq2SeqLM",
        _BART | {"d_model": 32, "vocab_size": 64, "encoder_ffn_dim": 64, "decoder_ffn_dim": 64},
    ),
    "vit": ("ImageClassification", _SIZES | {"num_attention_heads": 2, "image_size": 32}),
    "resnet": (
        "ImageClassification",
        {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [2, 2]},
    ),
}
PRETRAINED = {
    "google/flan-t5-small": "Seq2SeqLM",
    "google-t5/t5-small": "Seq2SeqLM",
    "distilbert/distilgpt2": "CausalLM",
}
KNOWN_FAULTS = {"google/flan-t5-small float16": "forward-overflow"}


def application(name: str, format: str) -> Report:
    import keras

    keras.utils.clear_session()
    keras.config.set_dtype_policy(f"mixed_{format}")
    keras.utils.set_random_seed(0)
    model = getattr(keras.applications, name)(weights=None, input_shape=(32, 32, 3), classes=10)
    model.compile("adam", "sparse_categorical_crossentropy", jit_compile=False)
    generator = np.random.default_rng(0)
    labels = generator.integers(10, size=128)
    images = (generator.random((10, 32, 32, 3))[labels] + generator.random((128, 32, 32, 3))) / 2
    rescales = "Efficient" in name or "V3" in name or "ConvNeXt" in name
    return halfmeasures.diagnose(model, images * (255 if rescales else 1), labels, batch_size=16)


def train(model: Any, batch: dict[str, Any], format: str, rate: float, steps: int) -> Report:
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    batch = {name: each.to(device) for name, each in batch.items()}
    optimizer = torch.optim.AdamW(model.to(device).train().parameters(), rate)
    scaler = torch.amp.GradScaler(device, enabled=format == "float16")
    with halfmeasures.watch(model) as watching:
        for _ in range(steps):
            with torch.autocast(device, getattr(torch, format)):
                loss = model(**batch).loss
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            scaler.step(optimizer)
            scaler.update()
    return watching.report


def family(name: str, format: str) -> Report:
    import torch
    import transformers

    torch.manual_seed(0)
    head, sizes = FAMILIES[name]
    config = transformers.AutoConfig.for_model(name, **sizes)
    model = getattr(transformers, f"AutoModelFor{head}").from_config(config)
    if head == "ImageClassification":
        batch = {"pixel_values": torch.randn(16, 3, 32, 32), "labels": torch.arange(16) % 2}
    else:
        ids = torch.randint(3, 64, (8, 12))
        mask = torch.arange(12) < torch.randint(6, 13, (8, 1))
        batch = {
            "input_ids": ids * mask,
            "attention_mask": mask.long(),
            "labels": ids.where(mask, -100),
        }
    return train(model, batch, format, 2e-3, 70)


def pretrained(name: str, format: str) -> Report:
    import torch
    import transformers

    torch.manual_seed(0)
    model = getattr(transformers, f"AutoModelFor{PRETRAINED[name]}").from_pretrained(name)
    text = "Sixteen bits are enough for most of the numbers in a network."
    ids = transformers.AutoTokenizer.from_pretrained(name)(text, return_tensors="pt").input_ids
    return train(model, {"input_ids": ids, "labels": ids}, format, 2e-5, 12)


def main() -> int:
    kinds = {
        "keras": (application, APPLICATIONS.split()),
        "transformers": (family, list(FAMILIES)),
        "pretrained": (pretrained, list(PRETRAINED)),
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kind", choices=kinds)
    parser.add_argument("names", nargs="*", metavar="NAME")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    (run, names), wrong = kinds[arguments.kind], 0
    for name in arguments.names or names:
        for format in FORMATS:
            started, report = time.perf_counter(), run(name, format)
            found = report.findings[0].cause if report.findings else report.status
            print(f"{name:24}{format:10}{time.perf_counter() - started:5.0f} s  {report.headline}")
            if found != KNOWN_FAULTS.get(f"{name} {format}", "healthy"):
                wrong += 1
                print(report.summary)
    print(f"{wrong} wrong")
    return int(wrong > 0)


if __name__ == "__main__":
    raise SystemExit(main())
