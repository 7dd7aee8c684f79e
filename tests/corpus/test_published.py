"""Corpora as they are published and saved, whatever their files are called. The texts are model-written."""

import bz2
import json
import zipfile

import pytest

from hf_tokext import Corpus, TokextError, train
from tests.corpus.test_layouts import WRITERS, read
from tests.support.tiny import TEXT

WIKI = "".join(json.dumps({"id": "1", "title": "题", "text": text}) + "\n" for text in ["你好", "世界"])
MNBVC = {"文件名": "a.txt", "段落": [{"行号": 1, "md5": "9f", "内容": text} for text in ["你好", "世界"]]}
MOSS = {"meta_instruction": "设定", "chat": {"turn_1": {"Human": "你好", "Commands": None, "MOSS": "世界"}}}
WUDAO = {"id": 1, "dataType": "百科", "title": "题", "content": "你好\n世界"}


def write(path, data):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path


@pytest.mark.parametrize("options", [{}, {"text_column": "text"}, {"format": "jsonl"}])
@pytest.mark.parametrize("name", ["AA/wiki_00", "AA/wiki_00.bz2", "a.txt", "a.jsonl.00"])
def test_json_lines_under_any_name_are_records(tmp_path, name, options):
    path = write(tmp_path / name, bz2.compress(WIKI.encode()) if name.endswith("bz2") else WIKI)
    assert read(path, **options)[0] == read(tmp_path, **options)[0] == ["你好", "世界"]


def test_the_format_overrules_the_name(tmp_path):
    assert read(write(tmp_path / "a.jsonl", WIKI), format="text")[0] == WIKI.splitlines()
    assert read(write(tmp_path / "in/part-0", "n;body\n1;a").parent, format="csv")[0] == ["a"]
    WRITERS["a.parquet"]([WUDAO], tmp_path / "a.bin")
    assert read(tmp_path / "a.bin", format="parquet")[0] == ["你好\n世界"]


@pytest.mark.parametrize("options", [{}, {"text_column": "text"}, {"text_column": "column 2"}])
def test_excels_unicode_text(tmp_path, options):
    path = write(tmp_path / "a.txt", 'id\ttext\r\n1\t今天\r\n2\t"a, ""b"""\r\n'.encode("utf-16"))
    assert read(path, encoding="utf-16", **options)[0][-2:] == ["今天", 'a, "b"']


@pytest.mark.parametrize("name", ["a.json", "a.jsonl", "a.parquet", "json.csv", "saved"])
@pytest.mark.parametrize(("record", "column"), [(MNBVC, "段落.内容"), (MOSS, "chat"), (WUDAO, None)])
def test_the_large_chinese_corpora(tmp_path, record, column, name):
    if (name, column) != ("json.csv", "chat"):
        WRITERS[name]([record, record], tmp_path / name)
        assert read(tmp_path / name, text_column=column)[0] == ["你好\n世界"] * 2


@pytest.mark.parametrize("column", [None, "段落.正文"])
@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_the_error_offers_the_paths(tmp_path, name, column):
    WRITERS[name]([MNBVC], tmp_path / name)
    with pytest.raises(TokextError, match=r"with one of: .*'段落\.内容'"):
        read(tmp_path / name, text_column=column)


def test_a_column_needs_an_input_with_records(tmp_path, cli, tiny):
    plain, records = write(tmp_path / "a.txt", "a\nb"), write(tmp_path / "a.jsonl", '{"body": "c"}')
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(plain, "a.txt")
    for source in (plain, ["a"], iter(["a"]), tmp_path / "a.zip"):
        with pytest.raises(TokextError, match=r"text_column=.body.*: .* neither JSON nor a table"):
            list(Corpus(source, text_column="body"))
    assert list(Corpus(plain, records, text_column="body")) == ["a", "b", "c"]
    command = ["evaluate", tiny("llama"), "--text-column", "body", "--corpus", plain]
    assert "neither JSON" in cli(*command).err
    assert not cli(*command, "--corpus", records).code


@pytest.mark.parametrize("first", ["li.na@example.com", "LiNaOfJinan"])
def test_no_text_of_a_corpus_is_published(tmp_path, first):
    path = write(tmp_path / "a.csv", "\n".join([first, *(f'"{line}"' for line in TEXT if '"' not in line)]))
    folder = train(path, tmp_path / "out", vocab_size=1000, algorithm="char").path
    assert not [file.name for file in folder.iterdir() if first.encode() in file.read_bytes()]
    assert (next(iter(Corpus(path))) == first) == ("@" in first)


@pytest.mark.parametrize(("name", "cure"), [("a.xlsx", "CSV"), ("a.DOCX", "plain text"), ("a.pdf", "plain")])
def test_office_documents_are_named_as_unsupported(tmp_path, name, cure):
    for source in (write(tmp_path / name, "%PDF-1.7\n1 0 obj"), tmp_path):
        for options in ({"skip_bad": True}, {"documents": "file"}, {"format": "text"}):
            with pytest.raises(TokextError, match=f"ave (it )?as {cure}"):
                list(Corpus(source, **options))
