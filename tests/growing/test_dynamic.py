import random
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import pytest

import hf_tokext
from hf_tokext import TokextError
from hf_tokext.formats.encoder import Encoder
from hf_tokext.formats.exactness import unreachable
from hf_tokext.growing import state
from hf_tokext.growing.dynamic import DynamicVocabulary
from hf_tokext.growing.lookup import edit_distances
from hf_tokext.reading.read import read_vocabulary

KINDS = ["llama", "byte-bpe", "chatglm-6b", "chatglm3-6b", "glm-4-9b-chat"]


@pytest.fixture
def make(tiny):
    def make(room, name="llama", **options):
        return DynamicVocabulary(tiny(name), max_size=len(read_vocabulary(tiny(name))) + room, **options)

    return make


def test_encoding_watches_but_only_an_update_changes_ids(make, tiny, batch):
    vocabulary, texts = make(200), batch(0)
    expected = Encoder(read_vocabulary(tiny("llama"))).encode(texts)
    assert vocabulary.encode(texts) == expected
    assert vocabulary.due()
    assert vocabulary.encode(texts[0]) == expected[0]
    seen = vocabulary.statistics()
    assert seen.total.tokens == sum(map(len, [*expected, expected[0]]))
    assert seen.recent.fallback_rate > 0.8

    update = vocabulary.update()
    assert vocabulary.history == (update,)
    assert list(update.added) == list(range(seen.size, len(vocabulary)))
    assert not vocabulary.due()
    assert vocabulary.update() is None
    after = sum(map(len, vocabulary.encode([*texts, texts[0]])))
    assert update.saving == pytest.approx(1 - after / seen.total.tokens)
    assert vocabulary.statistics().drift == pytest.approx(0)
    vocabulary.watch(batch(1))
    assert vocabulary.statistics().drift > 0.5


def test_the_first_batch_leaves_room_and_the_limit_holds(make, batch):
    vocabulary, sizes = make(40), []
    for topic in range(16):
        vocabulary.watch(batch(topic))
        vocabulary.update()
        sizes.append(vocabulary.statistics().added)
    assert sizes[0] == 10
    assert sizes[-2:] == [40, 40]
    assert not vocabulary.due()


def test_evidence_adds_up_over_batches(make):
    vocabulary, found = make(100, min_count=12, evidence=False), []
    for _ in range(4):
        vocabulary.watch(["鑫淼"] * 4)
        update = vocabulary.update()
        found.append(bool(update) and any("鑫淼" in piece for piece in update.added.values()))
    assert found == [False, False, True, False]


def test_unknown_tokens_are_counted_and_make_an_update_due(tmp_path):
    base = hf_tokext.train(["你好 ab"], tmp_path, vocab_size=50, algorithm="char")
    vocabulary = DynamicVocabulary(tmp_path, max_size=base.size + 1, evidence=False)
    vocabulary.watch(["你鑫"] * 20)
    assert vocabulary.statistics().recent.unknown_rate == 0.5
    assert vocabulary.due()
    assert list(vocabulary.update().added.values()) == ["鑫"]


