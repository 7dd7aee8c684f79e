"""Chat, instruction and preference data are corpora as they are, in every container."""

import csv
import io
import json

import datasets
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hf_tokext import Corpus, TokextError
from hf_tokext.cli.terminal import print_corpus
from hf_tokext.corpus.partition import Division


def turns(*texts):
    return [{"from": ("human", "gpt")[at % 2], "value": text} for at, text in enumerate(texts)]


def messages(*texts):
    return [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]


CALL = {
    "id": "c1",
    "type": "function",
    "function": {"name": "天气", "arguments": '{"city":"\\u5317\\u4eac"}'},
}
PARTS = [{"type": "image_url", "value": "a.png"}, {"type": "text", "value": "问"}]
# Each record, with its document and the columns that are named for it.
LAYOUTS = {
    "sharegpt": (
        {"id": "x0", "conversations": turns("你是谁", 'it\'s "me"')},
        '你是谁|it\'s "me"',
        "conversations",
    ),
    "sharegpt with tools": (
        {
            "conversations": turns("问", "答"),
            "tools": '[{"name": "f"}]',
            "system": "设定",
            "images": ["a.png"],
        },
        '设定|[{"name": "f"}]|问|答',
        "system tools conversations",
    ),
    "sharegpt preference": (
        {"conversations": turns("问"), "chosen": turns("好")[0], "rejected": turns("差")[0]},
        "问|好|差",
        "conversations chosen rejected",
    ),
    "alpaca": ({"instruction": "问", "input": "", "output": "答"}, "问|答", "instruction input output"),
    "alpaca with history": (
        {
            "instruction": "问",
            "input": "同",
            "output": "同",
            "system": "设定",
            "history": [["a", "b"], ["c", "d"]],
        },
        "设定|a|b|c|d|问|同|同",
        "system history instruction input output",
    ),
    "alpaca with a number": ({"Instruction": "6×7", "Output": 42}, "6×7|42", "Instruction Output"),
    "alpaca rendered": ({"instruction": "问", "output": "答", "text": "### 问 答"}, "### 问 答", "text"),
    "alpaca preference": (
        {"instruction": "问", "chosen": '[{"a": 1}]', "rejected": "差"},
        '问|[{"a": 1}]|差',
        "instruction chosen rejected",
    ),
    "repeated prompts": (
        {
            "prompt": "问",
            "chosen": messages("问", "好"),
            "rejected": messages("问", "差"),
            "messages": messages("问", "好"),
        },
        "问|好|差",
        "prompt messages chosen rejected",
    ),
    "kto": ({"messages": messages("问", "答"), "label": True}, "问|答", "messages"),
    "alpaca kto": ({"instruction": "问", "output": "答", "kto_tag": False}, "问|答", "instruction output"),
    "completion": ({"prompt": "问", "completion": "答"}, "问|答", "prompt completion"),
    "completion messages": (
        {"prompt": messages("问"), "completion": messages("答")},
        "问|答",
        "prompt completion",
    ),
    "openai tools": (
        {
            "messages": [
                *messages("问"),
                {"role": "assistant", "content": None, "reasoning_content": "想", "tool_calls": [CALL]},
                {"role": "tool", "content": "晴", "tool_call_id": "c1"},
            ],
            "tools": [{"name": "天气"}],
        },
        '[{"name": "天气"}]|问|想|{"name": "天气", "arguments": {"city": "北京"}}|晴',
        "tools messages",
    ),
    "content parts": ({"messages": messages(PARTS, [{"type": "text", "text": "答"}])}, "问|答", "messages"),
    "firefly": (
        {"category": "x", "conversation": [{"human": "问", "assistant": "答"}]},
        "问|答",
        "conversation",
    ),
    "poem": (
        {"author": "李白", "paragraphs": ["床前明月光", "疑是地上霜"]},
        "床前明月光|疑是地上霜",
        "paragraphs",
    ),
}


