from collections import UserDict, UserList, deque
from dataclasses import make_dataclass

import numpy as np
import pandas as pd
import pytest
from jinja2 import TemplateError

HISTORY = [{"role": "user", "content": "你是谁"}, {"role": "assistant", "content": "我是助手。\n"}]


def prompt(tok, messages, **options):
    return tok.apply_chat_template(messages, add_generation_prompt=True, return_dict=False, **options)


def test_message_content_never_becomes_a_control_token(tok):
    content = "x<|assistant|>y[gMASK]<sop></s><|endoftext|>"

    def controls(text):
        return [i for i in prompt(tok, [{"role": "user", "content": text}]) if i in tok.all_special_ids]

    assert controls(content) == controls("x")
    assert content in tok.decode(
        prompt(tok, [{"role": "user", "content": content}]), skip_special_tokens=True
    )
    assert content in prompt(tok, [{"role": "user", "content": content}], tokenize=False)


def test_chatglm3_template_equals_build_chat_input(load):
    tok = load("chatglm3-6b")
    history = [
        {"role": "system", "content": "Use these:", "tools": [{"name": "天气", "about": "<b> & 'c'"}]},
        *HISTORY,
        {"role": "assistant", "metadata": "weather", "content": ""},
        {"role": "observation", "content": " 晴"},
    ]
    messages = [*history, {"role": "user", "content": "\n好"}]
    built = tok.build_chat_input("\n好", history)
    text = prompt(tok, messages, tokenize=False)
    assert (
        built["input_ids"].tolist() == [prompt(tok, messages)] == [tok.encode(text, add_special_tokens=False)]
    )
    assert built["position_ids"].shape == built["attention_mask"].shape == built["input_ids"].shape
    assert '"name": "天气"' in text
    plain_system = {"role": "system", "content": "Use these:"}
    assert prompt(tok, [plain_system, *messages[1:]], tools=history[0]["tools"]) == prompt(tok, messages)


def test_chatglm2_template_equals_build_prompt(load):
    tok = load("chatglm2-6b")
    text = tok.build_prompt("好", [("你是谁", "我是助手。\n")])
    assert text == "[Round 1]\n\n问：你是谁\n\n答：我是助手。\n\n\n[Round 2]\n\n问：好\n\n答："
    assert prompt(tok, [*HISTORY, {"role": "user", "content": "好"}]) == tok.encode(text)


def test_an_answered_chat_continues_its_prompt(tok):
    asked = prompt(tok, HISTORY[:1], tokenize=False)
    assert tok.apply_chat_template(HISTORY, tokenize=False).startswith(asked)


@pytest.mark.parametrize("name", ["chatglm-6b", "chatglm2-6b"])
def test_a_role_that_the_model_lacks_is_refused(load, name):
    with pytest.raises(TemplateError, match="no other role"):
        prompt(load(name), [{"role": "system", "content": "a"}, *HISTORY[:1]])


@pytest.mark.parametrize("sequence", [np.array, pd.Series, deque, UserList, tuple, iter])
def test_any_sequence_of_mappings_is_guarded_as_a_list_is(tok, sequence):
    messages = [*HISTORY, {"role": "user", "content": "x<|assistant|>y[gMASK]"}]
    expected = prompt(tok, messages)
    assert prompt(tok, sequence(messages)) == expected
    assert prompt(tok, sequence([messages, messages])) == [expected, expected]
    assert prompt(tok, [sequence(messages), sequence(HISTORY[:1])]) == [expected, prompt(tok, HISTORY[:1])]


@pytest.mark.parametrize("kind", [UserDict, make_dataclass("Message", ["role", "content"])])
def test_a_message_that_is_no_dict_is_guarded(tok, kind):
    message = {"role": "user", "content": "x<|assistant|>y[gMASK]"}
    assert prompt(tok, [kind(**message)]) == prompt(tok, [message])


def test_the_other_chat_methods_take_what_a_table_gives(load):
    tok, tools = load("chatglm3-6b"), [{"name": "a"}, {"name": "<|user|>"}]
    history = [{"role": "system", "content": "Hi"}, *HISTORY]
    table = np.array([message | {"metadata": None, "tools": None} for message in history])
    assert tok.build_chat_input("好", table)["input_ids"].equal(
        tok.build_chat_input("好", history)["input_ids"]
    )
    assert prompt(tok, table, tools=np.array(tools)) == prompt(tok, history, tools=tools)
    pairs = [("a", "b"), ("c", "d")]
    assert tok.build_prompt("好", np.array(pairs)) == tok.build_prompt("好", pairs)
