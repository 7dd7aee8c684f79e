import json
import runpy
from pathlib import Path

import datasets
import pytest

from hf_tokext import adapt, check, extend
from tests.adapting.checkpoints import chatglm, edit_json, llama, same_bits, tensors
from tests.collators.test_chat import CHATML, chat

SCRIPT = Path(__file__).parents[2] / "scripts/finetune.py"
ROWS = [chat(f"白山{n}", "黄海白山河日", "流入", "河日黄海") for n in range(24)]


@pytest.fixture
def finetune(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")

    def run(model, rows, *options):
        extend(model, ["黄海白山河日流入，白山黄海流入河日。"] * 9, tmp_path / "new", add=4)
        adapt(model, tmp_path / "new", tmp_path / "adapted", for_training=True)
        (tmp_path / "train.jsonl").write_text("\n".join(map(json.dumps, rows)))
        arguments = [
            tmp_path / "adapted",
            tmp_path,
            "-o",
            tmp_path / "tuned",
            "--steps",
            6,
            "--learning-rate",
            0.01,
        ]
        result = runpy.run_path(str(SCRIPT))["main"]([*map(str, arguments), *options])
        assert result["after"] < result["before"] and result["drift"] < 1e-4 and check(tmp_path / "tuned").ok
        return tensors(tmp_path / "adapted"), tensors(tmp_path / "tuned")

    return run


@pytest.mark.parametrize("tied", [False, True])
def test_extend_lora_save_and_reload_give_the_same_logits_and_train_the_new_rows(
    tiny, tmp_path, finetune, tied
):
    model = llama(tmp_path / "model", tiny("llama"), tied=tied)
    edit_json(model / "tokenizer_config.json", chat_template=CHATML)
    before, after = finetune(model, ROWS, "--lora", "2")
    assert before.keys() == after.keys()
    for name in {"model.embed_tokens.weight", "lm_head.weight"} & before.keys():
        assert same_bits(before[name][:-4], after[name][:-4]) and not same_bits(
            before[name][-4:], after[name][-4:]
        )


def test_every_weight_on_prompts_and_answers(tiny, tmp_path, finetune):
    rows = [{"prompt": f"白山{n}", "answer": "黄海"} for n in range(24)]
    before, after = finetune(llama(tmp_path / "model", tiny("llama")), rows)
    assert not any(same_bits(before[name], after[name]) for name in before)


@pytest.mark.parametrize("family", ["chatglm-6b", "chatglm3-6b"])
def test_chatglm(tiny, tmp_path, finetune, family):
    finetune(chatglm(tmp_path / "model", tiny, family), ROWS, "--lora", "2", "--trust-remote-code")
