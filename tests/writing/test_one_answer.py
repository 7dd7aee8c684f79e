"""A folder gives the trained ids, whatever loads it.

HF_TOKEXT_ALL_SOURCES=1 takes every source of ../shared through every command. With pytest's -s, it prints
which engines refused each folder.
"""

import json
import os
import random
import shutil
import unicodedata
from base64 import b64encode

import pyarrow.parquet as pq
import pytest
from sentencepiece import SentencePieceProcessor
from tokenizers import BertWordPieceTokenizer, Tokenizer
from transformers import AutoTokenizer

import hf_tokext as tokext
from hf_tokext import TokextError, check, convert, diff, edit
from hf_tokext.reading.read import read_vocabulary
from tests.exporting.conftest import llama_cpp, on_path  # noqa: F401
from tests.exporting.support import edit_json, llama_ids
from tests.support.tiny import TEXT, byte_bpe, llama_model, sentencepiece_model

ALL = bool(os.environ.get("HF_TOKEXT_ALL_SOURCES"))
SOURCES = [
    *("llama2", "chinese-llama", "chinese-sp", "mistral-7b", "internlm2", "gemma3", "clip"),
    *("chatglm-6b", "chatglm-6b-early", "chatglm2-6b", "chatglm3-6b", "glm-4-9b-chat"),
    *("qwen3", "qwen3.5", "qwen-ranks", "llama3", "llama3-ranks", "deepseek-v3", "hunyuan", "mistral-tekken"),
]
SPACED = ["if x:\n    return 1", " hello", "a  b ", "</s>user"]
# Model-written. No two of the terms overlap.
TERMS = ["metformin", "血小板减少症", "पाकिस्तान", "5G"]
WORDS = [
    *(
        "the",
        "return",
        "x:",
        "12345",
        "It's",
        "你好",
        "他人的意见",
        "龘靐齉爩",
        "é",
        "e\u0301",
        "पाकिस्तानी",
        "😊",
    ),
    *(" ", " ", " ", "  ", "    ", "\n", "\n    ", "\t", "25GB", *TERMS),
]
COMMANDS = {
    "convert": lambda source, out, donor: convert(source, out),
    "edit": lambda source, out, donor: edit(source, out, special_tokens=["<|turn|>"]),
    "marker": lambda source, out, donor: edit(source, out, tokens=["<plan>"]),
    "words": lambda source, out, donor: tokext.extend(source, output=out, words=TERMS),
    "extend": lambda source, out, donor: tokext.extend(
        source, ["龘靐齉爩，龘靐齉爩"] * 20, out, add=3, evidence=False
    ),
    "merge": lambda source, out, donor: tokext.merge(source, donor, out),
}


def load(folder, trust=False):
    return AutoTokenizer.from_pretrained(folder, trust_remote_code=trust)


def plain_ids(tokenizer, texts):
    return tokenizer(texts, add_special_tokens=False)["input_ids"]


def random_texts(folder):
    vocabulary, choose = read_vocabulary(folder), random.Random(0)
    beside = [vocabulary.conventions.roles["eos_token"], *(token.text for token in vocabulary.added[-2:])]
    return [
        *SPACED,
        *("".join(choose.choices([*WORDS, *beside], k=choose.randint(1, 9))) for _ in range(150)),
    ]


def llama_cpp_agrees(folder, texts, encode):
    """None if export refuses the folder. The prompt follows export's notes on llama.cpp's own faults."""
    try:
        notes = tokext.export(folder, file := folder.with_suffix(".gguf")).notes
    except TokextError as error:
        print(folder.name, "export:", str(error)[:200])
        return None
    prompt = read_vocabulary(folder).conventions.roles["eos_token"].join(texts)
    prompt = unicodedata.normalize("NFC", prompt) if "NFC" in str(notes) else prompt
    prompt = prompt.replace("</s>", "") if "ordinary piece </s>" in str(notes) else prompt
    return llama_ids(file, prompt, "--no-bos") == encode([prompt])[0].as_py()


