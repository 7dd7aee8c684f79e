import json
import random
from contextlib import suppress

import pyarrow.parquet as pq

from hf_tokext.encoding.engines import Unsupported, engine_makers
from hf_tokext.encoding.fallback import list_engine
from hf_tokext.formats.encoder import Encoder
from hf_tokext.reading.read import read_vocabulary
from tests.support.folders import load_tokenizer

_WORDS = (
    "今天 天气 我们 学习 语言 模型 龘 ， 。 😊 𠮷 ａ é ｶﾞ çocuk мир the article philosophy it's 12345 , . ▁ "
    "<s> </s> <n> <|user|> <sop> [gMASK] [MASK] <|endoftext|> <|blank_3|> \U00011f04 \x00"
)
_GAPS = [""] * 6 + [" "] * 6 + ["  ", "     ", "\n", "\t", "\r\n", " \n ", "\u3000"]


def documents(seed, count, longest=25):
    """Model-written words in several scripts, with awkward spacing and text that spells control tokens."""
    rng, words = random.Random(seed), _WORDS.split()
    return [
        rng.choice(_GAPS)
        + "".join(rng.choice(words) + rng.choice(_GAPS) for _ in range(rng.randint(1, longest)))
        for _ in range(count)
    ]


def write_jsonl(path, texts):
    path.write_text("".join(json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in texts), "utf-8")
    return path


def exact_ids(source, texts, **options):
    return load_tokenizer(source)(texts, **{"split_special_tokens": True, **options})["input_ids"]


def engines(source):
    """All that can be chosen. The optional ones decide for themselves which vocabularies they load."""
    names = []
    exact = Encoder(read_vocabulary(source, words=True), added_tokens="words")
    for name, make in engine_makers(exact, list_engine(exact.encode)).items():
        with suppress(Unsupported):
            if name in ("fastokens", "gigatoken"):
                make()
            names.append(name)
    return names


def offer_first(monkeypatch, name, change):
    """Adds an engine before all others, which applies `change` to each text and so may give wrong ids."""

    def makers(encoder, exact):
        engine = list_engine(lambda batch: encoder.encode(list(map(change, batch))))
        return {name: lambda: engine, **engine_makers(encoder, exact)}

    monkeypatch.setattr("hf_tokext.encoding.chooser.engine_makers", makers)


def rows(folder):
    files = sorted(folder.glob("*.parquet"))
    return [row for file in files for row in pq.read_table(file)["input_ids"].to_pylist()]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}
