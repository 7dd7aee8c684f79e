import json

import pytest

from hf_tokext import Corpus, Router, TokextError, route, train
from hf_tokext.evaluation.loading import LoadedTokenizer
from hf_tokext.files.reading import CONFIGS
from tests.support.folders import load_tokenizer

TEXTS = {name: list(Corpus(CONFIGS / "samples" / f"{name}.txt")) for name in ("zh", "en")}
MIX = [*TEXTS["zh"], *TEXTS["en"]]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {
        name: train(texts, tmp_path_factory.mktemp(name), vocab_size=900, evidence=False).path
        for name, texts in TEXTS.items()
    }


def test_each_document_gets_its_tokenizer_without_trying_all(folders, monkeypatch):
    encoded, encode = [], LoadedTokenizer.encode
    monkeypatch.setattr(
        LoadedTokenizer, "encode", lambda self, texts: encoded.extend(texts) or encode(self, texts)
    )
    routed = list(route(folders, MIX * 20))
    assert [each.tokenizer for each in routed] == (["zh"] * len(TEXTS["zh"]) + ["en"] * len(TEXTS["en"])) * 20
    assert routed[0].ids == load_tokenizer(folders["zh"]).encode(MIX[0], add_special_tokens=False)
    assert len(encoded) < 1.5 * len(routed)


def test_feedback_changes_the_choice_and_survives_a_save(folders, tmp_path):
    router = Router([*map(str, folders.values())])
    with pytest.raises(TokextError, match="learned nothing"):
        router.encode("a")
    router.learn(MIX)
    text = "Привет, мир" * 40
    loser = router.encode(text).tokenizer
    (winner,) = set(router.names) - {loser}
    router.feedback(text, loser, 900)
    router.feedback(text, winner, 100)
    router.save(tmp_path / "router.json")
    loaded = Router.load(tmp_path / "router.json")
    assert loaded.encode(text).tokenizer == winner and loaded.encode_batch(["", *MIX]) == router.encode_batch(
        ["", *MIX]
    )
    with pytest.raises(TokextError, match="other tokenizers"):
        Router.load(tmp_path / "router.json", [folders["zh"]])
    (tmp_path / "router.json").write_text('{"router_format": 1, "tokenizers": [{}]}')
    with pytest.raises(TokextError, match="damaged"):
        Router.load(tmp_path / "router.json")


def test_unknown_tokens_do_not_win(folders, tmp_path):
    english = train(TEXTS["en"], tmp_path, vocab_size=500, algorithm="char", evidence=False).path
    assert {each.tokenizer for each in route({"lossy": english, "bytes": folders["en"]}, TEXTS["zh"])} == {
        "bytes"
    }


def test_command(cli, folders, tmp_path):
    arguments = [
        "route",
        *folders.values(),
        "--corpus",
        CONFIGS / "samples" / "en.txt",
        "--state",
        tmp_path / "state",
    ]
    run = cli(*arguments)
    assert {json.loads(line)["tokenizer"] for line in run.out.splitlines()} == {str(folders["en"])}
    assert "documents" in cli(*arguments, "-o", tmp_path / "out.jsonl").out
    assert (tmp_path / "out.jsonl").read_text() == run.out
