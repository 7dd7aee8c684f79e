import bz2
import csv
import gzip
import io
import json
import lzma
import random
import subprocess
import sys
import tarfile
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hf_tokext import Corpus, TokextError

TEXTS = ["你好，世界", ' a, "b"; c ', "NA", "007", "2024-01-02", "x\u2028y\x0bz"]


def table(texts, **dialect):
    csv.writer(out := io.StringIO(), **dialect).writerows([("id", "text"), *enumerate(texts)])
    return out.getvalue().encode()


def parquet(columns):
    pq.write_table(pa.table(columns), out := io.BytesIO())
    return out.getvalue()


def zstd(data):
    return pa.compress(data, "zstd", asbytes=True)


WRITERS = {
    "txt": lambda texts: "\n".join(texts).encode(),
    "jsonl": lambda texts: "".join(json.dumps({"id": "a", "text": text}) + "\n" for text in texts).encode(),
    "json": lambda texts: json.dumps(
        [{"text": text} for text in texts], indent=1, ensure_ascii=False
    ).encode(),
    "csv": table,
    "tsv": lambda texts: table(texts, delimiter="\t"),
    "parquet": lambda texts: parquet({"id": range(len(texts)), "text": texts}),
}
COMPRESSORS = {"": bytes, ".gz": gzip.compress, ".bz2": bz2.compress, ".xz": lzma.compress, ".zst": zstd}


@pytest.fixture
def read(tmp_path):
    def read(name, data, **options):
        (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
        read.corpus = Corpus(tmp_path / name, **options)
        return list(read.corpus)

    return read


@pytest.mark.parametrize("suffix", COMPRESSORS)
@pytest.mark.parametrize("kind", WRITERS)
def test_every_format_gives_the_text_untouched(read, kind, suffix):
    assert read(f"a[1].{kind}{suffix}".upper(), COMPRESSORS[suffix](WRITERS[kind](TEXTS))) == TEXTS


@pytest.mark.parametrize("kind", ["jsonl", "json", "csv", "tsv", "parquet"])
def test_any_text_comes_back_from_a_format_with_columns(read, kind):
    draw = random.Random(3)
    texts = ["a" + "".join(draw.choices("\"'\\,;|\t\n {}[]中😊", k=draw.randrange(12))) for _ in range(500)]
    assert read(f"a.{kind}", WRITERS[kind](texts)) == texts


@pytest.mark.parametrize("kind", ["txt", "jsonl", "json", "csv", "tsv"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "gb18030", "utf-16"])
def test_files_as_windows_saves_them(read, kind, encoding):
    text = WRITERS[kind](TEXTS).decode().replace("\r\n", "\n").replace("\n", "\r\n") + "\r\n \r\n"
    given = "utf-8" if encoding == "utf-8-sig" else encoding
    assert read(f"a.{kind}.gz", gzip.compress(text.encode(encoding)), encoding=given) == TEXTS


def test_what_a_document_of_a_text_file_is(read):
    text = "if x:\n    y\n \n\nz \n"
    assert read("a.txt", text) == ["if x:", "    y", "z "]
    assert read.corpus.counts[0].skipped == {"blank": 2}
    assert read("a.txt", text, documents="paragraph") == ["if x:\n    y", "z "]
    assert read("a.py", text, documents="file") == [text]


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.json", '["a", "b"]'),
        ("a.json", '{"text": "a"}\n{"text": "b"}'),
        ("a.json", '\n{\n\n"version": 1, "data": [{"text": "a"},\n{"text": "b"}]}'),
        ("a.jsonl", '[{"text": "a"}, {"text": "b"}]'),
        ("a.jsonl", '[\n{"text": "a"}, {"text": "b"}\n]'),
        ("a.jsonl", '"a"\n"b"'),
        ("a.jsonl", '{"n": 1, "body": null}\n{"n": 1, "body": "a"}\n{"body": "b"}'),
        ("a.jsonl", '{"title": "t", "Text": "a"}\n{"title": "t", "Text": "b"}'),
        ("a.csv", "\nid; TEXT \n1; a\n;\n2; b\n"),
        ("a.csv", "n,body,\n1,a,\n2.5,b,\n"),
        ("a.csv", "body\na\nb"),
        ("a.csv", ",n,body\n0,1.5%,a\n1,2,b\n2,3,\n"),
        ("a.parquet", parquet({"n": [1, 2, 3], "tags": [["x"]] * 3, "body": ["a", None, "b"]})),
    ],
)
def test_other_shapes_of_the_same_two_documents(read, name, data):
    assert read(name, data) == ["a", "b"]


def test_a_conversation_is_one_document(read):
    parts = [{"type": "image"}, {"type": "text", "text": "b"}]
    messages = [{"role": "user", "content": "a"}, {"role": "tool", "content": None}, {"content": parts}]
    assert read("a.jsonl", json.dumps({"id": "x", "messages": messages})) == ["a\nb"]
    assert read("a.json", json.dumps({"messages": messages})) == ["a\nb"]
    assert read("a.parquet", parquet({"talk": [[{"value": "a"}]]}), text_column="talk") == ["a"]


