"""The text and the tiny trained models that the tests of a fit share."""

import json
import random
from contextlib import contextmanager

import numpy as np
import torch
import transformers

from hf_tokext.comparing.network import Runtime
from hf_tokext.comparing.speaker import both_tokens
from hf_tokext.distilling.job import Job, find_new_tokens
from hf_tokext.distilling.settings import Settings
from hf_tokext.files.reading import CONFIGS
from hf_tokext.formats.encoder import Encoder
from hf_tokext.reading.read import read_vocabulary
from hf_tokext.resizing.layout import Scope, find_layout
from hf_tokext.resizing.matching import match
from hf_tokext.resizing.weight_files import WeightFiles

WORDS = ["白山", "黄海", "河日", "流入", "天人", "好学"]
CHANCE = random.Random(0)
CORPUS = ["".join(CHANCE.choices(WORDS, [9, 5, 3, 2, 1, 1], k=20)) for _ in range(60)]
SPACED = [" ".join(CHANCE.choices(WORDS, k=20)) for _ in range(60)]
ENGLISH = [line[:300] for line in (CONFIGS / "samples/en.txt").read_text("utf-8").splitlines()]
TEMPLATE = (
    "{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)
UNTIED = json.loads((CONFIGS / "untied_heads.json").read_text())["model_types"]
TIED = ["gemma2", "gemma3", "cohere", "lfm2", "gpt2", "bloom"]
OPTIONS = {
    "granite": {"embedding_multiplier": 12.0, "logits_scaling": 4.0},
    "gemma2": {"final_logit_softcapping": 8.0, "head_dim": 16},
    "gemma3": {"head_dim": 16},
    "cohere": {"logit_scale": 0.5},
    "lfm2": {"layer_types": ["conv", "full_attention"], "block_auto_adjust_ff_dim": False},
    "qwen3": {"head_dim": 16},
}


def bits_per_byte(folder, texts, opening=1):
    """What the texts cost by transformers' own loss."""
    model, bits = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32), 0.0
    for ids in Encoder(read_vocabulary(folder)).encode(texts):
        row = torch.tensor([[opening, *ids]])
        bits += model(input_ids=row, labels=row).loss.item() * len(ids) / np.log(2)
    return bits / len("".join(texts).encode())


def job_for(model, tokenizer, scope=Scope.MODEL):
    old, new = read_vocabulary(model), read_vocabulary(tokenizer)
    checkpoint, matching = WeightFiles(model, "model"), match(old, new, {})
    layout = find_layout(checkpoint, json.loads((model / "config.json").read_text()), len(old))
    tokens = both_tokens(old, new, matching, find_new_tokens(new, matching).of_terms)
    return Job(checkpoint, layout, find_new_tokens(new, matching), tokens, scope, Settings())


@contextmanager
def running(job):
    with Runtime(torch.device("cpu"), False).running(
        job.checkpoint, job.layout, job.tokens[0].opening
    ) as network:
        yield network
