"""Wider boundaries and terms on the tokenizers of current models."""

import argparse
import inspect
import json
import random
import textwrap

import pytest
from tokenizers import Tokenizer

from hf_tokext import Corpus, TokextError, extend
from hf_tokext.formats.encoder import Encoder
from hf_tokext.learning.boundaries import widen
from hf_tokext.learning.counting import count
from hf_tokext.learning.extender import Extender
from hf_tokext.learning.rules import ProtectedText, Rules
from hf_tokext.reading.read import read_vocabulary
from tests.conftest import missing

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Model-written. Llama 3 and GLM-4 reach some of these words by no merge, and DeepSeek-V3 keeps a run of
# spaces whole before Han and kana.
CODE = [
    'words = "çocuk güneş öğle"',
    'words = "越来越 意大利 他人"',
    "x = 1  # jeho nhanh beispielsweise, dikkat",
    'text = """a  中文\n    中文\n\t\tかな"""',
    "def f(x):\n    if x:\n\t\treturn  (x, 'the')\n\n    article = the.of[12] # it's of the article\r\n",
]
MEDICAL = {
    **{
        term: f"The note mentions {term} twice."
        for term in ("metformin", "thrombocytopenia", "Pembrolizumab")
    },
    "二甲双胍": "患者服用二甲双胍后好转。",
    "血小板减少症": "他因血小板减少症住院。",
}


@pytest.fixture(scope="module")
def read(shared):
    def vocabulary(name):
        try:
            return read_vocabulary(name if "/" in name else shared / "vocab" / name)
        except TokextError as error:
            missing(f"needs {name}: {error}")

    return vocabulary


@pytest.fixture(scope="module")
def text(shared):
    return lambda name, split="test": list(Corpus(shared / "corpus" / name / f"{split}.jsonl"))


@pytest.fixture(scope="module")
def ascii_lines(text):
    return [line for document in text("en") for line in document.split("\n") if line.isascii()] + CODE[2::2]


def learned(widening, corpus, add, protect="ascii"):
    """What `extend` would write. Writing and checking a large folder takes longer than learning does."""
    extender = Extender(widening.vocabulary, Rules(widening, ProtectedText.parse(protect)))
    assert extender.learn(count(extender.symbols, corpus), add) == add
    return extender.editor.vocabulary()


@pytest.mark.parametrize(
    ("name", "language", "add", "boundaries", "protect", "limit"),
    [
        ("qwen3", "hi", 4_000, "words", "ascii", 28_795),
        ("qwen3", "hi", 4_000, "phrases", "ascii", 26_602),
        ("qwen3", "th", 4_000, "words", "ascii", 40_870),
        (SMOLLM2, "zh", 16_000, "phrases", "ascii", 234_305),
        ("qwen3", "en", 2_000, "phrases", "none", 83_536),
    ],
)
def test_wider_boundaries_need_no_more_tokens_than_documented(
    read, text, ascii_lines, name, language, add, boundaries, protect, limit
):
    old = read(name)
    widening = widen(old, boundaries, keep_ascii=protect == "ascii")
    new = Encoder(learned(widening, text(language, "train"), add, protect))
    assert sum(map(len, new.encode(text(language)))) <= limit
    if protect == "ascii":
        assert new.encode(ascii_lines) == Encoder(old).encode(ascii_lines)


@pytest.mark.parametrize("name", ["llama3", "gemma3", "deepseek-v3", "mistral-tekken", "glm-4-9b-chat"])
def test_each_value_works_or_says_why_it_changes_nothing(read, text, ascii_lines, name):
    old, held_out = read(name), text("hi")[:3]
    encoder = Encoder(old)
    lengths = [sum(map(len, encoder.encode(held_out)))]
    for boundaries in ("words", "phrases"):
        widening = widen(old, boundaries, keep_ascii=True)
        says_nothing_changes = any("changes nothing" in note for note in widening.notes)
        assert says_nothing_changes != (widening.changed or widening.within_words)
        new = learned(widening, text("hi", "train")[:30], 300)
        after = Encoder(new)
        assert after.encode(ascii_lines) == encoder.encode(ascii_lines)
        rows = after.encode(held_out)
        assert spelled(new, rows) == spelled(old, encoder.encode(held_out))
        lengths.append(sum(map(len, rows)))
    assert lengths[0] > lengths[1] > lengths[2]


def spelled(vocabulary, rows):
    return ["".join(vocabulary.entries[index].text for index in row) for row in rows]


@pytest.mark.parametrize("name", ["qwen3", "llama3", "deepseek-v3", "glm-4-9b-chat"])
def test_the_phrase_pattern_alone_makes_no_real_code_longer(read, name):
    old = read(name)
    new = widen(old, "phrases", keep_ascii=False).vocabulary
    code = CODE + [inspect.getsource(module) for module in (argparse, json.decoder, random, textwrap)]
    before, after = (Encoder(each).encode(code) for each in (old, new))
    assert [text[:60] for text, a, b in zip(code, before, after, strict=True) if len(b) > len(a)] == []


@pytest.mark.parametrize(
    "name", ["qwen3", "mistral-7b", "google-bert/bert-base-cased", "FacebookAI/xlm-roberta-base"]
)
def test_a_medical_term_is_one_token_inside_a_sentence(shared, name, tmp_path):
    result = extend(name if "/" in name else shared / "vocab" / name, output=tmp_path, words=list(MEDICAL))
    assert not result.refused_words
    stock = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    for term, sentence in MEDICAL.items():
        assert term in [sentence[start:end].strip() for start, end in stock.encode(sentence).offsets]