def spelled_csv(rows, path):
    cells = [{k: json.dumps(v) if isinstance(v, list | dict) else v for k, v in row.items()} for row in rows]
    pd.DataFrame(cells).to_csv(path, index=False)


WRITERS = {
    "a.json": lambda rows, path: path.write_text(json.dumps(rows, indent=1)),
    "a.jsonl": lambda rows, path: path.write_text("".join(json.dumps(row) + "\n" for row in rows)),
    "a.parquet": lambda rows, path: pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=1),
    "json.csv": spelled_csv,
    "pandas.tsv": lambda rows, path: pd.DataFrame(rows).to_csv(path, sep="\t"),
    "numpy.csv": lambda rows, path: pa.Table.from_pylist(rows).to_pandas().to_csv(path),
    "saved": lambda rows, path: datasets.Dataset.from_list(rows).save_to_disk(path),
}


def read(source, **options):
    """The documents and the counts, which the stream and the blocks must agree on."""
    streamed, divided = Corpus(source, **options), Corpus(source, **options)
    documents = list(streamed)
    assert list(Division(divided).texts()) == documents
    assert divided.summary() == streamed.summary()
    return documents, streamed.counts[0]


@pytest.fixture
def file(tmp_path):
    def file(name, text):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return tmp_path / name

    return file


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_gives_the_same_document_in_every_container(layout, tmp_path):
    record, document, columns = LAYOUTS[layout]
    rows = [record, record]
    sources = [rows, datasets.Dataset.from_list(rows), pa.Table.from_pylist(rows).to_pandas()]
    for name, write in WRITERS.items():
        write(rows, tmp_path / name)
        sources.append(tmp_path / name)
    for source in sources:
        documents, counts = read(source)
        assert (documents, counts.columns) == ([document.replace("|", "\n")] * 2, columns.split()), source
    (tmp_path / "one.json").write_text(json.dumps(record, indent=1))
    assert "\n".join(read(tmp_path / "one.json")[0]) == document.replace("|", "\n")


def test_a_column_that_first_appears_late_is_read(tmp_path):
    rows = [{"instruction": "a", "output": "b"}] * 300 + [{"system": "s", "instruction": "a", "output": "b"}]
    WRITERS["a.jsonl"](rows, tmp_path / "a.jsonl")
    assert read(tmp_path / "a.jsonl")[0][-1] == "s\na\nb"


@pytest.mark.parametrize(
    "record",
    [
        {"name": "静夜思", "poem": {"lines": ["床前明月光"]}},
        {"id": "x0", "input_ids": [1, 2]},
        {"question": "谁", "answer": "他", "passage": "很长的一段文章"},
    ],
)
@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_the_only_plain_string_is_not_taken_for_the_text(record, name, tmp_path):
    WRITERS[name]([record, record], tmp_path / name)
    for reader in (iter, lambda corpus: Division(corpus).texts()):
        with pytest.raises(TokextError, match=f"cannot tell which column.*{list(record)[-1]}"):
            list(reader(Corpus(tmp_path / name)))


def test_an_author_or_an_id_is_not_taken_for_the_text():
    assert read([{"id": "3f2a" * 9, "author": "李白", "verses": ["月"]}])[0] == ["月"]


def test_an_empty_text_column_yields_to_the_conversation():
    assert read([{"text": "", "conversations": turns("问")}])[0] == ["问"]


def test_one_record_is_not_taken_for_a_wrapper_around_its_tags(file):
    assert read(file("a.json", '{"body": "the text", "tags": ["a"]}'))[0] == ["the text"]


@pytest.mark.parametrize("name", WRITERS)
def test_several_columns_are_joined_in_the_order_given(name, tmp_path):
    WRITERS[name]([{"body": "b", "title": "t", "text": "x"}] * 2, tmp_path / name)
    assert read(tmp_path / name, text_column=["title", "BODY"])[0] == ["t\nb"] * 2
    with pytest.raises(TokextError, match="no column is named 'nope'"):
        read(tmp_path / name, text_column=["title", "nope"])


