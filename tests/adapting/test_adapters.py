"""Adapters that the real peft made must give their old logits on a base with another vocabulary."""

import json
import shutil
from functools import cache

import peft
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from hf_tokext import TokextError, adapt, check, edit, prune
from hf_tokext.reading.read import read_vocabulary
from tests.adapting.checkpoints import edit_json, llama, resize, snapshot, tensors, with_pieces
from tests.loopback_hub import loopback_hub

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

TEXT = "白山黄河 the river"
TABLES, IDS = ["embed_tokens", "lm_head"], [1, 300, 400, 500, 559]
KINDS = {
    "layers": {},
    "saved": {"modules_to_save": TABLES},
    "saved and tied": {"modules_to_save": TABLES[:1], "ensure_weight_tying": True},
    "lora": {"target_modules": ["q_proj", *TABLES]},
    "lora and tied": {"target_modules": TABLES[:1], "ensure_weight_tying": True},
    "dora": {"target_modules": ["q_proj", *TABLES], "use_dora": True},
    "dora with rslora": {"target_modules": TABLES[:1], "use_dora": True, "use_rslora": True},
    "rows": {"trainable_token_indices": IDS},
    "rows by table": {"trainable_token_indices": dict.fromkeys(TABLES, IDS)},
    "rows alone": None,
}


@pytest.fixture(scope="module")
def bases(tiny, tmp_path_factory):
    """bases(tied) has a model, and the same after an extension and after pruning."""

    def build(tied):
        root = tmp_path_factory.mktemp("bases")
        old = llama(root / "old", tiny("llama"), tied=tied)
        extended = resize(old, with_pieces(old, root / "wider", "龘", "龘龘"), root / "extended").path
        pruned = adapt(old, prune(old, [TEXT], root / "narrower", unused=True).path, root / "pruned").path
        return {"old": old, "extended": extended, "pruned": pruned}

    return cache(build)


def trained(model, folder, options, **saving):
    torch.manual_seed(1)
    config = peft.TrainableTokensConfig(token_indices=IDS) if options is None else None
    wrapped = peft.get_peft_model(
        model, config or peft.LoraConfig(**{"r": 2, "target_modules": ["q_proj"]} | options)
    )
    for parameter in wrapped.parameters():
        if parameter.requires_grad:
            parameter.data += 0.2 * torch.randn_like(parameter)
    wrapped.save_pretrained(folder, **saving)
    return folder


def load(base):
    return AutoModelForCausalLM.from_pretrained(base)


@torch.no_grad()
def logits(base, adapter, texts, merged=False):
    """Returns the logits of the tokens `texts`, after a row of some of them."""
    model, ids = peft.PeftModel.from_pretrained(load(base), adapter), read_vocabulary(base).ids
    columns = [ids[text] for text in texts]
    return (model.merge_and_unload() if merged else model)(torch.tensor([columns[1::9]])).logits[0][
        :, columns
    ]


@pytest.mark.parametrize("change", ["extended", "pruned"])
@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_the_new_pair_gives_the_old_pairs_logits(bases, tmp_path, kind, tied, change):
    old, new = bases(tied)["old"], bases(tied)[change]
    adapter = trained(load(old), tmp_path / "adapter", KINDS[kind])
    result = adapt(adapter, new, tmp_path / "out")
    kept = [text for text in read_vocabulary(old).ids if text in read_vocabulary(new).ids]
    assert result.is_adapter and result.kept == len(kept)
    for merged in (False, True):
        expected = logits(old, adapter, kept, merged)
        assert torch.allclose(logits(new, result.path, kept, merged), expected, atol=2e-4)
    assert json.loads((result.path / "adapter_config.json").read_text())["base_model_name_or_path"] == str(
        new
    )


@pytest.mark.parametrize("kind", ["saved", "lora", "dora", "rows"])
def test_new_tokens_get_the_new_bases_rows(bases, tmp_path, kind):
    old, new = bases(False)["old"], bases(False)["extended"]
    out = adapt(trained(load(old), tmp_path / "adapter", KINDS[kind]), new, tmp_path / "out").path
    merged = peft.PeftModel.from_pretrained(load(new), out).merge_and_unload().state_dict()
    for name in ("model.embed_tokens.weight", "lm_head.weight"):
        assert torch.allclose(merged[name][-2:], tensors(new)[name][-2:], atol=1e-5)
    assert check(out).ok