@pytest.mark.usefixtures("on_path")
@pytest.mark.parametrize("name", SOURCES if ALL else SOURCES[:1])
def test_every_engine_gives_one_answer_or_refuses(shared, on_stack, name, tmp_path):
    source, donor, folders = shared / "vocab" / name, shared / "vocab/chinese-sp/chinese_sp.model", []
    for command in os.environ.get("HF_TOKEXT_COMMANDS", "").split() or (
        COMMANDS if ALL else ["edit", "words"]
    ):
        try:
            COMMANDS[command](source, tmp_path / command, donor)
            folders.append(tmp_path / command)
        except TokextError as error:
            print(command, "does not apply:", str(error)[:200])
            # Every command applies to LLaMA 2. Some other models cannot be extended, as CLIP's cannot.
            assert name != "llama2"
            assert command in ("words", "extend", "merge") and "failed its check" not in str(error)
    jobs, expected = [], []
    for folder in folders:
        texts = random_texts(folder)
        encode = tokext.ArrayEncoder(folder, special_tokens=False, parse_control_tokens=True)
        assert llama_cpp_agrees(folder, texts, encode) is not False, folder.name
        if has_code := (folder / "tokenization_glm.py").exists():
            # Beside this file, transformers 5 would rather take its generic class than refuse.
            (folder / "config.json").write_text('{"model_type": "phi3"}')
        for trust in (True, False) if has_code else (False,):
            jobs.append(
                {"folder": folder, "texts": texts, "options": {"trust_remote_code": trust}, "may fail": True}
            )
            expected.append(encode(texts).to_pylist())
    for stack in ("t457", "t5"):
        for job, result, ids in zip(jobs, on_stack(stack, jobs), expected, strict=True):
            case = job["folder"].name, stack, job["options"]
            if "error" in result:
                assert (
                    not job["options"]["trust_remote_code"]
                    and "GLMTokenizer" in (job["folder"] / "tokenizer_config.json").read_text()
                ), case
            else:
                assert [
                    text for text, a, b in zip(job["texts"], ids, result["ids"], strict=True) if a != b
                ] == [], case


def test_llama_gives_sentencepieces_ids_with_no_trust_and_no_note(shared, tmp_path):
    source = shared / "vocab/llama2"
    controls = ["<|im_start|>", "<|im_end|>"]
    folder = edit(source, tmp_path / "chat", special_tokens=controls, chat_template="chatml").folder
    assert not folder.needs_trust and not folder.notes
    tokenizer = load(folder.path)
    assert plain_ids(tokenizer, SPACED[:3]) == SentencePieceProcessor(str(source / "tokenizer.model")).encode(
        SPACED[:3]
    )
    chat = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "hello"}]
    (tmp_path / "c.jsonl").write_text(json.dumps({"messages": chat}))
    tokext.encode(folder.path, tmp_path / "c.jsonl", tmp_path / "ids", workers=1)
    [row] = pq.read_table(next((tmp_path / "ids").glob("*.parquet")))["input_ids"].to_pylist()
    # A row ends with the token that ends the answer.
    assert row + tokenizer.encode("\n")[1:] == tokenizer.apply_chat_template(chat, return_dict=False)


def test_check_fails_a_llama_class_and_the_advice_cures_it(tiny, tmp_path):
    folder = shutil.copytree(tiny("llama"), tmp_path / "source")
    assert "hf-tokext convert" in str(check(folder)) and not check(folder).ok
    assert check(convert(folder, folder, overwrite=True)).ok


@pytest.mark.parametrize("kind", ["classic", "unigram"])
def test_what_no_stock_class_can_give_does_not_load_without_trust(tiny, tmp_path, kind):
    (donor := tmp_path / "donor.model").write_bytes(sentencepiece_model(vocab_size=300))
    out = tmp_path / "out"
    folder = (
        tokext.merge(tiny("llama"), donor, out, classic=True).folder
        if kind == "classic"
        else convert(donor, out)
    )
    assert folder.needs_trust and "trust_remote_code=True" in str(folder)
    assert plain_ids(load(out, True), TEXT[:8]) == SentencePieceProcessor(
        str(out / "tokenizer.model")
    ).encode(TEXT[:8])
    (out / "config.json").write_text('{"model_type": "phi3"}')
    for trust in (None, False):
        with pytest.raises(ValueError, match="needs trust_remote_code=True"):
            load(out, trust)
    assert check(out).ok
    config = json.loads((out / "tokenizer_config.json").read_bytes())
    del config["tokenizer_padding"]
    (out / "tokenizer_config.json").write_text(json.dumps(config))
    assert "It loads without trust" in str(check(out)) and not check(out).ok


def test_symbols_that_only_the_model_file_lists(tiny, tmp_path):
    source = shutil.copytree(tiny("llama"), tmp_path / "source")
    (source / "tokenizer.model").write_bytes(llama_model(user_defined_symbols=["<|reserved005|>", "<doc>"]))
    folder, texts = convert(source, tmp_path / "out").path, ["a<|reserved005|>b", "<doc> a", *SPACED[:3]]
    expected = SentencePieceProcessor(str(source / "tokenizer.model")).encode(texts)
    assert [plain_ids(load(folder, trust), texts) for trust in (False, True)] == [expected] * 2


