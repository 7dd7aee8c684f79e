"""The writer's choice of class is the same on every version."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import transformers
from tokenizers import Tokenizer, pre_tokenizers

import hf_tokext
from tests.support import stacks

SAMPLE = "good morning 早上好, 12345  People in order."
CONVERT = """
import sys, hf_tokext
for folder in sys.argv[1:]:
    print(*(finding.message for finding in hf_tokext.check(folder).findings))
    hf_tokext.convert(folder, folder, overwrite=True)
"""


@pytest.mark.usefixtures("on_stack")
def test_a_folder_written_on_4_57_keeps_its_ids_on_5(tiny, tmp_path):
    plain, split, qwen2 = (tmp_path / "on 4" / name for name in ("plain", "split", "qwen2"))
    for folder, source in ((plain, tiny("byte-bpe")), (split, tiny("byte-bpe")), (qwen2, tiny("llama"))):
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
