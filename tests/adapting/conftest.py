from functools import cache

import pytest
import torch
import transformers
from safetensors.torch import save_file

from hf_tokext import extend
from hf_tokext.formats.encoder import Encoder
from hf_tokext.reading.read import read_vocabulary
from tests.adapting.checkpoints import edit_json, saved, tensors
from tests.adapting.fits import CORPUS, ENGLISH, OPTIONS, SPACED, TEMPLATE
from tests.adapting.short_fits import fitted, observed, short_rounds_in_float32  # noqa: F401


@pytest.fixture(scope="session")
def extended(tiny, tmp_path_factory):
    return extend(tiny("llama"), CORPUS, tmp_path_factory.mktemp("extended"), add=8).folder.path


@pytest.fixture(scope="session")
def spaced(tiny, tmp_path_factory):
    """A tokenizer whose new tokens take the uses of the space, which English needs too."""
    return extend(tiny("llama"), SPACED, tmp_path_factory.mktemp("spaced"), add=12).folder.path


@pytest.fixture(scope="session")
def base(tiny, tmp_path_factory):
    """base(kind) is a tiny model that has learned to keep to English or to Chinese, as real ones do."""
    vocabulary = read_vocabulary(tiny("llama"))
    streams = [torch.tensor(Encoder(vocabulary).encode(["".join(each)])[0]) for each in (ENGLISH, CORPUS)]

    def build(kind, tied=True):
        torch.manual_seed(0)
        options = {
            "hidden_size": 32,
            "intermediate_size": 32,
            "num_hidden_layers": 2,
            "num_attention_heads": 2,
        }
        options |= {"num_key_value_heads": 2, "vocab_size": len(vocabulary), "tie_word_embeddings": tied}
        options |= {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0, **OPTIONS.get(kind, {})}
        if kind == "gemma3":
            vision = {
                "hidden_size": 8,
                "intermediate_size": 8,
                "num_hidden_layers": 1,
                "num_attention_heads": 1,
            }
            vision |= {"image_size": 14, "patch_size": 14}
            ids = dict.fromkeys(("boi_token_index", "eoi_token_index", "image_token_index"), 3)
            options = {"text_config": options, "vision_config": vision, "mm_tokens_per_image": 1, **ids}
        model = transformers.AutoModelForCausalLM.from_config(
            transformers.AutoConfig.for_model(kind, **options)
        )
        optimizer = torch.optim.Adam(model.eval().parameters(), 0.008)
        for _ in range(40):
            starts = [(ids, at) for ids in streams for at in torch.randint(len(ids) - 32, (3,))]
            rows = torch.stack([torch.cat([torch.tensor([1]), ids[at : at + 31]]) for ids, at in starts])
            model(input_ids=rows, labels=rows).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        folder = saved(model, tmp_path_factory.mktemp(kind), tiny("llama"))
        edit_json(folder / "tokenizer_config.json", chat_template=TEMPLATE)
        if kind in ("gpt2", "bloom"):
            # Their published checkpoints have no prefix.
            bare = {name.removeprefix("transformer."): each for name, each in tensors(folder).items()}
            save_file({k: v.clone() for k, v in bare.items()}, folder / "model.safetensors", {"format": "pt"})
        return folder

    return cache(build)


@pytest.fixture(scope="session")
def with_terms(tiny, tmp_path_factory):
    return extend(tiny("llama"), None, tmp_path_factory.mktemp("terms"), words=["riverside", "okra"]).path
