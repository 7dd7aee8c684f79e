import json
import runpy
import sys
from pathlib import Path

import pytest
from sentencepiece import SentencePieceProcessor
from tokenizers import Tokenizer

from hf_tokext import Corpus, TokextError, extend, merge, show
from hf_tokext.reading.read import read_vocabulary
from tests.conftest import missing
from tests.support.edits import assert_extends, ids, tokens

SCRIPTS = Path(__file__).parents[2] / "scripts"
TRAPS = ["article", "不适用", "他人的", "越来越多的俱乐部", " 2023年  中文   text\n\n。", "a 龘😊 b"]


@pytest.fixture(scope="module")
def text(shared):
    return lambda name, split="test": list(Corpus(shared / "corpus" / name / f"{split}.jsonl"))


@pytest.fixture(scope="module")
def ascii_lines(text):
    return ["article", *(line for document in text("en") for line in document.split("\n") if line.isascii())]


@pytest.fixture(scope="module")
def folders(shared, text, tmp_path_factory):
    out, llama = tmp_path_factory.mktemp("edited"), shared / "vocab/llama2"
    merge(llama, shared / "vocab/chinese-sp/chinese_sp.model", out / "classic", classic=True)
    merge(llama, shared / "vocab/chinese-sp/chinese_sp.model", out / "merged")
    extend(llama, text("zh", "train"), out / "extended", add=17_953)
    return out


def test_classic_gives_the_published_file(shared, folders):
    published = (shared / "vocab/chinese-llama/tokenizer.model").read_bytes()
    assert (folders / "classic/tokenizer.model").read_bytes() == published


def test_chinese_needs_few_tokens(folders, text):
    assert tokens(folders / "extended", text("zh")) <= 233_178


@pytest.mark.parametrize(
    ("language", "add", "protect", "rival"),
    [("ja", 8000, "ascii", 63_245), ("ar", 8000, "ascii", 49_940), ("tr", 4000, "none", 24_441)],
)
def test_other_languages_beat_their_best_rival(shared, text, tmp_path, language, add, protect, rival):
    extend(shared / "vocab/llama2", text(language, "train"), tmp_path, add=add, protect=protect)
    assert tokens(tmp_path, text(language)) < rival


@pytest.mark.parametrize("name", ["merged", "extended"])
def test_llama_keeps_its_english_and_has_one_answer(shared, folders, text, ascii_lines, name):
    texts = TRAPS + text("zh")[:400]
    assert_extends(shared / "vocab/llama2", folders / name, protected=ascii_lines, texts=texts)
    bare = Tokenizer.from_file(str(folders / name / "tokenizer.json"))
    encodings = bare.encode_batch(texts, add_special_tokens=False)
    assert [encoding.ids for encoding in encodings] == ids(folders / name, texts)


def test_every_transformers_gives_the_engines_ids(folders, tiny, mixed, text, ids_everywhere, tmp_path):
    texts, paths = TRAPS + text("zh")[:150], [folders / name for name in ("classic", "merged", "extended")]
    expected = [SentencePieceProcessor(str(path / "tokenizer.model")).encode(texts) for path in paths]
    for name in ("chatglm3-6b", "chatglm-6b", "glm-4-9b-chat", "byte-bpe"):
        extend(tiny(name), mixed(1), tmp_path / f"{name}-once", add=50)
        paths.append(extend(tmp_path / f"{name}-once", texts, tmp_path / name, add=50).folder.path)
        expected.append(ids(paths[-1], texts))
    for stack, found in ids_everywhere(paths, texts).items():
        for path, rows, wanted in zip(paths, found, expected, strict=True):
            wrong = [text for text, a, b in zip(texts, rows, wanted, strict=True) if a != b]
            # LLaMA's own class cuts these spaces otherwise on transformers 5, as it does for the source.
            excused = stack == "t5" and path.name in ("merged", "extended")
            assert not [text for text in wrong if not (excused and (text[0] == " " or "  " in text))], stack


def test_chatglm2_keeps_its_control_ids(shared, text, tmp_path):
    result = extend(shared / "vocab/chatglm2-6b", text("ja", "train")[:20], tmp_path, add=500)
    assert (result.first_id, result.folder.size) == (64_794, 65_294)
    assert show(tmp_path, "[gMASK]")[0].ids == [64_790]


def test_a_base_with_unreachable_pieces_gets_only_reachable_ones(shared, text, ascii_lines, tmp_path):
    base = shared / "vocab/chinese-llama"
    extend(base, text("zh", "train")[:3000], tmp_path, add=5000)
    assert_extends(base, tmp_path, protected=ascii_lines, texts=TRAPS)


def test_smollm2_keeps_its_pre_tokenizer_and_beats_the_peer(text, ascii_lines, tmp_path):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    try:
        pipeline = read_vocabulary(name).model.pipeline
    except TokextError as error:
        missing(f"needs {name}: {error}")
    extend(name, text("ar", "train"), tmp_path, add=8000)
    assert_extends(name, tmp_path, protected=ascii_lines, texts=TRAPS + text("ar")[:5])
    assert read_vocabulary(tmp_path).model.pipeline["pre_tokenizer"] == pipeline["pre_tokenizer"]
    assert tokens(tmp_path, text("ar")) < 51_233


@pytest.fixture
def script(monkeypatch, capsys, tmp_path):
    def run(name, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(SCRIPTS / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_the_usual_script_writes_the_usual_files(script, shared, tmp_path):
    (tmp_path / "chinese_sp.model").symlink_to(shared / "vocab/chinese-sp/chinese_sp.model")
    out = script("merge_tokenizers.py", "--llama_tokenizer_dir", shared / "vocab/llama2")
    published = (shared / "vocab/chinese-llama/tokenizer.model").read_bytes()
    assert (tmp_path / "merged_tokenizer_sp/chinese_llama.model").read_bytes() == published
    assert (tmp_path / "merged_tokenizer_hf/tokenizer.model").read_bytes() == published
    assert all(expected in out for expected in ("32000", "20000", "49953", "AutoTokenizer"))


def test_the_datasets_recipe_extends(script, tiny, mixed, tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_UPDATE_DOWNLOAD_COUNTS", False)
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    (tmp_path / "zh.jsonl").write_text("\n".join(json.dumps({"text": text}) for text in mixed(1)))
    out = script(
        "extend_from_datasets.py", tiny("llama"), "json", "--data-files=zh.jsonl", "--add=25", "-o", "out"
    )
    assert len(read_vocabulary(tmp_path / "out")) == len(read_vocabulary(tiny("llama"))) + 25
    assert "Held-out text" in out