@pytest.mark.parametrize("name", KINDS)
def test_eviction_reuses_only_ids_of_its_own_that_nothing_is_built_from(name, make, tiny, batch, tmp_path):
    vocabulary, base = make(24, name, evict=True), read_vocabulary(tiny(name))
    texts, evictions = [piece.text for piece in base.entries], 0
    for step in range(20):
        vocabulary.watch(batch(step // 10, step, 40 if step < 10 else 200))
        update = vocabulary.update()
        now = vocabulary._meter.vocabulary
        moved = [index for index, text in enumerate(texts) if now.entries[index].text != text]
        assert moved == list(update.evicted if update else ())
        assert min(moved, default=len(base)) >= len(base)
        assert all(vocabulary.token(index).uses == 0 for index in moved)
        assert unreachable(now) == unreachable(base)
        assert len(now) <= len(base) + 24
        texts, evictions = [piece.text for piece in now.entries], evictions + len(moved)
    assert evictions > 5
    written = read_vocabulary(vocabulary.write(tmp_path).path)
    assert Encoder(written).encode(batch(1)) == vocabulary.encode(batch(1))


def test_the_least_used_piece_goes_and_a_tie_changes_nothing(make):
    vocabulary = make(2, evict=True, evidence=False)
    for texts in (["鑫"] * 50, ["淼"] * 20, ["焱"] * 20):
        vocabulary.watch([f"1{text}1" for text in texts])
        update = vocabulary.update()
    assert update is None
    vocabulary.watch(["1焱1"] * 200)
    update = vocabulary.update()
    assert (list(update.evicted.values()), list(update.added.values())) == (["淼"], ["焱"])


def test_a_tokens_details_and_its_neighbours(make, batch):
    vocabulary = make(400, evidence=False)
    vocabulary.watch(["鑫淼"] * 20)
    vocabulary.update()
    (index,) = vocabulary.encode("鑫淼")
    details = vocabulary.token(" 鑫淼")
    assert (details.id, details.uses, details.update, "".join(details.parts)) == (index, 1, 1, "▁鑫淼")
    assert (vocabulary.token(0).type, vocabulary.token(0).update) == ("unknown", None)
    assert vocabulary.nearest(" 鑫淼焱", count=1) == [("▁鑫淼", 1)]
    for token in ("没有这个", -1, len(vocabulary)):
        with pytest.raises(TokextError, match=r"no token|no id"):
            vocabulary.token(token)


def test_edit_distances_agree_with_the_definition():
    @cache
    def naive(a, b):
        if not a or not b:
            return len(a + b)
        return min(naive(a[1:], b) + 1, naive(a, b[1:]) + 1, naive(a[1:], b[1:]) + (a[0] != b[0]))

    draw = random.Random(0)
    texts = ["".join(draw.choices("ab𠮷", k=draw.randrange(7))) for _ in range(40)]
    for text in texts:
        assert edit_distances(text, texts).tolist() == [naive(text, other) for other in texts]


def test_memory_is_bounded_and_favours_recent_text(monkeypatch):
    monkeypatch.setattr(state, "CAPACITY", 10_000)
    held = state.Memory()
    for number in range(10_000):
        held.add(f"{number:04}")
    numbers = list(map(int, held.texts()))
    assert len(numbers) == 500
    assert numbers == sorted(numbers)
    assert numbers[0] < 8000 < numbers[150]


def test_threads_see_one_vocabulary_for_a_whole_call(make, batch):
    vocabulary, text = make(200, evidence=False), batch(0)[0]

    def work(step):
        return vocabulary.update() if step % 10 == 9 else vocabulary.encode([text] * 50)

    with ThreadPoolExecutor(4) as pool:
        results = [rows for rows in pool.map(work, range(40)) if isinstance(rows, list)]
    assert all(rows == [rows[0]] * 50 for rows in results)
    assert vocabulary.history
    assert vocabulary.statistics().total.characters == 36 * 50 * len(text)


def test_a_save_never_undoes_anothers(make, batch, tmp_path):
    first, second = make(9, state=tmp_path / "state"), make(9, state=tmp_path / "state")
    first.watch(batch(0))
    first.save()
    first.save()
    with pytest.raises(TokextError, match="another run has saved"):
        second.save()
    assert make(9, state=tmp_path / "state").statistics() == first.statistics()


def test_write_advises_its_own_keyword(tiny, tmp_path):
    vocabulary = DynamicVocabulary(tiny("llama"), max_size=900)
    vocabulary.write(tmp_path)
    with pytest.raises(TokextError, match="Pass `overwrite=True`"):
        vocabulary.write(tmp_path)
    vocabulary.write(tmp_path, overwrite=True)
