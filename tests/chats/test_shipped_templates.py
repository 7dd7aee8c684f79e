"""Random chats in every layout, on the templates that TRL and llama.cpp ship."""

import os
import random
import re
from collections import Counter

import numpy as np
import pytest

from hf_tokext import TokextError
from tests.chats.support import Chats, Sample, assistant, call, result, schema, shipped_templates, user

ALL = bool(os.environ.get("HF_TOKEXT_ALL_SOURCES"))
TEMPLATES = ["trl/qwen3", "trl/glm4moe", "trl/gptoss", "trl/gemma4", "trl/mistral_nemo", "trl/llama3_1"]
MARKED = [f"{name}_training" for name in TEMPLATES]
if ALL:
    TEMPLATES = [f"{each}/{name}" for each in ("trl", "llama.cpp") for name in shipped_templates(each)]
    MARKED = [name for name in TEMPLATES if name.endswith("_training")]
PLAIN = [user("Q1"), assistant("A1"), user("Q2"), assistant("A2")]


@pytest.fixture(scope="module")
def counts():
    """The figures of docs/chats.md. pytest prints them with -s."""
    yield (counted := Counter())
    print(*(f"\n{number:6,} {name}" for name, number in sorted(counted.items())))


def forms(messages):
    """The messages as they are, and with their content in parts, as multimodal models take it."""
    return messages, [each | {"content": [{"type": "text", "text": each["content"]}]} for each in messages]


def renders(tokenizer, messages, tools=None):
    try:
        text = tokenizer.apply_chat_template(messages, tools, tokenize=False)
        return "Q1" in text and "A1" in text
    except Exception:
        return False


@pytest.mark.parametrize("name", TEMPLATES)
def test_each_word_is_in_the_row_and_only_those_of_trained_answers_have_labels(name, counts):
    chats, chance, project = Chats(name), random.Random(name), name.partition("/")[0]
    takes_plain_chats = any(renders(chats.tokenizer, form) for form in forms(PLAIN))
    counts[f"{project}: templates"] += 1
    counts[f"{project}: templates on which transformers renders a plain chat"] += takes_plain_chats
    for layout in Sample.LAYOUTS:
        for plain in (True, False, False, False):
            sample = Sample(chance, layout, plain=plain)
            try:
                encoded = chats(sample.record, chosen=True)
            except TokextError as error:
                assert not (plain and takes_plain_chats), error
                cause = re.match(r"the chat template (leaves out|refuses)?", str(error))
                counts[f"{project}: chats refused: {cause[1] or 'other'}"] += 1
                continue
            sample.check(encoded)
            counts[f"{project}: chats encoded"] += 1


@pytest.mark.parametrize("name", MARKED)
def test_the_labels_are_trls_mask_but_for_the_prompt_and_what_follows_the_stop_token(name, counts):
    chats = Chats(name)
    apply, tools = chats.tokenizer.apply_chat_template, [{"type": "function", "function": schema()}]
    calling = assistant("", tool_calls=[call(city="X") | {"id": "abcdefghi"}])
    counts["masks: templates"] += 1
    for messages, given in [
        (PLAIN, None),
        ([user("Q1"), assistant("A1", reasoning_content="T")], None),
        ([user("Q1"), calling, result("R", tool_call_id="abcdefghi"), assistant("A1")], tools),
    ]:
        try:
            [(ids, labels)] = chats({"messages": messages, "tools": given}).rows
        except TokextError:
            assert messages is not PLAIN
            continue
        messages = next(form for form in forms(messages) if renders(chats.tokenizer, form, given))
        marked = apply(messages, given, return_assistant_tokens_mask=True)
        if marked["input_ids"][: len(ids)] != ids:
            # Given these messages as they are, the template drops a part, or adds an empty one.
            assert len(messages) != len(PLAIN) or given
            counts["masks: chats that we give in another form"] += 1
            continue
        ours, theirs = runs(label != -100 for label in labels), runs(marked["assistant_masks"])
        answers = [at for at, message in enumerate(messages) if message["role"] == "assistant"]
        for at, (start, end), (their_start, their_end) in zip(answers, ours, theirs, strict=True):
            prompt = apply(messages[:at], given, add_generation_prompt=True, tokenize=False)
            prompted = [prompt.startswith(chats.tokenizer.decode(ids[:stop])) for stop in (start, start + 1)]
            assert start == their_start or prompted == [True, False]
            after = chats.tokenizer.decode(marked["input_ids"][end:their_end]).strip()
            assert end <= their_end and after in ("", chats.tokenizer.eos_token)
            if (start, end) == (their_start, their_end):
                counts["masks: answers that are equal"] += 1
            counts["masks: answers that start where the prompt ends, unlike TRL's"] += start != their_start
            counts["masks: answers that end at the stop token, unlike TRL's"] += end != their_end
            counts["masks: answers"] += 1


def runs(mask):
    edges = np.flatnonzero(np.diff([0, *map(int, mask), 0])).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))
