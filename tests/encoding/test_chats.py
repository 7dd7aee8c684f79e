import json
import random

import pandas as pd
import pyarrow.parquet as pq
import pytest
from datasets import load_dataset
from transformers import AutoTokenizer

from hf_tokext import ChatCollator, Corpus, TokextError, encode
from hf_tokext.chats import messages
from hf_tokext.editing.edit import edit
from hf_tokext.encoding import chat_rows
from tests.chats.support import WORD, Sample, assistant, call, controls_of, template_path, user
from tests.collators.test_chat import chat
from tests.encoding.support import contents, documents, exact_ids, rows
from tests.encoding.test_faults import stop_halfway
from tests.support.folders import load_tokenizer

CHATS = [chat(f"问题 {n}", f"the answer {n}", "and then", "stop") for n in range(60)]


@pytest.fixture(scope="module")
def source(tiny, tmp_path_factory):
    tokens = ["<|im_start|>", "<|im_end|>", "<|audio_5|>"]
    folder = tmp_path_factory.mktemp("chatml")
    return edit(tiny("byte-bpe"), folder, special_tokens=tokens, chat_template="chatml").folder.path


def write(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def table(folder):
    return pq.read_table(sorted(map(str, folder.glob("*.parquet")))).to_pydict()


def collated(source, records):
    columns = {name: [record[name] for record in records] for name in records[0]}
    return ChatCollator(AutoTokenizer.from_pretrained(source)).encode(columns)


def test_chats_get_the_collators_rows_also_after_a_failure(cli, source, tmp_path, small_shards):
    corpus, out = write(tmp_path / "c.jsonl", CHATS), tmp_path / "out"
    with pytest.raises(KeyboardInterrupt):
        encode(source, corpus, out, workers=1, progress=stop_halfway)
    run = cli("encode", source, corpus, "-o", out, "--workers", 2)
    assert "kept from an earlier run" in run.out and "Encoded 60 chats" in run.out
    assert table(out) == collated(source, CHATS)
    assert contents(out) == contents(encode(source, corpus, tmp_path / "whole", workers=1).path)


@pytest.mark.parametrize("suffix", ["csv", "parquet", "json"])
@pytest.mark.parametrize("records", [CHATS[:2], [{"instruction": "Add", "input": "1 2", "output": "three"}]])
def test_every_kind_of_file_gives_the_same_rows(records, suffix, source, tmp_path):
    options = {"orient": "records"} if suffix == "json" else {"index": False}
    getattr(pd.DataFrame(records), f"to_{suffix}")(file := tmp_path / f"c.{suffix}", **options)
    assert table(encode(source, file, tmp_path / "out").path) == collated(source, records)


def test_chats_are_text_on_request_or_without_a_template(source, tiny, tmp_path):
    text = ["问题 0\nthe answer 0\nand then\nstop"]
    assert table(encode(source, CHATS[:1], tmp_path / "a", chat=False).path) == {
        "input_ids": exact_ids(source, text)
    }
    result = encode(tiny("llama"), CHATS[:1], tmp_path / "b")
    assert rows(result.path) == exact_ids(tiny("llama"), text) and "no chat template" in result.notes[0]
    assert table(encode(source, text, tmp_path / "c").path) == table(tmp_path / "a")


def test_a_control_token_in_a_message_is_counted_or_allowed(source, tmp_path):
    records, code = (
        [chat("say", "<|audio_5|>"), *CHATS[:2]],
        exact_ids(source, ["<|audio_5|>"], split_special_tokens=False)[0][0],
    )
    result = encode(source, records, tmp_path / "a")
    assert "In 1 of the chats" in result.notes[0] and "--allow-control-token '<|audio_5|>'" in result.notes[0]
    assert code not in rows(result.path)[0]
    result = encode(source, records, tmp_path / "b", allow_control_tokens=["<|audio_*|>"])
    assert not result.notes and table(result.path)["labels"][0][-2] == code


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pack": 8}, "`pack` would cut"),
        ({"format": "megatron"}, "cannot hold their labels"),
        ({"eos": True}, "`eos=True`"),
    ],
)
def test_what_cannot_hold_chats_says_so(options, message, source, tmp_path):
    with pytest.raises(TokextError, match=f"{message}.*`chat=False`"):
        encode(source, CHATS, tmp_path, **options)
    assert encode(source, CHATS, tmp_path, chat=False, **options).tokens


