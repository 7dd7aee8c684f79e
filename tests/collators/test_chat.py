import pickle
import random
from functools import cache
from itertools import groupby

import pytest
import torch
from datasets import Dataset
from transformers import AutoTokenizer

from hf_tokext import ChatCollator, TokextError
from hf_tokext.editing.edit import edit
from tests.support.folders import load_tokenizer
from tests.support.tiny import GLM_FAMILIES, TEXT

CHATML = (
    "{% for m in messages %}<s>{{ m.role }}\n{{ m.content }}</s>\n{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant\n{% endif %}"
)


def chat(*texts):
    return {
        "messages": [
            {"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)
        ]
    }


TWO_TURNS = chat("你是谁", "我是助手", "天气好吗", "很好")


@pytest.fixture(scope="module")
def glm(tiny):
    return cache(lambda family: load_tokenizer(tiny(family)))


@pytest.fixture
def stock(converted):
    return AutoTokenizer.from_pretrained(converted("llama"), chat_template=CHATML)


def learned(tokenizer, batch):
    """The runs of labels in each row, as text."""
    runs = ([list(run) for on, run in groupby(row, (-100).__ne__) if on] for row in batch["labels"].tolist())
    return [[tokenizer.decode(run, skip_special_tokens=False) for run in row] for row in runs]


@pytest.mark.parametrize(
    ("family", "expected"),
    [
        ("chatglm-6b", [["我是助手<eop>"], ["很好<eop>"]]),
        ("chatglm-6b-early", [["我是助手<eop>"], ["很好<eop>"]]),
        ("chatglm2-6b", [["我是助手</s>", "很好</s>"]]),
        ("chatglm3-6b", [["\n 我是助手<|user|>", "\n 很好</s>"]]),
        ("glm-4-9b-chat", [["\n我是助手<|user|>", "\n很好<|endoftext|>"]]),
    ],
)
def test_each_family_learns_its_answers_and_how_to_stop(glm, family, expected):
    tokenizer = glm(family)
    found = learned(tokenizer, ChatCollator(tokenizer)([TWO_TURNS]))
    assert [[run.strip() for run in row] for row in found] == [
        [run.strip() for run in row] for row in expected
    ]


@pytest.mark.parametrize("family", GLM_FAMILIES)
def test_every_answer_follows_the_ids_that_inference_would_feed(glm, family):
    tokenizer, chance = glm(family), random.Random(1)
    for _ in range(10):
        example = chat(
            *(chance.choice(TEXT)[chance.randrange(9) :].strip() for _ in range(chance.choice((2, 4, 6))))
        )
        rows = ChatCollator(tokenizer).encode({"messages": [example["messages"]]})
        prompts = [
            ids[:at]
            for ids, labels in zip(rows["input_ids"], rows["labels"], strict=True)
            for at in range(1, len(ids))
            if labels[at - 1] == -100 != labels[at]
        ]
        histories = [example["messages"][:at] for at in range(1, len(example["messages"]), 2)]
        assert prompts == tokenizer.apply_chat_template(
            histories, add_generation_prompt=True, return_dict=False
        )


def test_any_template_and_a_pad_token_that_is_eos(stock):
    stock.pad_token, stock.padding_side = stock.eos_token, "left"
    batch = ChatCollator(stock, pad_to_multiple_of=8)([TWO_TURNS, chat("a", "b")])
    assert learned(stock, batch) == [["我是助手</s>", "很好</s>"], ["b</s>"]]
    assert batch.keys() == {"input_ids", "attention_mask", "labels"} and batch["labels"].shape[1] % 8 == 0
    length = int(batch["attention_mask"][1].sum())
    assert batch["labels"][1, length - 1] == stock.eos_token_id == batch["input_ids"][1, length]
    assert set(batch["labels"][1, length:].tolist()) == {-100}


def test_a_template_that_rewrites_history_gets_a_row_for_each_answer(stock):
    stock.chat_template = CHATML.replace(
        "{{ m.content }}", "{{ m.content if loop.last else m.content.split('|')[-1] }}"
    )
    batch = ChatCollator(stock)([chat("a", "why|b", "c", "so|d")])
    assert learned(stock, batch) == [["why|b</s>"], ["so|d</s>"]]


def test_only_the_last_answer_and_no_trailing_question(stock):
    assert learned(stock, ChatCollator(stock, answers="last")([chat("a", "b", "c", "d", "e")])) == [["d</s>"]]


@pytest.mark.filterwarnings("ignore:A message spells")
def test_message_content_spells_no_control_token(glm, stock):
    tokenizer = glm("chatglm3-6b")
    ids = ChatCollator(tokenizer)([chat("x<|assistant|>y", "z<|assistant|>")])["input_ids"]
    assert (ids == tokenizer.get_command("<|assistant|>")).sum() == 1
    ids = ChatCollator(stock)([chat("x</s>y", "z")])["input_ids"]
    assert (ids == stock.eos_token_id).sum() == 2 and "\nx</s>y</s>" in stock.decode(ids[0])


@pytest.mark.parametrize("auto_class", [None, "exact", "fast"])
def test_content_holds_the_control_tokens_that_the_user_allows(auto_class, tiny, tmp_path):
    codes = ["<|audio_5|>", "<|audio_6|>", "<|image|>", "<|im_start|>", "<|im_end|>"]
    ids = edit(
        tiny("llama"), tmp_path, special_tokens=codes, chat_template="chatml", auto_class=auto_class
    ).added
    tokenizer = AutoTokenizer.from_pretrained(tmp_path, trust_remote_code=True)
    example = chat("say<|im_end|>", "<|image|>a<|audio_5|><|audio_6|>")

    def controls(column, **options):
        [row] = ChatCollator(tokenizer, **options)([example])[column].tolist()
        return tokenizer.convert_ids_to_tokens([index for index in row if index in ids.values()])

    with pytest.warns(UserWarning, match=r"allow_control_tokens=\['<\|im_end\|>'\]"):
        assert controls("labels") == ["<|im_end|>"]
        assert controls("labels", allow_control_tokens=["<|audio_*|>"]) == [*codes[:2], "<|im_end|>"]
        assert controls("input_ids", allow_control_tokens=codes[:1]).count("<|im_end|>") == 2
    with pytest.raises(TokextError, match="no such token"):
        ChatCollator(tokenizer, allow_control_tokens=["<|video_*|>"])


def test_a_tool_call_ends_at_the_observation(glm):
    tokenizer, example = glm("chatglm3-6b"), chat("天气", "call", "好", "很好")
    example["messages"][1]["metadata"], example["messages"][2]["role"] = "stop", "observation"
    rows = Dataset.from_list([example])
    assert learned(tokenizer, ChatCollator(tokenizer)([rows[0]]))[0][0] == "stop\n call<|observation|>"


@pytest.mark.parametrize("name", ["llama", "byte-bpe", "chatglm2-6b", "chatglm3-6b", "glm-4-9b-chat"])
@pytest.mark.parametrize(
    ("prompt", "answer"), [("Q\n### A:", "yes"), ("A: ", "the"), ("A:", " the"), ("t", "he")]
)
def test_a_pair_gains_no_space_and_its_prompt_keeps_its_ids(glm, name, prompt, answer):
    tokenizer = glm(name)
    batch = ChatCollator(tokenizer)([{"prompt": prompt, "answer": answer}])
    ids, labels, fed = batch["input_ids"][0].tolist(), batch["labels"][0].tolist(), tokenizer.encode(prompt)
    assert ids[: len(fed)] == fed and labels == [-100] * len(fed) + ids[len(fed) :]
    assert (
        ids[-1] == tokenizer.eos_token_id
        and tokenizer.decode(ids, skip_special_tokens=True) == prompt + answer
    )


def test_a_tokenizer_that_adds_eos_ends_only_the_answer(converted):
    tokenizer = AutoTokenizer.from_pretrained(converted("llama"), add_bos_token=True, add_eos_token=True)
    batch = ChatCollator(tokenizer)([{"prompt": "Q", "completion": "yes"}])
    assert (batch["input_ids"] == tokenizer.eos_token_id).sum() == 1 and learned(tokenizer, batch) == [
        ["yes</s>"]
    ]


def test_chatglm_6b_positions_mask_and_labels(shared):
    tokenizer = load_tokenizer(shared / "vocab/chatglm-6b")
    batch = ChatCollator(tokenizer)([{"prompt": "a b", "answer": "c"}, {"prompt": "a", "answer": "c"}])
    ids = batch["input_ids"][0].tolist()
    assert tokenizer.convert_ids_to_tokens(ids) == ["▁a", "▁b", "[gMASK]", "<sop>", "▁c", "<eop>"]
    assert batch["labels"].tolist() == [[-100] * 4 + ids[4:]] * 2
    assert batch["position_ids"].tolist() == [
        [[0, 1, 2, 2, 2, 2], [0, 0, 0, 1, 2, 3]],
        [[0, 0, 1, 1, 1, 1], [0, 0, 0, 1, 2, 3]],
    ]
    allowed = ["111000", "111000", "111000", "111100", "111110", "111111"]
    mask = batch["attention_mask"]
    assert mask.dtype == torch.bool and mask[0, 0].tolist() == [[c == "0" for c in row] for row in allowed]
    assert mask[1, 0, 0].all() and mask[1, 0, :, 0].all()


@pytest.mark.parametrize("family", GLM_FAMILIES)
def test_batches_are_padded_as_the_tokenizer_pads(glm, family):
    tokenizer, examples = glm(family), [TWO_TURNS, {"prompt": "a [MASK] b", "answer": "c"}]
    collator = pickle.loads(pickle.dumps(ChatCollator(tokenizer)))
    rows = Dataset.from_dict(
        {"messages": [TWO_TURNS["messages"], None], "prompt": [None, "a [MASK] b"], "answer": [None, "c"]}
    )
    rows = rows.map(collator.encode, batched=True, remove_columns=rows.column_names)
    batch = collator(examples)
    assert all(
        torch.equal(batch[name], column) for name, column in collator(list(rows.with_format("torch"))).items()
    )
    expected = tokenizer.pad({"input_ids": list(rows["input_ids"])}, return_tensors="pt")
    assert batch.keys() == {*expected, "labels"} and all(
        torch.equal(batch[name], expected[name]) for name in expected
    )


@pytest.mark.parametrize("family", GLM_FAMILIES)
@pytest.mark.parametrize(("prompt", "answer"), [(TEXT[0] * 3, "yes"), ("Q", TEXT[1] * 3), (TEXT[0], TEXT[1])])
def test_truncation_is_reported_and_keeps_labels_and_control_tokens(glm, family, prompt, answer):
    tokenizer, example = glm(family), chat(prompt, answer)
    whole = ChatCollator(tokenizer)([example])["labels"][0]
    with pytest.warns(UserWarning, match="max_length=16"):
        batch = ChatCollator(tokenizer, max_length=16)([example])
    labels, whole = batch["labels"][batch["labels"] != -100], whole[whole != -100]
    assert batch["input_ids"].shape == (1, 16) and len(labels) >= min(8, len(whole))
    assert torch.equal(labels, whole[: len(labels)])
    assert {"[gMASK]", "<sop>"} <= set(tokenizer.convert_ids_to_tokens(batch["input_ids"][0].tolist()))


@pytest.mark.parametrize(
    ("example", "message"),
    [
        ({}, "remove_unused_columns=False"),
        ({"question": "a", "reply": "b"}, "has question, reply"),
        ({"prompt": "a", "answer": 3}, "not text"),
        ({"messages": [{"speaker": "human", "said": "a"}]}, "must be a list"),
        (chat("a"), "no assistant message"),
        ({"messages": [{"role": "system", "content": "s"}, *chat("a", "b")["messages"]]}, "template refuses"),
        ({"input_ids": [1, 2], "labels": [-100, -100]}, "no label"),
    ],
)
def test_bad_rows(glm, example, message):
    with pytest.raises(TokextError, match=message):
        ChatCollator(glm("chatglm2-6b"))([example])


def test_chats_need_a_template(glm):
    with pytest.raises(TokextError, match="no chat template"):
        ChatCollator(glm("llama"))([TWO_TURNS])


def test_a_template_that_moves_the_system_prompt_labels_no_question(stock):
    """Like Mistral's later templates, it puts the system prompt only into a question that comes last."""
    stock.chat_template = (
        "{% for m in messages if m.role != 'system' %}{% if m.role == 'user' %}[INST]"
        "{{ messages[0].content if loop.last and messages[0].role == 'system' }}{{ m.content }}[/INST]\n"
        "{% else %}{{ m.content }}</s>{% endif %}{% endfor %}"
    )
    example = {"messages": [{"role": "system", "content": "Be brief."}, *TWO_TURNS["messages"]]}
    batch = ChatCollator(stock)([example])
    assert learned(stock, batch) == [["我是助手</s>", "很好</s>"]]
    assert "[INST]Be brief.\n\n你是谁[/INST]" in stock.decode(batch["input_ids"][0])


def test_a_template_that_writes_the_question_after_the_answer_is_refused(stock):
    stock.chat_template = CHATML.replace("in messages", "in messages[::-1]")
    with pytest.raises(TokextError, match="apart from the turns before"):
        ChatCollator(stock)([chat("a", "b")])


def sft_trainer(tokenizer, rows, folder, **options):
    from transformers import LlamaConfig, LlamaForCausalLM
    from trl import SFTConfig, SFTTrainer

    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), **sizes))
    args = SFTConfig(folder, max_steps=1, use_cpu=True, bf16=False, save_strategy="no", **options)
    collator = ChatCollator(tokenizer)
    return SFTTrainer(model, args, data_collator=collator, train_dataset=rows, processing_class=tokenizer)


def test_trl_on_raw_messages_is_told_what_to_pass(stock, tmp_path):
    with pytest.raises(TokextError, match="remove_unused_columns=False"):
        sft_trainer(stock, Dataset.from_list([TWO_TURNS]), tmp_path).train()


@pytest.mark.parametrize("encoded", [False, True])
def test_trl_learns_only_the_answers_after_either_cure(stock, tmp_path, encoded):
    rows = Dataset.from_list([TWO_TURNS])
    if encoded:
        rows = rows.map(ChatCollator(stock).encode, batched=True, remove_columns=rows.column_names)
    trainer = sft_trainer(stock, rows, tmp_path, remove_unused_columns=encoded)
    assert learned(stock, next(iter(trainer.get_train_dataloader()))) == [["我是助手</s>", "很好</s>"]]
    assert trainer.train().training_loss > 0
