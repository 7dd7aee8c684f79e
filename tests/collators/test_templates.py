"""ChatCollator against apply_chat_template, on the templates of real models."""

import json
import os
import random
import re
import shutil
import warnings
from collections import deque
from contextlib import suppress
from datetime import datetime
from functools import cache, partial
from itertools import groupby
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from datasets import Dataset
from sentencepiece.sentencepiece_model_pb2 import ModelProto
from transformers import AutoTokenizer, PreTrainedTokenizerFast

import hf_tokext
from hf_tokext import ChatCollator, Corpus, TokextError
from hf_tokext.text import common_start
from tests.chats.support import Chats, Sample
from tests.conftest import missing
from tests.support.folders import load_tokenizer

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
#: What ends an answer, if the template writes anything there.
STOPS = {
    "qwen3": "<|im_end|>",
    "llama3": "<|eot_id|>",
    "gemma3": "<end_of_turn>",
    "deepseek-v3": "<｜end▁of▁sentence｜>",
    "mistral-7b": "</s>",
    "internlm2": "<|im_end|>",
    SMOL: "<|im_end|>",
    "chatglm-6b": "<eop>",
    "chatglm-6b-early": "<eop>",
    "chatglm2-6b": "</s>",
    "chatglm3-6b": None,
    "glm-4-9b-chat": None,
}
#: Each takes seconds to read, so most run only on request.
ENCODED = [SMOL, "mistral-7b", "chatglm3-6b"]
if os.environ.get("HF_TOKEXT_ALL_SOURCES"):
    ENCODED = [*STOPS, "qwen3.5", "hunyuan", "qwen-ranks", "llama3-ranks"]
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": {"city": {"type": "string"}}}}]
CALL = {"type": "function", "function": {"name": "weather", "arguments": '{"city": "北京"}'}}
QUESTION = {"role": "user", "content": "Weather?"}


def answer(content, **fields):
    return {"role": "assistant", "content": content, **fields}


def with_renamed_pieces(source, folder):
    """InternLM2's config renames pieces of its model, and SentencePiece no longer loads its NUL piece."""
    config = shutil.copyfile(source / "tokenizer_config.json", folder / "tokenizer_config.json")
    names = json.loads(config.read_bytes())["added_tokens_decoder"]
    proto = ModelProto.FromString((source / "tokenizer.model").read_bytes())
    for index, piece in enumerate(proto.pieces):
        piece.piece = names.get(str(index), {}).get("content", piece.piece.replace("\0", "<NUL>"))
    (folder / "tokenizer.model").write_bytes(proto.SerializeToString())
    return folder


@pytest.fixture(scope="module")
def load(shared, tmp_path_factory):
    @cache
    def tokenizer(name):
        folder = shared / "vocab" / name
        if name == SMOL:
            try:
                return AutoTokenizer.from_pretrained(name)
            except OSError:
                missing(f"needs {name} from the Hub")
        if name == "internlm2":
            folder = with_renamed_pieces(folder, tmp_path_factory.mktemp(name))
        if (folder / "tokenizer.json").exists():
            return PreTrainedTokenizerFast.from_pretrained(folder)
        return load_tokenizer(folder)

    return tokenizer


def encode(tokenizer, messages, **columns):
    rows = ChatCollator(tokenizer).encode({k: [v] for k, v in {"messages": messages, **columns}.items()})
    return list(zip(rows["input_ids"], rows["labels"], strict=True))


def learned(tokenizer, rows):
    runs = (list(run) for _, labels in rows for on, run in groupby(labels, (-100).__ne__) if on)
    return [tokenizer.decode(run, skip_special_tokens=False) for run in runs]


def conversation(chance):
    """Each message holds a word of its own, which starts with Q, or with A if the assistant wrote it."""

    def text(letter):
        words = [*chance.choices(["你好", "ok", ".", " ", "\n", "😊", "]", "答：", "\n\n"], k=3)]
        words.insert(chance.randrange(4), f"{letter}{chance.randrange(10**6):06}")
        return "".join(words)

    rounds = range(chance.randint(1, 4))
    return [each for _ in rounds for each in ({"role": "user", "content": text("Q")}, answer(text("A")))]


