"""Our folders against their sources, as transformers and mistral-common load those.

HF_TOKEXT_ALL_SOURCES=1 adds the slow cases: Gemma 3's ids, the Hub's models, and each source after `extend`.
"""

import os
import shutil

import pytest

from hf_tokext import TokextError, check, convert, extend, show, vocab
from hf_tokext.reading.locate import locate
from tests.support import stacks

ALL = bool(os.environ.get("HF_TOKEXT_ALL_SOURCES"))
STOCK = ["llama2", "mistral-7b", "deepseek-v3", "qwen3", "llama3", *["gemma3"] * ALL]
HUB = [
    "google-t5/t5-small",
    "openai/whisper-tiny",
    "google-bert/bert-base-multilingual-cased",
    "FacebookAI/xlm-roberta-base",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
]
ASCII = ["Hello, world! It's 2023.", " leading  space ", "if x:\n    y = 12345\n"]
TEXTS = [*ASCII, "白日依山尽 😊 cafe\u0301"]
AROUND = ["</s>a", "a</s> b", "a<|im_end|>\nb", "a <|eot_id|> b", "<bos>a<end_of_turn>\n", "a <mask> [SEP]b"]


def seen(on_stack, stack, folders, texts, trust=False):
    options = {"trust_remote_code": trust}
    jobs = [{"folder": folder, "texts": texts, "prompts": True, "options": options} for folder in folders]
    return [
        {k: v for k, v in result.items() if k not in ("class", "size")} for result in on_stack(stack, jobs)
    ]


@pytest.mark.parametrize("name", [*STOCK, *HUB * ALL])
def test_a_folder_gives_its_sources_ids_without_trust(shared, real, on_stack, name, tmp_path):
    source = locate(name) if name in HUB else shared / "vocab" / name
    folders = [convert(name, tmp_path / "out").path if name in HUB else real(name)]
    if name in HUB:
        (folders[0] / "config.json").write_bytes((source / "config.json").read_bytes())
    expected, *ours = seen(on_stack, "t457", [source, *folders], TEXTS + AROUND)
    assert ours == [expected]
    assert seen(on_stack, "t5", folders, TEXTS + AROUND) == [expected]


@pytest.mark.parametrize("name", STOCK if ALL else ["mistral-7b"])
def test_an_extended_folder_gives_its_sources_ids_on_ascii(shared, on_stack, name, tmp_path):
    source = shared / "vocab" / name
    extend(source, ["龘靐齉爩麤，龘靐齉爩麤。"] * 20, tmp_path, add=3, evidence=False)
    expected, ours = seen(on_stack, "t457", [source, tmp_path], ASCII + AROUND)
    assert [ours, *seen(on_stack, "t5", [tmp_path], ASCII + AROUND)] == [expected] * 2


@pytest.mark.parametrize(("ranks", "twin"), [("qwen-ranks", "qwen3"), ("llama3-ranks", "llama3")])
def test_ranks_match_their_tokenizer_json(shared, real, on_stack, ranks, twin):
    ours, expected = seen(on_stack, "t5", [real(ranks), shared / "vocab" / twin], TEXTS + AROUND, trust=True)
    assert ours["single"] == expected["single"]
    # Qwen-1 starts a chat with a system turn of its own.
    assert ours["chat"][-len(expected["chat"]) :] == expected["chat"]


def test_ranks_do_not_take_another_familys_pattern(shared):
    with pytest.raises(TokextError, match='Pass `family="qwen"`'):
        vocab(shared / "vocab/qwen-ranks/qwen.tiktoken", family="glm-4-9b-chat")


def test_tekken_matches_mistral_common(shared, real, on_stack):
    lines = (shared / "corpus/parallel").glob("*.txt")
    texts = [*TEXTS, *(line for path in lines for line in path.read_text("utf-8").splitlines()[:200])]
    code = (
        "import json, sys; from mistral_common.tokens.tokenizers.tekken import Tekkenizer as T;"
        "t = T.from_file(sys.argv[1]); ids = [t.encode(x, True, False) for x in json.load(sys.stdin)];"
        "json.dump([ids, t.vocab()[:1000], t.n_words], sys.stdout)"
    )
    file = shared / "vocab/mistral-tekken/tekken.json"
    ids, controls, size = stacks.reference("mistral", code, file, given=texts)
    assert seen(on_stack, "t5", [real("mistral-tekken")], texts)[0]["single"] == ids
    entries = vocab(real("mistral-tekken"))
    assert [entry.piece for entry in entries[:1000]] == controls and len(entries) == size


def test_internlm2_has_its_renamed_pieces_and_its_nul(real):
    assert show(real("internlm2"), "<|im_start|>\0", special_tokens=True)[0].ids == [1, 92543, 354]


@pytest.mark.parametrize(("name", "start_id"), [("qwen-ranks", 151644), ("internlm2", 92543)])
def test_a_checkpoint_is_repaired_in_place(shared, on_stack, tmp_path, name, start_id):
    folder = shutil.copytree(shared / "vocab" / name, tmp_path / name, copy_function=shutil.copyfile)
    folder.chmod(0o755)
    (folder / "model.safetensors").write_bytes(b"weights")
    expected = [result.ids for result in show(folder, TEXTS)]
    convert(folder, folder, overwrite=True)
    for stack in stacks.STACKS:
        [result] = on_stack(stack, [{"folder": folder, "texts": [*TEXTS, "<|im_start|>"]}])
        assert result["ids"] == [*expected, [start_id]], stack
    assert (folder / "model.safetensors").read_bytes() == b"weights"


def test_nothing_is_said_of_a_version_that_never_read_the_source(shared):
    report = check(shared / "vocab/qwen3")
    assert report.ok and "4.33" not in str(report)


def test_gemma_keeps_its_processor_named_tokens_and_options(real, on_stack):
    from transformers import AutoTokenizer

    name = "gemma3"
    tok = AutoTokenizer.from_pretrained(real(name))
    assert tok.image_token == "<image_soft_token>" and "<mask>" in tok.all_special_tokens
    assert "Gemma3Processor" in (real(name) / "tokenizer_config.json").read_text("utf-8")
    [result] = on_stack("t457", [{"folder": real(name), "texts": ["a"], "options": {"add_eos_token": True}}])
    assert result["framed"] == [2, *result["ids"][0], tok.eos_token_id]
