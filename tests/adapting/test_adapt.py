import errno
import json
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
import transformers
from safetensors import SafetensorError
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from hf_tokext import TokextError, check, prune, show, train
from hf_tokext.reading.read import read_vocabulary
from hf_tokext.resizing import weight_files
from tests.adapting.checkpoints import (
    chatglm,
    edit_json,
    llama,
    resize,
    same_bits,
    saved,
    snapshot,
    tensors,
    with_pieces,
)
from tests.loopback_hub import loopback_hub
from tests.support.tiny import GLM_FAMILIES, TEXT

EMBED, HEAD = "model.embed_tokens.weight", "lm_head.weight"
NEW = ("龘", "白河", "黄山", "海日", "流入")


@pytest.fixture(scope="module")
def extended(tiny, tmp_path_factory):
    return with_pieces(tiny("llama"), tmp_path_factory.mktemp("extended"), *NEW)


@pytest.fixture
def model(tiny, tmp_path):
    return llama(tmp_path / "model", tiny("llama"))


def assert_kept(before, after, size, grown):
    assert before.keys() == after.keys()
    for name, tensor in before.items():
        assert (
            same_bits(tensor[:size], after[name][:size]) if name in grown else same_bits(tensor, after[name])
        )


def generates(folder):
    model, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    ids = tokenizer("白河龘 the", return_tensors="pt")["input_ids"]
    return model.generate(ids, min_new_tokens=3, max_new_tokens=3).shape[1] == ids.shape[1] + 3


@pytest.mark.parametrize(
    ("tied", "dtype", "shard_size"),
    [
        (False, torch.float32, "1GB"),
        (True, torch.bfloat16, "1GB"),
        (False, torch.float16, "20KB"),
        (True, torch.float16, "5KB"),
    ],
)
def test_kept_rows_and_other_tensors_are_bit_identical(tiny, extended, tmp_path, tied, dtype, shard_size):
    model = llama(tmp_path / "model", tiny("llama"), tied=tied, dtype=dtype, shard_size=shard_size)
    source, out = snapshot(model), tmp_path / "out"
    result = resize(model, extended, out)
    size = len(read_vocabulary(model))
    assert (result.kept, result.added, result.dropped, result.rows, result.tied) == (
        size,
        5,
        0,
        size + 5,
        tied,
    )
    assert_kept(tensors(model), tensors(out), size, {EMBED, HEAD})
    assert len(list(out.glob("*.safetensors"))) == len(list(model.glob("*.safetensors")))
    assert len({path.stat().st_mode for path in out.iterdir()}) == 1
    assert generates(out) and check(out).ok and snapshot(model) == source
    if shard_size != "1GB":
        index = json.loads((out / "model.safetensors.index.json").read_text())
        assert index["metadata"]["total_size"] == sum(tensor.nbytes for tensor in tensors(out).values())


def test_input_rows_lean_to_the_last_token_and_output_rows_to_the_first(model, extended, tmp_path):
    resize(model, extended, tmp_path / "out")
    after, ids = tensors(tmp_path / "out"), read_vocabulary(extended).ids
    for name, nearer in ((EMBED, "河"), (HEAD, "白")):
        distances = (tensors(model)[name] - after[name][ids["白河"]]).norm(dim=1)
        assert distances.argmin() == ids[nearer]


def test_an_id_that_was_given_to_another_piece_gets_a_new_row(tiny, extended, tmp_path):
    model = llama(tmp_path / "model", extended)
    result = resize(
        model, with_pieces(tiny("llama"), tmp_path / "new", *NEW[:2], "山海", *NEW[3:]), tmp_path / "out"
    )
    changed = (tensors(model)[EMBED] != tensors(tmp_path / "out")[EMBED]).any(1).nonzero().flatten()
    assert (result.added, result.dropped, changed.tolist()) == (1, 1, [result.rows - 3])


def test_spare_rows_are_used_and_nothing_shrinks(tiny, extended, tmp_path):
    model = llama(tmp_path / "model", tiny("llama"), spare=28)
    size, out = len(read_vocabulary(model)), tmp_path / "out"
    assert resize(model, extended, out).rows == size + 28
    for name in (EMBED, HEAD):
        changed = (tensors(model)[name] != tensors(out)[name]).any(1).nonzero().flatten()
        assert changed.tolist() == list(range(size, size + 5))


def test_padding_to_a_multiple_adds_mean_rows(model, extended, tmp_path, cli):
    run = cli("adapt", model, extended, "--for-training", "-o", tmp_path / "out", "--pad-to-multiple-of", 128)
    head = tensors(tmp_path / "out")[HEAD]
    assert run.code == 0 and "5 new" in run.out and len(head) == 640 and generates(tmp_path / "out")
    torch.testing.assert_close(head[-1], tensors(model)[HEAD].mean(0))