@pytest.mark.parametrize("order", [1, -1])
def test_chats_and_text_are_not_mixed(order, source, corpus, tmp_path):
    with pytest.raises(TokextError, match="both chats and plain text"):
        encode(source, [write(tmp_path / "c.jsonl", CHATS), corpus][::order], tmp_path / "out", workers=1)


def test_a_bad_chat_is_named_or_counted(source, tmp_path, small_shards):
    source = edit(source, tmp_path / "without-calls", chat_template="qwen").folder.path
    calling = {"messages": [user("Weather?"), assistant("", tool_calls=[call()])]}
    corpus = write(tmp_path / "c.jsonl", [*CHATS[:20], chat("No answer"), calling])
    with pytest.raises(TokextError, match=r"c\.jsonl, line 21: .*no assistant message"):
        encode(source, corpus, tmp_path / "out")
    with pytest.raises(TokextError, match=r"d\.jsonl, line 21: .*leaves out the call of the tool 'weather'"):
        encode(source, write(tmp_path / "d.jsonl", [*CHATS[:20], calling]), tmp_path / "d")
    with pytest.raises(TokextError, match="the list, row 2: "):
        encode(source, [CHATS[0], calling], tmp_path / "list")
    result = encode(source, Corpus(corpus, skip_bad=True), tmp_path / "out")
    assert result.documents == 20 and "refused 1 of the chats" in result.notes[-1]


@pytest.fixture(scope="module")
def with_tools(source, tmp_path_factory):
    folder, template = tmp_path_factory.mktemp("tools"), template_path("trl/qwen3")
    return edit(source, folder, tokens=["<think>", "</think>"], chat_template=template).folder.path


@pytest.mark.parametrize("layout", Sample.LAYOUTS)
def test_every_layout_is_whole_from_json_parquet_and_datasets(layout, with_tools, tmp_path):
    chance = random.Random(layout)
    samples = [Sample(chance, layout) for _ in range(1 if layout == "preference" else 8)]
    records = [sample.record for sample in samples]
    found = table(encode(with_tools, write(tmp_path / "c.jsonl", records), tmp_path / "a", chosen=True).path)
    decode = AutoTokenizer.from_pretrained(with_tools).decode
    for sample, ids, labels in zip(samples, *found.values(), strict=True):
        written = set(WORD.findall(decode(ids)))
        assert sample.words - sample.earlier_reasoning <= written <= sample.words
        assert (
            set(WORD.findall(decode([label for label in labels if label >= 0]))) == sample.trained & written
        )
    dataset = load_dataset("json", data_files=str(tmp_path / "c.jsonl"), cache_dir=tmp_path, split="train")
    dataset.to_parquet(tmp_path / "c.parquet")
    for name, corpus in (("b", dataset), ("c", tmp_path / "c.parquet")):
        assert table(encode(with_tools, corpus, tmp_path / name, chosen=True).path) == found


def test_parquet_gives_a_call_no_arguments_of_other_rows(with_tools, tmp_path):
    calls = [call(city="A"), call("run", code="1")]
    records = [{"messages": [user("Q"), assistant("", tool_calls=[each])]} for each in calls]
    pd.DataFrame(records).to_parquet(file := tmp_path / "c.parquet")
    assert pq.read_table(file).to_pylist() != records
    found = table(encode(with_tools, file, tmp_path / "a").path)
    assert found == table(encode(with_tools, write(tmp_path / "c.jsonl", records), tmp_path / "b").path)
    assert '{"city": "A"}}' in AutoTokenizer.from_pretrained(with_tools).decode(found["input_ids"][0])


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
def test_the_summary_names_what_is_in_no_row(suffix, cli, with_tools, tmp_path):
    reasoned = chat("Q", "<think>T</think>A", "Q", "A")
    records = [each | {"Source": "web", "answer": "4", "label": True} for each in (reasoned, *CHATS[:2])]
    records[1]["label"] = False
    options = {"orient": "records", "lines": True} if suffix == "jsonl" else {"index": False}
    getattr(pd.DataFrame(records), f"to_{suffix.rstrip('l')}")(file := tmp_path / f"c.{suffix}", **options)
    out = cli("encode", with_tools, file, "-o", tmp_path / "out").out
    assert "left out: 1 whose answers are barred" in out and "Encoded 2 chats" in out
    assert "In 1 of the chats, the template leaves out the reasoning of earlier turns." in out
    assert out.count("not used: 'Source', 'answer'.") == 1


