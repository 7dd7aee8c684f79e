import pytest
from sentencepiece.sentencepiece_model_pb2 import ModelProto
from tokenizers import Tokenizer

from hf_tokext import TokextError, edit, extend, merge, train
from hf_tokext.reading.read import read_vocabulary
from tests.support.edits import assert_extends, ids
from tests.support.tiny import sentencepiece_model

PIECES = ["越来越", "俱乐部", "蜘蛛", "蜘", "，我们", "12", "zebra", "▁güneş"]


@pytest.fixture
def donor(tmp_path):
    """donor(pieces) is a Unigram model, whose pieces need not be made of others."""

    def write(pieces=PIECES):
        proto = ModelProto.FromString(sentencepiece_model(vocab_size=200))
        del proto.pieces[3:]
        for index, text in enumerate(["你", *pieces]):
            proto.pieces.add(piece=text, score=-1 - index)
        (tmp_path / "donor.model").write_bytes(proto.SerializeToString())
        return tmp_path / "donor.model"

    return write


@pytest.mark.parametrize("name", ["llama", "chatglm3-6b", "chatglm-6b", "chatglm-6b-early"])
def test_a_merge_keeps_the_promises_and_can_be_extended(tiny, donor, mixed, english, tmp_path, name):
    merged, again = tmp_path / "merged", tmp_path / "again"
    result = merge(tiny(name), donor(), merged)
    assert_extends(tiny(name), merged, protected=english, texts=mixed(9))
    assert set(result.pieces) - set(result.bridges) == set(PIECES) - {"12", "zebra"}
    assert ["12", "zebra"] in result.skipped.values()
    assert bool(result.bridges) != name.startswith("chatglm-6b")
    extend(merged, mixed(1), again, add=30)
    assert_extends(merged, again, protected=english, texts=mixed(9))


def test_new_scores_are_distinct_and_rank_after_the_base(tiny, donor, tmp_path):
    result = merge(tiny("llama"), donor(), tmp_path / "out")
    scores = [piece.score for piece in read_vocabulary(tmp_path / "out").pieces]
    new = scores[result.first_id :]
    assert new == sorted(set(new), reverse=True)
    assert new[0] < min(scores[: result.first_id])
    assert not result.folder.needs_trust


def test_protection_can_be_lifted_or_moved(tiny, donor, tmp_path):
    assert {"12", "zebra"} <= set(merge(tiny("llama"), donor(), tmp_path / "none", protect="none").pieces)
    result = merge(tiny("llama"), donor(), tmp_path / "file", protect=["俱 12"])
    assert "zebra" in result.pieces
    assert {"12", "俱乐部", "乐", "部"}.isdisjoint(result.pieces)
    assert ids(tmp_path / "file", ["俱 12"]) == ids(tiny("llama"), ["俱 12"])


def test_classic_appends_at_score_zero_after_the_control_tokens(tiny, donor, tmp_path):
    merge(tiny("chatglm2-6b"), donor(), tmp_path / "out", classic=True)
    old, new = read_vocabulary(tiny("chatglm2-6b")), read_vocabulary(tmp_path / "out")
    assert [piece[:2] for piece in new.pieces[len(old) :]] == [(text, 0) for text in PIECES]
    assert new.added == old.added


@pytest.mark.parametrize(
    ("name", "pieces", "options", "message"),
    [
        ("llama", [], {}, "adds nothing"),
        ("llama", [], {"classic": True}, "adds nothing"),
        ("llama", ["zebra"], {}, 'adds nothing.*`protect="none"`'),
        ("chatglm2-6b", ["龘", "[gMASK]"], {}, r"\[gMASK\] collides"),
        ("chatglm2-6b", ["龘", "[gMASK]"], {"classic": True}, r"\[gMASK\] collides"),
        ("byte-bpe", ["龘"], {}, "one kind"),
        ("llama", ["龘"], {"classic": True, "protect": "ascii"}, "protects nothing"),
    ],
)
def test_bad_input_writes_nothing(tiny, donor, tmp_path, name, pieces, options, message):
    with pytest.raises(TokextError, match=message):
        merge(tiny(name), donor(pieces), tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_the_command_reports_what_it_added_and_skipped(cli, tiny, donor, tmp_path):
    run = cli("merge", tiny("llama"), donor(), "-o", tmp_path / "out")
    assert run.code == 0
    assert "needed to reach" in run.out
    assert "Skipped 2, as each would change the ids of ASCII text" in run.out


def test_an_error_names_a_loaded_tokenizer_briefly(tiny, tmp_path):
    loaded = Tokenizer.from_file(str(tiny("byte-bpe") / "tokenizer.json"))
    with pytest.raises(TokextError, match=r"^the loaded Tokenizer: it is byte-level BPE"):
        merge(tiny("llama"), loaded, tmp_path)


@pytest.mark.parametrize("name", ["llama", "byte-bpe", "glm-4-9b-chat", "wordpiece"])
def test_two_extensions_of_one_base_are_joined(tiny, mixed, english, tmp_path, name):
    base = (
        train(english, tmp_path / "base", algorithm=name, vocab_size=400, evidence=False).path
        if name == "wordpiece"
        else tiny(name)
    )
    texts = {"a": ["güneş doğuyor şehirde"] * 9, "b": ["солнце над городом"] * 9}
    for side, term in (("a", "metformin"), ("b", "okra")):
        learned = extend(base, texts[side], tmp_path / f"{side}1", add=12, evidence=False).path
        with_term = extend(learned, None, tmp_path / f"{side}2", words=[term]).path
        edit(with_term, tmp_path / side, special_tokens=[f"pad=<|{side}|>"])
    result = merge(tmp_path / "a", tmp_path / "b", tmp_path / "out")
    first, second, union = (read_vocabulary(tmp_path / each) for each in ("a", "b", "out"))
    assert [*union.ids][: len(first)] == [*first.ids] and second.ids.keys() <= union.ids.keys()
    for side, text in (
        ("a", texts["a"][0]),
        ("a", "take metformin"),
        ("b", texts["b"][0]),
        ("b", "cook okra"),
    ):
        assert len(ids(result.path, [text])[0]) <= len(ids(tmp_path / side, [text])[0])
    assert "pad is <|a|> and not <|b|>" in " ".join(result.notes)


def test_a_wider_pattern_comes_with_the_donors_pieces(tiny, tmp_path):
    text = ["солнце над городом"] * 9
    donor = extend(tiny("byte-bpe"), text, tmp_path / "b", add=20, boundaries="phrases", evidence=False).path
    union = merge(tiny("byte-bpe"), donor, tmp_path / "out").path
    assert ids(union, text) == ids(donor, text)