@pytest.mark.parametrize("family", GLM_FAMILIES)
def test_chatglm_grows_without_running_its_code(tiny, tmp_path, family):
    model, out = chatglm(tmp_path / "model", tiny, family), tmp_path / "out"
    (model / "modeling_chatglm.py").write_text("raise SystemExit('ran')")
    (model / "MODEL_LICENSE").write_text("terms")
    pieces = ["Ġzz"] if family == "glm-4-9b-chat" else ["白河"]
    result = resize(model, with_pieces(model, tmp_path / "new", *pieces), out, pad_to_multiple_of=1000)
    grown = {name for name, tensor in tensors(out).items() if len(tensor) == result.rows}
    assert (
        len(grown) == 2 and result.rows > result.old_rows and result.tied == family.startswith("chatglm-6b")
    )
    assert_kept(tensors(model), tensors(out), result.kept, grown)
    assert same_bits(*(tensors(out)[name] for name in grown)) == result.tied
    before, after = (json.loads((folder / "config.json").read_text()) for folder in (model, out))
    assert after.pop("hf_tokext")["tokens"] == result.kept + 1
    assert after == before | {"vocab_size" if result.tied else "padded_vocab_size": result.rows}
    assert {"modeling_chatglm.py", "MODEL_LICENSE"} <= snapshot(out).keys() and check(out).ok


