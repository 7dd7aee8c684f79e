import json

import pandas as pd
import pyarrow.parquet as pq
import pytest
from transformers import AutoTokenizer

from hf_tokext import ChatCollator, Corpus, TokextError, encode
from hf_tokext.folders.edit import edit
from tests.collators.test_chat import chat
from tests.encoding.support import contents, exact_ids, rows
from tests.encoding.test_faults import stop_halfway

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


def test_a_bad_chat_is_named_or_counted(source, tmp_path):
    source = edit(source, tmp_path / "without-calls", chat_template="qwen").folder.path
    call = chat("Weather?", "")
    call["messages"][1]["tool_calls"] = [{"name": "weather"}]
    corpus = write(tmp_path / "c.jsonl", [CHATS[0], chat("No answer"), call])
    with pytest.raises(TokextError, match=r"c\.jsonl, line 2: .*no assistant message"):
        encode(source, corpus, tmp_path / "out")
    with pytest.raises(TokextError, match=r"starts with 'Weather\?': .*tool_calls"):
        encode(source, [call], tmp_path / "out")
    result = encode(source, Corpus(corpus, skip_bad=True), tmp_path / "out")
    assert result.documents == 1 and "refused 1 of the chats" in result.notes[0]


def test_an_output_of_another_template_is_refused(source, tmp_path):
    encode(source, CHATS[:1], tmp_path / "out")
    edit(source, tmp_path / "other", chat_template="qwen")
    with pytest.raises(TokextError, match="another chat template"):
        encode(tmp_path / "other", CHATS[:1], tmp_path / "out")