def test_wordpiece_under_robertas_class(tmp_path):
    backend = BertWordPieceTokenizer()
    backend.train_from_iterator(TEXT, 300, 1, show_progress=False)
    backend.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "tokenizer_config.json").write_text(
        '{"tokenizer_class": "RobertaTokenizer", "unk_token": "[UNK]"}'
    )
    assert not check(tmp_path).ok
    convert(tmp_path, tmp_path, overwrite=True)
    assert load(tmp_path).encode(TEXT[0]) == backend.encode(TEXT[0]).ids and check(tmp_path).ok


def test_qwen3_5_is_repaired_in_place(shared, tmp_path):
    folder = shutil.copytree(shared / "vocab/qwen3.5", tmp_path / "m", copy_function=shutil.copyfile)
    folder.chmod(0o755)
    size = convert(folder, folder, overwrite=True).size
    tokenizer = load(folder)
    assert len(tokenizer) == size > 248_000 and tokenizer.tokenize("Hello world") == ["Hello", "Ġworld"]


def test_what_either_class_saves_loads_with_and_without_trust(tiny, on_stack, tmp_path):
    folder, texts = (
        edit(tiny("llama"), tmp_path / "out", tokens=["<think>"]).folder.path,
        [*SPACED, "a<think>b"],
    )
    expected, both = [result.ids for result in tokext.show(folder, texts)], (False, True)
    for first in both:
        load(folder, first).save_pretrained(saved := tmp_path / f"5-{first}")
        assert [plain_ids(load(saved, trust), texts) for trust in both] == [expected] * 2
        assert diff(folder, saved).verdict == "same"
    jobs = [
        {"folder": folder, "texts": texts, "save": tmp_path / "4", "options": {"trust_remote_code": False}},
        {"folder": tmp_path / "4", "texts": texts},
        {"folder": tmp_path / "5-True", "texts": texts, "options": {"trust_remote_code": False}},
    ]
    assert [result["ids"] for result in on_stack("t457", jobs)] == [expected] * 3


def test_qwens_extra_ranks_and_its_errors_option(shared, tmp_path):
    source = shutil.copytree(shared / "vocab/qwen-ranks", tmp_path / "source", copy_function=shutil.copyfile)
    source.chmod(0o755)
    edit_json(source / "tokenizer_config.json", extra_vocab_file="/elsewhere/extra.tiktoken")
    with pytest.raises(TokextError, match=r"extra_vocab_file extra\.tiktoken"):
        convert(source, tmp_path / "out")
    (source / "extra.tiktoken").write_bytes(b64encode("一只猫".encode()) + b" 151851\n")
    tokenizer = tokext.GLMTokenizer.from_pretrained(source)
    assert tokenizer.encode("一只猫") == [151851] and tokenizer.decode([151851]) == "一只猫"
    half = tokenizer.convert_tokens_to_ids([b"a", b"\xe4"])
    assert (tokenizer.decode(half), tokenizer.decode(half, errors="ignore")) == ("a\ufffd", "a")


def test_diff_sees_legacy(tiny, tmp_path):
    for value in (True, False):
        copy = shutil.copytree(tiny("llama"), tmp_path / str(value))
        edit_json(copy / "tokenizer_config.json", legacy=value)
        assert diff(tiny("llama"), copy).verdict == "settings"
    assert plain_ids(load(tiny("llama")), SPACED[3:]) != plain_ids(load(tmp_path / "True"), SPACED[3:])
    assert diff(convert(tmp_path / "False", tmp_path / "out"), tmp_path / "True").cut.a[0] == "<s>"


def test_an_ordinary_source_gets_no_note(tiny, tmp_path):
    # As SmolLM2 does, this one cuts digits apart, which GPT-2's class would not do on transformers 5.
    smol = shutil.copytree(tiny("byte-bpe"), tmp_path / "smol")
    document = json.loads(byte_bpe(["<|endoftext|>"]).to_str())
    digits = {"type": "Digits", "individual_digits": True}
    document["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": [digits, document["pre_tokenizer"]]}
    Tokenizer.from_str(json.dumps(document)).save(str(smol / "tokenizer.json"))
    trained = tokext.train(TEXT, tmp_path / "trained", vocab_size=480, evidence=False)
    assert not trained.notes
    for place, source in enumerate([smol, tiny("glm-4-9b-chat"), trained.path]):
        results = [
            COMMANDS[name](source, tmp_path / f"{name}-{place}", None)
            for name in ("convert", "edit", "extend")
        ]
        results.append(tokext.prune(source, TEXT, tmp_path / f"prune-{place}", remove=5))
        assert [result for result in results if "Note" in str(result)] == []