@pytest.mark.parametrize(("shards", "archive"), [(1, True), (2, True), (1, False)])
def test_bin_files_become_safetensors(tiny, extended, tmp_path, shards, archive):
    model = llama(tmp_path / "model", tiny("llama"), tied=True, dtype=torch.float16)
    state = AutoModelForCausalLM.from_pretrained(model).state_dict()
    (model / "model.safetensors").unlink()
    files = ["pytorch_model.bin"] if shards == 1 else [f"pytorch_model-0000{n}-of-00002.bin" for n in (1, 2)]
    homes = {name: files[place * shards // len(state)] for place, name in enumerate(state)}
    for file in files:
        part = {name: state[name] for name in state if homes[name] == file}
        torch.save(part, model / file, _use_new_zipfile_serialization=archive)
    if shards > 1:
        (model / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": homes}))
    result = resize(model, extended, tmp_path / "out")
    after = tensors(tmp_path / "out")
    assert_kept(state, after, result.kept, {EMBED, HEAD})
    assert result.tied and same_bits(after[EMBED], after[HEAD]) and generates(tmp_path / "out")


def test_a_head_bias_grows_too(tiny, extended, tmp_path):
    size = len(read_vocabulary(tiny("llama")))
    config = transformers.PhiConfig(
        vocab_size=size, hidden_size=16, intermediate_size=8, num_hidden_layers=1, num_attention_heads=2
    )
    phi = transformers.PhiForCausalLM(config)
    torch.nn.init.normal_(phi.lm_head.bias)
    model = saved(phi, tmp_path / "model", tiny("llama"))
    resize(model, extended, tmp_path / "out")
    assert_kept(tensors(model), tensors(tmp_path / "out"), size, {EMBED, HEAD, "lm_head.bias"})
    assert generates(tmp_path / "out")


def test_rows_and_config_ids_follow_the_map_from_prune(tiny, tmp_path):
    model, out = chatglm(tmp_path / "model", tiny, "chatglm3-6b"), tmp_path / "out"
    pruned = prune(model, TEXT[:2], tmp_path / "pruned", remove=40)
    gone, eop = pruned.old_to_new.index(None), read_vocabulary(model).ids["<eop>"]
    generation = {
        "eos_token_id": eop,
        "pad_token_id": -1,
        "bad_words_ids": [[eop, 5], [5, gone]],
        "top_k": eop,
    }
    (model / "generation_config.json").write_text(json.dumps(generation))
    result = resize(model, pruned.folder.path, out, pad_to_multiple_of=1)
    assert (result.added, result.dropped, result.rows) == (0, 40, pruned.folder.size)
    kept = [old for old, new in enumerate(pruned.old_to_new) if new is not None]
    for name in ("transformer.embedding.word_embeddings.weight", "transformer.output_layer.weight"):
        assert same_bits(tensors(model)[name][kept], tensors(out)[name])
    assert json.loads((out / "config.json").read_text())["eos_token_id"] == [eop - 40, eop - 41]
    moved = {"eos_token_id": eop - 40, "bad_words_ids": [[eop - 40, 5]]}
    assert json.loads((out / "generation_config.json").read_text()) == generation | moved
    assert len(result.notes) == 1 and "bad_words_ids" in result.notes[0]


def test_a_map_for_another_base_is_reported(tiny, model, tmp_path):
    pruned = prune(tiny("byte-bpe"), TEXT[:2], tmp_path / "pruned", remove=10).folder.path
    assert any("another base" in note for note in resize(model, pruned, tmp_path / "out").notes)


def test_moving_to_an_unrelated_tokenizer(tiny, model, tmp_path):
    result = resize(model, tiny("byte-bpe"), tmp_path / "out")
    old, new = read_vocabulary(model).ids, read_vocabulary(tiny("byte-bpe")).ids
    before, after = tensors(model)[EMBED], tensors(tmp_path / "out")[EMBED]
    for ours, theirs in (("▁the", "Ġthe"), ("<0xE9>", "é"), ("</s>", "<|endoftext|>"), ("a", "a")):
        assert same_bits(before[old[ours]], after[new[theirs]])
    config = json.loads((tmp_path / "out/config.json").read_text())
    assert config["eos_token_id"] == new["<|endoftext|>"] and config["vocab_size"] == len(new)
    assert result.added and result.dropped and generates(tmp_path / "out")


def test_the_fix_that_check_names_for_a_tokenizer_that_outgrew_its_model(model, extended, tmp_path, cli):
    shutil.copytree(extended, model, dirs_exist_ok=True)
    size, run = len(read_vocabulary(extended)), cli("check", model)
    assert (
        run.code
        and f"{size} tokens and the model {size - 5} rows" in run.out
        and "hf-tokext adapt" in run.out
    )
    assert resize(model, model, tmp_path / "out").added == 5
    assert check(tmp_path / "out").ok and generates(tmp_path / "out")


def test_overwrite_leaves_no_stale_weights(tiny, model, extended, tmp_path):
    out = tmp_path / "out"
    resize(model, extended, out)
    (out / "notes.txt").write_text("mine")
    sharded = llama(tmp_path / "sharded", tiny("llama"), shard_size="20KB", dtype=torch.float16)
    with pytest.raises(TokextError, match="already holds a model"):
        resize(sharded, extended, out)
    resize(sharded, extended, out, overwrite=True)
    assert not (out / "model.safetensors").exists() and (out / "notes.txt").exists()
    assert tensors(out)[EMBED].dtype == torch.float16 and generates(out)


def test_a_hub_model_is_fetched_in_one_format(model, extended, tmp_path):
    with loopback_hub(tmp_path / "hub") as hub:
        hub.add("me/model", snapshot(model) | {"pytorch_model.bin": b"unwanted"})
        resize("me/model", extended, tmp_path / "out")
        assert not any("/resolve/" in str(entry) and ".bin" in str(entry) for entry in hub.log)
    assert generates(tmp_path / "out") and (tmp_path / "out/generation_config.json").exists()


def rewrite(model, change):
    save_file({name: tensor.clone() for name, tensor in change(tensors(model)).items()}, model / "new")
    (model / "new").replace(model / "model.safetensors")


def pickle_an_object(model):
    (model / "model.safetensors").unlink()
    torch.save({EMBED: SimpleNamespace()}, model / "pytorch_model.bin")


def index(model, file):
    (model / "model.safetensors").unlink()
    (model / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {EMBED: file}}))


FAULTS = {
    "no embeddings": lambda m: rewrite(m, lambda t: {k: v for k, v in t.items() if k != EMBED}),
    "is quantised": lambda m: edit_json(m / "config.json", quantization_config={"bits": 4}),
    "quantised. Adapt": lambda m: edit_json(m / "config.json", quantization_bit=4),
    "full-precision": lambda m: rewrite(m, lambda t: t | {EMBED: t[EMBED].to(torch.int8)}),
    "no tokenizer of its own": lambda m: (m / "tokenizer.model").unlink(),
    "declares 7": lambda m: edit_json(m / "config.json", vocab_size=7),
    "also has an entry": lambda m: rewrite(m, lambda t: t | {"model.token_gates.weight": t[HEAD]}),
    "holds no model.safetensors": lambda m: (m / "model.safetensors").unlink(),
    "not a whole file": lambda m: (m / "model.safetensors").write_bytes(
        (m / "model.safetensors").read_bytes()[:-9]
    ),
    "plain tensors": pickle_an_object,
    "shard is missing": lambda m: index(m, "model-00001-of-00002.safetensors"),
    "files of its folder": lambda m: index(m, "../model.safetensors"),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_bad_model_gets_one_line_and_nothing_is_written(model, extended, tmp_path, cli, message):
    FAULTS[message](model)
    source = snapshot(model)
    run = cli("adapt", model, extended, "--for-training", "-o", tmp_path / "out")
    assert run.code == 1 and message in run.err.splitlines()[-1]
    assert list(tmp_path.iterdir()) == [model] and snapshot(model) == source


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--train", "model"], "none is run here"),
        (["--pad-to-multiple-of", 0], "1 or more"),
        (["a.txt"], "unexpected extra argument"),
    ],
)
def test_bad_options(model, extended, tmp_path, cli, options, message):
    assert message in cli("adapt", model, extended, "--for-training", "-o", tmp_path / "out", *options).err


