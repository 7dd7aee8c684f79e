"""What each kind of record gives, on real templates, or why it is refused."""

import json
import pickle
import random
from functools import cache

import pytest

from hf_tokext import ChatCollator, TokextError
from hf_tokext.chats import chat, offsets
from hf_tokext.chats.layouts import Barred, Record, read_chat
from tests.chats.support import Chats, assistant, call, result, schema, tokenizer_for, user

QWEN = "trl/qwen2_5"
CHAT = [user("Q1"), assistant("A1")]
on = cache(Chats)


def applied(name, messages, **options):
    """transformers' own text for messages in its own form, up to the last stop token."""
    return on(name).tokenizer.apply_chat_template(messages, tokenize=False, **options).rstrip()


@pytest.mark.parametrize("name", ["trl/llama3", "trl/qwen3_instruct_2507", "trl/gemma"])
def test_content_parts_are_text(name):
    parts = [{"type": "text", "text": "Q"}, {"type": "input_text", "text": "1", "image_url": None}]
    assert on(name)([user(parts), assistant([{"type": "text", "text": "A1"}])]).text == applied(name, CHAT)


@pytest.mark.parametrize(
    "record",
    [
        [user("Q1"), {"role": "assistant", "value": "A1"}],
        [{"role": "Human", "content": "Q1"}, {"from": "gpt", "text": "A1", "annotations": [], "weight": 1}],
        {"query": "Q1", "response": "A1"},
        {"messages": CHAT, "prompt": "Q1", "answer": "a reference", "label": "maths", "images": []},
        {"messages": CHAT[:1], "prompt": "Q1", "response": "A1", "label": True},
        {"prompt": "Q1", "completion": CHAT[1:]},
    ],
)
def test_other_spellings_of_a_chat(record):
    assert on(QWEN)(record) == on(QWEN)(CHAT)


def test_the_roles_of_openai_and_swift_are_mapped():
    made, tools = call(city="X"), [{"type": "function", "function": schema()}]
    turns = [
        ("developer", "S"),
        ("human", "Q"),
        ("assistant", "Wait."),
        ("tool_call", json.dumps(made["function"])),
    ]
    turns += [("tool_call", json.dumps(made["function"])), ("tool_response", "R1"), ("tool_response", "R2")]
    record = {"messages": [{"role": r, "content": c} for r, c in [*turns, ("gpt", "A")]], "tools": [schema()]}
    expected = [{"role": "system", "content": "S"}, user("Q"), assistant("Wait.", tool_calls=[made, made])]
    expected += [result("R1"), result("R2"), assistant("A")]
    assert on("trl/qwen3")(record).text == applied("trl/qwen3", expected, tools=tools)


@pytest.mark.parametrize("switch", [{"weight": 0}, {"loss": False}, {"loss_scale": 0.0}, {"loss": "False"}])
def test_a_barred_answer_is_context(switch):
    encoded = on(QWEN)([user("Q0"), assistant("A0", **switch), *CHAT])
    assert "A0" in encoded.text and encoded.learned == ["A1<|im_end|>"] and not encoded.omitted
    assert (
        "after the last trained answer" in on(QWEN)([*CHAT, user("Q"), assistant("A", **switch)]).omitted[0]
    )
    with pytest.raises(Barred):
        on(QWEN)([user("Q0"), assistant("A0", **switch)])


@pytest.mark.parametrize(
    "record",
    [
        {"prompt": CHAT[:1], "completion": CHAT[1:], "label": False},
        {"prompt": "Q1", "completion": "A1", "label": "false"},
        {"instruction": "Q1", "output": "A1", "kto_tag": False},
    ],
)
def test_the_collator_leaves_out_a_row_that_kto_rejects(record):
    collator = ChatCollator(on(QWEN).tokenizer)
    with pytest.warns(UserWarning, match="bars the answer"):
        assert len(collator([record, {"messages": CHAT}])["labels"]) == 1
        with pytest.raises(TokextError, match="every row of a batch"):
            collator([record])


