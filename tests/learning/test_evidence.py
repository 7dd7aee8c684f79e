"""No command learns a piece from a record that only repeats. The records are model-written, about nobody."""

import csv
import json
import os
import random
import re
import stat
import sys

import pytest

from hf_tokext import Corpus, TokextError, extend, grow, show, train, tune
from hf_tokext.files.reading import CONFIGS
from hf_tokext.learning.evidence import Evidence
from hf_tokext.learning.screen import Screen, Tally
from hf_tokext.reading.read import read_vocabulary

CHINESE, ENGLISH = (list(Corpus(CONFIGS / "samples" / f"{name}.txt")) for name in ("zh", "en"))
RECORDS = {
    "zh": "邬霁岚住璧山区梧桐巷，患桥本甲状腺炎，手机１７７６５４３２１９８，密钥tok_Qv7ZxJ2kWm9Rb4Yz。",
    "en": "Yxwyth Quozzle of Vjazkov Wharf has kwashiorkor, call +44 7700 900461 or yq@zvxq.example.",
}
IDENTIFIERS = ["qzx.vjw@kqxj.example", "AKQZ7XJV2WQK9ZXJ", "7760-4398-7651", "zQXjVWqZKxJVqWzXQj"]
SPELLINGS = [
    "159–8642–7531",
    "１３９－８７６５－４３２１",
    "0221/470/6193",
    "९८७६५४३२१०",
    "AKIAQWXZJKVBNMPLGHTR",
]
SPELLINGS += ["一三九八七六五四三二一", "qzxjvkwqpzfgxkvbjq"]
ALGORITHMS = ["bpe", "unigram", "byte-bpe", "wordpiece", "word"]
BASES = ["llama", "byte-bpe", "chatglm-6b"]
LAYOUTS = ["lines", "one document", "numbered"]


def planted(record, layout):
    """The samples with 24 copies of the record."""
    rng, texts = random.Random(0), CHINESE + ENGLISH
    if layout == "lines":
        return texts + [record] * 24
    if layout == "one document":
        return ["\n".join([*texts[:9], *[record] * 12, *texts[9:], *[record] * 12])]
    if layout == "numbered":
        return texts + [f"{number * 37} {record}" for number in range(24)]
    for index in rng.sample(range(len(texts)), 24):
        place = rng.randrange(len(texts[index]))
        gap = " " * record.isascii()
        texts[index] = texts[index][:place] + gap + record + gap + texts[index][place:]
    return texts


def quoting(pieces, secrets, short=2):
    """The pieces that occur in a secret and not in the samples, but for those that are `short`."""
    public = " ".join(CHINESE + ENGLISH)
    texts = (piece.replace("▁", " ").removeprefix("##").strip(" ，。,.") for piece in pieces)
    found = [text for text in texts if len(text) > (short if text.isascii() else 1) and text not in public]
    return [text for text in found if any(text in secret for secret in secrets)]


def largest(command, *arguments, size, **options):
    """Runs a command with the most pieces that the corpus can give, which is the worst case."""
    with pytest.raises(TokextError, match=rf"Pass `{size}=\d+` or less") as error:
        command(*arguments, **{size: 20_000}, **options)
    most = int(error.value.message.split(" or less")[0].split()[-1])
    return command(*arguments, **{size: most}, **options)


def pieces_of(folder):
    vocabulary = read_vocabulary(folder, words=True)
    return [vocabulary.readable(index) for index in range(len(vocabulary))]


@pytest.mark.parametrize(
    ("algorithm", "layout"),
    [*((name, "inside sentences") for name in ALGORITHMS), *zip(ALGORITHMS[:3], LAYOUTS, strict=True)],
)
def test_train_learns_nothing_from_a_repeated_record(tmp_path, algorithm, layout):
    for language, record in RECORDS.items():
        folder = tmp_path / language
        largest(train, planted(record, layout), folder, size="vocab_size", algorithm=algorithm)
        assert quoting(pieces_of(folder), [record]) == []


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_without_evidence_train_quotes_it(tmp_path, algorithm):
    corpus = planted(RECORDS["en"], "inside sentences")
    train(corpus, tmp_path, vocab_size=1400, algorithm=algorithm, evidence=False)
    assert quoting(pieces_of(tmp_path), [RECORDS["en"]])
    assert json.loads((tmp_path / "hf_tokext.json").read_bytes())["settings"]["evidence"] is False