def test_the_source_is_never_the_output(model, extended, tmp_path):
    (tmp_path / "link").symlink_to(model)
    with pytest.raises(TokextError, match="also a source"):
        resize(model, extended, tmp_path / "link", overwrite=True)


def test_a_full_disk_is_seen_beforehand(model, extended, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    with pytest.raises(TokextError, match="MB free"):
        resize(model, extended, tmp_path / "out")


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left"), SafetensorError("No space left")])
def test_a_disk_that_fills_up_leaves_the_old_output(model, extended, tmp_path, monkeypatch, error):
    resize(model, extended, tmp_path / "out")
    before = snapshot(tmp_path / "out")

    def fill(tensors, file, metadata):
        file.write_bytes(b"half")
        raise error

    monkeypatch.setattr(weight_files, "save_file", fill)
    with pytest.raises(TokextError, match="No space left"):
        resize(model, extended, tmp_path / "out", pad_to_multiple_of=64, overwrite=True)
    assert snapshot(tmp_path / "out") == before and len(list(tmp_path.iterdir())) == 2


def test_without_torch_the_install_line_is_given():
    code = "import sys; sys.modules['torch'] = None; from hf_tokext.cli import main; main()"
    run = subprocess.run(
        [sys.executable, "-c", code, "adapt", "a", "b", "-o", "c"], capture_output=True, text=True
    )
    assert run.returncode == 1 and run.stderr.strip().endswith("pip install 'hf-tokext[torch]'")


def test_a_qwen2_model_keeps_the_ids_of_a_trained_tokenizer(tiny, on_stack, tmp_path):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2}
    config = transformers.Qwen2Config(vocab_size=len(read_vocabulary(tiny("byte-bpe"))), **sizes, **heads)
    source = saved(transformers.Qwen2ForCausalLM(config), tmp_path / "model", tiny("byte-bpe"))
    train(TEXT, tmp_path / "new", vocab_size=500, evidence=False)
    resize(source, tmp_path / "new", out := tmp_path / "out")
    text = "good morning 早上好"
    expected = show(tmp_path / "new", text)[0].ids
    for trust in (False, True):
        tok = AutoTokenizer.from_pretrained(out, trust_remote_code=trust)
        assert tok.encode(text, add_special_tokens=False) == expected and tok.decode(expected) == text
    jobs = [
        {"folder": out, "texts": [text], "options": {"trust_remote_code": trust}} for trust in (False, True)
    ]
    assert [result["ids"] for result in on_stack("t457", jobs)] == [[expected]] * 2 and check(out).ok


def test_a_loaded_object_is_taken_as_the_tokenizer_but_not_as_the_model(model, extended, tmp_path):
    tok = AutoTokenizer.from_pretrained(extended)
    with pytest.raises(TokextError, match="is a tokenizer, not a model"):
        resize(tok, extended, tmp_path / "out")
    with pytest.raises(TokextError, match=r"not LlamaForCausalLM\. Save"):
        resize(AutoModelForCausalLM.from_pretrained(model), extended, tmp_path / "out")
    assert resize(model, tok, tmp_path / "out").added == len(NEW)


def test_a_draft_gets_the_rows_and_the_stop_tokens_of_its_target(model, tiny, tmp_path):
    target = llama(tmp_path / "target", tiny("byte-bpe"), spare=50, bos_token_id=5, eos_token_id=[7, 6])
    result = resize(model, target, tmp_path / "out")
    big, small = (AutoModelForCausalLM.from_pretrained(each) for each in (target, result.path))
    assert small.config.vocab_size == big.config.vocab_size == result.rows
    assert small.generation_config.eos_token_id == small.config.eos_token_id == [7, 6]
    prompt, options = torch.tensor([[5, 40, 41]]), {"max_new_tokens": 6, "do_sample": False}
    assert big.generate(prompt, assistant_model=small, **options).equal(big.generate(prompt, **options))


def test_a_head_that_contradicts_the_config_is_noticed(tiny, extended, tmp_path):
    model = llama(tmp_path / "model", tiny("llama"))
    edit_json(model / "config.json", tie_word_embeddings=True)
    assert any(
        "tie_word_embeddings" in each.message for each in check(model).findings if each.status == "fail"
    )
    result = resize(model, extended, tmp_path / "out")
    assert json.loads((result.path / "config.json").read_text())["tie_word_embeddings"] is False
    assert check(result.path).ok