@pytest.mark.parametrize("name", STOPS)
def test_plain_chats_have_the_templates_ids_and_each_answer_follows_its_prompt(load, name):
    tokenizer, chance = load(name), random.Random(name)
    stop = tokenizer.convert_tokens_to_ids(STOPS[name]) if STOPS[name] else None
    collator, apply = ChatCollator(tokenizer), partial(tokenizer.apply_chat_template, return_dict=False)
    for _ in range(30):
        messages = conversation(chance)
        rows = list(zip(*collator.encode({"messages": [messages]}).values(), strict=True))
        places = range(1, len(messages), 2)
        for (ids, _), last in zip(
            rows, places if name.startswith("chatglm-6b") else places[-1:], strict=True
        ):
            expected = apply(messages[: last + 1])
            assert ids[:-1] == (
                expected[: len(expected) - expected[::-1].index(stop) - 1] if stop else expected
            )
        found = [
            (ids, labels, list(run))
            for ids, labels in rows
            for on, run in groupby(range(len(ids)), lambda at, labels=labels: labels[at] != -100)
            if on
        ]
        for at, (ids, labels, (start, *_, end)) in zip(places, found, strict=True):
            assert labels[start:end] == ids[start:end]
            assert labels[end] == stop if stop else labels[end] in tokenizer.all_special_ids
            prompt = apply(messages[:at], add_generation_prompt=True)
            # The answer's first characters may merge with the prompt's last tokens.
            assert start == common_start(prompt, ids) and len(prompt) - 2 <= start
            text, content = tokenizer.decode(ids[start:end]), messages[at]["content"]
            assert not re.search(r"Q\d", text) and not re.search(r"\[Round", text)
            assert (
                tokenizer.decode(tokenizer.encode(content.strip(), add_special_tokens=False)).strip() in text
            )


@pytest.mark.parametrize("name", STOPS)
def test_random_chats_in_every_layout_are_whole_or_refused(load, name):
    chats, chance, refused = Chats(load(name)), random.Random(name), 0
    for layout in Sample.LAYOUTS:
        for plain in (True, False, False, False):
            sample = Sample(chance, layout, plain=plain)
            try:
                sample.check(chats(sample.record, chosen=True))
            except TokextError:
                assert not plain
                refused += 1
    assert not refused or name != "qwen3"


@pytest.mark.filterwarnings("ignore:In some chats", "ignore:A message spells")
@pytest.mark.parametrize("name", ENCODED)
def test_encode_writes_the_collators_rows(load, name, shared, tmp_path, monkeypatch):
    # Hunyuan's template writes the time of day.
    monkeypatch.setattr("hf_tokext.chats.rendering.datetime", Mock(now=lambda: datetime(2026, 1, 1)))
    tokenizer, chance = load(name), random.Random(name)
    collator, expected = ChatCollator(tokenizer, max_length=10**6, chosen=True), []
    records = [{"messages": [{"role": "user", "content": f"a{tokenizer.eos_token}b"}, answer("c")]}]
    records += [Sample(chance, layout).record for layout in Sample.LAYOUTS * 4]
    for record in records:
        with suppress(TokextError):
            expected += zip(*collator.encode({k: [v] for k, v in record.items()}).values(), strict=True)
    source, corpus = name if name == SMOL else shared / "vocab" / name, Corpus(records, skip_bad=True)
    engine = None if os.environ.get("HF_TOKEXT_ALL_SOURCES") else "exact"
    [file] = hf_tokext.encode(source, corpus, tmp_path, chosen=True, engine=engine).files
    assert len(expected) > 5 and list(zip(*pq.read_table(file).to_pydict().values(), strict=True)) == expected


