"""Runs inside another stack: what callers ask of our classes must hold on every version of transformers.

python callers_worker.py CHECK,... SCRATCH NAME=FOLDER...

It prints the name of each check that passes.
"""

import json
import shutil
import sys
from pathlib import Path

import tokenizers
import transformers
from transformers import AutoTokenizer
from transformers.dynamic_module_utils import get_class_from_dynamic_module

OLD = tokenizers.__version__.startswith("0.13.")
#: tokenizers 0.13 would misread these, so their fast class refuses to load.
EXACT_ON_OLD = ("chatglm-6b", "glm-4-9b-chat")
TEXT = ["a new text about 北京 and 上海", "another new text\nabout  them"] * 4
CHAT = [
    {"role": "user", "content": "你好，<|assistant|> [gMASK] a"},
    {"role": "assistant", "content": "first  answer"},
    {"role": "user", "content": "再见"},
    {"role": "assistant", "content": "龘 last"},
]
ANSWERS = {
    "chatglm-6b": "龘 last<eop>",
    "chatglm2-6b": "first  answer龘 last</s>",
    "chatglm3-6b": "\n first  answer<|user|> \n 龘 last",
    "glm-4-9b-chat": "\nfirst  answer<|user|>\n龘 last",
}


def both(name, folder=None, **options):
    """A fresh tokenizer of each class that this version can load."""
    folder = str(folder or FOLDERS[name])
    exact = get_class_from_dynamic_module("tokenization_glm.GLMTokenizer", folder)
    classes = [exact] * (name != "byte-bpe")
    if not (OLD and name in EXACT_ON_OLD):
        classes.append(sys.modules[exact.__module__].GLMTokenizerFast)
    return [cls.from_pretrained(folder, **options) for cls in classes]


def bare(tok, text):
    return tok.encode(text, add_special_tokens=False)


def resaved(tok):
    folder = SCRATCH / f"save-{len(list(SCRATCH.iterdir()))}"
    tok.save_pretrained(folder)
    return AutoTokenizer.from_pretrained(str(folder), trust_remote_code=True)


def end_flags():
    for name in FOLDERS:
        for tok, loaded in zip(both(name), both(name, add_eos_token=True)):  # noqa: B905
            before, pair = tok.encode("a"), tok("a", "b", return_token_type_ids=True)
            assert not tok.add_eos_token
            tok.add_eos_token = True
            for each in (tok, loaded, resaved(tok)):
                assert each.add_eos_token and each.encode("a") == [*before, tok.eos_token_id], name
            if "glm" in name:
                assert tok("a", "b", return_token_type_ids=True) == pair, name
            tok.add_eos_token = False
            assert (tok.encode("a"), tok.encode("a", "b")) == (before, pair["input_ids"]), name
    for tok in both("llama"):
        assert tok.add_bos_token
        tok.add_bos_token = False
        assert tok.encode("a", "b") == bare(tok, "a") + bare(tok, "b")


def prefix_options():
    for tok in both("llama", add_prefix_space=False):
        for each in (tok, resaved(tok)):
            assert "".join(each.tokenize("a<s>b c")) == "a<s>b▁c"
            assert each.decode(bare(each, " a")) == " a"
        for again in both("llama", each.name_or_path, add_prefix_space=True) if tok.is_fast else ():
            assert "".join(again.tokenize("a<s>b c")) == "▁a<s>▁b▁c" and again.decode(bare(again, "a")) == "a"


def legacy_false():
    """transformers 5 has no slow LlamaTokenizer, and 4.33's had faults of its own."""
    from transformers import LlamaTokenizer

    texts = ["a", " a", "  a b ", "<s>a", "  <s>a", "a</s> b<s><s>你好", "\n<s>", "▁a<s>▁b", "", " "]
    for options in ({"legacy": False}, {"legacy": False, "add_prefix_space": False}):
        source = LlamaTokenizer(str(FOLDERS["llama"] / "tokenizer.model"), **options)
        for tok in both("llama", **options):
            for each in (tok, resaved(tok)):
                for text in texts:
                    assert bare(each, text) == bare(source, text), (text, options, type(each))


def stripping_words():
    texts = ["a  <x>  b", " <x> ", "a\n<l> b", "a <r>\t b", "a  Zork  b", "a Zorks b", "<l><r> <x>"]
    flags = {"<x>": (1, 1, 0), "<l>": (1, 0, 0), "<r>": (0, 1, 0), "Zork": (1, 1, 1)}
    words = [
        tokenizers.AddedToken(text, lstrip=bool(left), rstrip=bool(right), single_word=bool(single))
        for text, (left, right, single) in flags.items()
    ]
    for name in ("chatglm-6b", "chatglm3-6b", "glm-4-9b-chat"):
        toks = both(name)
        for tok in toks:
            tok.add_tokens(words)
        exact = toks[0]
        assert bare(exact, "a  <x>  b") == bare(exact, "a<x>b")
        for tok in (toks[-1], resaved(toks[-1])):
            for text in texts:
                assert bare(tok, text) == bare(exact, text), (name, text, tok.tokenize(text))