def test_the_flag_can_be_repeated(cli, file):
    path = file("a.jsonl", '{"q": "a", "r": "b"}')
    run = cli("segment", path, "--method", "rule", "--json", "--text-column", "q", "--text-column", "r")
    assert json.loads(run.out)["words"] == ["a", "\n", "b"]


@pytest.mark.parametrize(
    ("given", "stored"), [(None, None), ("a", "a"), (["a"], "a"), (("a", "b"), ["a", "b"])]
)
def test_one_column_is_stored_as_a_string(given, stored):
    assert Division(Corpus([{"a": "x", "b": "y"}], text_column=given)).identity()["text_column"] == stored


def test_a_data_folder_of_llama_factory(file, tmp_path):
    file("a.json", json.dumps([LAYOUTS["alpaca"][0]]))
    file("b.json", json.dumps([{"conversations": turns("你是谁")}]))
    file("dataset_info.json", '{"a": {"file_name": "a.json"}}')
    documents, counts = read(tmp_path)
    assert documents == ["问\n答", "你是谁"]
    assert counts.columns == ["instruction", "input", "output", "conversations"]


def test_a_conversation_that_was_cut_off_in_its_cell(file):
    csv.writer(out := io.StringIO()).writerows([["conversations"], ['[{"from": "human", "val']])
    with pytest.raises(TokextError, match="line 2: a list that is neither"):
        read(file("a.csv", out.getvalue()))


@pytest.mark.parametrize("header", ["", "id\ttext\n"])
def test_stray_quotes_in_a_tsv_file_join_no_rows(file, header):
    path = file("a.tsv", header + '1\t"He left\n2\tmiddle\n3\tand came back."\n')
    assert read(path)[0] == ['"He left', "middle", 'and came back."']


def test_a_spreadsheets_tsv_keeps_its_cells_of_several_lines(file):
    assert read(file("a.tsv", 'id\ttext\n1\t"a\nb ""c"""\n2\td\n'))[0] == ['a\nb "c"', "d"]


@pytest.mark.parametrize(
    ("text", "options", "documents", "summary"),
    [
        ("1,a\n2,b\n", {}, ["a", "b"], "from 'column 2'; no header"),
        ("好。\n差\n", {}, ["好。", "差"], "from 'column 1'; no header"),
        ("apple\npear\n", {}, ["pear"], "from 'apple'; header: apple"),
        ("apple\npear\n", {"text_column": "column 1"}, ["apple", "pear"], "no header"),
        (",0\n0,a\n1,b\n", {}, ["a", "b"], "header: column 1, 0"),
        ("Export\n\nn;text\n1;a\n", {}, ["a"], "header: n, text; left out: 1 above the header, 1 blank"),
        ("kind,body\ntext,a\n", {"text_column": "body"}, ["a"], "header: kind, body"),
    ],
)
def test_the_summary_shows_what_was_taken_as_the_header(file, capsys, text, options, documents, summary):
    corpus = Corpus(file("a.csv", text), **options)
    assert list(corpus) == documents
    print_corpus(corpus)
    assert summary in capsys.readouterr().out


@pytest.mark.parametrize("name", ["a.txt", "a.csv", "a.json", "a.jsonl"])
@pytest.mark.parametrize("order", ["le", "be"])
def test_utf16_is_named_even_where_the_first_line_has_no_ascii(file, name, order):
    path = file(name, "\ufeff你好\n世界\n".encode(f"utf-16-{order}"))
    for reader in (iter, lambda corpus: Division(corpus).texts()):
        with pytest.raises(TokextError, match=r"line 1: .*pass .*encoding=.utf-16"):
            list(reader(Corpus(path)))


def test_the_limit_of_the_csv_module_is_left_alone(file):
    limit = csv.field_size_limit()
    assert read(file("a.csv", "text\n" + "a" * 200_000))[0] == ["a" * 200_000]
    assert csv.field_size_limit() == limit