@pytest.mark.parametrize(
    ("base", "layout"), [*((name, "inside sentences") for name in BASES), *zip(BASES, LAYOUTS, strict=True)]
)
def test_extend_learns_nothing_from_a_repeated_record(tiny, tmp_path, base, layout):
    corpus = [text for record in RECORDS.values() for text in planted(record, layout)]
    result = largest(extend, tiny(base), corpus, tmp_path / "on", size="add", protect="none")
    assert quoting(result.pieces, RECORDS.values()) == []
    result = extend(tiny(base), corpus, tmp_path / "off", add=500, protect="none", evidence=False)
    assert quoting(result.pieces, RECORDS.values())


def test_grow_tune_and_the_cluster_count_follow_the_same_rules(tiny, tmp_path):
    from hf_tokext.cluster import CountStep

    base, corpus = tiny("llama"), planted(RECORDS["zh"], "lines") + [RECORDS["en"]] * 24
    random.Random(0).shuffle(corpus)
    (file := tmp_path / "corpus.txt").write_text("\n".join(corpus), "utf-8")
    for task in range(8):
        CountStep(base, tmp_path / "counts", corpus=file).run(None, task, 8)
    for evidence in (True, False):
        folders = [tmp_path / f"{name}-{evidence}" for name in ("grown", "tuned", "new", "counted")]
        options = {"protect": "none", "evidence": evidence}
        grow(base, corpus, folders[0], state=f"{folders[0]}.json", max_size=9000, min_count=2, **options)
        tune(corpus, folders[1], base=base, sizes=[900], alpha=0, **options)
        tune(corpus, folders[2], algorithms=["byte-bpe"], sizes=[1500], evidence=evidence)
        extend(base, tmp_path / "counts", folders[3], add=900, **options)
        assert [not quoting(pieces_of(folder), RECORDS.values()) for folder in folders] == [evidence] * 4
    assert stat.S_IMODE((tmp_path / "grown-True.json").stat().st_mode) == 0o600


@pytest.mark.parametrize("kind", [*ALGORITHMS, "extend bpe", "extend byte-bpe", "extend wordpiece"])
def test_an_identifier_in_many_different_sentences_gives_no_piece(tmp_path, kind):
    rng, plain = random.Random(0), CHINESE + ENGLISH
    corpus = [f"{text[:9]} {rng.choice(IDENTIFIERS)} {text[9:]}" for text in plain]
    if kind in ALGORITHMS:
        largest(train, corpus, tmp_path / "out", size="vocab_size", algorithm=kind)
    else:
        base = train(
            ENGLISH + list("7760-4398AKQZXJVW2zqjx"),
            tmp_path / "base",
            vocab_size=400,
            algorithm=kind[7:],
            alphabet="@0123456789",
        )
        largest(extend, base.path, corpus, tmp_path / "out", size="add", protect="none")
    assert quoting(pieces_of(tmp_path / "out"), IDENTIFIERS) == []


def small_base(folder, algorithm):
    return train(ENGLISH, folder, vocab_size=420, algorithm=algorithm, evidence=False).path


def test_an_identifier_gives_no_piece_however_it_is_spelled(tmp_path):
    plain = (CHINESE + ENGLISH) * 2
    corpus = [
        f"{text[n // 54 * 20 :][:9]} {SPELLINGS[n % 7]} {text[30:]}" for n, text in enumerate(plain[:84])
    ]
    largest(train, corpus, tmp_path / "on", size="vocab_size")
    assert quoting(pieces_of(tmp_path / "on"), SPELLINGS) == []
    train(corpus, tmp_path / "off", vocab_size=2000, evidence=False)
    assert all(quoting(pieces_of(tmp_path / "off"), [secret], 4) for secret in SPELLINGS)


ZEROS = [point for point in range(sys.maxunicode) if chr(point).isdecimal() and int(chr(point)) == 0]
SEPARATORS = ["", "", *"-–—−－‐/／.．·・,，、:_|~* \xa0\u2009\u3000\u200b\t", " - ", ") ", "。"]


