import json
import random
import re

import pytest

from hf_tokext import Corpus, TokextError, check, train
from hf_tokext.training import sentencepiece_models
from tests.support.corpora import held_out_files

LOSSLESS = ["bpe", "unigram", "byte-bpe"]
ALL = [*LOSSLESS, "wordpiece", "char"]
HARD = [
    "if x:\n    y",
    "a , b !",
    "  a  b\n\tc\r\n，（１）…² 😀 ",
    " ",
    "\n\n",
    "龘𠮷 ▅ \x00\x1b <0x41> ａ́ ｶﾞ \u3000\xa0\ufeff",
    " " * 200 + "x",
]
WORDS = ["机器学习", "机器", "Zorkmid", "New York", "café", "C++", "龘"]


def ids(tokenizer, text):
    return tokenizer(text, add_special_tokens=False)["input_ids"]


def back(tokenizer, text):
    return tokenizer.decode(ids(tokenizer, text), skip_special_tokens=False)


@pytest.mark.parametrize(
    "options",
    [
        *({"algorithm": name} for name in LOSSLESS),
        *({"algorithm": name, "language": "zh", "domain": "code", "words": WORDS} for name in LOSSLESS),
        {"preset": "glm"},
        {"preset": "glm", "algorithm": "unigram", "words": WORDS},
        {"leading_space": True},
    ],
    ids=str,
)
def test_any_text_round_trips(trained, options):
    tokenizer = trained(**options)
    draw = random.Random(0)
    parts = [*" \n\t\r,.'<>|1é中文😊\u200d\u0301", "  ", " the", *WORDS]
    texts = HARD + ["".join(draw.choices(parts, k=draw.randrange(1, 20))) for _ in range(300)]
    if "leading_space" not in options:
        texts.append("a</s>b <pad> c")
    assert len(tokenizer) == 1400
    assert [text for text in texts if back(tokenizer, text) != text] == []


@pytest.mark.parametrize("options", [*({"algorithm": name} for name in LOSSLESS), {"preset": "glm"}], ids=str)
def test_every_shared_test_document_round_trips(shared, trained, options):
    """Trained on Turkish, so that nearly all of the text is foreign to it."""
    corpus = Corpus(shared / "corpus/tr/train.jsonl", max_documents=500)
    tokenizer = trained(corpus, vocab_size=3000, **options)
    documents = list(Corpus(*held_out_files(shared)))
    assert tokenizer.batch_decode(ids(tokenizer, documents)) == documents


def test_every_algorithm_passes_check_and_has_one_answer_on_every_transformers(
    trained, ids_everywhere, sample
):
    texts = [*HARD, *sample[::9], "机器学习 in New York, café <|end|> Zorkmid C++"]
    everything = {"words": WORDS, "special_tokens": ["<|end|>"], "reserve": 2, "split_digits": True}
    cases = [*({"algorithm": name} for name in ALL), *({"algorithm": name, **everything} for name in ALL)]
    cases += [
        {"preset": "glm"},
        {"preset": "glm", "algorithm": "unigram"},
        {"leading_space": True, **everything},
    ]
    cases += [{"algorithm": "byte-bpe", "language": name} for name in ("en", "zh", "ja", "ar", "tr")]
    cases += [{"algorithm": "byte-bpe", "domain": name} for name in ("medical", "legal", "code", "social")]
    folders, expected = [], []
    for options in cases:
        expected.append(ids(trained(**options), texts))
        folders.append(trained.result.path)
        assert check(folders[-1]).ok
    for stack, results in ids_everywhere(folders, texts).items():
        assert [case for case, a, b in zip(cases, results, expected, strict=True) if a != b] == [], stack


def test_what_the_two_lossy_algorithms_lose(trained):
    wordpiece, char = trained(algorithm="wordpiece"), trained(algorithm="char")
    assert back(wordpiece, "The  café,\n你好龘") == "The café , 你 好 [UNK]"
    assert wordpiece.decode(wordpiece("a", "b")["input_ids"]) == "[CLS] a [SEP] b [SEP]"
    assert back(char, "The  café,你好龘") == "The  café,你好<unk>"
    assert len(wordpiece) == 1400 > len(char) and len(ids(char, "the 你好")) == 6


def test_the_documented_exceptions(trained):
    assert back(trained(), "a▁b") == "a b"
    assert back(trained(algorithm="byte-bpe"), "a▁b") == "a▁b"
    assert back(trained(preset="glm"), "a<n>b<|blank_2|>") == "a\nb  "


