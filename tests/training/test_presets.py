"""Each preset changes the result in the way that its description says, on text written for the purpose."""

import json

import pytest

from hf_tokext import TokextError
from hf_tokext.training.settings import resolve

FAMILY = "👨\u200d👩\u200d👧"


def pieces(tokenizer, text):
    return [tokenizer.decode([index]) for index in tokenizer(text, add_special_tokens=False)["input_ids"]]


@pytest.mark.parametrize(
    ("options", "text", "piece"),
    [
        ({"language": "en"}, "they don't say", " don't"),
        ({"language": "en"}, "on 21st May", " 21st"),
        ({"language": "zh"}, "GPU，但是GPU", "，但是"),
        ({"language": "zh"}, "于2008年建", "2008年"),
        ({"language": "ja"}, "ABCである。DEF", "である。"),
        ({"language": "ar"}, "ذهب في البيتِ اليوم", " في البيتِ"),
        ({"language": "hi"}, "यह किताब में है", " किताब में"),
        ({"language": "th"}, "ปี พ.ศ. นี้", " พ.ศ."),
        ({"language": "tr"}, "bugün İstanbul'da kar", " İstanbul'da"),
        ({"domain": "medical"}, "the 5-hydroxytryptamine level", " 5-hydroxytryptamine"),
        ({"domain": "medical"}, "an esophagogastroduodenoscopy was", " esophagogastroduodenoscopy"),
        ({"domain": "legal"}, "under Article 5(1) only", " Article 5(1)"),
        ({"domain": "legal"}, "1 without prejudice to 2", " without prejudice to"),
        ({"domain": "legal"}, "A第12条B", "第12条"),
        ({"domain": "code"}, "if max_len2 >= 1:\n        return", ":\n        "),
        ({"domain": "code"}, "if max_len2 >= 1:\n\t\treturn", " max_len2"),
        ({"domain": "social"}, "so #ThrowbackThursday2 now", " #ThrowbackThursday2"),
    ],
    ids=lambda value: str(value),
)
def test_a_preset_learns_a_piece_that_the_default_cannot(trained, sample, options, text, piece):
    corpus = sample + [text] * 60
    assert piece in pieces(trained(corpus, **options), text)
    assert piece not in pieces(trained(corpus), text)


@pytest.mark.parametrize("algorithm", ["bpe", "unigram", "byte-bpe"])
def test_rules_work_for_every_lossless_algorithm(trained, sample, algorithm):
    corpus = sample + [f"{name}:\n\t\t{name}" for name in "abcdef" * 10]
    assert ":\n\t\t" in pieces(trained(corpus, domain="code", algorithm=algorithm), "x:\n\t\ty")


@pytest.mark.parametrize("algorithm", ["bpe", "unigram", "byte-bpe"])
def test_social_keeps_even_a_rare_emoji_sequence_whole(trained, sample, algorithm):
    sequences = [FAMILY, "👍🏽", "🇹🇷", "1\ufe0f\u20e3"]
    corpus = sample + [f"{word}{emoji}" for emoji in sequences for word in ("yes", "好")]
    # Unigram learns whatever occurs twice, as long as it fits in a piece.
    options = {"algorithm": algorithm, "max_piece_length": 2 if algorithm == "unigram" else None}
    social, plain = (trained(corpus, domain=name, **options) for name in ("social", None))
    assert pieces(social, "".join(sequences)) == sequences
    assert len(pieces(plain, "".join(sequences))) > len(sequences)


def test_classical_keeps_rare_characters_and_short_pieces(trained, sample):
    corpus = [*sample, "龘", *["学而时习之不亦说乎"] * 60]
    classical, plain = trained(corpus, domain="classical"), trained(corpus)
    assert (len(pieces(classical, "龘")), len(pieces(plain, "龘"))) == (1, 3)
    assert [max(map(len, pieces(each, corpus[-1]))) for each in (classical, plain)] == [4, 9]


def test_code_reads_whole_files(trained, sample, tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/a.py").write_text("\n".join(sample) + "if x:\n    y\n" * 60)
    assert ":\n    " in pieces(trained(tmp_path / "src", domain="code"), "if x:\n    y")


def test_default_sizes():
    sizes = {name: resolve(name, None, None, {}).vocab_size for name in ("en", "ZH", "ja", "ar", "tr")}
    assert sizes == {"en": 30_000, "ZH": 28_000, "ja": 40_000, "ar": 32_000, "tr": 45_000}
    assert resolve("zh", "code", None, {}).vocab_size == 50_000


def test_a_flag_beats_a_users_file_which_beats_a_shipped_preset(tmp_path):
    mine = tmp_path / "mine.json"
    mine.write_text(json.dumps({"vocab_size": 9, "split_digits": True, "rules": ["x+"]}), "utf-8-sig")
    settings = resolve("tr", None, mine, {})
    assert (settings.vocab_size, settings.split_digits, settings.max_piece_length) == (9, True, 24)
    assert settings.rules == ("x+", *resolve("tr", None, None, {}).rules)
    settings = resolve("tr", None, mine, {"vocab_size": 7, "split_digits": False})
    assert (settings.vocab_size, settings.split_digits) == (7, False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"vocab-size": 9}', "no setting 'vocab-size'.*vocab_size"),
        ('{"vocab_size": "9"}', "must be a whole number"),
        ('{"reserve": true}', "must be a whole number"),
        ('{"documents": "page"}', "must be line, paragraph or file"),
        ('{"rules": {"a": 1}}', "must be a list whose items are each a string"),
        ('{"rules": ["("]}', "no regular expression"),
        ('{"rules": ["(a)b"]}', "group only with"),
        ('{"keep": ["a*"]}', "must match some text"),
        ('{"format": 2}', "not format 1"),
        ("vocab_size: 9", "not valid JSON"),
    ],
)
def test_a_bad_preset_file(tmp_path, text, message):
    (tmp_path / "mine.json").write_text(text)
    with pytest.raises(TokextError, match=f"mine.json: .*{message}"):
        resolve(None, None, tmp_path / "mine.json", {})


def test_an_unknown_preset_lists_the_known():
    with pytest.raises(TokextError, match=r'`language="fr"`: .*ar, en, hi, ja, th, tr, zh'):
        resolve("fr", None, None, {})


@pytest.mark.parametrize("with_preset", [False, True])
@pytest.mark.parametrize(
    ("language", "text", "word"), [("hi", "यह किताब नई है", "किताब"), ("th", "เขา อยู่ ที่นี่ แล้ว", "ที่นี่")]
)
def test_byte_bpe_keeps_combining_marks_inside_words(trained, sample, language, text, word, with_preset):
    tokenizer = trained(
        sample + [text] * 60, algorithm="byte-bpe", language=language if with_preset else None
    )
    assert f" {word}" in pieces(tokenizer, text)