def test_blank_lines_and_empty_rows_are_skipped(source, tmp_path):
    expected, lines = collated(source, CHATS[:2]), write(tmp_path / "c.jsonl", CHATS[:2]).read_text()
    (tmp_path / "c.jsonl").write_text(lines.replace("\n", "\r\n\r\n"), "utf-8-sig", newline="")
    records = [CHATS[0] | {"id": 1}, {"id": 2}, {}, CHATS[1]]
    pd.DataFrame(records).to_csv(tmp_path / "c.csv", index=False)
    for name in ("c.jsonl", "c.csv"):
        assert table(encode(source, tmp_path / name, tmp_path / name[2:]).path) == expected


def test_preference_data_needs_a_choice(cli, source, tmp_path):
    corpus = write(tmp_path / "c.jsonl", [{"prompt": "Q", "chosen": "good", "rejected": "bad"}])
    assert "line 1: this is preference data" in cli("encode", source, corpus, "-o", tmp_path / "out").err
    assert "not used: 'rejected'" in cli("encode", source, corpus, "-o", tmp_path / "out", "--chosen").out
    assert table(tmp_path / "out") == collated(source, [chat("Q", "good")])


def test_chats_beside_a_text_column_are_pointed_out(source, tmp_path):
    records = [{"text": "Q A"} | CHATS[0]]
    assert "--text-column messages" in encode(source, records, tmp_path / "a").notes[0]
    assert encode(source, Corpus(records, text_column="messages"), tmp_path / "b").chats


@pytest.mark.filterwarnings("ignore:A message spells")
@pytest.mark.parametrize("name", ["byte-bpe", "llama", "chatglm3-6b", "glm-4-9b-chat"])
def test_the_fast_engines_give_the_tokenizers_ids(name, tiny, tmp_path):
    folder = tiny(name)
    if "glm" not in name:
        folder = edit(
            folder, tmp_path / "t", special_tokens=["<|im_start|>", "<|im_end|>"], chat_template="qwen"
        )
    texts = iter(documents(1, 200))
    records = [chat(*(f"{next(texts)}." for _ in range(4))) for _ in range(50)]
    result = encode(folder, records, tmp_path / "out")
    expected = ChatCollator(load_tokenizer(folder)).encode({"messages": [r["messages"] for r in records]})
    assert table(result.path) == expected


def test_chats_that_an_earlier_release_gave_other_rows_are_not_passed_as_finished(
    source, tmp_path, monkeypatch
):
    with monkeypatch.context() as earlier:
        # It read them in another form, and trained on answers with no weight.
        earlier.setattr(chat_rows, "_as_json", json.dumps)
        earlier.setattr(messages, "_is_on", lambda name, value: True)
        barred = [{"messages": [user("Q"), assistant("A", weight=0), user("Q"), assistant("B")]}]
        for name, records in (("same", CHATS[:2]), ("other", barred)):
            encode(source, records, tmp_path / name)
    assert "finished already" in encode(source, CHATS[:2], tmp_path / "same").notes[0]
    with pytest.raises(TokextError, match=r"an earlier release.*`overwrite=True`"):
        encode(source, barred, tmp_path / "other")


@pytest.mark.parametrize(
    ("name", "eos"),
    [("Kimi-K3", "<|end_of_msg|>"), ("NousResearch-Hermes-3-Llama-3.1-8B-tool_use", "<|im_end|>")],
)
def test_edit_finds_the_token_that_ends_an_answer(name, eos, tiny, tmp_path):
    template = template_path(f"llama.cpp/{name}")
    edit(
        tiny("byte-bpe"),
        tmp_path,
        special_tokens=controls_of(template.read_text("utf-8")),
        chat_template=template,
    )
    assert AutoTokenizer.from_pretrained(tmp_path).eos_token == eos
    [labels] = table(encode(tmp_path, CHATS[:1], tmp_path / "out").path)["labels"]
    assert labels[-1] == AutoTokenizer.from_pretrained(tmp_path).eos_token_id


def test_an_output_of_another_template_is_refused(source, tmp_path):
    encode(source, CHATS[:1], tmp_path / "out")
    edit(source, tmp_path / "other", chat_template="qwen")
    with pytest.raises(TokextError, match="another chat template"):
        encode(tmp_path / "other", CHATS[:1], tmp_path / "out")
