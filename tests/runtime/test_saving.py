"""Re-saves, other versions of transformers, and worker processes."""

import shutil
import subprocess
import sys

import pytest
from transformers import AutoTokenizer

from hf_tokext import GLMTokenizer, GLMTokenizerFast, check, convert
from tests.support.stacks import STACKS
from tests.support.tiny import GLM_FAMILIES

TEXTS = ["play Zork now", " a , b !", "if x:\n    y\t", "他人的 龘😊", "a<tool>b[gMASK]c", "<0x41>", ""]


def test_save_load_save_load_without_the_first_folder(tok, tmp_path):
    wanted = tok(TEXTS)["input_ids"]
    tok.padding_side, tok.pad_token = "right", "<eop>"
    tok("a", truncation=True, max_length=4)
    tok.save_pretrained(tmp_path / "first")
    first = AutoTokenizer.from_pretrained(tmp_path / "first", trust_remote_code=True)
    shutil.rmtree(tmp_path / "first")
    first.save_pretrained(tmp_path / "second")
    first.save_pretrained(tmp_path / "second")
    second = AutoTokenizer.from_pretrained(tmp_path / "second", trust_remote_code=True)
    assert second(TEXTS)["input_ids"] == wanted and second.is_fast == tok.is_fast
    assert (second.padding_side, second.pad_token, second.chat_template) == (
        "right",
        "<eop>",
        tok.chat_template,
    )
    assert check(tmp_path / "second").ok


def test_exact_save_keeps_tokenizer_json_only_while_it_is_true(converted, tmp_path):
    folder = shutil.copytree(converted("chatglm-6b"), tmp_path / "folder")
    tok = GLMTokenizer.from_pretrained(folder)
    tok.save_pretrained(folder)
    assert (folder / "tokenizer.json").exists()
    tok.add_tokens(["Zork"])
    tok.save_pretrained(folder)
    assert not (folder / "tokenizer.json").exists()
    assert GLMTokenizerFast.from_pretrained(folder).encode("play Zork") == tok.encode("play Zork")


def test_a_folder_holds_one_python_file(converted):
    (file,) = converted("chatglm2-6b").glob("*.py")
    assert file.name == "tokenization_glm.py" and "from ." not in file.read_text("utf-8")


def without_class(results):
    return [{name: value for name, value in result.items() if name != "class"} for result in results]


def test_resaves_from_every_version_load_on_every_version(converted, on_stack, tmp_path):
    sources = [converted(name) for name in GLM_FAMILIES] + [
        converted("llama", "fast"),
        converted("llama", "exact"),
    ]
    changes = {
        "words": ["Zork"],
        "controls": {"pad_token": "<fill>", "additional_special_tokens": ["<tool>"]},
    }
    job = {"texts": TEXTS, "behaviour": True}
    saved = {stack: [tmp_path / f"{stack}-{place}" for place in range(len(sources))] for stack in STACKS}
    first = {
        stack: on_stack(
            stack,
            [{**job, **changes, "folder": a, "save": b} for a, b in zip(sources, saved[stack], strict=True)],
        )
        for stack in STACKS
    }
    for old, middle, new in zip(*first.values(), strict=True):
        assert old == middle == new
    assert [result["class"].endswith("Fast") for result in first["t5"]] == [0, 0, 1, 1, 0, 1, 0]
    for stack in STACKS:
        jobs = [{**job, "folder": folder} for folders in saved.values() for folder in folders]
        assert on_stack(stack, jobs) == first["t5"] * len(STACKS)
        exact = on_stack(stack, [{**each, "options": {"use_fast": False}} for each in jobs[2:4]])
        assert without_class(exact) == without_class(first["t5"][2:4])


def test_real_folders_give_the_same_ids_on_every_version(shared, real, on_stack, tmp_path):
    folders = [real(name) for name in (*GLM_FAMILIES, "chinese-llama")]
    folders.append(convert(shared / "vocab/llama2/tokenizer.model", tmp_path / "stock").path)
    texts = [*TEXTS, " 参考资料", "他人的意见不适用", "a" + " " * 37 + "b"]
    wanted = [
        GLMTokenizer.from_pretrained(folder)(texts, add_special_tokens=False)["input_ids"]
        for folder in folders
    ]
    for stack in STACKS:
        # Each version re-saves what the one before it saved. A stock folder's re-save is transformers' own.
        saves = [tmp_path / f"{stack}-{place}" for place in range(len(folders))]
        results = on_stack(
            stack, [{"folder": a, "save": b, "texts": texts} for a, b in zip(folders, saves, strict=True)]
        )
        assert [result["ids"] for result in results] == wanted
        folders[:-1] = saves[:-1]


def test_old_tokenizers_is_refused_where_it_would_misread(converted, on_stack):
    jobs = [
        {"folder": converted(name, "fast"), "texts": [], "may fail": True}
        for name in ("chatglm-6b", "glm-4-9b-chat")
    ]
    errors = [result["error"] for result in on_stack("t433", jobs)]
    assert "ignores byte_fallback" in errors[0] and "ignores ignore_merges" in errors[1]


WORKERS = """
import sys, datasets, multiprocess
from transformers import AutoTokenizer

def encode(batch, toks):
    return {str(n): tok(batch["text"])["input_ids"] for n, tok in enumerate(toks)}

if __name__ == "__main__":
    multiprocess.set_start_method("%s", force=True)
    rows = datasets.Dataset.from_dict({"text": [f"a {n} 你好" for n in range(8)]})
    toks = [AutoTokenizer.from_pretrained(folder, trust_remote_code=True) for folder in sys.argv[1:]]
    before = datasets.fingerprint.Hasher.hash(toks)
    for tok in toks:
        tok.batch_decode(tok(["a", "b c"], padding=True)["input_ids"])
    assert datasets.fingerprint.Hasher.hash(toks) == before
    one, two = (rows.map(encode, batched=True, num_proc=n, fn_kwargs={"toks": toks}) for n in (None, 2))
    assert one.to_dict() == two.to_dict()
"""


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_datasets_workers_equal_one_process(converted, tmp_path, method):
    (tmp_path / "work.py").write_text(WORKERS % method, encoding="utf-8")
    folders = [converted(name) for name in ("chatglm-6b", "chatglm3-6b", "glm-4-9b-chat")]
    result = subprocess.run([sys.executable, tmp_path / "work.py", *folders], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
