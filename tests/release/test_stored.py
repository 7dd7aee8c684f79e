"""What a release stored opens with today's public API and commands, and gives what that release answered."""

import json
from pathlib import Path

import pytest

import hf_tokext
from tests.release import examples
from tests.release.examples import RELEASES, ROUTED, TEXTS, pieces, plain

ANSWERS = {release: examples.answers(release) for release in RELEASES}
LLAMA = "folders/sentencepiece-bpe"
WORDS = ("word", "word-jieba")
#: The last release that pruned a model's tokenizer in place.
PRUNED_IN_PLACE = "0.1.0-19b959a"

every_release = pytest.mark.parametrize("release", RELEASES)


def every(group, *, only=None, but=()):
    cases = [(release, name) for release in RELEASES for name in ANSWERS[release].get(group, ())]
    chosen = [(release, name) for release, name in cases if name not in but and name in (only or [name])]
    return pytest.mark.parametrize(("release", "name"), chosen)


def releases_with(group):
    return pytest.mark.parametrize("release", [release for release in RELEASES if group in ANSWERS[release]])


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


@every("folders")
def test_a_folder_opens_and_passes_its_check(release, name, take, cli):
    take(folder := f"folders/{name}")
    expected = ANSWERS[release]["folders"][name]
    assert examples.shown(folder) == expected["shown"]
    assert examples.loaded(folder) == expected["loaded"]
    run = cli("check", folder)
    if "It loads without trust" in run.out:
        # These releases let the classic merge load with other ids. The command that check prints mends that.
        assert name == "merged" and run.code == 1
        cli(*run.out.partition("Run: hf-tokext ")[2].splitlines()[0].split())
        run = cli("check", folder)
    assert run.code == 0, run


@every(
    "folders", only=["chatglm-6b", "chatglm-6b-early", "chatglm3-6b", "glm-4-9b-chat", "glm", "saved-again"]
)
def test_the_installed_classes_load_a_folder(release, name, take):
    take(folder := f"folders/{name}")
    expected = ANSWERS[release]["folders"][name]["loaded"]
    assert examples.loaded(folder, hf_tokext.GLMTokenizer) == expected
    if "chatglm-6b" not in name:
        assert examples.loaded(folder, hf_tokext.GLMTokenizerFast) == expected


@every("folders", but=WORDS)
def test_a_folder_is_converted_in_place(release, name, take, cli):
    take(folder := f"folders/{name}")
    run = cli("convert", folder, "-o", folder, "--overwrite")
    assert run.code == 0, run
    assert examples.loaded(folder) == ANSWERS[release]["folders"][name]["loaded"]


@every("folders", only=["byte-bpe", "chatglm3-6b", "word", "tuned", "pruned", "saved-again"])
def test_overwriting_a_folder_leaves_only_the_users_files_of_it(release, name, take):
    take(folder := f"folders/{name}", LLAMA)
    Path(folder, "notes.txt").write_bytes(b"mine")
    with pytest.raises(hf_tokext.TokextError, match="`overwrite=True`"):
        hf_tokext.convert(LLAMA, folder)
    hf_tokext.convert(LLAMA, folder, overwrite=True)
    hf_tokext.convert(LLAMA, "fresh")
    assert contents(folder) == contents("fresh") | {"notes.txt": b"mine"}


@every("folders", but=[*WORDS, "wordpiece", "char", "chatglm2-6b", "tuned", "adapted"])
def test_a_folder_is_extended_and_no_id_moves(release, name, take):
    take(folder := f"folders/{name}")
    old = pieces(folder)
    result = hf_tokext.extend(folder, "third.jsonl", folder, add=20, overwrite=True, evidence=False)
    assert pieces(folder)[:-20] == old
    assert result.comparison.tokens_after < result.comparison.tokens_before


@every_release
def test_an_adapted_model_follows_the_ids_of_a_pruned_folder(release, take):
    from safetensors.torch import load_file

    take("folders/adapted", "folders/pruned")
    id_map = json.loads(Path("folders/pruned/id_map.json").read_bytes())["old_to_new"]
    result = hf_tokext.adapt("folders/adapted", "folders/pruned", "model")
    old, new = (
        load_file(f"{folder}/model.safetensors")["model.embed_tokens.weight"]
        for folder in ("folders/adapted", "model")
    )
    kept = [index for index, moved in enumerate(id_map) if moved is not None]
    assert (result.added, result.dropped) == (0, id_map.count(None))
    assert new[[id_map[index] for index in kept]].equal(old[kept])