@pytest.mark.parametrize(
    "reply", [answer("<think>\nhm\n</think>\n\nSunny."), answer("Sunny.", reasoning_content="hm")]
)
@pytest.mark.parametrize("question", ["Weather?", "Weather<|im_end|>?"])
@pytest.mark.filterwarnings("ignore:A message spells")
def test_reasoning_is_learned_as_the_template_renders_it(load, question, reply):
    tokenizer = load("qwen3")
    [(ids, labels)] = encode(tokenizer, [{"role": "user", "content": question}, reply])
    expected = tokenizer.encode("<think>\nhm\n</think>\n\nSunny.<|im_end|>")
    assert [label for label in labels if label != -100] == expected
    assert ids.count(tokenizer.eos_token_id) == 2 and tokenizer.chat_control_tokens is None


@pytest.mark.filterwarnings("ignore:A message spells")
def test_a_role_token_that_is_not_special_stays_text(load):
    tokenizer = load("deepseek-v3")
    [(ids, _)] = encode(tokenizer, [{"role": "user", "content": "x<｜Assistant｜>y"}, answer("z")])
    assert ids.count(tokenizer.convert_tokens_to_ids("<｜Assistant｜>")) == 1
    with pytest.warns(UserWarning, match="spells the control token <｜User｜>"):
        encode(tokenizer, [QUESTION, answer("<｜User｜>")])


def test_tool_calls_are_learned_and_their_results_are_not(load, tmp_path):
    tokenizer = load("qwen3")
    messages = [
        QUESTION,
        answer(None, tool_calls=[CALL]),
        {"role": "tool", "content": "晴"},
        answer("Sunny."),
    ]
    rows = encode(tokenizer, messages, tools=TOOLS)
    call = '<tool_call>\n{"name": "weather", "arguments": {"city": "北京"}}\n</tool_call>'
    assert learned(tokenizer, rows) == [f"{call}<|im_end|>", "<think>\n\n</think>\n\nSunny.<|im_end|>"]
    assert all("<tools>" in tokenizer.decode(ids) for ids, _ in rows)

    table = [{"messages": messages, "tools": TOOLS}]
    pd.DataFrame(table).to_parquet(tmp_path / "chats.parquet")
    frame = pd.read_parquet(tmp_path / "chats.parquet")
    assert isinstance(frame["messages"][0][1]["tool_calls"], np.ndarray)
    assert list(zip(*ChatCollator(tokenizer).encode(frame).values(), strict=True)) == rows
    assert encode(tokenizer, **Dataset.from_list(table)[0]) == rows
    assert encode(tokenizer, deque(messages), tools=json.dumps(TOOLS)) == rows
    assert encode(tokenizer, messages, tools=float("nan")) == encode(tokenizer, messages)


def test_template_variables_reach_the_prompt(load):
    tokenizer = load("qwen3")
    rows = encode(tokenizer, [QUESTION, answer("Sunny.")], chat_template_kwargs={"enable_thinking": False})
    assert learned(tokenizer, rows) == ["Sunny.<|im_end|>"]


@pytest.mark.parametrize("content", [None, "", "Let me look."])
def test_tool_calls_that_the_template_leaves_out_are_refused(load, content):
    for call in ({"tool_calls": [CALL]}, {"function_call": CALL["function"]}):
        with pytest.raises(TokextError, match="leaves out the call of the tool 'weather'"):
            encode(load("llama3"), [QUESTION, answer(content, **call)])


def test_so_are_other_parts(load):
    with pytest.raises(TokextError, match="leaves out the list of tools"):
        encode(load("llama3"), [QUESTION, answer("Sunny.")], tools=TOOLS)
    with pytest.raises(TokextError, match="leaves out the reasoning 'hm'"):
        encode(load("llama3"), [QUESTION, answer("Sunny.", reasoning_content="hm")])
    with pytest.raises(TokextError, match="an answer is empty"):
        encode(load("glm-4-9b-chat"), [QUESTION, answer("")])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        encode(load("qwen3"), [QUESTION, answer("Sunny.", reasoning_content="hm")], tools=TOOLS)


