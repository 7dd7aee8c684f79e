import json
from hashlib import sha256
from itertools import chain

import datasets
import pytest

from hf_tokext import Corpus, TokextError, encode
from hf_tokext.editing.edit import edit
from hf_tokext.encoding import pool
from tests.encoding.support import contents, exact_ids, rows, write_jsonl
from tests.support.folders import load_tokenizer


def test_the_command_writes_what_datasets_opens(cli, tiny, corpus, texts, tmp_path):
    out, expected = tmp_path / "out", exact_ids(tiny("chatglm3-6b"), texts)
    run = cli("encode", tiny("chatglm3-6b"), corpus, "-o", out)
    assert run.code == 0, run.err
    assert f"{sum(map(len, expected)):,} tokens in 400 rows" in run.out
    loaded = datasets.Dataset.from_parquet(str(out / "*.parquet"), cache_dir=tmp_path / "cache")
    assert loaded.to_dict() == {"input_ids": expected}

    manifest = json.loads((out / "manifest.json").read_bytes())
    assert (manifest["format"], manifest["documents"]) == (1, 400)
    assert len(manifest["files"]) > 5
    listed = {file["name"]: file["sha256"] for file in manifest["files"]}
    found = {name: sha256(data).hexdigest() for name, data in contents(out).items()}
    assert listed == {name: digest for name, digest in found.items() if name != "manifest.json"}


def test_the_flags_for_special_tokens(cli, tiny, corpus, texts, tmp_path):
    assert (
        cli("encode", tiny("llama"), corpus, "-o", tmp_path / "a", "--no-special-tokens", "--eos").code == 0
    )
    assert rows(tmp_path / "a") == [
        [*ids, 2] for ids in exact_ids(tiny("llama"), texts, add_special_tokens=False)
    ]
    assert cli("encode", tiny("llama"), corpus, "-o", tmp_path / "b", "--parse-control-tokens").code == 0
    assert rows(tmp_path / "b") == exact_ids(tiny("llama"), texts, split_special_tokens=False)


@pytest.mark.parametrize("options", [{}, {"pack": 100}, {"format": "megatron"}], ids=str)
def test_the_bytes_depend_on_neither_workers_nor_engine(options, tiny, corpus, tmp_path):
    encode(tiny("llama"), corpus, tmp_path / "one", workers=1, engine="exact", **options)
    encode(tiny("llama"), corpus, tmp_path / "three", workers=3, **options)
    assert contents(tmp_path / "one") == contents(tmp_path / "three")


def test_workers_that_are_spawned(tiny, corpus, texts, tmp_path, monkeypatch):
    monkeypatch.setattr(pool, "START_METHOD", "spawn")
    encode(tiny("glm-4-9b-chat"), corpus, tmp_path / "out", workers=2)
    assert rows(tmp_path / "out") == exact_ids(tiny("glm-4-9b-chat"), texts)


@pytest.mark.parametrize("length", [1, 77, 9000])
def test_packed_rows_run_on_across_shards(length, tiny, corpus, texts, tmp_path):
    ids = list(chain.from_iterable(exact_ids(tiny("llama"), texts)))
    result = encode(tiny("llama"), corpus, tmp_path / "out", pack=length)
    assert rows(result.path) == [
        ids[start : start + length] for start in range(0, len(ids) - length + 1, length)
    ]
    assert result.dropped == len(ids) % length


@pytest.mark.parametrize(
    ("flags", "between"),
    [
        ([], "<|endoftext|>"),
        (["--eos"], "<|im_end|>"),
        (["--separator", "!"], "!"),
        (["--no-special-tokens"], ""),
    ],
)
def test_packed_documents_are_separated(flags, between, cli, tiny, tmp_path):
    source = edit(tiny("byte-bpe"), tmp_path / "chat", special_tokens=["eos=<|im_end|>"]).folder.path
    corpus = write_jsonl(tmp_path / "c.jsonl", ["one", "two"])
    assert cli("encode", source, corpus, "-o", tmp_path / "out", "--pack", 1, *flags).code == 0
    ids = list(chain.from_iterable(rows(tmp_path / "out")))
    assert load_tokenizer(source).decode(ids) == f"one{between}two{between}"