@every("grown")
@pytest.mark.parametrize("start", ["first base", "last folder"])
def test_grow_goes_on_from_its_state(release, name, start, take):
    expected = ANSWERS[release]["grown"][name]
    take(expected["base"], last := f"grown/{name}", state := f"grown/{name}.json")
    base, options = expected["base"] if start == "first base" else last, expected["options"]
    vocabulary = hf_tokext.DynamicVocabulary(base, state=state, **options)
    assert plain(examples.watched(vocabulary)) == expected["watched"]

    old = pieces(last)
    update = hf_tokext.grow(
        base, "third.jsonl", last, state=state, overwrite=True, evidence=False, **options
    ).update
    new = pieces(last)
    assert update.number == 3 and update.added
    assert {index for index, piece in enumerate(old) if new[index] != piece} == set(update.evicted)
    # The state that today's code saved still knows both.
    for source in (expected["base"], last):
        assert len(hf_tokext.DynamicVocabulary(source, state=state, **options).history) == 3


@every_release
def test_route_goes_on_from_its_state(release, take):
    take("router.json", *ROUTED)
    expected = ANSWERS[release]["routed"]
    assert plain(hf_tokext.Router.load("router.json").encode_batch(TEXTS)) == expected
    # One letter teaches it nothing, so the choices can only come from the state.
    assert plain(list(hf_tokext.route(ROUTED, TEXTS, sample=["a"], state="router.json"))) == expected
    assert plain(hf_tokext.Router.load("router.json", ROUTED[::-1]).encode_batch(TEXTS)) == expected


@every("segmenters")
def test_a_segmenter_cuts_as_it_did_and_can_be_replaced(release, name, take, cli):
    take(folder := f"segmenters/{name}")
    expected = ANSWERS[release]["segmenters"][name]
    assert hf_tokext.load_segmenter(folder).cut(TEXTS) == expected
    run = cli("segment", "texts.jsonl", "--model", folder, "--json")
    assert [json.loads(line)["words"] for line in run.out.splitlines()] == expected

    hf_tokext.train_segmenter("labelled.txt", folder, method="dict", overwrite=True)
    hf_tokext.train_segmenter("labelled.txt", "fresh", method="dict")
    assert contents(folder) == contents("fresh")


@every("counts")
def test_counts_give_the_pieces_that_their_text_gives(release, name, take):
    from hf_tokext.cluster import CountStep

    take(base := f"folders/{name}", counts := f"counts/{name}")
    expected = hf_tokext.extend(base, "first.jsonl", "from-text", add=30, evidence=False).pieces
    assert hf_tokext.extend(base, counts, "from-counts", add=30, evidence=False).pieces == expected
    # A task that failed then is run again now, and its counts add up with the old ones.
    Path(counts, "counts-00001-of-00002.npz").unlink()
    CountStep(base, counts, corpus="first.jsonl").run(None, 1, 2)
    assert hf_tokext.extend(base, counts, "from-both", add=30, evidence=False).pieces == expected


@every("encoded")
def test_a_finished_output_is_recognised_and_a_new_one_has_its_ids(release, name, take):
    expected = ANSWERS[release]["encoded"][name]
    take(folder := expected["folder"], output := f"encoded/{name}")
    before = contents(output)
    result = hf_tokext.encode(folder, "texts.jsonl", output, workers=1, **expected["options"])
    assert (result.tokens, result.engines) == (expected["tokens"], {})
    assert contents(output) == before
    hf_tokext.encode(folder, "texts.jsonl", "again", workers=1, **expected["options"])
    assert examples.written("again") == expected["rows"]


@every_release
@pytest.mark.parametrize("output", ["encoded/sentencepiece-bpe", "encoded/megatron", "unfinished/parquet"])
def test_an_output_of_another_tokenizer_is_refused_until_overwrite(release, output, take):
    take(other := "folders/extended", output)
    with pytest.raises(hf_tokext.TokextError, match="another tokenizer"):
        hf_tokext.encode(other, "texts.jsonl", output, workers=1)
    hf_tokext.encode(other, "texts.jsonl", output, workers=1, overwrite=True)
    hf_tokext.encode(other, "texts.jsonl", "fresh", workers=1)
    assert contents(output) == contents("fresh")


@every_release
def test_states_and_counts_of_another_tokenizer_are_refused(release, take):
    take(other := "folders/extended", state := "grown/sentencepiece-bpe.json", "counts/sentencepiece-bpe")
    with pytest.raises(hf_tokext.TokextError, match="another tokenizer"):
        hf_tokext.DynamicVocabulary(other, state=state, max_size=2000)
    with pytest.raises(hf_tokext.TokextError, match="another tokenizer"):
        hf_tokext.extend(other, "counts/sentencepiece-bpe", "out", add=5)


@every("unfinished")
def test_an_unfinished_output_is_finished_and_its_work_is_kept(release, name, take):
    expected = ANSWERS[release]["unfinished"][name]
    take(LLAMA, output := f"unfinished/{name}")
    result = hf_tokext.encode(LLAMA, expected["corpus"], output, format=expected["format"], workers=1)
    assert examples.written(output) == expected["rows"]
    assert any("kept from an earlier run" in note or "finished already" in note for note in result.notes)
    assert contents(output).keys() == {"manifest.json", *(file.name for file in result.files)}


