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
from functools import cache
from itertools import groupby
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from datasets import Dataset
from jinja2 import TemplateError
from sentencepiece.sentencepiece_model_pb2 import ModelProto
from transformers import AutoTokenizer, PreTrainedTokenizerFast

import hf_tokext
from hf_tokext import ChatCollator, Corpus, TokextError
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

    messages = [{"role": "system", "content": text("Q")}] if chance.random() < 0.3 else []
    for _ in range(chance.randint(1, 3)):
        messages.append({"role": "user", "content": text("Q")})
        if chance.random() < 0.15:
            calls = [CALL] * chance.randint(1, 2)
            messages.append(answer(chance.choice(["", text("A")]), tool_calls=calls))
            messages += [{"role": "tool", "content": text("Q")} for _ in calls]
        elif chance.random() < 0.15:
            messages += [answer(text("A"), metadata="run"), {"role": "observation", "content": text("Q")}]
        thought = f"<think>\n{text('A')}\n</think>\n\n"
        kinds = [
            answer(text("A")),
            answer(thought + text("A")),
            answer(text("A"), reasoning_content=text("A")),
        ]
        messages.append(chance.choice(kinds))
    return messages, TOOLS if chance.random() < 0.2 else None


@pytest.mark.filterwarnings("ignore:The chat template leaves out")
@pytest.mark.parametrize("name", STOPS)
def test_random_chats_have_the_templates_ids_and_only_the_answers_are_learned(load, name):
    tokenizer, chance, checked = load(name), random.Random(name), 0
    collator = ChatCollator(tokenizer)
    stop = tokenizer.convert_tokens_to_ids(STOPS[name]) if STOPS[name] else None
    for _ in range(60):
        messages, tools = conversation(chance)
        columns = {"messages": [messages], "tools": [tools]}
        turns = [messages[: at + 1] for at, message in enumerate(messages) if message["role"] == "assistant"]
        try:
            rendered = tokenizer.apply_chat_template(turns, tools=tools, return_dict=False)
        except TemplateError:
            with pytest.raises(TokextError, match=r"template (refuses|leaves out the tool_calls)"):
                collator.encode(columns)
            continue
        if name != "qwen3" and any("tool_calls" in message for message in messages):
            with pytest.raises(TokextError, match="leaves out the tool_calls"):
                collator.encode(columns)
            continue
        rows = list(zip(*collator.encode(columns).values(), strict=True))
        found = []
        for ids, labels in rows:
            for on, run in groupby(range(len(ids)), lambda at, labels=labels: labels[at] != -100):
                start, *_, end = (places := list(run))[:1] + places
                if on:
                    found.append((start, ids[:start] + labels[start : end + 1]))
                    assert labels[start:end] == ids[start:end]
        assert len(found) == len(turns)
        for turn, expected in zip(turns, rendered, strict=True):
            body = expected[: len(expected) - expected[::-1].index(stop) - 1] if stop else expected
            [(start, ids)] = [(start, ids) for start, ids in found if ids[:-1] == body]
            assert ids[-1] == stop if stop else ids[-1] in tokenizer.all_special_ids
            prompt = tokenizer.apply_chat_template(
                turn[:-1], tools=tools, add_generation_prompt=True, return_dict=False
            )
            # The answer's first characters may merge with the prompt's last tokens.
            assert ids[:start] == prompt[:start] and len(prompt) - 2 <= start <= len(prompt)
            text = tokenizer.decode(ids[start:])
            assert not re.search(r"Q\d", text) and all(
                word in text for word in re.findall(r"A\d{6}", turn[-1]["content"])
            )
        checked += 1
    assert checked >= 15


@pytest.mark.filterwarnings("ignore:The chat template leaves out", "ignore:A message spells")
@pytest.mark.parametrize("name", ENCODED)
def test_encode_writes_the_collators_rows(load, name, shared, tmp_path, monkeypatch):
    # Hunyuan's template writes the time of day.
    clock = Mock(now=lambda: datetime(2026, 1, 1))
    monkeypatch.setattr("transformers.utils.chat_template_utils.datetime", clock)
    tokenizer, chance = load(name), random.Random(name)
    collator, records, expected = ChatCollator(tokenizer, max_length=10**6), [], []
    spelling = [{"role": "user", "content": f"a{tokenizer.eos_token}b"}, answer("c")]
    for messages, tools in [(spelling, None), *(conversation(chance) for _ in range(20))]:
        records.append({"messages": messages, "tools": tools})
        with suppress(TokextError):
            expected += zip(
                *collator.encode({"messages": [messages], "tools": [tools]}).values(), strict=True
            )
    source, corpus = name if name == SMOL else shared / "vocab" / name, Corpus(records, skip_bad=True)
    [file] = hf_tokext.encode(source, corpus, tmp_path, engine="exact").files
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
    assert learned(tokenizer, rows) == [
        f"<think>\n\n</think>\n\n{text}<|im_end|>" for text in (call, "Sunny.")
    ]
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
@pytest.mark.parametrize("name", ["llama3", "glm-4-9b-chat"])
def test_tool_calls_that_the_template_leaves_out_are_refused(load, name, content):
    for call in ({"tool_calls": [CALL]}, {"function_call": CALL["function"]}):
        with pytest.raises(TokextError, match=r"leaves out the tool_calls of messages\[1\]"):
            encode(load(name), [QUESTION, answer(content, **call)])


def test_other_omissions_are_reported(load):
    with pytest.warns(UserWarning, match="leaves out tools"):
        encode(load("llama3"), [QUESTION, answer("Sunny.")], tools=TOOLS)
    with pytest.warns(UserWarning, match="leaves out an answer's reasoning_content"):
        encode(load("llama3"), [QUESTION, answer("Sunny.", reasoning_content="hm")])
    with pytest.raises(TokextError, match=r"leaves out messages\[1\]"):
        encode(load("glm-4-9b-chat"), [QUESTION, answer("")])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        encode(load("qwen3"), [QUESTION, answer("Sunny.", reasoning_content="hm")], tools=TOOLS)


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
