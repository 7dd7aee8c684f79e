"""A multimodal model's processor keeps its chat template, and agrees with the tokenizer."""

import json

import pytest
from transformers import AutoProcessor

from hf_tokext import TokextError, adapt, convert, edit, push
from tests.adapting.checkpoints import llama
from tests.loopback_hub import loopback_hub

TEMPLATE = "{% for m in messages %}<image>{{ m.content }}<|endoftext|>{% endfor %}"


@pytest.fixture(params=["chat_template.jinja", "chat_template.json"])
def model(request, tiny, tmp_path):
    tokenizer = edit(tiny("byte-bpe"), tmp_path / "tokenizer", special_tokens=["<image>"]).folder.path
    folder = llama(tmp_path / "m", tokenizer, eos_token_id=0)
    files = {
        "processor_config.json": {"processor_class": "LlavaProcessor", "image_token": "<image>"},
        "preprocessor_config.json": {"image_processor_type": "CLIPImageProcessor"},
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    is_json = request.param.endswith("json")
    (folder / request.param).write_text(json.dumps({"chat_template": TEMPLATE}) if is_json else TEMPLATE)
    return folder


def template_of(folder):
    processor = AutoProcessor.from_pretrained(folder)
    # A chat_template.json belongs to the processor alone, so the tokenizer may have no template.
    assert processor.tokenizer.chat_template in (None, processor.chat_template)
    assert processor.image_token in processor.tokenizer.get_vocab()
    return processor.chat_template


def test_it_survives_convert_adapt_and_push(model, tiny, tmp_path):
    convert(model, model, overwrite=True)
    assert template_of(model) == TEMPLATE
    edit(model, tmp_path / "new", special_tokens=["pad=<|pad|>"])
    out = adapt(model, tmp_path / "new", tmp_path / "out").folder.path
    assert template_of(out) == TEMPLATE
    with loopback_hub(tmp_path):
        push(out, "me/model", with_model=True)
        assert template_of("me/model") == TEMPLATE
        for file in out.glob("chat_template.*"):
            file.unlink()
        with pytest.raises(TokextError, match="processor would lose its chat template"):
            push(out, "me/model")


def test_it_follows_a_rename_and_a_new_template(model, tmp_path):
    edit(model, model, rename={"<|endoftext|>": "<|end|>"}, overwrite=True)
    renamed = TEMPLATE.replace("<|endoftext|>", "<|end|>")
    assert template_of(model) == renamed
    with pytest.raises(TokextError, match=r"processor_config\.json has the old name"):
        edit(model, model, rename={"<image>": "<|picture|>"}, overwrite=True)
    edit(model, tmp_path / "new", rename={"<image>": "<|picture|>"})
    out = adapt(model, tmp_path / "new", tmp_path / "out").folder.path
    assert template_of(out) == renamed.replace("<image>", "<|picture|>")
    (file := tmp_path / "other.jinja").write_text("Chat: " + renamed)
    edit(model, model, chat_template=file, overwrite=True)
    assert template_of(model) == "Chat: " + renamed


def test_an_old_name_in_a_list_of_the_processors_is_found(model):
    (model / "processor_config.json").write_text(json.dumps({"media_tokens": ["<image>"]}))
    with pytest.raises(TokextError, match=r"processor_config\.json has the old name"):
        edit(model, model, rename={"<image>": "<|picture|>"}, overwrite=True)
