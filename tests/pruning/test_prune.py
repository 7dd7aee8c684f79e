import json
import shutil

import pytest
from tokenizers import Tokenizer, processors

from hf_tokext import TokextError, check, extend, prune
from hf_tokext.reading.read import read_vocabulary
from tests.exporting.support import edit_json
from tests.support.edits import ids, round_trips, unreached
from tests.support.tiny import TEXT, byte_bpe


def most_removable(base, tmp_path):
    with pytest.raises(TokextError, match="must stay") as error:
        prune(base, TEXT, tmp_path / "refused", remove=100_000)
    assert not (tmp_path / "refused").exists()
    return int(str(error.value).split("Pass `remove=")[1].split("`")[0])


@pytest.mark.parametrize("share", [0.5, 1])
def test_what_is_kept_stays_reachable_and_mapped(base, mixed, tmp_path, share):
    remove = int(most_removable(base, tmp_path) * share)
    result = prune(base, TEXT[:2], tmp_path / "out", remove=remove)
    old, new = read_vocabulary(base), read_vocabulary(tmp_path / "out")
    assert len(new) == len(old) - remove
    assert unreached(new) <= unreached(old)
    assert round_trips(old, TEXT + mixed(9)) <= round_trips(new, TEXT + mixed(9))
    assert [token.text for token in new.added] == [token.text for token in old.added]
    assert check(tmp_path / "out").ok

    stored = json.loads((tmp_path / "out/id_map.json").read_text())
    assert stored == {
        "version": 1,
        "old_size": len(old),
        "new_size": len(new),
        "old_to_new": [*result.old_to_new],
    }
    kept = [(index, piece.text) for index, piece in zip(result.old_to_new, old.entries, strict=True)]
    assert [pair for pair in kept if pair[0] is not None] == list(enumerate(p.text for p in new.entries))


def test_unused_pieces_go_first_and_leave_the_cuts_alone(base, tmp_path):
    result = prune(base, TEXT[:1], tmp_path, remove=10)
    assert result.used == 0
    assert ids(tmp_path, TEXT[:1]) == [[result.old_to_new[i] for i in row] for row in ids(base, TEXT[:1])]


@pytest.mark.parametrize(("common", "rare"), [("蜘蛛", "龘靐"), ("龘靐", "蜘蛛")])
def test_the_last_piece_is_the_one_that_saves_most(tiny, tmp_path, common, rare):
    base = extend(tiny("llama"), TEXT, tmp_path / "base", add=6, words=["蜘蛛", "龘靐"]).folder.path
    # Without the list of terms, these are pieces like any other.
    edit_json(base / "tokenizer_config.json", term_pieces=[])
    prune(base, [common] * 20 + [f"!{rare}"] * 5, tmp_path / "out", remove=most_removable(base, tmp_path) - 1)
    kept = read_vocabulary(tmp_path / "out").ids
    assert common in kept
    assert rare not in kept


def test_the_template_follows_a_control_token_that_moves(tmp_path):
    tokenizer = byte_bpe()
    tokenizer.add_special_tokens(["<bos>"])
    old_id = tokenizer.token_to_id("<bos>")
    tokenizer.post_processor = processors.TemplateProcessing("<bos> $A", special_tokens=[("<bos>", old_id)])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    prune(tmp_path, TEXT, tmp_path / "out", remove=7)
    pruned = Tokenizer.from_file(str(tmp_path / "out/tokenizer.json"))
    assert pruned.encode("a").ids[0] == pruned.token_to_id("<bos>") == old_id - 7


def test_the_command_names_the_map(cli, tiny, tmp_path):
    (tmp_path / "corpus.txt").write_text("\n".join(TEXT), encoding="utf-8")
    arguments = ("prune", tiny("llama"), tmp_path / "corpus.txt", "-o", tmp_path / "out", "--remove")
    assert "1 or more" in cli(*arguments, 0).err
    run = cli(*arguments, 20)
    assert run.code == 0
    assert "Removed 20 pieces" in run.out
    assert "id_map.json" in run.out


@pytest.mark.parametrize("goal", [{"unused": True}, {"to": 330}, {"remove": 120}])
def test_the_pieces_of_the_chat_template_stay(tiny, tmp_path, goal):
    source = shutil.copytree(tiny("byte-bpe"), tmp_path / "source")
    template = (
        "{% if documents %}philosophy{% endif %}"
        "{% for m in messages %}{{ m.role + ' answer' }}<|endoftext|>{{ m.content }}{% endfor %}"
    )
    edit_json(source / "tokenizer_config.json", chat_template=template)
    result = prune(source, ["1 2 3 + 4"] * 3, tmp_path / "out", **goal)
    texts = ["philosophy", "assistant answer", "user answer", "system answer"]
    assert ids(tmp_path / "out", texts) == [[result.old_to_new[i] for i in row] for row in ids(source, texts)]
