from xml.etree import ElementTree

import pytest

from hf_tokext import Corpus, TokextError, check, train, tune, vocab
from hf_tokext.files.reading import CONFIGS
from hf_tokext.reading.read import read_vocabulary
from hf_tokext.tuning.search import _first_pieces, derived_weights, rule_of_thumb

SAMPLES = [CONFIGS / "samples" / name for name in ("zh.txt", "en.txt")]
SIZES = [400, 700, 1000, 1400]


def test_weights_follow_the_models_shape():
    assert [rule_of_thumb(size) for size in (768, 3072)] == [30_000, 60_000]
    # GPT-2: 12 layers of 12 squares, and a head of 50,000 rows.
    assert derived_weights("transformer", 768, 50_000, 100) == pytest.approx(
        (100 / (144 * 768 + 50_000), 1, 1000)
    )
    assert derived_weights("rnn", 768, 50_000, 100).alpha == pytest.approx(100 / (16 * 768 + 50_000))


@pytest.mark.parametrize("algorithm", ["bpe", "byte-bpe"])
def test_a_prefix_is_what_a_training_run_gives(tmp_path, algorithm):
    texts = [*Corpus(*SAMPLES), "yes 👍🏽", "好👍🏽"]
    options = {"algorithm": algorithm, "domain": "social"}
    large, small = (
        read_vocabulary(train(texts, tmp_path / str(size), vocab_size=size, **options).path)
        for size in (1400, 900)
    )
    cut = _first_pieces(large, 900)
    assert (cut.entries, cut.added, cut.model.merges) == (small.entries, small.added, small.model.merges)
    assert "👍🏽" in cut.ids and _first_pieces(large, 250) is None


def test_the_cheapest_candidate_is_written_with_its_curve(tmp_path):
    result = tune(SAMPLES, tmp_path, sizes=SIZES, alpha=0.02, beta=2, gamma=1e4, architecture="rnn")
    assert {"bpe", "byte-bpe", "char"} <= {each.algorithm for each in result.candidates}
    for each in result.candidates:
        assert each.cost == pytest.approx(0.02 * each.size + 2 * each.mean_length + 1e4 * each.unk_rate)
        assert each.cost >= result.best.cost and (each.unk_rate > 0) == (each.algorithm == "char")
    assert len(vocab(tmp_path)) == result.best.size and check(tmp_path).ok
    assert "chosen" in ElementTree.parse(tmp_path / "tuning.svg").getroot().itertext()


def test_dearer_rows_choose_a_smaller_size(tmp_path):
    best = [
        tune(SAMPLES, tmp_path, sizes=SIZES, algorithms=["bpe"], alpha=alpha, overwrite=True).best.size
        for alpha in (0, 100)
    ]
    assert best == [1400, 400]


def test_unigram_is_followed_downhill(tmp_path):
    result = tune(
        SAMPLES[1], tmp_path, sizes=[350, 400, 500, 600, 700], algorithms=["unigram"], alpha=0, evidence=False
    )
    assert [each.size for each in result.candidates] == [400, 500, 600, 700]


def test_cnn_tries_short_pieces_and_a_small_corpus_caps_the_sizes(cli, tmp_path):
    run = cli(
        "tune",
        *SAMPLES,
        "-o",
        tmp_path,
        "--architecture",
        "cnn",
        "--hidden-size",
        3072,
        "--algorithm",
        "ngram",
    )
    assert run.code == 0 and "60,000" in run.out and "fills at most" in run.out
    assert max(len(entry.piece) for entry in vocab(tmp_path) if entry.type == "normal") == 3


def test_with_a_base_it_chooses_the_addition(tiny, tmp_path):
    base = vocab(tiny("llama"))
    result = tune(SAMPLES[0], tmp_path, base=tiny("llama"), sizes=[50, 200], alpha=0)
    assert [each.size - len(base) for each in result.candidates] == [0, 50, 200]
    assert result.added == 200 and vocab(tmp_path)[: len(base)] == base


@pytest.mark.parametrize(
    ("corpus", "options", "message"),
    [
        (["a"], {}, "too short"),
        (SAMPLES, {"sizes": [10]}, "No size suits"),
        (SAMPLES, {"alpha": -1}, "0 or more"),
        (SAMPLES, {"algorithms": ["x"]}, "no algorithm"),
        (SAMPLES, {"protect": "none"}, "Pass `base`"),
    ],
)
def test_refusals(tmp_path, corpus, options, message):
    with pytest.raises(TokextError, match=message):
        tune(corpus, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