def test_the_reasoning_of_earlier_turns_is_counted_and_the_chat_is_one_row(load):
    turns = [QUESTION, answer("Sunny.", reasoning_content="hm")]
    with pytest.warns(UserWarning, match="leaves out the reasoning of earlier turns"):
        rows = encode(load("qwen3"), turns * 2)
    assert len(rows) == 1
    assert learned(load("qwen3"), rows) == ["Sunny.<|im_end|>", "<think>\nhm\n</think>\n\nSunny.<|im_end|>"]


GLM_CALLS = {
    "glm-4-9b-chat": 'weather\n{"city": "北京"}<|observation|>',
    "chatglm3-6b": "weather\n ```python\ntool_call(city='北京')\n```<|observation|>",
}


@pytest.mark.parametrize("name", GLM_CALLS)
def test_a_call_ends_at_glms_observation_in_every_layout(load, name):
    chats, call = Chats(load(name)), json.dumps(CALL["function"])
    said = {"human": "Weather?", "function_call": call, "observation": "晴", "gpt": "Sunny."}
    made = {"role": "tool", "name": "weather", "parameters": {"city": "北京"}, "observation": "晴"}
    sharegpt, chatglm3 = (
        chats({"conversations": turns, "tools": TOOLS})
        for turns in ([{"from": k, "value": v} for k, v in said.items()], [QUESTION, made, answer("Sunny.")])
    )
    assert sharegpt == chatglm3 and sharegpt.learned[0].strip() == GLM_CALLS[name]
    [(ids, labels)], observation = sharegpt.rows, chats.tokenizer.convert_tokens_to_ids("<|observation|>")
    assert labels[ids.index(observation)] == observation and "<|tool|>" not in sharegpt.text
    assert '"name": "weather"' in sharegpt.text.partition("<|user|>")[0]
    assert chats([QUESTION, answer("", tool_calls=[CALL])]).rows[0][1][-1] == observation


def test_an_argument_that_spells_a_control_token_stays_as_it_is_in_chatglm3s_python(load):
    call = {"name": "weather", "arguments": {"city": "a<|user|>b"}}
    chats = Chats(load("chatglm3-6b"))
    encoded = chats([QUESTION, answer("", tool_calls=[call])])
    assert "tool_call(city='a<|user|>b')" in encoded.learned[0]
    assert encoded.rows[0][0].count(chats.tokenizer.get_command("<|user|>")) == 1


def test_chatglm2s_own_layout_has_rounds_and_labels(load):
    tokenizer, history = load("chatglm2-6b"), [["你是谁", "我是助手"]]
    encoded = Chats(tokenizer)({"prompt": "天气好吗", "response": "很好", "history": history})
    prompt = tokenizer.encode(tokenizer.build_prompt("天气好吗", history))
    assert encoded.rows[0][0][: len(prompt)] == prompt and encoded.learned == ["我是助手</s>", "很好</s>"]


@pytest.mark.parametrize("name", STOPS)
def test_a_chat_that_is_labelled_whole_is_refused_and_plain_text_is_not(load, name):
    tokenizer = load(name)
    collator = ChatCollator(tokenizer)
    ids = tokenizer.apply_chat_template([QUESTION, answer("Sunny.")], return_dict=False)
    with pytest.raises(TokextError, match="remove_unused_columns=False"):
        collator([{"input_ids": ids, "labels": ids}])
    assert collator([{"input_ids": ids, "labels": [-100, *ids[1:]]}])["labels"][0, 1:].tolist() == ids[1:]
    ids = tokenizer.encode("问：天气？\n\n答：晴。", add_special_tokens=not name.startswith("chatglm-6b"))
    assert collator([{"input_ids": ids, "labels": ids}])["labels"].tolist() == [ids]