def test_documents_that_spell_a_control_token_are_counted(tiny, tmp_path):
    texts = ["a < b", "<|endoftext|> and <|endoftext|>", "<|end", "好<|endoftext|>"]
    [note] = encode(tiny("byte-bpe"), texts, tmp_path / "a").notes
    assert "In 2 of the documents, a control token such as <|endoftext|>" in note
    assert not encode(tiny("byte-bpe"), texts, tmp_path / "b", parse_control_tokens=True).notes


@pytest.mark.parametrize("pack", [None, 64])
@pytest.mark.parametrize("wide", [False, True])
def test_megatron_files_are_those_that_datatrove_writes(pack, wide, tiny, corpus, texts, tmp_path):
    from datatrove.pipeline.tokens.megatron_tokenizer import MegatronTokenizedFile
    from tokenizers import Tokenizer

    source = tiny("byte-bpe")
    if wide:
        document = json.loads((source / "tokenizer.json").read_bytes())
        vocab = document["model"]["vocab"]
        # Every piece but the control token moves past 65,535.
        spare = {f"spare{index}": index for index in range(1, 70_001)}
        document["model"]["vocab"] = {text: i and i + 70_000 for text, i in vocab.items()} | spare
        source = tmp_path / "tokenizer.json"
        Tokenizer.from_str(json.dumps(document)).save(str(source))
    expected = rows(encode(source, corpus, tmp_path / "parquet", pack=pack).path)
    assert (max(map(max, expected)) > 65_535) == wide
    assert pack or expected == exact_ids(source, texts)
    if not pack:
        # Megatron joins its documents, so each ends with <|endoftext|>, as packed ones do.
        expected = [[*row, 0] for row in expected]

    theirs = MegatronTokenizedFile(str(tmp_path / "theirs"), "tokens", token_size=4 if wide else 2)
    for row in expected:
        theirs.write(row)
    theirs.close()
    ours = contents(encode(source, corpus, tmp_path / "ours", format="megatron", pack=pack).path)
    del ours["manifest.json"]
    assert ours == contents(tmp_path / "theirs")


@pytest.mark.parametrize("workers", [1, 2])
def test_a_broken_record_stops_the_run_or_is_counted(workers, cli, tiny, corpus, texts, tmp_path):
    lines = corpus.read_bytes().split(b"\n")
    corpus.write_bytes(b"\n".join([*lines[:300], b'{"text": "cut sh', *lines[300:]]))
    command = ("encode", tiny("llama"), corpus, "-o", tmp_path / "out", "--workers", workers)
    run = cli(*command)
    assert run.code == 1
    assert "corpus.jsonl, line 301" in run.err
    assert not rows(tmp_path / "out")

    run = cli(*command, "--skip-bad")
    assert "left out: 1 " in run.out
    assert "kept from an earlier run" in run.out
    assert rows(tmp_path / "out") == exact_ids(tiny("llama"), texts)


def test_a_unigram_document_past_the_limit_is_named(tiny, tmp_path):
    corpus = write_jsonl(tmp_path / "long.jsonl", ["a", "b" * 4_000_001])
    with pytest.raises(TokextError, match=r"long.jsonl, line 2: a document of over 4 MB"):
        encode(tiny("chatglm-6b"), corpus, tmp_path / "out")
    assert encode(tiny("chatglm-6b"), Corpus(corpus, skip_bad=True), tmp_path / "out").documents == 1


def test_streams_and_mixes(tiny, corpus, texts, tmp_path):
    assert rows(encode(tiny("llama"), iter(texts), tmp_path / "a").path) == exact_ids(tiny("llama"), texts)
    mix = Corpus(corpus, texts[:20], weights=[1, 1])
    assert rows(encode(tiny("llama"), mix, tmp_path / "b").path) == exact_ids(tiny("llama"), list(mix))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"workers": 0}, "`workers=0`"),
        ({"pack": 0}, "`pack=0`"),
        ({"separator": "<none>"}, "no such token"),
        ({"separator": "</s>", "eos": True}, "one of them"),
        ({"pack": 10**6}, "has only"),
        ({"format": "csv"}, "choose parquet or megatron"),
    ],
)
def test_bad_options(options, message, tiny, corpus, tmp_path):
    with pytest.raises(TokextError, match=message):
        encode(tiny("llama"), corpus, tmp_path / "out", **options)
    assert not rows(tmp_path / "out")