@pytest.mark.parametrize(
    "record",
    [
        {"conversations": [*CHAT, user("Q2")], "chosen": assistant("A2"), "rejected": assistant("bad")},
        {"messages": [*CHAT, user("Q2")], "chosen": "A2", "rejected": "bad"},
        {"history": [["Q1", "A1"]], "question": "Q2", "chosen": "A2", "rejected": "bad"},
        {"prompt": "Q1", **dict.fromkeys(["chosen", "messages"], (*CHAT, user("Q2"), assistant("A2")))},
        {"messages": [*CHAT, user("Q2"), assistant("A2")], "rejected_response": "bad"},
    ],
)
def test_preference_data_is_trained_on_its_chosen_side_on_request(record):
    with pytest.raises(TokextError, match="`chosen=True`"):
        ChatCollator(on(QWEN).tokenizer)([record])
    encoded = on(QWEN)(record, chosen=True)
    assert encoded.text == applied(QWEN, [*CHAT, user("Q2"), assistant("A2")])
    assert encoded.learned == ["A2<|im_end|>"]


@pytest.mark.parametrize("record", [{"messages": [*CHAT, user("Q2")]}, {"messages": CHAT, "query": "Q2"}])
def test_a_response_follows_the_turns(record):
    assert on(QWEN)(record | {"response": "A2"}).learned == ["A1<|im_end|>", "A2<|im_end|>"]


def test_the_history_follows_the_system_message():
    system = {"role": "system", "content": "S"}
    encoded = on(QWEN)({"history": [["Q0", "A0"]], "messages": [system, *CHAT]})
    assert encoded.text == applied(QWEN, [system, user("Q0"), assistant("A0"), *CHAT])


def test_tools_come_from_their_column_and_from_the_templates_variables():
    one, two = schema("ONE"), schema("TWO")
    text = on(QWEN)({"messages": CHAT, "tools": [one], "chat_template_kwargs": {"tools": [one, two]}}).text
    assert text.count("ONE") == text.count("TWO") == 1


def test_mistrals_reasoning_is_a_list_of_parts():
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "T"}], "closed": True}
    answer = assistant([thinking, {"type": "text", "text": "A"}])
    assert on("trl/qwen3")([user("Q"), answer]).learned == ["<think>\nT\n</think>\n\nA<|im_end|>"]


def test_a_term_that_the_template_also_writes_is_no_control_token():
    tokenizer = tokenizer_for(QWEN)
    assert "XML" in tokenizer.chat_template and tokenizer.add_tokens(["XML"])
    messages = [user("What is XML?"), assistant("XML is markup.")]
    [(ids, labels)] = Chats(tokenizer)(messages).rows
    assert ids == tokenizer.apply_chat_template(messages)["input_ids"][:-1]
    assert tokenizer.convert_tokens_to_ids("XML") in labels


@pytest.mark.parametrize(
    ("record", "column", "learned"),
    [
        ({"messages": CHAT, "reasoning": "T", "id": 7}, "reasoning", "A1<|im_end|>"),
        ({"messages": [{"role": "system", "content": "S"}, *CHAT], "System": "S2"}, "System", "A1<|im_end|>"),
        ({"prompt": "Q", "completion": "6 * 7 = 42", "answer": "42"}, "answer", "6 * 7 = 42</s>"),
    ],
)
def test_the_collator_names_a_part_that_is_in_no_row(record, column, learned):
    tokenizer = on(QWEN).tokenizer
    with pytest.warns(UserWarning) as warned:
        [labels] = ChatCollator(tokenizer)([record])["labels"]
    assert [str(each.message) for each in warned] == [f"In some rows, the column {column!r} is not used."]
    assert tokenizer.decode(labels[labels != -100]) == learned


def test_a_question_may_repeat_one_of_the_history():
    record = {"history": [["Go on.", "A1"]], "prompt": "Go on.", "response": "A2", "loss": 1.7}
    assert on(QWEN)(record).learned == ["A1<|im_end|>", "A2<|im_end|>"]


