"""`find_fix` on real weights, which are downloaded."""

from contextlib import nullcontext

import pytest
import torch
import transformers

from device import DEVICE
from halfmeasures import find_fix
from sweeps import sweep

QUESTIONS = [
    "Translate to German: The house is wonderful.",
    "What is the capital of France?",
    "Answer yes or no: is the sun a star?",
    "Summarize: The committee met on Tuesday and agreed to delay the vote.",
    "Who wrote Romeo and Juliet?",
    "What is 2 plus 3?",
]


def loaded(kind, name, dtype):
    model = getattr(transformers, kind).from_pretrained(name, dtype=torch.float32)
    return model.eval().to(dtype), transformers.AutoTokenizer.from_pretrained(name)


def answering(name, dtype=torch.float32, block=nullcontext, kind="AutoModelForSeq2SeqLM", count=6):
    model, tokenizer = loaded(kind, name, dtype)
    inputs = tokenizer(QUESTIONS[:count], return_tensors="pt", padding=count > 1)

    def run():
        with block():
            return tokenizer.batch_decode(model.generate(**inputs, max_new_tokens=10))

    return run


def scoring(dtype):
    name = "cross-encoder/ms-marco-MiniLM-L6-v2"
    model, tokenizer = loaded("AutoModelForSequenceClassification", name, dtype)
    passages = [f"Berlin has {3_500_000 + 17_311 * n:,} registered inhabitants." for n in range(16)]
    pairs = tokenizer(["How many people live in Berlin?"] * 16, passages, padding=True)
    return torch.no_grad()(lambda: model(**pairs.convert_to_tensors("pt")).logits[:, 0])


def embedding(dtype):
    model, tokenizer = loaded("AutoModel", "sentence-transformers/all-MiniLM-L6-v2", dtype)
    inputs = tokenizer(QUESTIONS, return_tensors="pt", padding=True)
    return torch.no_grad()(lambda: model(**inputs).last_hidden_state.mean(1))


@pytest.mark.sweep
@pytest.mark.parametrize(
    "narrowed",
    [{"dtype": torch.float16}, {"block": lambda: torch.autocast(DEVICE, torch.float16)}],
    ids=["half", "autocast"],
)
def test_flan_t5_gives_float32s_answers_again(narrowed):
    name = "google/flan-t5-small"
    wanted, run = answering(name)(), answering(name, **narrowed)
    assert run() != wanted
    report = find_fix(run)
    assert report.trials <= 40 and not all(each.changes_format for each in report.remedies)
    for remedy in report.remedies:
        with remedy.applied():
            assert run() == wanted
        assert remedy.low_precision_share >= 0.8


@pytest.mark.sweep
def test_a_rerankers_ties_are_found_and_undone():
    run = scoring(torch.bfloat16)
    report = find_fix(run)
    assert len(run().unique()) < 10 and report.findings[0].where == "classifier"
    remedy = next(each for each in report.remedies if not each.changes_format)
    with remedy.applied():
        assert len(run().unique()) == 16 and remedy.low_precision_share > 0.9


SOUND = {
    "embedder": embedding,
    "t5": lambda dtype: answering("google-t5/t5-small", dtype),
    "gpt2": lambda dtype: answering(
        "distilbert/distilgpt2", dtype, kind="AutoModelForCausalLM", count=1
    ),
}


@pytest.mark.parametrize("dtype", [torch.float16, sweep(torch.bfloat16)], ids=str)
@pytest.mark.parametrize("name", ["embedder", sweep("t5"), sweep("gpt2")])
def test_a_sound_model_gets_no_remedy(name, dtype):
    report = find_fix(SOUND[name](dtype))
    assert (report.status, report.remedies) == ("healthy", []), report
