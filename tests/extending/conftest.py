import random

import pytest

from hf_tokext import convert
from tests.support.tiny import TEXT, llama_model

KINDS = ["llama", "chatglm3-6b", "chatglm-6b", "chatglm-6b-early", "glm-4-9b-chat", "byte-bpe"]
MADE = ["llama-json", "unigram-json", "no-fallback"]

_WORDS = (
    "今天 天气 我们 学习 语言 模型 龘 蜘蛛 俱乐部 越来越 意大利 他人 的 不 适用 哈哈哈 ， 。 “ ” 😊 𠮷 "
    "çocuk güneş öğle привет мир the article piece 12 年 ３ , . <s> <|user|>"
)


@pytest.fixture(scope="session")
def mixed():
    """mixed(seed, count) is documents of model-written words in several scripts, with awkward spacing."""

    def documents(seed, count=150):
        rng = random.Random(seed)
        gaps = [""] * 10 + [" "] * 4 + ["  ", "   ", "\n", "\t"]
        words = _WORDS.split()
        return [
            "".join(rng.choice(words) + rng.choice(gaps) for _ in range(rng.randint(1, 25)))
            for _ in range(count)
        ]

    return documents


@pytest.fixture(scope="session")
def english():
    rng = random.Random(0)
    noise = ["".join(rng.choices("the article,.  \n\t12<s>", k=30)) for _ in range(100)]
    return [text for text in TEXT[:8] if text.isascii()] + noise + ["article", " ", "\n"]


@pytest.fixture(scope="session", params=KINDS + MADE)
def base(request, tiny, tmp_path_factory):
    """Every kind of source that can be edited."""
    if request.param in KINDS:
        return tiny(request.param)
    folder = tmp_path_factory.mktemp("base")
    if request.param == "no-fallback":
        (folder / "tokenizer.model").write_bytes(llama_model(byte_fallback=False, vocab_size=300))
    elif request.param == "llama-json":
        written = convert(tiny("llama"), tmp_path_factory.mktemp("written")).path
        (written / "tokenizer.json").rename(folder / "tokenizer.json")
    else:
        from tokenizers import SentencePieceUnigramTokenizer

        tokenizer = SentencePieceUnigramTokenizer()
        tokenizer.train_from_iterator(TEXT, 200, False, special_tokens=["<unk>"], unk_token="<unk>")
        tokenizer.save(str(folder / "tokenizer.json"))
    return folder