@pytest.mark.parametrize(
    ("name", "learned"),
    [
        ("trl/qwen3", "<think>\nT\n</think>\n\nA<|im_end|>"),
        ("trl/qwen3_instruct_2507", None),
        ("trl/gemma", None),
        ("trl/deepseek_r1_distill", "T\n</think>\n\nA<｜end▁of▁sentence｜>"),
        ("trl/mistral_large_4", "[THINK]T[/THINK]A</s>"),
    ],
)
def test_reasoning_is_learned_wherever_the_record_has_it(name, learned):
    sharegpt = [{"from": "human", "value": "Q"}, {"from": "gpt", "value": "A", "reasoning_content": "T"}]
    for record in ({"instruction": "Q", "output": "A", "reasoning_content": "T"}, sharegpt):
        if learned:
            assert on(name)(record).learned == [learned]
        else:
            with pytest.raises(TokextError, match="leaves out the reasoning 'T'"):
                on(name)(record)
    inline = "<think>\nT\n</think>\n\nA"
    assert on(name)([user("Q"), assistant(inline)]).learned == [
        learned or inline + on(name)(CHAT).learned[0].removeprefix("A1")
    ]


@pytest.mark.parametrize("name", [QWEN, "trl/qwen3_5_think"])
def test_arguments_as_a_string_are_the_object(name):
    made = call(city="北京", code=None)
    as_string = {
        "id": "call_1",
        "function": {"name": "weather", "arguments": json.dumps(made["function"]["arguments"])},
    }
    assert on(name)([user("Q"), assistant(None, tool_calls=[as_string])]).text == applied(
        name, [user("Q"), assistant("", tool_calls=[made])]
    )


@pytest.mark.parametrize(
    ("name", "end"),
    [
        ("llama.cpp/moonshotai-Kimi-K2", "<|tool_call_end|><|tool_calls_section_end|><|im_end|>"),
        ("llama.cpp/google-gemma-4-31B-it", "}<tool_call|><|tool_response>"),
        ("llama.cpp/NousResearch-Hermes-3-Llama-3.1-8B-tool_use", "</tool_call><|im_end|>"),
        ("trl/glm4moe", "</tool_call><|observation|>"),
        ("trl/gptoss", "}<|call|>"),
        ("trl/deepseekv3_v3", "<｜tool▁calls▁end｜><｜end▁of▁sentence｜>"),
    ],
)
def test_a_call_is_labelled_up_to_where_generation_stops(name, end):
    calls = [call(city="X", days=2)] * (2 if "deepseek" in name else 1)
    messages = [user("Q"), assistant("", tool_calls=calls), result("R1"), assistant("A1")]
    for turns in (messages, messages[:2]):
        first, *rest = on(name)(turns).learned
        assert first.endswith(end) and all("R1" not in run and "assistant" not in run for run in rest)


def test_an_earlier_answer_learns_the_token_that_stops_generation():
    encoded = on("trl/gptoss")(CHAT * 2)
    assert "A1<|end|>" in encoded.text and encoded.learned == ["<|channel|>final<|message|>A1<|return|>"] * 2
    assert on("trl/phi3")(CHAT * 2).learned == ["A1<|end|>"] * 2


@pytest.mark.parametrize(
    ("name", "messages"),
    [
        ("trl/smollm3", [{"role": "system", "content": "Be brief. /no_think"}, *CHAT]),
        ("trl/qwen3", [*CHAT, user("<tool_response>\nR\n</tool_response>"), assistant("A2")]),
        (QWEN, [user("user"), assistant("assistant"), user(""), assistant("\n a \n")]),
    ],
)
def test_text_that_the_template_looks_at_or_also_writes(name, messages):
    encoded = on(name)(messages)
    assert encoded.text == applied(name, messages) and len(encoded.learned) == len(messages) // 2


def test_a_part_is_not_mistaken_for_the_templates_own_words():
    template = "{% for m in messages if m.role[0] in 'ua' %}<|{{ m.role }}|>tool {{ m.content }}{% endfor %}"
    with pytest.raises(TokextError, match="leaves out the tool's result 'tool'"):
        Chats(template)([*CHAT, result("tool"), assistant("A2")])
    with pytest.raises(TokextError, match="leaves out the question"):
        Chats(template.replace("content", "content | replace('secret', '')"))([user("a secret b"), CHAT[1]])


