import json
import shutil

import pytest
from transformers import AutoTokenizer

from hf_tokext import check, convert, vocab
from hf_tokext.reading.read import read_vocabulary
from hf_tokext.vocabulary import Piece
from tests.support.folders import write_folder
from tests.support.tiny import GLM_FAMILIES


def said(folder, status):
    return " ".join(finding.message for finding in check(folder).findings if finding.status == status)


def edit(path, change):
    document = json.loads(path.read_bytes())
    change(document)
    path.write_text(json.dumps(document))


@pytest.fixture
def copy(converted, tmp_path):
    return lambda name: shutil.copytree(converted(name), tmp_path / "folder")


@pytest.mark.parametrize("name", [*GLM_FAMILIES, "llama", "byte-bpe"])
def test_our_folders_pass_whole(converted, cli, name):
    run = cli("check", converted(name))
    assert run.code == 0 and {line.split()[0] for line in run.out.splitlines()} <= {"ok", "note"}


def test_a_merged_model_beside_an_older_json_fails_and_convert_cures_it(copy, cli):
    folder = copy("llama")
    base = read_vocabulary(folder)
    (folder / "tokenizer.model").write_bytes(base.with_pieces([Piece("龘", -9999.0)]).model_bytes())
    run = cli("check", folder)
    assert run.code == 1 and f"{len(base) + 1} pieces and tokenizer.json has {len(base)}" in run.out
    assert convert(folder, folder, overwrite=True).size == len(base) + 1 and check(folder).ok


def test_a_resave_by_transformers_is_not_portable_until_converted(converted, tmp_path):
    AutoTokenizer.from_pretrained(converted("llama")).save_pretrained(tmp_path)
    assert "transformers 4 has no class" in said(tmp_path, "fail")
    convert(tmp_path, tmp_path, overwrite=True)
    assert check(tmp_path).ok
    assert AutoTokenizer.from_pretrained(tmp_path).encode(" a") == AutoTokenizer.from_pretrained(
        converted("llama")
    ).encode(" a")


@pytest.mark.parametrize(
    ("name", "file", "change", "message"),
    [
        ("llama", "tokenizer.json", lambda d: d["model"]["merges"].reverse(), "and the model file differ"),
        (
            "llama",
            "tokenizer.json",
            lambda d: d["model"]["vocab"].update({"<0x00>": 4, "<0x01>": 3}),
            "gets id 3",
        ),
        ("llama", "tokenizer_config.json", lambda d: d.update(extra_special_tokens=["<s>"]), "is a list"),
        (
            "llama",
            "tokenizer_config.json",
            lambda d: d.update(tokenizer_class="TokenizersBackend"),
            "no class",
        ),
        ("chatglm3-6b", "tokenizer.json", lambda d: d["added_tokens"].pop(), "tokenizer.json"),
        ("chatglm3-6b", "hf_tokext.json", lambda d: d.update(format=2), "Upgrade hf-tokext"),
    ],
)
def test_each_fault_is_found(copy, name, file, change, message):
    folder = copy(name)
    edit(folder / file, change)
    assert message in said(folder, "fail")


def test_missing_files(copy):
    folder = copy("chatglm3-6b")
    (folder / "tokenization_glm.py").unlink()
    assert "missing: tokenization_glm.py" in said(folder, "fail")
    (folder / "tokenizer.model").write_bytes(b"")
    assert "is empty" in said(folder, "fail")


def test_more_tokens_than_the_model_has_rows(copy):
    folder = copy("llama")
    size = len(read_vocabulary(folder))
    (folder / "config.json").write_text(json.dumps({"model_type": "llama", "vocab_size": size - 1}))
    assert f"{size} tokens and the model {size - 1} rows" in said(folder, "fail") and "adapt" in said(
        folder, "fail"
    )


def test_a_folders_own_code_is_never_run(tiny, copy, tmp_path):
    trap = f"open({str(tmp_path / 'ran')!r}, 'w')"
    foreign = shutil.copytree(tiny("llama"), tmp_path / "foreign")
    edit(
        foreign / "tokenizer_config.json",
        lambda d: d.update(auto_map={"AutoTokenizer": ["own.OwnTokenizer", None]}),
    )
    (foreign / "own.py").write_text(trap)
    ours = copy("chatglm3-6b")
    (ours / "tokenization_glm.py").write_text(trap)
    assert "own code" in said(foreign, "skip") and "not run" in said(ours, "skip")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["llama", "byte-bpe"])
def test_unreachable_pieces_are_listed(tiny, tmp_path, name):
    base = read_vocabulary(tiny(name))
    write_folder(base.with_pieces([Piece("zqzq", -9999.0)]), tmp_path, command="extend")
    assert f"zqzq ({len(base)})" in said(tmp_path, "note")
    assert [entry.piece for entry in vocab(tmp_path, unreachable=True)] == ["zqzq"]


def test_the_classic_merge_loses_pieces(real):
    assert {"越来越", "俱乐部"} <= {entry.piece for entry in vocab(real("chinese-llama"), unreachable=True)}


def test_a_fast_class_without_its_file_gets_one_cure(converted, tmp_path):
    folder = shutil.copytree(converted("llama", "fast"), tmp_path / "folder")
    (folder / "tokenizer.json").unlink()
    (failure,) = (finding.message for finding in check(folder).findings if finding.status == "fail")
    cure = f"Run: hf-tokext convert {folder} -o {folder} --overwrite"
    assert failure == f"It does not load, since its fast class needs tokenizer.json. {cure}"