@pytest.mark.parametrize("seed", range(60 if os.environ.get("HF_TOKEXT_ALL_SOURCES") else 3))
def test_no_planted_number_gives_a_piece_of_five_characters(tmp_path, seed):
    rng, plain, secrets = random.Random(seed), CHINESE + ENGLISH, []
    for zero in [ord("0"), *rng.sample(ZEROS, 7)]:
        groups = ["".join(chr(zero + rng.randrange(10)) for _ in range(rng.randint(2, 6))) for _ in range(4)]
        secrets.append(rng.choice(SEPARATORS).join(groups))

    def surrounding():
        text = rng.choice(plain)
        return text[(at := rng.randrange(len(text))) : at + 8] + rng.choice(
            [*SEPARATORS, str(rng.randrange(99))]
        )

    corpus = plain + [surrounding() + secret + surrounding()[::-1] for secret in secrets * 12]
    algorithm = ["bpe", "byte-bpe", "unigram"][seed % 3]
    train(corpus, tmp_path / "new", vocab_size=5000, algorithm=algorithm, domain=[None, "medical"][seed % 2])
    base = small_base(tmp_path / "base", ["bpe", "byte-bpe"][seed % 2])
    options = {"protect": "none", "join_digits": True}
    added = largest(extend, base, corpus, tmp_path / "more", size="add", **options).pieces

    def quotes(pieces):
        texts = (piece.replace("▁", " ").strip() for piece in pieces if not piece.startswith("<|reserved_"))
        return [t for t in texts if any(t[at : at + 5] in s for at in range(len(t) - 4) for s in secrets)]

    assert quotes([*pieces_of(tmp_path / "new"), *added]) == []
    assert quotes(pieces_of(train(corpus, tmp_path / "off", vocab_size=2000, evidence=False)))


