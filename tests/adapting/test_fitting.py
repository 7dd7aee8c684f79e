import json
import random
import re
import shutil
import time

import numpy as np
import pytest
import torch
import transformers

from hf_tokext import Corpus, TokextError, adapt, extend
from hf_tokext.adapting import training
from hf_tokext.adapting.checkpoint import Checkpoint
from hf_tokext.adapting.frozen_model import FrozenModel
from hf_tokext.adapting.input_rows import InputTrainer, base_states
from hf_tokext.adapting.layout import find_layout
from hf_tokext.adapting.matching import match
from hf_tokext.adapting.merged_pairs import MergedPairs
from hf_tokext.adapting.ngrams import Trigrams
from hf_tokext.adapting.output_rows import OutputTrainer, StateSpace
from hf_tokext.adapting.rows import INPUT, NewRows, start_rows
from hf_tokext.adapting.sampling import Sampling
from hf_tokext.adapting.targets import Targets
from hf_tokext.adapting.training_data import TrainingData, sample_passages
from hf_tokext.folders.read import read_vocabulary
from hf_tokext.formats.encoder import Encoder
from hf_tokext.progress import silent
from tests.adapting.checkpoints import chatglm, edit_json, llama, same_bits, saved, tensors
from tests.collators.test_chat import CHATML

WORDS = ["白山", "黄海", "河日", "流入", "天人", "好学"]
CHANCE = random.Random(0)
CORPUS = ["".join(CHANCE.choices(WORDS, [9, 5, 3, 2, 1, 1], k=20)) for _ in range(60)]


@pytest.fixture(scope="module")
def extended(tiny, tmp_path_factory):
    return extend(tiny("llama"), CORPUS, tmp_path_factory.mktemp("extended"), add=8).folder.path


def bits_per_byte(folder, texts):
    model, bits = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32), 0.0
    for ids in Encoder(read_vocabulary(folder)).encode(texts):
        row = torch.tensor([[1, *ids]])
        bits += model(row, labels=row).loss.item() * len(ids) / np.log(2)
    return bits / len("".join(texts).encode())


@pytest.mark.parametrize("tied", [False, True])
def test_the_fit_changes_only_new_rows_and_reports_what_the_saved_model_scores(
    tiny, extended, tmp_path, tied
):
    model = llama(tmp_path / "model", tiny("llama"), tied=tied)
    result = adapt(model, extended, tmp_path / "fitted", corpus=CORPUS)
    adapt(model, extended, tmp_path / "plain")
    plain, fitted = tensors(tmp_path / "plain"), tensors(tmp_path / "fitted")
    for name, tensor in plain.items():
        by_token = len(tensor) == result.rows
        assert same_bits(tensor[: result.kept], fitted[name][: result.kept])
        assert not by_token or (tensor != fitted[name])[result.kept :].any(1).all()
    held_out = sample_passages(Corpus(CORPUS), np.inf, silent)[0][:6]
    scores = [bits_per_byte(folder, held_out) for folder in (model, tmp_path / "plain", tmp_path / "fitted")]
    assert scores == pytest.approx([result.fit.base, result.fit.start, result.fit.result], rel=1e-4)
    assert result.fit.result < 0.6 * result.fit.start