def test_the_glm_preset(trained):
    tokenizer = trained(preset="glm", special_tokens=["<|user|>"])
    assert type(tokenizer).__name__ == "GLMTokenizerFast"
    tokens = tokenizer.convert_ids_to_tokens(tokenizer("好\n\t   好", "好")["input_ids"])
    assert tokens == ["好", "<n>", "<|tab|>", "<|blank_3|>", "好", "[gMASK]", "<sop>", "好", "<eop>"]
    assert {"[MASK]", "[sMASK]", "<ENC>", "<dBLOCK>", "<|user|>"} < set(tokenizer.all_special_tokens)
    assert tokenizer.decode(tokenizer("，（１）")["input_ids"]) == "，（１）"
    assert len(tokenizer(["a", "a b c"], padding=True)["position_ids"][0]) == 2


@pytest.mark.parametrize("algorithm", ALL)
def test_each_word_is_one_token(trained, algorithm):
    tokenizer = trained(algorithm=algorithm, words=WORDS)
    assert [word for word in WORDS if len(ids(tokenizer, word)) != 1] == []
    pieces = [tokenizer.decode([index]).strip() for index in ids(tokenizer, "学机器学习了 in New York café.")]
    assert {"机器学习", "New York", "café"} < set(pieces) and ("" not in pieces or algorithm == "char")


@pytest.mark.parametrize("algorithm", ALL)
def test_special_tokens_spare_ids_digits_and_alphabet(trained, sample, algorithm):
    tokenizer = trained(
        sample + ["2024 and 2024<|end|>"] * 50,
        algorithm=algorithm,
        special_tokens=["eos=<|end|>", "unk=<?>", "<|user|>"],
        reserve=3,
        split_digits=True,
        alphabet="龘𠮷ßЖ",
    )
    assert len(tokenizer) == 1400 or algorithm == "char"
    assert (tokenizer.eos_token, tokenizer.unk_token) == ("<|end|>", "<?>")
    assert tokenizer.decode(ids(tokenizer, "a<|user|><|reserved_2|>"), skip_special_tokens=True) == "a"
    assert tokenizer.tokenize("2024") == list("2024")
    for character in "龘𠮷ßЖ":
        assert len(ids(tokenizer, character)) == 1 and back(tokenizer, character) == character
    assert not any(
        "|" in piece for piece in set(tokenizer.get_vocab()) - set(tokenizer.get_added_vocab()) - {"|"}
    )


def test_bos_and_eos_are_added_only_on_request(trained):
    assert trained()("")["input_ids"] == []
    tokenizer = trained(add_bos=True, add_eos=True)
    assert tokenizer.decode(tokenizer("a", "b")["input_ids"]) == "<s>a</s><s>b</s>"


def test_a_minimum_frequency(trained):
    corpus = ["ab ab ab cd"]
    assert "c" not in trained(corpus, algorithm="char", min_frequency=2).get_vocab()
    with pytest.raises(TokextError, match="`vocab_size=261` or less, or a lower `min_frequency`"):
        trained(corpus, algorithm="byte-bpe", min_frequency=2, vocab_size=263)


@pytest.mark.parametrize("algorithm", LOSSLESS)
@pytest.mark.parametrize("row", ["甲乙丙丁" * 50_000, "▅" + "甲乙丙丁，" * 50], ids=["long", "marked"])
def test_no_row_is_dropped(trained, sample, algorithm, row):
    assert len(ids(trained([*sample, row], algorithm=algorithm), "甲乙丙丁")) <= 4
    assert len(ids(trained(algorithm=algorithm), "甲乙丙丁")) > 4


def test_text_without_a_space_still_gives_spaces_back(trained):
    assert back(trained(["天地玄黄宇宙洪荒"], vocab_size=270), "天 地") == "天 地"


@pytest.mark.parametrize("algorithm", ALL)
@pytest.mark.parametrize(
    "options", [{}, {"words": ["丁", "ab"], "alphabet": "龘", "reserve": 5}], ids=["", "more"]
)
def test_a_wrong_size_names_one_that_works(trained, algorithm, options):
    draw = random.Random(1)
    alphabet = [chr(0x4E00 + offset) for offset in range(500)]
    corpus = ["".join(alphabet), *("".join(draw.choices(alphabet[:20], k=9)) + " ab abc" for _ in range(50))]
    for size, step in [(100, -1), (50_000, 1)][: 1 if algorithm == "char" else 2]:
        with pytest.raises(TokextError, match=f"`vocab_size={size}` is") as error:
            trained(corpus, algorithm=algorithm, vocab_size=size, **options)
        advised = int(re.search(r"Pass `vocab_size=(\d+)", str(error.value))[1])
        assert len(trained(corpus, algorithm=algorithm, vocab_size=advised, **options)) == advised
        bound = int(bare[1]) if (bare := re.search(r"from (\d+)", str(error.value))) else advised
        assert len(trained(corpus, algorithm=algorithm, vocab_size=bound, **options)) == bound
        with pytest.raises(TokextError, match="Pass `vocab_size="):
            trained(corpus, algorithm=algorithm, vocab_size=bound + step, **options)


