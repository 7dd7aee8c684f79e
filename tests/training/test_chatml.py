"""One command trains a tokenizer for chats with reasoning and tools, and llama.cpp runs it."""

import json
import subprocess

import pyarrow.parquet as pq
import pytest
from transformers import AutoTokenizer

from hf_tokext import TokextError, encode, export
from hf_tokext.exporting.algorithms import choose_algorithm
from hf_tokext.files.reading import CONFIGS
from hf_tokext.reading.read import read_vocabulary
from tests.exporting.conftest import llama_cpp, on_path  # noqa: F401
from tests.exporting.support import llama_ids

SAMPLES = CONFIGS / "samples"
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}]
CALLS = [
    {"type": "function", "function": {"name": "weather", "arguments": {"city": "北京"}}},
    {"type": "function", "function": {"name": "weather", "arguments": '{"city": "Oslo"}'}},
]
CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": [{"type": "text", "text": "Rain?"}]},
    {"role": "assistant", "content": None, "reasoning_content": "Ask.", "tool_calls": CALLS},
    {"role": "tool", "content": "dry"},
    {"role": "tool", "content": "wet"},
    {"role": "assistant", "content": "In Oslo."},
]
ANSWERS = [
    "<think>\nAsk.\n</think>\n\n"
    '<tool_call>\n{"name": "weather", "arguments": {"city": "北京"}}\n</tool_call>\n'
    '<tool_call>\n{"name": "weather", "arguments": {"city": "Oslo"}}\n</tool_call><|im_end|>',
    "In Oslo.<|im_end|>",
]


def test_the_template_writes_tools_calls_results_and_reasoning(trained):
    tokenizer = trained(preset="chatml", vocab_size=500)
    question = [{"role": "user", "content": "Hi"}]
    text = tokenizer.apply_chat_template(question, tokenize=False, add_generation_prompt=True)
    assert text == "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"
    assert tokenizer.eos_token == "<|im_end|>" != tokenizer.pad_token
    assert tokenizer.tokenize(text)[0] == "<|im_start|>"

    texts = [tokenizer.apply_chat_template(CHAT[:end], tools=TOOLS, tokenize=False) for end in range(1, 7)]
    assert all(texts[-1].startswith(text) for text in texts)
    assert texts[0].startswith("<|im_start|>system\nBe brief.\n\n") and json.dumps(TOOLS[0]) in texts[0]
    turns = [("user", "Rain?<|im_end|>"), ("assistant", ANSWERS[0]), ("tool", "dry<|im_end|>")]
    turns += [("tool", "wet<|im_end|>"), ("assistant", ANSWERS[1])]
    assert texts[-1] == texts[0] + "".join(f"<|im_start|>{role}\n{text}\n" for role, text in turns)

    row = tokenizer.apply_chat_template(CHAT, tools=TOOLS, return_assistant_tokens_mask=True)
    answers = [index for index, mask in zip(row["input_ids"], row["assistant_masks"], strict=True) if mask]
    assert tokenizer.decode(answers) == "".join(ANSWERS)
    assert tokenizer.decode(answers, skip_special_tokens=True) == "".join(ANSWERS).replace("<|im_end|>", "")
    with pytest.raises(Exception, match="not text"):
        tokenizer.apply_chat_template([{"role": "user", "content": [{"type": "image"}]}])
    with pytest.raises(TokextError, match="not one token"):
        trained(chat_template="chatml")


@pytest.mark.parametrize("algorithm", ["bpe", "unigram", "byte-bpe", "wordpiece", "char", "word"])
def test_a_marker_is_one_token_that_decoding_keeps(trained, algorithm):
    tokenizer = trained(algorithm=algorithm, tokens=["<sql>"], words=["<sql>"])
    ids = tokenizer.encode("a<sql>the", add_special_tokens=False)
    assert ids[1] == tokenizer.convert_tokens_to_ids("<sql>") == len(tokenizer) - 1
    assert "<sql>" in tokenizer.decode(ids, skip_special_tokens=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tokens": ["<a>"], "special_tokens": ["<a>"]}, "is both"),
        ({"tokens": ["</s>"]}, "holds the control token"),
        ({"tokens": ["<a b>"]}, "no space"),
    ],
)
def test_a_bad_marker(trained, options, message):
    with pytest.raises(TokextError, match=message):
        trained(**options)


@pytest.mark.usefixtures("on_path")
def test_one_command_gives_a_tokenizer_that_encode_and_llama_cpp_run(cli, tmp_path):
    flags = "--preset chatml --special-token <think> --token <sql> --language zh --vocab-size 900"
    run = cli("train", SAMPLES, "-o", tmp_path / "out", *flags.split())
    assert (run.code, run.err) == (0, "")
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "out")
    chat = [{"role": "user", "content": "问题"}, {"role": "assistant", "content": "<think>想</think><sql>"}]
    (tmp_path / "c.jsonl").write_text(json.dumps({"messages": chat}))
    encode(tmp_path / "out", tmp_path / "c.jsonl", tmp_path / "ids")
    [row] = pq.read_table(next((tmp_path / "ids").glob("*.parquet"))).to_pylist()
    assert {*tokenizer.convert_tokens_to_ids(["<think>", "</think>", "<sql>"])} < {*row["labels"]}

    export(tmp_path / "out", tmp_path / "out.gguf")
    text = tokenizer.apply_chat_template(CHAT, tools=TOOLS, tokenize=False)
    assert llama_ids(tmp_path / "out.gguf", text, "--no-bos") == tokenizer.encode(text)


def test_llama_cpp_finds_the_reasoning_and_the_calls_in_the_template(llama_cpp):  # noqa: F811
    command = [llama_cpp / "bin/llama-debug-template-parser", CONFIGS / "chat_templates/chatml.jinja"]
    analysis = subprocess.run(command, capture_output=True, text=True, check=True)
    found = analysis.stdout + analysis.stderr
    assert "reasoning_start: '<think>" in found and "per_call_start: '<tool_call>" in found
    assert "tool_mode: JSON_NATIVE" in found and "supports_parallel_calls: true" in found


@pytest.mark.parametrize("language", sorted(path.stem for path in (CONFIGS / "languages").iterdir()))
def test_every_language_can_be_exported(trained, language):
    trained(preset="chatml", language=language, vocab_size=400)
    assert choose_algorithm(read_vocabulary(trained.result.path)).entries["pre"] == "dbrx"


@pytest.mark.parametrize(
    "flags", ["--algorithm unigram", "--algorithm wordpiece --split-digits", "--domain code"]
)
def test_what_cannot_be_exported_is_said_before_the_corpus_is_read(cli, tmp_path, flags):
    (tmp_path / "bad.jsonl").write_text("broken")
    arguments = ["-o", tmp_path / "out", "--preset", "chatml", "--vocab-size", 1300, *flags.split()]
    assert cli("train", tmp_path / "bad.jsonl", *arguments).err.startswith("Note: llama.cpp will not run")
    assert cli("train", SAMPLES, *arguments).code == 0
    with pytest.raises(TokextError, match=r"llama\.cpp"):
        export(tmp_path / "out", tmp_path / "out.gguf")