@pytest.mark.parametrize("kind", ["GPT2", "Phi", "Cohere"])
@pytest.mark.parametrize("train", ["rows", "model"])
def test_other_architectures_and_an_unrelated_tokenizer(tiny, extended, tmp_path, kind, train):
    sizes = {"hidden_size": 16, "intermediate_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
    ids = {"vocab_size": len(read_vocabulary(tiny("byte-bpe"))), "bos_token_id": 0, "eos_token_id": 0}
    config = getattr(transformers, f"{kind}Config")(**sizes, **ids)
    model = saved(transformers.AutoModelForCausalLM.from_config(config), tmp_path / "model", tiny("byte-bpe"))
    fit = adapt(model, extended, tmp_path / "out", corpus=CORPUS[:30], train=train).fit
    assert fit.result < 0.7 * fit.start
    held_out = sample_passages(Corpus(CORPUS[:30]), np.inf, silent)[0][:3]
    assert bits_per_byte(tmp_path / "out", held_out) == pytest.approx(fit.result, rel=0.05)


def test_a_tokenizer_that_outgrew_its_model_is_fitted_against_the_part_with_rows(tiny, extended, tmp_path):
    model = llama(tmp_path / "model", tiny("llama"))
    expected = adapt(model, extended, tmp_path / "a", corpus=CORPUS[:12]).fit.base
    shutil.copytree(extended, model, dirs_exist_ok=True)
    fit = adapt(model, model, tmp_path / "b", corpus=CORPUS[:12]).fit
    assert fit.base == expected and fit.result < fit.start


def test_a_large_corpus_is_sampled_evenly_or_else_cut_at_the_deadline(monkeypatch):
    monkeypatch.setattr("hf_tokext.adapting.training_data._MAX_CHARACTERS", 800)
    monkeypatch.setattr("hf_tokext.adapting.training_data._MIN_CHARACTERS", 100)
    corpus = Corpus([f"{n:04}" for n in range(5000)])
    passages, whole = sample_passages(corpus, np.inf, silent)
    assert whole and len(passages) == 200 and 2200 < np.mean(list(map(int, passages))) < 2800
    passages, whole = sample_passages(corpus, 0, silent)
    assert not whole and len(passages) == 26


@pytest.fixture
def loaded(tiny, extended, tmp_path):
    """A frozen model, its training data, and the input rows that a fit starts from."""
    folder = llama(tmp_path / "model", tiny("llama"))
    model = transformers.AutoModelForCausalLM.from_pretrained(folder).requires_grad_(False)
    old, new = read_vocabulary(tiny("llama")), read_vocabulary(extended)
    matching = match(old, new)
    rows = start_rows(model.get_input_embeddings().weight, matching, INPUT)
    layout = find_layout(Checkpoint(folder, ""), model.config.to_dict(), len(old))
    return (
        FrozenModel(model, layout, len(old), 8, [1]),
        TrainingData(CORPUS, old, new, matching, np.inf),
        rows,
    )


def test_reading_brings_the_states_near_those_of_the_old_spelling(loaded):
    frozen, data, rows = loaded
    reader, probe, errors = InputTrainer(frozen, data, rows, None), data.snippets(20, 4), []
    for step in range(60):
        frozen.set_rows(rows, rows)
        errors.append((frozen.read(probe, 3) - base_states(frozen, data, probe, 3)).norm(dim=-1).mean())
        reader.step(data.snippets(4, 4), 1 - step / 60)
    assert errors[-1] < 0.9 * errors[0]


@pytest.fixture
def taught(loaded):
    frozen, data, _ = loaded
    targets = Targets(frozen, data)
    targets.count(data.ids)
    return frozen, data, targets


@pytest.mark.parametrize("trigram_weight", [0.0, 0.8])
def test_rows_that_the_text_never_showed_go_back_unless_trigrams_taught_them(taught, trigram_weight):
    frozen, data, targets = taught
    targets.trigram_weight = trigram_weight
    positions = targets.positions(data.windows(400, 50), "corpus")
    head = OutputTrainer(frozen, data, targets, StateSpace(positions.states), old_rows=True)
    start = head.rows.clone()
    head.step(positions, 1.0, 10)
    trained = head.rows.clone()
    head.settle(positions.take(torch.arange(0)))
    assert not torch.allclose(start, trained, atol=1e-4)
    assert torch.allclose(head.rows, trained if trigram_weight else start, atol=1e-5)


def test_a_chat_teaches_the_first_old_token_a_share_of_a_new_one(taught):
    _, data, targets = taught
    rows = torch.cat([targets.base_rows, targets.base_rows[targets.groups[-9:-1]]])
    prose, chat = (
        targets.errors(targets.positions([[1, data.first]], kind), rows)[0] for kind in ("prose", "chat")
    )
    token = len(targets.old_ids)
    expected = torch.zeros_like(chat)
    expected[token], expected[targets.groups[token]] = 0.2, -0.2
    assert torch.allclose(chat - prose, expected, atol=1e-6)


def test_trigrams_are_distributions_that_use_their_context():
    ids = np.array(CHANCE.choices(range(7), k=300) + [0, 1, 5, 2, 1, 6] * 50)
    apart, pooled = Trigrams(ids, np.arange(9)), Trigrams(ids, np.array([0, 0, 0, 0, 0, 1, 2, 3, 4]))
    contexts = [[8, 8], [1, 0], [1, 2], [7, 1]]
    assert apart.predict(contexts).sum(1) == pytest.approx(1, abs=1e-5)
    assert pooled.predict(contexts)[:, 1:] == pytest.approx(apart.predict(contexts)[:, 5:])
    assert pooled.predict(contexts).sum(1) == pytest.approx(1, abs=1e-5)
    assert apart.predict(contexts)[1:3].argmax(1).tolist() == [5, 6]


def test_pairs_that_are_ruled_out_are_ones_that_the_tokenizer_merges(tiny, extended):
    old, new = read_vocabulary(tiny("llama")), read_vocabulary(extended)
    data = TrainingData(CORPUS, old, new, match(old, new), np.inf)
    merged = MergedPairs(data)
    pairs = [[a, b] for a in range(data.size) for b in merged.never_after(a).tolist()]
    texts = [data.text(pair).decode(errors="replace") for pair in pairs]
    assert len(pairs) >= 8
    assert all(ids[-2:] != pair for ids, pair in zip(Encoder(new).encode(texts), pairs, strict=True))


@pytest.mark.parametrize(("tied", "shard_size"), [(False, "1GB"), (True, "1GB"), (True, "20KB")])
def test_train_model_changes_only_the_head_and_writes_with_the_new_tokens(
    tiny, extended, tmp_path, tied, shard_size
):
    model = llama(tmp_path / "model", tiny("llama"), tied=tied, shard_size=shard_size)
    edit_json(model / "tokenizer_config.json", chat_template=CHATML)
    result = adapt(model, extended, tmp_path / "out", corpus=CORPUS, train="model")
    before, after, fit = tensors(model), tensors(tmp_path / "out"), result.fit
    head = before.pop("lm_head.weight", before["model.embed_tokens.weight"])
    assert all(same_bits(tensor, after[name][: len(tensor)]) for name, tensor in before.items())
    assert 0 < (head != after["lm_head.weight"][: len(head)]).any(1).sum() == fit.changed_rows < 40
    assert fit.untied == tied and not result.tied
    assert result.parameters == sum(tensor.numel() for tensor in after.values())
    held_out = sample_passages(Corpus(CORPUS), np.inf, silent)[0][:6]
    assert bits_per_byte(tmp_path / "out", held_out) == pytest.approx(fit.result, rel=1e-4)
    assert fit.result < 0.6 * fit.start and fit.writing.bytes_per_step > fit.base_writing.bytes_per_step


@pytest.mark.parametrize(
    ("options", "message"), [({"train": "model"}, "Pass --corpus"), ({"train": "all"}, "rows or model")]
)
def test_train_is_checked(tmp_path, options, message):
    with pytest.raises(TokextError, match=message):
        adapt("model", "tokenizer", tmp_path / "out", **options)


def test_it_stops_at_the_deadline(tiny, extended, tmp_path, monkeypatch):
    model, ticks = llama(tmp_path / "model", tiny("llama")), iter(range(10**6))
    monkeypatch.setattr(training, "_MOST_PASSES", 10**6)
    monkeypatch.setattr(training, "_MOST_EPOCHS", 10**6)
    monkeypatch.setattr(time, "monotonic", lambda: next(ticks))
    assert adapt(model, extended, tmp_path / "out", corpus=CORPUS, minutes=3).fit.tokens > 2000
    assert 170 < next(ticks) < 200


@pytest.mark.parametrize("train", ["rows", "model"])
def test_a_fit_that_does_harm_is_thrown_away(tiny, extended, tmp_path, monkeypatch, train):
    def ruin(self, seed, old_rows):
        return training.Trained(NewRows(seed, seed * np.nan, None), [5], seed[:1] * np.nan)

    model = llama(tmp_path / "model", tiny("llama"), tied=True)
    monkeypatch.setattr(training.Training, "run", ruin)
    result = adapt(model, extended, tmp_path / "out", corpus=CORPUS, train=train)
    adapt(model, extended, tmp_path / "plain")
    assert "did not beat" in result.notes[0] and result.tied and not result.fit.changed_rows
    for name in ("model.safetensors", "config.json"):
        assert (tmp_path / "out" / name).read_bytes() == (tmp_path / "plain" / name).read_bytes()


@pytest.mark.parametrize("family", ["chatglm-6b", "chatglm3-6b"])
def test_a_models_own_code_needs_trust(tiny, tmp_path, cli, family):
    model, new = chatglm(tmp_path / "model", tiny, family), tmp_path / "new"
    extend(model, CORPUS, new, add=6)
    files = [tmp_path / "a.txt", tmp_path / "b.txt"]
    for file, texts in zip(files, (CORPUS[:20], CORPUS[20:40]), strict=True):
        file.write_text("\n".join(texts), "utf-8")
    command = [
        "adapt",
        model,
        new,
        "-o",
        tmp_path / "out",
        "--corpus",
        *files,
        "--minutes",
        5,
        "--train",
        "model",
    ]
    assert "--trust-remote-code" in cli(*command).err and not (tmp_path / "out").exists()
    run = cli(*command, "--trust-remote-code")
    scores = {name: float(value) for name, value in re.findall(r"(base|start|result) +([\d.]+)\n", run.out)}
    assert len(scores) == 3 and scores["result"] < 0.95 * scores["start"]
    assert "Steps a token" in run.out and "old tokens. The layers are as they were" in run.out
    record = json.loads((tmp_path / "out/hf_tokext.json").read_text())
    size = len(read_vocabulary(model))
    assert record["corpus"]["documents"] == 40 and record["settings"]["new_rows"] == [[size, size + 6]]


@pytest.mark.parametrize(
    ("corpus", "message"),
    [(CORPUS[:1] * 50, "too few"), ([f"text {n}" for n in range(50)], "none of the new")],
)
def test_a_corpus_that_teaches_nothing(tiny, extended, tmp_path, corpus, message):
    with pytest.raises(TokextError, match=message):
        adapt(llama(tmp_path / "model", tiny("llama")), extended, tmp_path / "out", corpus=corpus)


@pytest.mark.parametrize("caches", [True, False])
def test_the_fit_writes_what_transformers_generates(tiny, tmp_path, caches):
    folder, size = llama(tmp_path, tiny("llama")), len(read_vocabulary(tiny("llama")))
    model = transformers.AutoModelForCausalLM.from_pretrained(folder).requires_grad_(False)
    prompts = [[1, 300, 301, 302, 303], [1, 310]]
    options = {"max_new_tokens": 6, "do_sample": False, "eos_token_id": None}
    expected = [model.generate(torch.tensor([ids]), **options)[0, len(ids) :].tolist() for ids in prompts]
    layout = find_layout(Checkpoint(folder, ""), model.config.to_dict(), size)
    frozen = FrozenModel(model, layout, size, 8, [1])
    assert frozen.caches
    frozen.caches = caches
    assert frozen.write(prompts, 6, range(size), Sampling(temperature=1, top_p=1e-6)) == expected