def test_quotes_in_a_tsv_that_quotes_nothing(read):
    assert read("a.tsv", 'n\ttext\n1\t"Go," he said\n2\t"open\n3\tend\n') == ['"Go," he said', '"open', "end"]


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.txt", b"ok\n" * 9999 + "中文".encode("gbk"), 'a.txt, line 10000: not UTF-8.*encoding="gb18030"'),
        ("a.txt", "text".encode("utf-16"), 'line 1: not UTF-8.*encoding="utf-16"'),
        ("a.txt", "text\n".encode("utf-16-le"), "line 1: not UTF-8.*utf-16-le"),
        ("a.csv", "text\na\n中文".encode("gbk"), "line 3: not UTF-8"),
        ("a.json", '[\n"a",\n"中文"]'.encode("gbk"), "line 3: not UTF-8"),
        ("a.jsonl", '{"text": "a"}\n\n{"text": "b}\n', "a.jsonl, line 3: broken JSON.*skip_bad=True"),
        ("a.jsonl", '{"text": "a\n{"text": "b"}\n', "a.jsonl, line 1: broken JSON"),
        ("a.json", '\n[\n\n"a",\n\n"b" "c"]', "a.json, line 6: broken JSON"),
        ("a.jsonl", '{"text": "a"}\n{"text": "\\ud83d"}', "line 2: half of a surrogate pair"),
        ("a.jsonl", '{"q": "a", "r": "b", "n": 1}', "text_column=.* with one of: 'q', 'r', 'n'"),
        ("a.csv", "text\na\nb, c\n", "line 3: 2 fields under a header of 1"),
        ("a.csv", 'n,text\n1,a\n2,"open\n3,b\n', "line 3: bad quoting"),
        ("a.csv", "My export\n\nn,body\n1,a\n", "delete any title"),
        ("a.csv", "My export,\nn,body\n1,a\n2,b\n", "delete any title"),
        ("a.txt", "", "a.txt: no text"),
        ("a.json", "[]", "no text"),
        ("a.csv", "n,text\n", "no text"),
        ("a.jsonl", '{"text": null}\n{"text": 5}', r"no text \(1 without text, 1 not a string\)"),
        ("a.txt.gz", "plain", "not what its extension says"),
        ("a.zip", "plain", "not what its extension says"),
        ("a.parquet", WRITERS["parquet"](TEXTS)[:-9], "a.parquet: cut short"),
        *(
            (f"a.txt{suffix}", compress(str(list(range(9999))).encode())[:-40], "cut short")
            for suffix, compress in COMPRESSORS.items()
            if suffix
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_bad_input_names_the_place_and_the_cure(read, name, data, message):
    with pytest.raises(TokextError, match=message) as error:
        read(name, data)
    assert "\n" not in str(error.value)


def test_a_json_value_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr("hf_tokext.corpus.json_files.MAX_CHARACTERS", 20)
    with pytest.raises(TokextError, match="Save it as JSON Lines"):
        read("a.json", WRITERS["json"](TEXTS))


def test_bad_records_can_be_counted_instead(read):
    data = b'{"text": "a"}\n{oops\n{"text": "\xff"}\n{"text": "\\ud83d"}\n{}\n{"text": " "}\n{"text": "b"}'
    assert read("a.jsonl", data, skip_bad=True) == ["a", "b"]
    reasons = ["broken JSON", "not UTF-8", "with a lone surrogate", "without text", "blank"]
    assert read.corpus.counts[0].skipped == dict.fromkeys(reasons, 1)


def write_tree(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


@pytest.mark.parametrize("packing", ["folder", "a.zip", "a.tar.gz", "a.tgz"])
def test_a_folder_or_an_archive_is_read_in_order(tmp_path, packing):
    files = {"README.md": b"card", "a.txt": b"a", "b/c.jsonl.gz": gzip.compress(b'{"text": "c"}')}
    files |= {"d.png": b"\x89PNG", ".git/e.txt": b"hidden"}
    folder = write_tree(tmp_path / "folder", files)
    if packing == "a.zip":
        with zipfile.ZipFile(tmp_path / packing, "w") as archive:
            for name, data in files.items():
                archive.writestr(name, data)
    elif packing != "folder":
        with tarfile.open(tmp_path / packing, "w:gz") as archive:
            archive.add(folder, ".")
    corpus = Corpus(tmp_path / packing)
    assert list(corpus) == ["a", "c"]
    assert corpus.counts[0].skipped == {"files of another type": 2}


def test_a_tree_of_source_code(tmp_path):
    write_tree(tmp_path, {"a.py": b"x\n\ty\n", "b.png": b"\x89PNG\xff", "package.json": b'{"a": 1}'})
    corpus = Corpus(tmp_path, documents="file")
    assert list(corpus) == ["x\n\ty\n", '{"a": 1}']
    assert corpus.counts[0].skipped == {"files not UTF-8": 1}
    (tmp_path / "package.json").unlink()
    with pytest.raises(TokextError, match='documents="file"'):
        list(Corpus(tmp_path))


def test_a_text_file_needs_no_heavy_library(tmp_path):
    (tmp_path / "a.jsonl").write_bytes(WRITERS["jsonl"](TEXTS))
    code = "import sys, hf_tokext; list(hf_tokext.Corpus('a.jsonl')); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).split()
    assert not {"datasets", "pyarrow", "huggingface_hub", "numpy"} & set(modules)