@pytest.mark.parametrize("algorithm", [*LOSSLESS, "char"])
def test_the_same_inputs_give_the_same_bytes(sample, tmp_path, algorithm):
    def files(name):
        folder = train(sample, tmp_path / name, vocab_size=1300, algorithm=algorithm, sample_mb=0.015, seed=4)
        return {path.name: path.read_bytes() for path in folder.path.iterdir()}

    first = files("a")
    assert first == files("b")
    record = json.loads(first["hf_tokext.json"])
    assert record["settings"] == {"algorithm": algorithm, "vocab_size": 1300, "sample_mb": 0.015, "seed": 4}
    assert record["corpus"]["documents"] == len(sample) and 0.8 < record["corpus"]["sampled"] < 0.9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vocab_size": None}, "Pass `vocab_size`, or a `language`"),
        ({"vocab_size": 10**9}, "from 1 to 1,000,000"),
        ({"algorithm": "morph"}, "choose bpe"),
        ({"min_frequency": 2}, "bpe has no `min_frequency`"),
        ({"character_coverage": 0.9}, "from 0.98 to 1"),
        ({"preset": "glm", "algorithm": "byte-bpe"}, "needs SentencePiece"),
        ({"preset": "glm", "special_tokens": ["eos=<e>"]}, "fixes the roles"),
        ({"preset": "glm", "special_tokens": ["<n>"]}, "stands for whitespace"),
        ({"special_tokens": ["eos="]}, "two or more characters"),
        ({"special_tokens": "<a>"}, "each a string"),
        ({"words": ["a</s>"]}, "holds the control token </s>"),
        ({"words": ["term\t12"]}, "holds a tab"),
        ({"words": ["x" * 101]}, "over 100 characters"),
        ({"words": ["é"], "algorithm": "byte-bpe"}, "spells other bytes"),
        ({"words": ["a", "b"]}, "nothing but special tokens and `words`"),
    ],
    ids=str,
)
def test_bad_settings_write_nothing(tmp_path, options, message):
    with pytest.raises(TokextError, match=message):
        train(["a b</s>"], tmp_path / "out", **{"vocab_size": 300} | options)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("algorithm", [*LOSSLESS, "wordpiece", "word"])
def test_ids_that_the_evidence_cannot_fill_are_spare(trained, algorithm):
    tokenizer = trained(algorithm=algorithm, vocab_size=2600, evidence=True, reserve=2, words=["Zorkmid"])
    filled = int(re.search(r"Pass --vocab-size (\d+)", " ".join(trained.result.notes))[1])
    spare = [token for token in tokenizer.all_special_tokens if token.startswith("<|reserved_")]
    assert len(tokenizer) == 2600 and len(spare) == 2600 - filled + 2 and len(ids(tokenizer, "Zorkmid")) == 1


def test_weights_still_count_though_repeats_do_not(trained, sample):
    chinese, english = ([text for text in sample if text.isascii() == kind] for kind in (False, True))
    lengths = [
        len(
            ids(trained(Corpus(chinese, english, weights=weights), vocab_size=700, evidence=True), english[0])
        )
        for weights in ([1, 4], [4, 1])
    ]
    assert lengths[0] < lengths[1]


def test_a_failure_of_the_unigram_trainer_is_not_taken_for_too_many_characters(tmp_path, monkeypatch):
    trainer = sentencepiece_models.SentencePieceTrainer
    real = trainer.train

    def failing(**options):
        if options["max_sentencepiece_length"] > 1:
            raise RuntimeError("out of memory")
        real(**options)

    monkeypatch.setattr(trainer, "train", failing)
    # The rare characters outnumber the size, but are not covered.
    corpus = ["the old river runs on " * 2000, "".join(map(chr, range(0x4E00, 0x4E00 + 600)))]
    with pytest.raises(TokextError, match="could not learn from this corpus: out of memory"):
        train(corpus, tmp_path, algorithm="unigram", vocab_size=500, character_coverage=0.98, evidence=False)