def assistant_masks():
    options = {"return_assistant_tokens_mask": True, "return_dict": True}
    for name, answers in ANSWERS.items():
        for tok in both(name):
            got = tok.apply_chat_template(CHAT, **options)
            ids, mask = got["input_ids"], got["assistant_masks"]
            assert ids == tok.apply_chat_template(CHAT, return_dict=False) and len(ids) == len(mask)
            chosen = tok.decode([i for i, inside in zip(ids, mask) if inside], skip_special_tokens=False)  # noqa: B905
            assert chosen == answers, (name, chosen)
            short = tok.apply_chat_template(CHAT[2:], **options)["assistant_masks"]
            batch = tok.apply_chat_template([CHAT, CHAT[2:]], padding=True, return_tensors="np", **options)
            assert batch["assistant_masks"].tolist() == [mask, [0] * (len(mask) - len(short)) + short]
            for tok.truncation_side, kept in (("right", mask[:-2]), ("left", mask[2:])):
                cut = tok.apply_chat_template(CHAT, truncation=True, max_length=len(ids) - 2, **options)
                assert cut["assistant_masks"] == kept


def byte_tokens():
    for tok in both("glm-4-9b-chat"):
        assert [tok.convert_tokens_to_ids(b" the")] == bare(tok, " the")
        assert tok.convert_tokens_to_ids([b"<|user|>"]) == [tok.get_command("<|user|>")]
        assert tok.convert_tokens_to_string([b"\xe9", b"\xbe", b"\x98"]) == "龘"


def word_ids():
    for name in FOLDERS:
        for tok in both(name):
            if tok.is_fast:
                encoding = tok("one two three", add_special_tokens=False)
                assert [encoding.char_to_word(place) for place in (0, 2, 4, 6, 8, 12)] == [0, 0, 1, 1, 2, 2]


def retraining():
    for name in FOLDERS:
        for tok in both(name) if not (OLD and name == "chatglm-6b") else ():
            new = tok.train_new_from_iterator(TEXT, 400, new_special_tokens=["<tool>"], show_progress=False)
            if transformers.__version__.startswith("4.57"):
                roles = [each.special_tokens_map_extended["eos_token"] for each in (tok, new)]
                assert isinstance(roles[1], tokenizers.AddedToken) and str(roles[0]) == str(roles[1]), name
            for each in (new, resaved(new)):
                assert each.is_fast and len(each) <= 400 and each.chat_template == tok.chat_template
                assert len(bare(each, "北京")) < len(bare(tok, "北京")), name
                text = "unseen 龘😊\n  Q<0x41>"
                assert each.decode(each.encode(text), skip_special_tokens=True) == text, name
                assert each.convert_ids_to_tokens(each.encode("")) == tok.convert_ids_to_tokens(
                    tok.encode("")
                )
                assert {*each.all_special_tokens} == {*tok.all_special_tokens, "<tool>"}, name
                assert each.eos_token_id not in each.encode(each.eos_token, split_special_tokens=True), name


def carried_keys():
    named = {"image_token": "[sMASK]"}
    carried = {**named, "extra_special_tokens": named, "processor_class": "Mine", "spare": {"a": [1]}}
    folder = shutil.copytree(FOLDERS["chatglm3-6b"], SCRATCH / "named")
    path = folder / "tokenizer_config.json"
    path.write_text(json.dumps({**json.loads(path.read_bytes()), **carried}))
    for tok in both("chatglm3-6b", folder, token="hf_secret"):
        again = resaved(resaved(tok))
        assert (again.image_token, again.image_token_id) == ("[sMASK]", tok.get_command("[sMASK]"))
        assert sorted(again.all_special_ids) == sorted(tok.all_special_ids)
        saved = Path(again.name_or_path, path.name).read_text("utf-8")
        assert carried.items() <= json.loads(saved).items()
        assert "hf_secret" not in saved and str(SCRATCH) not in saved


SCRATCH = Path(sys.argv[2])
FOLDERS = {name: Path(path) for name, path in (argument.split("=", 1) for argument in sys.argv[3:])}
for check in sys.argv[1].split(","):
    try:
        globals()[check]()
    except Exception:
        sys.excepthook(*sys.exc_info())
    else:
        print(check)
