import json

import pandas
import pytest
from datasets import Dataset
from transformers import AutoTokenizer

from hf_tokext import ChatCollator, TokextError
from tests.collators.test_chat import CHATML, TWO_TURNS, learned

SYSTEM = {"role": "system", "content": "好"}
MESSAGES = [SYSTEM, *TWO_TURNS["messages"]]
SPEAKERS = {"system": "system", "user": "Human", "assistant": "gpt"}
SHAREGPT = [{"from": SPEAKERS[message["role"]], "value": message["content"]} for message in MESSAGES]
ALPACA = {"instruction": "天气好吗", "input": "", "output": "很好", "history": [["你是谁", "我是助手"]]}


@pytest.fixture(scope="module")
def tokenizer(converted):
    return AutoTokenizer.from_pretrained(converted("llama"), chat_template=CHATML)


def encoded(tokenizer, row):
    return {name: column.tolist() for name, column in ChatCollator(tokenizer)([row]).items()}


@pytest.mark.parametrize(
    "row",
    [
        {"conversations": SHAREGPT},
        {"Conversations": SHAREGPT[1:], "System": "好", "id": 7},
        {"conversations": json.dumps(SHAREGPT), "system": "好"},
        {"messages": SHAREGPT},
        {"conversation": MESSAGES},
        ALPACA | {"system": "好"},
        ALPACA | {"system": "好", "input": None},
    ],
)
@pytest.mark.filterwarnings("ignore:In some rows, the column 'system'")
def test_each_layout_gives_the_batch_of_its_messages(tokenizer, row):
    expected = encoded(tokenizer, {"messages": MESSAGES})
    table = Dataset.from_list([row])
    for form in (row, table[0], table.to_pandas().iloc[0].to_dict(), pandas.Series(row).to_dict()):
        assert encoded(tokenizer, form) == expected


def test_alpacas_input_follows_its_instruction(tokenizer):
    messages = [{"role": "user", "content": "白山\n黄海"}, {"role": "assistant", "content": "2"}]
    row = {"instruction": "白山", "input": "黄海", "output": 2}
    assert encoded(tokenizer, row) == encoded(tokenizer, {"messages": messages})


@pytest.mark.parametrize("completion", [MESSAGES[-1:], MESSAGES[-1], "很好"])
def test_answers_inside_a_prompt_are_only_context(tokenizer, completion):
    batch = ChatCollator(tokenizer)([{"prompt": MESSAGES[:-1], "completion": completion}])
    assert learned(tokenizer, batch) == [["很好</s>"]]
    assert batch["input_ids"].tolist() == encoded(tokenizer, {"messages": MESSAGES})["input_ids"]


def test_sharegpts_function_calls_become_tool_calls(converted):
    calls = "{{ m.content }}{% for c in m.tool_calls or [] %}{{ c.function.name }}{% endfor %}"
    template = CHATML.replace("{{ m.content }}", calls)
    tokenizer = AutoTokenizer.from_pretrained(converted("llama"), chat_template=template)
    said = {"human": "天气", "function_call": '{"name": "sky"}', "observation": "白日", "gpt": "很好"}
    row = {"conversations": [{"from": speaker, "value": text} for speaker, text in said.items()]}
    batch = ChatCollator(tokenizer)([row])
    assert learned(tokenizer, batch) == [["sky</s>", "很好</s>"]]
    assert "tool\n白日" in tokenizer.decode(batch["input_ids"][0])


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"conversations": ["你好", "很好"]}, "must be a list such as"),
        ({"conversations": '[{"from": "human"'}, "must be a list such as"),
        ({"conversations": [SHAREGPT[1], {"from": "function_call", "value": "{"}]}, "not JSON"),
        ({"conversations": [SHAREGPT[1], {"from": "robot", "value": "好"}]}, "the role 'robot'"),
        (ALPACA | {"history": ["你好"]}, "list of pairs"),
        ({"instruction": "你好"}, "instruction and output"),
        ({"prompt": MESSAGES[:3], "completion": []}, "an answer is empty"),
    ],
)
def test_a_broken_row_is_explained(tokenizer, row, message):
    with pytest.raises(TokextError, match=message):
        ChatCollator(tokenizer)([row])