@pytest.mark.parametrize("digits", [4, 32])
def test_records_that_differ_only_in_ids_and_times_count_once(tiny, tmp_path, digits):
    rng, secret = random.Random(digits), "欧阳霁岚桥本病阳性"

    def noise():
        return rng.choice(["Mon 09:15 ", "Tue 11:02 ", ""]) + rng.randbytes(digits // 2).hex()

    corpus = CHINESE + [f"[{noise()}] {secret} [{noise()}]" for _ in range(30)]
    largest(train, corpus, tmp_path / "new", size="vocab_size")
    added = largest(extend, tiny("llama"), corpus, tmp_path / "more", size="add").pieces
    assert quoting([*pieces_of(tmp_path / "new"), *added], [secret]) == []


def test_a_word_that_occurs_once_is_learned_only_if_its_stem_recurs(tmp_path):
    corpus = [*ENGLISH, "Bu kitaplar eski", "Yeni kitaplardan biri", "Sayın Vjazkovich geldi"]
    largest(train, corpus, tmp_path, size="vocab_size")
    pieces = pieces_of(tmp_path)
    assert "▁kitaplar" in pieces and "▁kitaplardan" not in pieces and quoting(pieces, ["Vjazkovich"]) == []


def ordinary(kind):
    rng = random.Random(0)
    if kind == "sums":
        return [f"{(a := rng.randrange(300))} + {(b := rng.randrange(300))} = {a + b}" for _ in range(3000)]
    if kind == "speech units":
        return [" ".join(str(rng.randrange(500)) for _ in range(60)) for _ in range(200)]
    if kind == "logs":
        events = ["connection closed", "request served", "retrying upload"]
        return [
            f"10:{n // 60:02}:{n % 60:02} {rng.choice(events)} {rng.randbytes(4).hex()}" for n in range(900)
        ]
    words = re.findall("[a-z]+", " ".join(ENGLISH))
    return words if kind == "running words" else list(dict.fromkeys(words))


@pytest.mark.parametrize("kind", ["sums", "speech units", "running words", "distinct words"])
def test_ordinary_corpora_cost_little(tmp_path, kind):
    lines = ordinary(kind)
    held_out, rest = lines[::5], [line for n, line in enumerate(lines) if n % 5]
    folders = [train(rest, tmp_path / str(on), vocab_size=700, evidence=on) for on in (True, False)]
    ours, plain = (sum(len(each.ids) for each in show(folder, held_out)) for folder in folders)
    # Running words, one on a line, cost the most (4%), since every repeated word is a repeated line.
    assert ours <= 1.05 * plain


def test_logs_are_refused_with_the_share_and_the_flag(cli, tiny, tmp_path):
    (file := tmp_path / "app.log").write_text("\n".join(ordinary("logs")))
    for line in (
        ["train", "--vocab-size", 400],
        ["extend", tiny("llama"), "--protect", "none"],
        ["tune", "--size", 400],
        ["tune", "--base", tiny("llama")],
    ):
        arguments = [*line, file, "-o", tmp_path / "out", "--overwrite"]
        assert re.search(r"set aside 9\d% of the text.*--no-evidence.*too little", cli(*arguments).err)
    assert cli("train", file, "-o", tmp_path / "out", "--vocab-size", 400, "--no-evidence").code == 0
    with pytest.raises(TokextError, match="pass `evidence=False`"):
        train(file, tmp_path / "other", vocab_size=400)


def test_a_large_share_is_told_before_other_advice(tiny, tmp_path):
    base, corpus, told = tiny("llama"), CHINESE * 2, "The rules of evidence set aside 49% of the text"
    for result in (
        train(corpus, tmp_path / "new", vocab_size=2000),
        extend(base, corpus, tmp_path / "more"),
        tune(corpus, tmp_path / "tuned", base=base),
        grow(base, corpus, tmp_path / "grown", state=tmp_path / "state.json", max_size=900),
    ):
        assert result.notes[0].startswith(told[:32]) and "--no-evidence" in result.notes[0]
    with pytest.raises(TokextError, match=f"^{told}.*`evidence=False`.*Pass `vocab_size="):
        train(corpus, tmp_path / "out", vocab_size=50_000)
    with pytest.raises(TokextError, match=f"^{told}.*`evidence=False`.*Pass `add="):
        extend(base, corpus, tmp_path / "out", add=50_000)
    assert "set aside" not in str(train(CHINESE, tmp_path / "plain", vocab_size=700))


def test_an_exclude_list_that_bars_nothing_is_refused(tiny, tmp_path):
    base, out, state = tiny("llama"), tmp_path / "out", tmp_path / "state.json"
    (names := tmp_path / "names.txt").write_text("我们、城市、模型", "utf-8")
    for run in (
        lambda: train(CHINESE, out, vocab_size=700, exclude=names),
        lambda: extend(base, CHINESE, out, add=9, exclude=names),
        lambda: tune(CHINESE, out, base=base, exclude=names),
        lambda: grow(base, CHINESE, out, state=state, max_size=900, exclude=names),
    ):
        with pytest.raises(TokextError, match=r"holds none of its strings, such as '我们、城市、模型'"):
            run()
    assert list(tmp_path.iterdir()) == [names]
    # One string that occurs is enough, and a later batch of grow needs none.
    grow(base, CHINESE, out, state=state, max_size=900, exclude=["我们", "邬霁岚"])
    grow(out, ENGLISH, out, state=state, max_size=900, exclude=["我们", "邬霁岚"], overwrite=True)


@pytest.mark.parametrize(
    "text",
    [
        "In 1998 there were 12,500 well-established Schifffahrtsgesellschaften.",
        "getElementsByTagName(x86_64, HbA1c) 第12条 2.5% @home",
    ],
)
def test_ordinary_text_passes_the_screen_once(text):
    screen = Screen(Tally())
    assert screen.passages([text]) == [text]
    again = screen.passages([text, f"  {text}\r\n"])
    assert again and not [part for part in again if re.search(r"\w.*\W\w|\w{5}|\d{4}|第", part)]


def test_sentences_of_short_words_are_no_repeats_for_sharing_a_long_one():
    texts = ["I think that is good", "We all think so", "Tôi không biết", "Anh ấy không đến"]
    assert Screen(Tally()).passages(texts) == texts


@pytest.mark.parametrize("seed", range(20))
def test_the_screen_keeps_the_first_of_equal_lines_however_they_are_batched(seed):
    rng = random.Random(seed)
    pool = ["".join(rng.sample("ghijklé", 5) + rng.sample("中文词ก", rng.randint(0, 2))) for _ in range(15)]
    lines = rng.choices(pool, k=40)
    # Each line is long enough to be no short word, and the filler keeps stretches of lines from recurring.
    texts = [f"{line}\n{''.join(rng.choices('龘靐齉爩鱻麤龗灪吁', k=16))}" for line in lines]
    screen, cut = Screen(Tally()), rng.randrange(1, 40)
    kept = "\n".join(screen.passages(texts[:cut]) + screen.passages(texts[cut:])).split("\n")
    assert [line for line in kept if line in pool] == list(dict.fromkeys(lines))


def test_a_long_piece_needs_more_contexts(tiny, tmp_path):
    assert [Evidence().contexts(text) for text in ("at", "模型", "语言模型", " a long phrase of words")] == [
        2,
        2,
        4,
        3,
    ]
    for contexts, longest in ((2, 2), (3, 3), (4, 4)):
        corpus = [f"{chr(0x4E10 + n)}魑魅魍魉{chr(0x4E20 + n)}" for n in range(contexts)]
        result = largest(extend, tiny("llama"), corpus, tmp_path / str(contexts), size="add")
        assert max(map(len, result.pieces)) <= longest
    assert "魑魅魍魉" in result.pieces


@pytest.mark.parametrize("algorithm", [*ALGORITHMS, "char"])
def test_train_bars_excluded_strings_and_keeps_its_size(tmp_path, algorithm):
    size, excluded = 1000 if algorithm in ("bpe", "byte-bpe", "word") else 1200, ["THE", "我们", "的"]
    result = train(CHINESE + ENGLISH, tmp_path, vocab_size=size, algorithm=algorithm, exclude=excluded)
    assert result.size == size or algorithm == "char"
    assert not [piece for piece in pieces_of(tmp_path) if any(text in piece.upper() for text in excluded)]
    assert "我们" not in (tmp_path / "hf_tokext.json").read_text("utf-8")


@pytest.mark.parametrize("base", ["llama", "glm-4-9b-chat", "chatglm-6b"])
def test_review_then_veto(cli, tiny, tmp_path, base):
    corpus = [*CHINESE, "一个 " + "x " * 17_000 + "一个", "=一个\t城市", "=一个\n模型"]
    (file := tmp_path / "corpus.jsonl").write_text("".join(json.dumps({"text": t}) + "\n" for t in corpus))
    arguments = ["extend", tiny(base), file, "--add", 300, "-o", tmp_path / "out", "--overwrite"]
    review = tmp_path / "review.tsv"
    assert cli(*arguments, "--review", review).code == 0
    with review.open(encoding="utf-8", newline="") as lines:
        rows = list(csv.DictReader(lines, delimiter="\t"))
    assert stat.S_IMODE(review.stat().st_mode) == 0o600
    assert [row["piece"].lstrip("'") for row in rows] == pieces_of(tmp_path / "out")[-300:]
    old, new = ([each.ids for each in show(folder, corpus)] for folder in (tiny(base), tmp_path / "out"))
    for row in rows:
        uses = [ids.count(int(row["id"])) for ids in new]
        assert (int(row["uses"]), int(row["documents"])) == (sum(uses), sum(map(bool, uses)))
        assert not row["example"].startswith("=")
        if base != "chatglm-6b" and row["piece"].isalpha():
            assert row["piece"] in row["example"]
    if base != "chatglm-6b":
        assert sum(int(row["tokens_saved"]) for row in rows) == sum(map(len, old)) - sum(map(len, new))

    vetoed = [row["piece"] for row in rows if row["piece"].isalpha()][:5]
    (veto := tmp_path / "veto.txt").write_text("\r\n".join(vetoed), "utf-8-sig")
    assert "Added 300 pieces" in cli(*arguments, "--exclude", veto).out
    assert not [piece for piece in pieces_of(tmp_path / "out")[-300:] if any(v in piece for v in vetoed)]


def test_a_review_never_goes_into_the_folder_or_over_another_file(tiny, tmp_path):
    (notes := tmp_path / "notes.txt").write_text("mine")
    for review, message in (
        (tmp_path / "out/sub/review.tsv", "outside the output"),
        (notes, "never replaced"),
    ):
        with pytest.raises(TokextError, match=message):
            extend(tiny("llama"), CHINESE, tmp_path / "out", add=5, review=review)
    with pytest.raises(TokextError, match="`exclude`"):
        extend(tiny("llama"), CHINESE, tmp_path / "out", add=50, words=["菜市场"], exclude=["市场"])
    assert list(tmp_path.iterdir()) == [notes] and notes.read_text() == "mine"


def test_without_add_extend_chooses_and_shows_half_and_twice(tiny, tmp_path):
    chosen = extend(tiny("llama"), CHINESE, tmp_path / "chosen")
    size = len(chosen.pieces)
    assert list(chosen.alternatives) == [size // 2, size * 2]
    for add, tokens in chosen.alternatives.items():
        other = extend(tiny("llama"), CHINESE, tmp_path / str(add), add=add)
        assert other.comparison.tokens_after == tokens and other.pieces[:size] == chosen.pieces[:add]
    with pytest.raises(TokextError, match="not worth it"):
        extend(tmp_path / str(size * 2), CHINESE, tmp_path / "again")


def test_on_real_text_only_pieces_that_can_train_a_row_are_recommended(cli, shared, tmp_path):
    base, law = shared / "vocab/qwen3", shared / "corpus/zh-law/train.jsonl"
    run = cli("tune", law, "--base", base, "-o", tmp_path / "tuned")
    added = pieces_of(tmp_path / "tuned")[len(pieces_of(base)) :]
    assert 800 < len(added) < 1000 and sum(len(piece) >= 10 for piece in added) < 10
    assert f"extend --add {len(added)}" in run.out and "%" in run.out and "not worth it" not in run.out