@pytest.mark.parametrize("kind", ["saved and tied", "rows"])
def test_a_head_that_a_fit_untied_gets_its_share_and_keeps_the_fit(bases, tmp_path, kind):
    old, new = bases(True)["old"], shutil.copytree(bases(True)["extended"], tmp_path / "new")
    weights = tensors(new)
    weights["lm_head.weight"] = weights["model.embed_tokens.weight"].clone()
    weights["lm_head.weight"][300] += 1
    save_file(weights, new / "model.safetensors", {"format": "pt"})
    edit_json(new / "config.json", tie_word_embeddings=False)
    adapter, kept = trained(load(old), tmp_path / "adapter", KINDS[kind]), [*read_vocabulary(old).ids]
    after, before = logits(new, adapt(adapter, new, tmp_path / "out").path, kept), logits(old, adapter, kept)
    assert ((after - before).abs().amax(0) > 1e-3).nonzero().flatten().tolist() == [300]


def test_a_token_that_the_adapter_added_is_matched_by_its_text_or_refused(bases, tmp_path):
    old, extended = bases(False)["old"], bases(False)["extended"]
    model, tokenizer = load(old), AutoTokenizer.from_pretrained(old)
    tokenizer.add_special_tokens({"additional_special_tokens": ["<|tool|>"]})
    model.resize_token_embeddings(len(tokenizer))
    tokenizer.save_pretrained(adapter := trained(model, tmp_path / "adapter", KINDS["saved"]))
    with pytest.raises(TokextError, match=r"of its own, such as '<\|tool\|>'"):
        adapt(adapter, extended, tmp_path / "out")
    new = adapt(
        extended, edit(extended, tmp_path / "edited", special_tokens=["<|tool|>"]).path, tmp_path / "new"
    ).path
    before, after = tensors(adapter), tensors(adapt(adapter, new, tmp_path / "out").path)
    name = "base_model.model.lm_head.weight"
    assert len(after[name]) == len(before[name]) + 2 and after[name][-1].equal(before[name][-1])


def test_dora_without_its_saved_table_takes_it_from_its_base(bases, tmp_path):
    old, new = bases(False)["old"], bases(False)["extended"]
    adapter = trained(load(old), tmp_path / "adapter", KINDS["dora"], save_embedding_layers=False)
    kept = [*read_vocabulary(old).ids]
    out = adapt(adapter, new, tmp_path / "out").path
    assert torch.allclose(logits(new, out, kept), logits(old, adapter, kept), atol=2e-4)


def test_an_adapter_and_its_bases_can_be_on_the_hub(bases, tmp_path):
    old, new = bases(False)["old"], bases(False)["extended"]
    adapter = trained(load(old), tmp_path / "adapter", KINDS["saved"])
    expected = tensors(adapt(adapter, new, tmp_path / "from disk").path)
    edit_json(adapter / "adapter_config.json", base_model_name_or_path="me/old")
    with loopback_hub(tmp_path / "hub") as hub:
        for name, folder in {"me/old": old, "me/new": new, "me/adapter": adapter}.items():
            hub.add(name, snapshot(folder))
        result = adapt("me/adapter", "me/new", tmp_path / "out")
    assert expected and all(tensors(result.path)[name].equal(each) for name, each in expected.items())
    assert (
        json.loads((result.path / "adapter_config.json").read_text())["base_model_name_or_path"] == "me/new"
    )


def test_what_cannot_be_carried_is_refused_by_name(bases, tiny, tmp_path):
    old, new = bases(False)["old"], bases(False)["extended"]
    adapter = trained(load(old), tmp_path / "adapter", {})
    with pytest.raises(TokextError, match="needs the model"):
        adapt(adapter, tiny("llama"), tmp_path / "out")
    with pytest.raises(TokextError, match="no training"):
        adapt(adapter, new, tmp_path / "out", corpus=[TEXT])
    file = adapter / "adapter_model.safetensors"
    original = {name: tensor.clone() for name, tensor in load_file(file).items()}
    for name, shape in (
        ("lm_head.ia3_l", (560, 1)),
        ("model.layers.0.self_attn.q_proj.lora_A.weight", (2, 99)),
    ):
        save_file(original | {f"base_model.model.{name}": torch.ones(shape)}, file)
        with pytest.raises(TokextError, match=name):
            adapt(adapter, new, tmp_path / "out")
    edit_json(adapter / "adapter_config.json", base_model_name_or_path=str(tmp_path / "gone"))
    with pytest.raises(TokextError, match="no tokenizer of its own"):
        adapt(adapter, new, tmp_path / "out")
    assert not (tmp_path / "out").exists()
