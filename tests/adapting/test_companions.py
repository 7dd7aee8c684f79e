"""What goes with the weights: sentence-transformers modules, processors, and the files that are left out."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import save_file
from sentence_transformers import SentenceTransformer

from hf_tokext import TokextError, adapt, prune
from tests.adapting.architectures import sentence_model, write_json
from tests.loopback_hub import loopback_hub
from tests.support.tiny import TEXT

#: The second is longer than the model's limit, so a lost limit changes its vector.
TEXTS = [TEXT[0], " ".join(TEXT[:3])]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return sentence_model(tmp_path_factory.mktemp("sentences"))


def assert_same_vectors(source, out):
    before, after = (SentenceTransformer(str(folder), device="cpu") for folder in (source, out))
    assert (after.max_seq_length, after.prompts["query"], len(after)) == (12, TEXT[0], 4)
    np.testing.assert_allclose(after.encode(TEXTS), before.encode(TEXTS), atol=1e-6)


@pytest.mark.parametrize("layout", ["published", "first in a subfolder", "saved again"])
def test_a_sentence_model_keeps_all_its_modules(layout, tmp_path):
    first = "0_Transformer" if "subfolder" in layout else ""
    model = sentence_model(tmp_path / "model", first)
    if layout == "saved again":
        SentenceTransformer(str(model), device="cpu").save(
            str(model := tmp_path / "new"), create_model_card=False
        )
    pruned = prune(model / first, TEXTS, tmp_path / "pruned", unused=True).folder.path
    result = adapt(model, pruned, tmp_path / "out")
    assert result.dropped and not result.notes and not result.tied
    assert_same_vectors(model, tmp_path / "out")


def test_from_the_hub_with_what_is_left_out_named(source, tmp_path, cli):
    files = {p.relative_to(source).as_posix(): p.read_bytes() for p in source.rglob("*") if p.is_file()}
    others = ["README.md", "onnx/model.onnx", "onnx/small.onnx", "pytorch_model.bin", ".gitattributes"]
    with loopback_hub(tmp_path / "hub") as hub:
        hub.add("me/model", files | dict.fromkeys(others, b"other"))
        run = cli("adapt", "me/model", source, "-o", tmp_path / "out")
    assert "Not copied: README.md, onnx/, pytorch_model.bin.\n" in run.out
    count = transformers.AutoModel.from_pretrained(source).num_parameters()
    assert f"Parameters: {count:,} before, {count:,} now." in run.out and "MB before" in run.out
    assert_same_vectors(source, tmp_path / "out")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("2_Dense/tokenizer.json", "depends on"),
        ("2_Dense/idf.safetensors", "depends on"),
        ("modules.json", "lie in"),
    ],
)
def test_a_module_that_cannot_be_kept_is_refused(name, message, source, tmp_path):
    model = shutil.copytree(source, tmp_path / "model")
    write_json(model / name, [{"path": ""}, {"path": "../elsewhere"}])
    if name.endswith("safetensors"):
        rows = json.loads((model / "config.json").read_text())["vocab_size"]
        save_file({"weight": torch.ones(rows)}, model / name)
    with pytest.raises(TokextError, match=message):
        adapt(model, model, tmp_path / "out")


def test_a_processors_files_are_kept_and_its_ids_move(source, tmp_path):
    model = shutil.copytree(source, tmp_path / "model")
    pruned = prune(model, TEXTS, tmp_path / "pruned", unused=True)
    write_json(model / "processor_config.json", {"image_token_id": len(pruned.old_to_new) - 1, "size": 300})
    write_json(model / "chat_template.json", {"chat_template": "{{ messages }}"})
    adapt(model, pruned.folder.path, tmp_path / "out")
    moved = json.loads((tmp_path / "out/processor_config.json").read_text())
    assert moved == {"image_token_id": pruned.folder.size - 1, "size": 300}
    assert (tmp_path / "out/chat_template.json").read_bytes() == (model / "chat_template.json").read_bytes()
