"""The rows, and the roles in the configs, that control tokens get."""

import json
import shutil

import pytest
import torch
import transformers
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM

from hf_tokext import adapt, convert, edit, export
from hf_tokext.reading.read import read_vocabulary
from tests.adapting.checkpoints import (
    edit_json,
    llama,
    resize,
    same_bits,
    saved,
    tensors,
    with_pieces,
)
from tests.exporting.support import metadata

EMBED, HEAD = "model.embed_tokens.weight", "lm_head.weight"
RESERVED = [f"<|reserved_{number}|>" for number in range(4)]
PROMPT = torch.arange(3, 300, 7)[None]


@pytest.fixture(scope="module", params=["tied", "untied"])
def model(request, tiny, tmp_path_factory):
    """Its pad is its eos, and the last three of its reserved tokens were never trained."""
    root = tmp_path_factory.mktemp("model")
    edit(tiny("llama"), root / "tokenizer", special_tokens=["pad=</s>", *RESERVED])
    folder = llama(root / "model", root / "tokenizer", tied=request.param == "tied", pad_token_id=None)
    (folder / "hf_tokext.json").unlink()
    weights = tensors(folder)
    weights[EMBED][-3:] = 0
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


def edited(model, tmp_path, **options):
    result = adapt(model, edit(model, tmp_path / "new", **options).folder.path, tmp_path / "out")
    return result.folder.path, read_vocabulary(result.folder.path).ids


def read(folder, name):
    return json.loads((folder / name).read_text())


def trained_ids(folder):
    return [
        index for pair in read(folder, "hf_tokext.json")["settings"]["new_rows"] for index in range(*pair)
    ]


def probabilities(folder):
    return AutoModelForCausalLM.from_pretrained(folder)(PROMPT).logits[0].softmax(-1)


def test_a_new_pad_takes_nothing_from_eos_and_reaches_the_configs(model, tmp_path):
    out, ids = edited(model, tmp_path, special_tokens=["pad=<|pad|>"])
    pad, before, after = ids["<|pad|>"], probabilities(model), probabilities(out)
    assert after[:, pad].max() < 0.003 and torch.allclose(after[:, :pad], before, rtol=0.003)
    for name in ("config.json", "generation_config.json"):
        assert (read(out, name)["pad_token_id"], read(out, name)["eos_token_id"]) == (pad, 2)
    assert metadata(export(out, tmp_path / "x.gguf").path)["padding_token_id"] == pad
    assert trained_ids(out) == [pad]


