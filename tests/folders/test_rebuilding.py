"""The writer's choice of class is the same on every version, and its record of version 5 is up to date."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import transformers
from tokenizers import Tokenizer, pre_tokenizers
from transformers.models.auto import tokenization_auto

import hf_tokext
from hf_tokext.folders.source_classes import GENERIC_CLASSES, source_classes
from tests.support import stacks

SAMPLE = "good morning 早上好, 12345  People in order."
CONVERT = """
import sys, hf_tokext
for folder in sys.argv[1:]:
    print(*(finding.message for finding in hf_tokext.check(folder).findings))
    hf_tokext.convert(folder, folder, overwrite=True)
"""


@pytest.mark.parametrize(
    "name", [name for name, each in source_classes().items() if each.builds or each.keep]
)
def test_the_recorded_steps_are_those_that_the_class_builds(name):
    built = json.loads(getattr(transformers, name)().backend_tokenizer.to_str())
    parts = {part: built[part] for part in ("normalizer", "pre_tokenizer", "decoder")}
    parts["byte_fallback"] = built["model"]["byte_fallback"]
    assert source_classes()[name].builds == {part: value for part, value in parts.items() if value}


def test_the_recorded_model_types_are_those_that_overrule_the_config():
    names = tokenization_auto.TOKENIZER_MAPPING_NAMES
    overruling = {
        kind: names.get(kind) for kind in tokenization_auto.MODELS_WITH_INCORRECT_HUB_TOKENIZER_CLASS
    }
    recorded = {kind: name for name, each in source_classes().items() for kind in each.imposed_on}
    assert recorded == {
        kind: name for kind, name in overruling.items() if name and name not in GENERIC_CLASSES
    }


@pytest.mark.usefixtures("on_stack")
def test_a_folder_written_on_4_57_keeps_its_ids_on_5(tiny, converted, tmp_path):
    plain, split, qwen2 = (tmp_path / "on 4" / name for name in ("plain", "split", "qwen2"))
    for folder, source in ((plain, tiny("byte-bpe")), (split, tiny("byte-bpe")), (qwen2, converted("llama"))):
        shutil.copytree(source, folder)
    backend = Tokenizer.from_file(str(split / "tokenizer.json"))
    backend.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Split("e", "isolated"), backend.pre_tokenizer]
    )
    backend.save(str(split / "tokenizer.json"))
    (qwen2 / "config.json").write_text(json.dumps({"model_type": "qwen2"}))
    on_5 = shutil.copytree(tmp_path / "on 4", tmp_path / "on 5")

    command = [stacks.python("t457"), "-c", CONVERT, plain, split, qwen2]
    environment = {**os.environ, "PYTHONPATH": str(Path(hf_tokext.__file__).parents[1])}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert ["On transformers 5" in line for line in result.stdout.splitlines()] == [False, True, True]

    for folder in (plain, split, qwen2):
        twin = on_5 / folder.name
        expected = hf_tokext.show(twin, SAMPLE)[0].ids
        hf_tokext.convert(twin, twin, overwrite=True)
        assert (folder / "tokenizer_config.json").read_bytes() == (
            twin / "tokenizer_config.json"
        ).read_bytes()
        tok = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        assert tok.encode(SAMPLE, add_special_tokens=False) == expected
        assert (type(tok).__name__ == "GPT2Tokenizer") == (folder is plain)