@every_release
def test_a_cluster_finishes_the_tasks_that_were_left(release, take):
    from hf_tokext.cluster import EncodeStep, GatherStep

    take(LLAMA, "tasks")
    EncodeStep(LLAMA, "tasks", corpus="first.jsonl").run(None, 1, 2)
    GatherStep("tasks").run()
    assert examples.written("tasks") == ANSWERS[release]["tasks"]


@every("killed")
def test_a_killed_extension_in_place_is_finished_and_not_applied_twice(release, name, take):
    take(LLAMA, killed := f"killed/{name}")
    assert [*Path(killed).glob(".hf-tokext-*.lock")]
    examples.extend_in_place(f"{killed}/folder")
    assert pieces(f"{killed}/folder")[:-3] == pieces(LLAMA)
    assert [path.name for path in Path(killed).iterdir()] == ["folder"]
    assert Path(killed, "folder/notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("release", "name"), [*((release, "extended") for release in RELEASES[1:]), (PRUNED_IN_PLACE, "pruned")]
)
def test_a_model_whose_tokenizer_was_changed_in_place_is_adapted(release, name, take):
    from safetensors.torch import load_file

    take("models/base", folder := f"models/{name}")
    [fault] = (finding.message for finding in hf_tokext.check(folder).findings if finding.status == "fail")
    assert f"hf-tokext adapt {folder} {folder}" in fault
    result = hf_tokext.adapt(folder, folder, "out", for_training=True)
    assert (result.added, result.dropped) == {"extended": (20, 0), "pruned": (0, 40)}[name]
    old, new = (
        load_file(f"{each}/model.safetensors")["model.embed_tokens.weight"] for each in (folder, "out")
    )
    old_ids = {piece: index for index, piece in enumerate(pieces("models/base"))}
    for index, piece in enumerate(pieces("out")):
        assert new[index].equal(old[old_ids.get(piece, index)]) == (piece in old_ids)
    assert hf_tokext.check("out").ok


@pytest.mark.parametrize("release", [PRUNED_IN_PLACE])
def test_a_model_that_was_pruned_in_place_takes_only_its_base_back(release, take):
    take("models/base", folder := "models/pruned")
    # A conversion would delete the map, which is all that tells which rows the tokens have.
    with pytest.raises(hf_tokext.TokextError, match="weights there"):
        hf_tokext.convert(folder, folder, overwrite=True)
    hf_tokext.convert("models/base", folder, overwrite=True)
    assert hf_tokext.check(folder).ok


@releases_with("killed")
def test_an_exported_file_is_a_base_and_is_known_as_ours(release, take):
    take("exports", "folders/adapted")
    assert hf_tokext.export("folders/adapted", "new.gguf", base_gguf="exports/model.gguf").replaced
    for file in ("exports/model.gguf", "exports/vocabulary.gguf"):
        with pytest.raises(hf_tokext.TokextError, match="`overwrite=True`"):
            hf_tokext.export("folders/adapted", file)
        hf_tokext.export("folders/adapted", file, overwrite=True)


@releases_with("terms")
def test_terms_that_are_pieces_survive_pruning(release, take):
    take("terms")
    hf_tokext.prune("terms", ["a"], "pruned", unused=True)
    listed = ANSWERS[release]["terms"]
    assert listed and {*listed} <= {*pieces("pruned")}


@releases_with("family")
def test_a_users_family_file_gives_the_same_tokenizer(release, take):
    take("family")
    hf_tokext.convert("family/ranks.tiktoken", "out", family="family/mine.json")
    assert {"shown": examples.shown("out"), "loaded": examples.loaded("out")} == ANSWERS[release]["family"]


@releases_with("labelled")
def test_shards_with_labels_are_recognised_and_new_ones_have_their_rows(release, take):
    take(folder := "folders/chatglm3-6b", "labelled")
    before = contents("labelled")
    assert hf_tokext.encode(folder, "chats.jsonl", "labelled", workers=1).engines == {}
    assert contents("labelled") == before
    hf_tokext.encode(folder, "chats.jsonl", "again", workers=1)
    assert examples.labelled("again") == ANSWERS[release]["labelled"]
    assert "labels" in ANSWERS[release]["labelled"]


@releases_with("terms")
def test_the_records_of_a_models_vocabulary_are_still_believed(release, take):
    take(adapted := "folders/adapted", extended := "models/extended", other := LLAMA)
    assert "weights" in json.loads(Path(extended, "hf_tokext.json").read_bytes())
    assert not hf_tokext.check(extended).ok
    assert hf_tokext.check(adapted).ok
    # Only the record in config.json can tell that this tokenizer is not the model's.
    for path in Path(other).glob("*token*"):
        Path(adapted, path.name).write_bytes(path.read_bytes())
    assert not hf_tokext.check(adapted).ok