def test_a_token_added_by_hand_is_treated_alike(model, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    tokenizer.add_special_tokens({"pad_token": "<|pad|>"})
    rows = tensors(adapt(model, tokenizer, tmp_path / "out").folder.path)[EMBED]
    assert torch.cosine_similarity(rows[-1], rows[2], dim=0) < 0.9


@pytest.mark.parametrize("eos", ["<|end|>", RESERVED[-1]])
def test_with_a_new_eos_the_model_stops_where_it_did(eos, model, tmp_path):
    out, ids = edited(model, tmp_path, special_tokens=[f"eos={eos}"])
    before, after = tensors(model), tensors(out)
    assert all(same_bits(after[name][ids[eos]], before[name][2]) for name in (EMBED, HEAD) if name in after)
    for name in ("config.json", "generation_config.json"):
        assert read(out, name)["eos_token_id"] == [ids[eos], 2]
    found = metadata(export(out, tmp_path / "x.gguf").path)
    assert (found["eos_token_id"], found["eot_token_id"]) == (ids[eos], 2) and trained_ids(out) == [ids[eos]]


def test_many_codes_are_distinct_and_lean_to_their_descriptions(model, tmp_path):
    lines = ["<|cat|>\t黄河", *(f"<|audio_{number}|>" for number in range(1024))]
    (tmp_path / "codes.txt").write_text("\n".join(lines), "utf-8")
    out, ids = edited(model, tmp_path, token_file=tmp_path / "codes.txt")
    rows = tensors(out)[EMBED]
    assert len(rows[ids["<|cat|>"] :].bfloat16().unique(dim=0)) == 1025 == len(trained_ids(out))
    described = read_vocabulary(model).ids
    direction = rows[[described[piece] for piece in ("▁", "黄", "河")]].mean(0) - rows[:560].mean(0)
    leaning = (rows[ids["<|cat|>"] :] - rows[:560].mean(0)) @ direction
    assert leaning[0] > leaning[1:].quantile(0.75)


def test_a_renamed_token_keeps_its_row_unless_it_was_never_trained(model, tmp_path):
    out, ids = edited(model, tmp_path, rename={RESERVED[0]: "<think>", RESERVED[1]: "</think>"})
    before, after = tensors(model)[EMBED], tensors(out)[EMBED]
    assert (before != after).any(1).nonzero().flatten().tolist() == [ids["</think>"]]
    assert after[ids["</think>"]].norm() > 0.1 * before.norm(dim=1).median()
    assert trained_ids(out) == [ids["<think>"], ids["</think>"]]


def test_descriptions_pass_through_other_commands(model, tmp_path):
    (tmp_path / "codes.txt").write_text("<|cat|>\t黄河", "utf-8")
    out, _ = edited(model, tmp_path, token_file=tmp_path / "codes.txt")
    adapt(model, convert(tmp_path / "new", tmp_path / "converted").path, tmp_path / "again")
    assert same_bits(tensors(out)[EMBED], tensors(tmp_path / "again")[EMBED])


def test_clip_pools_at_eos_and_not_at_the_highest_id(tiny, tmp_path):
    edit(tiny("byte-bpe"), tmp_path / "base", special_tokens=["eos=<|end|>"])
    eos = len(read_vocabulary(tmp_path / "base")) - 1
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.CLIPTextConfig(vocab_size=eos + 1, eos_token_id=2, bos_token_id=0, **sizes)
    source = saved(transformers.CLIPTextModel(config), tmp_path / "clip", tmp_path / "base")
    out, ids = edited(source, tmp_path, tokens=["<cat-toy>"])
    result = transformers.CLIPTextModel.from_pretrained(out)(torch.tensor([[5, ids["<cat-toy>"], 7, eos]]))
    assert torch.equal(result.pooler_output, result.last_hidden_state[:, -1])


def test_the_model_keeps_its_own_length_limit(tiny, tmp_path):
    source, new = (convert(tiny("byte-bpe"), tmp_path / name).path for name in ("base", "new"))
    edit_json(source / "tokenizer_config.json", model_max_length=256)
    edit_json(new / "tokenizer_config.json", model_max_length=512)
    adapt(llama(tmp_path / "model", source), new, tmp_path / "out")
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "out").model_max_length == 256


@pytest.mark.parametrize("template", [None, "{% for m in messages %}{{ m.content }}</s>{% endfor %}"])
def test_a_new_eos_keeps_the_odds_of_stopping(model, tmp_path, template):
    model = shutil.copytree(model, tmp_path / "model")
    edit_json(model / "tokenizer_config.json", chat_template=template)
    # The row of eos is made to stand out at the last position, as a trained one does.
    weights, loaded = tensors(model), AutoModelForCausalLM.from_pretrained(model)
    state = loaded.model(PROMPT).last_hidden_state[0, -1].detach()
    weights[HEAD if HEAD in weights else EMBED][2] = 6 * state / state.square().sum()
    save_file(weights, model / "model.safetensors", {"format": "pt"})
    out, ids = edited(model, tmp_path, special_tokens=["eos=<|end|>"])
    before, after = probabilities(model)[-1, 2], probabilities(out)[-1, [2, ids["<|end|>"]]]
    assert 0.2 < before < 0.6 and after.sum().item() == pytest.approx(before.item(), abs=0.03)
    assert after.argmax() == (template is None)


def test_a_token_that_is_only_read_keeps_its_input_row_when_it_is_renamed(tiny, tmp_path):
    edit(tiny("llama"), tmp_path / "tokenizer", special_tokens=RESERVED)
    model = llama(tmp_path / "model", tmp_path / "tokenizer", pad_token_id=None)
    (model / "hf_tokext.json").unlink()
    before = tensors(model)
    before[HEAD][-3:] = 0
    save_file(before, model / "model.safetensors", {"format": "pt"})
    out, _ = edited(model, tmp_path, rename={RESERVED[-1]: "<|picture|>"})
    assert same_bits(tensors(out)[EMBED], before[EMBED]) and tensors(out)[HEAD][-1].any()


def test_untrained_rows_stay_known_through_later_runs(model, tmp_path):
    first = resize(model, with_pieces(model, tmp_path / "wider", "龘"), tmp_path / "first").path
    out, ids = edited(first, tmp_path, special_tokens=["pad=<|pad|>"])
    assert trained_ids(out) == [ids["龘"], ids["<|pad|>"]]
    # An edit in place replaces the folder's own record of them.
    edit(out, out, tokens=["<think>"], overwrite=True)
    assert len(trained_ids(adapt(out, out, tmp_path / "last").path)) == 3