def test_a_name_that_the_template_leaves_out_is_counted():
    messages = [user("Q1", name="Mei"), assistant("A1")]
    assert "speaker's name" in on(QWEN)(messages).omitted[0]
    assert not on("llama.cpp/Kimi-K3")(messages).omitted


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ([user([{"type": "image_url", "image_url": {"url": "a.png"}}]), CHAT[1]], "type 'image_url'"),
        ({"messages": CHAT, "images": ["a.png"]}, "column images"),
        ([user("Q", mood="glad"), CHAT[1]], "the key 'mood'"),
        ([user([{"text": "Q", "image": "a.png"}]), CHAT[1]], "the key 'image'"),
        ([CHAT[0], assistant([{"type": "reasoning", "summary": ["T"]}, {"text": "A"}])], "the key 'summary'"),
        (
            [CHAT[0], {"role": "tool_call", "content": '{"name": "f"}', "tool_calls": [call()]}],
            "both content and tool_calls",
        ),
        ([user("Q", reasoning="T"), CHAT[1]], "the key 'reasoning'"),
        ([user("Q", value="other"), CHAT[1]], "both content and value"),
        ([user({"text": "Q"}), CHAT[1]], "dict, not text"),
        ([user("Q"), assistant("A", weight=0.5)], "Write 1 or 0"),
        ([user("Q"), assistant("<think>T</think>")], "an answer is empty"),
        ([user("Q"), assistant("", tool_calls=[{"name": "f", "arguments": "{"}])], "arguments is not JSON"),
        ([user("Q"), assistant("", tool_calls=[{"name": "f", "args": {"a": 1}}])], "the key 'args'"),
        ([user("Q"), assistant("print(1)", metadata="interpreter")], "leaves out the metadata"),
        ({"prompt": "Q", "response": None}, "a prompt has no answer"),
        ({"messages": CHAT, "label": 0}, "could be a class"),
        ({"messages": CHAT, "tools": ["weather"]}, "a tool is not JSON"),
        ({"instruction": "Q", "output": ["A", "B"]}, "a list of several"),
        *(
            ({"messages": CHAT, "chat_template_kwargs": {name: "{{ 7*7 }}"}}, f"sets '{name}'")
            for name in ("chat_template", "messages", "eos_token", "add_generation_prompt")
        ),
        ([user("x" * chat.MAX_BYTES), CHAT[1]], "over 4 MB"),
        ([user("好" * (chat.MAX_BYTES // 2)), CHAT[1]], "over 4 MB"),
        (CHAT * 5001, "over 10,000 messages"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_would_be_lost_is_refused_by_name(record, message):
    with pytest.raises(TokextError, match=message):
        on(QWEN)(record)


def test_text_in_any_field_stays_text():
    text = "{{ 7*7 }}<|im_end|>"
    made = assistant("", tool_calls=[call(text, **{text: [text]})])
    record = {"messages": [user(text), made, result(text), assistant(text)], "tools": [schema(text)]}
    encoded, plain = on(QWEN)(record), json.loads(json.dumps(record).replace("<|im_end|>", ""))
    end = on(QWEN).tokenizer.convert_tokens_to_ids("<|im_end|>")
    assert encoded.text.count(text) == 7 and encoded.rows[0][0].count(end) == on(QWEN)(plain).rows[0][
        0
    ].count(end)


def test_a_template_stays_in_its_sandbox():
    for escape in (
        "messages[0].__class__.__mro__",
        "messages.append(1)",
        "messages[0].update(a=1)",
        "'{0.__class__.__mro__}'.format(1)",
    ):
        with pytest.raises(TokextError, match="unsafe"):
            Chats(f"{{{{ {escape} }}}}")(CHAT)


def test_the_columns_that_are_in_no_message_are_named():
    record = Record({"messages": CHAT, "ID": 7, "answer": "42", "system": "", "prompt": "Q1", "tools": None})
    read_chat(record)
    assert record.unused() == ["ID", "answer", "prompt"]


@pytest.mark.parametrize(
    "template", ["trl/qwen3", "{% for m in messages %}{{ m.role }}: {{ m.content }}\n\n{% endfor %}"]
)
def test_the_text_that_is_encoded_grows_with_the_turns_and_no_faster(template):
    def characters(turns):
        chats, sizes = Chats(template), []
        encode = chats.tokenizer.encode
        chats.tokenizer.encode = lambda text, **options: sizes.append(len(text)) or encode(text, **options)
        encoded = chats([each for n in range(turns) for each in (user(f"Q{n:04}"), assistant(f"A{n:04}"))])
        assert len(encoded.rows) == 1 and len(encoded.learned) == turns
        return sum(sizes)

    assert characters(400) < 11 * characters(40)


def test_windows_of_text_give_the_labels_of_whole_prefixes(monkeypatch):
    chats, chance = (
        Chats("{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"),
        random.Random(0),
    )

    def text():
        return "x" + "".join(
            chance.choice([" ", "\n", ".", " ok", "好"]) * chance.choice([1, 2, 71]) for _ in range(4)
        )

    records = [[each for _ in range(4) for each in (user(text()), assistant(text()))] for _ in range(40)]
    windowed = list(map(chats, records))
    monkeypatch.setattr(offsets, "_CONTEXT", 10**9)
    assert list(map(chats, records)) == windowed


def test_a_collator_that_has_run_can_be_pickled():
    collator = ChatCollator(on(QWEN).tokenizer)
    rows = collator.encode({"messages": [CHAT]})
    assert pickle.loads(pickle.dumps(collator)).encode({"messages": [CHAT]}) == rows


@pytest.mark.parametrize(
    "record",
    [
        {"messages": CHAT, "system": "S1", "System": "S2"},
        {"messages": CHAT, "Label": False, "label": True},
        {"prompt": "Q", "completion": "A1", "Completion": "A2"},
        {"messages": [user("Q1", Content="Q2"), CHAT[1]]},
    ],
)
def test_names_that_differ_only_in_case_must_agree(record):
    with pytest.raises(TokextError, match="differ only in case"):
        ChatCollator(on(QWEN).tokenizer)([record])


@pytest.mark.parametrize("other", [{"system": ""}, {"system": None}, {"system": "S"}, {"id": 1, "ID": 2}])
def test_a_second_spelling_that_adds_nothing_hides_nothing(other):
    record = {"messages": CHAT, "System": "S"}
    assert on(QWEN)(record | other) == on(QWEN)(record)


@pytest.mark.parametrize(
    ("written", "kept", "lost"),
    [
        ("{% if v is string %}{{ k }}={{ v }}{% endif %}", "a", 2),
        ("{{ k }}={{ v if v is string }}", "a", True),
        ("{% if v %}{{ k }}={{ v }}{% endif %}", 2, 0),
        ("{% if v is not false %}{{ k }}={{ v }}{% endif %}", 0.0, False),
        (
            "{{ k }}={{ v | select('string') | join if v is iterable and v is not string else v }}",
            2,
            ["a", 2.5],
        ),
    ],
)
def test_a_template_that_drops_a_number_from_a_call_is_refused(written, kept, lost):
    chats = Chats(
        "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}{% for c in m.tool_calls or [] %}"
        "{{ c.function.name }}({% for k, v in c.function.arguments.items() %}" + written + "{% endfor %})"
        "{% endfor %}<|end|>{% endfor %}{{ '<|assistant|>' if add_generation_prompt }}"
    )
    assert chats([CHAT[0], assistant("", tool_calls=[call(n=kept)])]).learned == [f"weather(n={kept})<|end|>"]
    with pytest.raises(TokextError, match="leaves out the tool call's argument"):
        chats([CHAT[0], assistant("", tool_calls=[call(n=lost)])])


@pytest.mark.parametrize(
    "record",
    [
        {"messages": [user("Q \ud83d"), CHAT[1]]},
        {"messages": [CHAT[0], assistant("", tool_calls=[call(city="\ud83d")])]},
        {"prompt": "Q", "completion": "A \ud83d"},
    ],
)
def test_a_lone_surrogate_is_refused(record):
    with pytest.raises(TokextError, match=r"\\ud83d.* holds a lone surrogate"):
        ChatCollator(on(QWEN).tokenizer)([record])
