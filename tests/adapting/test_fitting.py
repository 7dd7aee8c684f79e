import json
import random
import re
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from functools import cache
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import save_file

from hf_tokext import Corpus, TokextError, adapt, extend
from hf_tokext.adapting.fit import guard, training, training_data
from hf_tokext.adapting.fit.frozen_model import FrozenModel, Rows
from hf_tokext.adapting.fit.input_rows import InputTrainer
from hf_tokext.adapting.fit.output_rows import StateSpace, copying, trainable_rows
from hf_tokext.adapting.fit.targets import Kind, MergedPairs, Positions, Targets, Trigrams, joined
from hf_tokext.adapting.fit.training_data import FitText, TokenIds, TrainingData, sample_passages
from hf_tokext.adapting.layout import Scope, find_layout
from hf_tokext.adapting.matching import match
from hf_tokext.adapting.rows import by_rules, start_rules
from hf_tokext.adapting.verdict import verdict_lines
from hf_tokext.adapting.weight_files import WeightFiles
from hf_tokext.files.reading import CONFIGS
from hf_tokext.folders.read import read_vocabulary
from hf_tokext.formats.encoder import Encoder
from hf_tokext.progress import silent
from tests.adapting.checkpoints import chatglm, edit_json, llama, same_bits, saved, tensors
from tests.conftest import missing
from tests.support import stacks

WORDS = ["白山", "黄海", "河日", "流入", "天人", "好学"]
CHANCE = random.Random(0)
CORPUS = ["".join(CHANCE.choices(WORDS, [9, 5, 3, 2, 1, 1], k=20)) for _ in range(60)]
SPACED = [" ".join(CHANCE.choices(WORDS, k=20)) for _ in range(60)]
ENGLISH = [line[:300] for line in (CONFIGS / "samples/en.txt").read_text("utf-8").splitlines()]
TEMPLATE = (
    "{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)
UNTIED = json.loads((CONFIGS / "untied_heads.json").read_text())["model_types"]
TIED = ["gemma2", "gemma3", "cohere", "lfm2", "gpt2", "bloom"]
OPTIONS = {
    "granite": {"embedding_multiplier": 12.0, "logits_scaling": 4.0},
    "gemma2": {"final_logit_softcapping": 8.0, "head_dim": 16},
    "gemma3": {"head_dim": 16},
    "cohere": {"logit_scale": 0.5},
    "lfm2": {"layer_types": ["conv", "full_attention"], "block_auto_adjust_ff_dim": False},
    "qwen3": {"head_dim": 16},
}


@pytest.fixture(scope="module")
def extended(tiny, tmp_path_factory):
    return extend(tiny("llama"), CORPUS, tmp_path_factory.mktemp("extended"), add=8).folder.path


@pytest.fixture(scope="module")
def spaced(tiny, tmp_path_factory):
    """A tokenizer whose new tokens take the uses of the space, which English needs too."""
    return extend(tiny("llama"), SPACED, tmp_path_factory.mktemp("spaced"), add=12).folder.path


@pytest.fixture(scope="module")
def base(tiny, tmp_path_factory):
    """base(kind) is a tiny model that has learned to keep to English or to Chinese, as real ones do."""
    vocabulary = read_vocabulary(tiny("llama"))
    streams = [torch.tensor(Encoder(vocabulary).encode(["".join(each)])[0]) for each in (ENGLISH, CORPUS)]

    def build(kind, tied=True):
        torch.manual_seed(0)
        options = {
            "hidden_size": 32,
            "intermediate_size": 32,
            "num_hidden_layers": 2,
            "num_attention_heads": 2,
        }
        options |= {"num_key_value_heads": 2, "vocab_size": len(vocabulary), "tie_word_embeddings": tied}
        options |= {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0, **OPTIONS.get(kind, {})}
        if kind == "gemma3":
            vision = {
                "hidden_size": 8,
                "intermediate_size": 8,
                "num_hidden_layers": 1,
                "num_attention_heads": 1,
            }
            vision |= {"image_size": 14, "patch_size": 14}
            ids = dict.fromkeys(("boi_token_index", "eoi_token_index", "image_token_index"), 3)
            options = {"text_config": options, "vision_config": vision, "mm_tokens_per_image": 1, **ids}
        model = transformers.AutoModelForCausalLM.from_config(
            transformers.AutoConfig.for_model(kind, **options)
        )
        optimizer = torch.optim.Adam(model.eval().parameters(), 0.008)
        for _ in range(40):
            starts = [(ids, at) for ids in streams for at in torch.randint(len(ids) - 32, (3,))]
            rows = torch.stack([torch.cat([torch.tensor([1]), ids[at : at + 31]]) for ids, at in starts])
            model(input_ids=rows, labels=rows).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        folder = saved(model, tmp_path_factory.mktemp(kind), tiny("llama"))
        edit_json(folder / "tokenizer_config.json", chat_template=TEMPLATE)
        if kind in ("gpt2", "bloom"):
            # Their published checkpoints have no prefix.
            bare = {name.removeprefix("transformer."): each for name, each in tensors(folder).items()}
            save_file({k: v.clone() for k, v in bare.items()}, folder / "model.safetensors", {"format": "pt"})
        return folder

    return cache(build)


@pytest.fixture(scope="module")
def fitted(base, extended, tmp_path_factory):
    """fitted(kind) is the default fit in float32, whose figures the saved model must match closely."""

    def run(kind):
        with mock.patch.object(torch.cpu, "_is_avx512_bf16_supported", lambda: False, create=True):
            return adapt(base(kind), extended, tmp_path_factory.mktemp("fitted"), corpus=CORPUS[:30])

    return cache(run)


def bits_per_byte(folder, texts):
    model, bits = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32), 0.0
    for ids in Encoder(read_vocabulary(folder)).encode(texts):
        row = torch.tensor([[1, *ids]])
        bits += model(input_ids=row, labels=row).loss.item() * len(ids) / np.log(2)
    return bits / len("".join(texts).encode())


def held_out(corpus):
    return sample_passages(Corpus(corpus), np.inf, silent)[0][: len(corpus) // 10]


@pytest.mark.parametrize("kind", UNTIED + TIED)
def test_the_default_unties_only_where_that_is_safe_and_keeps_english(base, fitted, kind):
    result = fitted(kind)
    fit, folder = result.fit, result.folder.path
    assert fit.untied == (kind in UNTIED) == (not result.tied)
    # So small a model can lose its chats to the old rows, which the guard then restores.
    assert fit.changed_rows or (kind == "granite" and fit.taken_back)
    assert fit.result < fit.start and fit.speedup > 1.2
    before, after = tensors(base(kind)), tensors(folder)
    assert after.keys() - before.keys() == ({"lm_head.weight"} if fit.untied else set())
    changed = [name for name, tensor in before.items() if not same_bits(tensor, after[name][: len(tensor)])]
    assert len(changed) == (not fit.untied)
    assert bits_per_byte(folder, held_out(CORPUS[:30])) == pytest.approx(fit.result, rel=1e-3)
    assert fit.english.guarded and fit.english.loss < 0.01 and fit.chats.loss < 0.01
    assert bits_per_byte(folder, ENGLISH[-4:]) < 1.01 * bits_per_byte(base(kind), ENGLISH[-4:])


def test_transformers_4_loads_the_model_that_was_trained(fitted):
    if not stacks.python("t457").exists():
        missing("needs the other versions of transformers: run scripts/test.sh")
    program = (
        "import json, sys; sys.path.insert(0, sys.argv[1]); import torch, transformers\n"
        "assert transformers.__version__.startswith('4.57')\n"
        "row = torch.tensor([[1, 300, 301]])\n"
        "models = map(transformers.AutoModelForCausalLM.from_pretrained, sys.argv[2:])\n"
        "print(json.dumps([m(input_ids=row).logits[0, -1].tolist() for m in models]))"
    )
    # That environment has no torch, so its packages are put before those of this one.
    packages = next((stacks.HOME / "t457").glob("**/site-packages"))
    folders = [fitted(kind).folder.path for kind in UNTIED + TIED]
    run = subprocess.run([sys.executable, "-c", program, packages, *folders], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    for folder, logits in zip(folders, json.loads(run.stdout), strict=True):
        model = transformers.AutoModelForCausalLM.from_pretrained(folder)
        expected = model(input_ids=torch.tensor([[1, 300, 301]])).logits[0, -1]
        assert logits == pytest.approx(expected.tolist(), abs=0.01), model.config.model_type


@pytest.mark.parametrize("kind", TIED)
def test_an_unsafe_head_is_not_untied_on_request(base, extended, tmp_path, kind):
    with pytest.raises(TokextError, match="Leave out `train`"):
        adapt(base(kind), extended, tmp_path / "out", corpus=CORPUS, train="model")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("tied", [False, True])
def test_train_rows_changes_only_new_rows_and_reports_what_the_saved_model_scores(
    base, extended, tmp_path, tied
):
    model = base("llama", tied)
    result = adapt(model, extended, tmp_path / "fitted", corpus=CORPUS, train="rows")
    adapt(model, extended, tmp_path / "plain")
    plain, fitted = tensors(tmp_path / "plain"), tensors(tmp_path / "fitted")
    assert plain.keys() == fitted.keys() and result.fit.result < 0.8 * result.fit.start
    for name, tensor in plain.items():
        assert same_bits(tensor[: result.kept], fitted[name][: result.kept])
        assert len(tensor) != result.rows or (tensor != fitted[name])[result.kept :].any(1).all()
    scores = [
        bits_per_byte(each, held_out(CORPUS)) for each in (model, tmp_path / "plain", tmp_path / "fitted")
    ]
    assert scores == pytest.approx([result.fit.base, result.fit.start, result.fit.result], rel=0.02)


def test_an_untied_head_goes_into_a_shard(base, extended, tmp_path):
    model = transformers.AutoModelForCausalLM.from_pretrained(base("llama"), dtype=torch.bfloat16)
    shutil.copytree(base("llama"), tmp_path / "model", ignore=shutil.ignore_patterns("*.safetensors"))
    model.save_pretrained(tmp_path / "model", max_shard_size="20KB")
    result = adapt(tmp_path / "model", extended, tmp_path / "out", corpus=CORPUS, train="model")
    head, after = model.lm_head.weight, tensors(tmp_path / "out")
    assert 0 < (head != after["lm_head.weight"][: len(head)]).any(1).sum() == result.fit.changed_rows < 40
    assert result.parameters == sum(tensor.numel() for tensor in after.values())
    assert bits_per_byte(tmp_path / "out", held_out(CORPUS)) == pytest.approx(result.fit.result, rel=0.02)


def test_an_unrelated_tokenizer_has_its_loss_on_english_reported(tiny, extended, tmp_path):
    sizes = {"hidden_size": 16, "intermediate_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.PhiConfig(**sizes, vocab_size=len(read_vocabulary(tiny("byte-bpe"))))
    model = saved(transformers.PhiForCausalLM(config), tmp_path / "model", tiny("byte-bpe"))
    fit = adapt(model, extended, tmp_path / "out", corpus=CORPUS[:30]).fit
    assert fit.result < 0.7 * fit.start and not fit.english.guarded and fit.chats is None
    assert bits_per_byte(tmp_path / "out", held_out(CORPUS[:30])) == pytest.approx(fit.result, rel=0.05)


def test_a_tokenizer_that_outgrew_its_model_is_fitted_against_the_part_with_rows(
    base, extended, fitted, tmp_path
):
    model = shutil.copytree(base("llama"), tmp_path / "model")
    shutil.copytree(extended, model, dirs_exist_ok=True)
    fit = adapt(model, model, tmp_path / "out", corpus=CORPUS[:30]).fit
    assert fit.base == pytest.approx(fitted("llama").fit.base, rel=0.02) and fit.result < fit.start


def test_a_new_control_token_stays_out_of_the_fit(base, extended, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(extended)
    tokenizer.add_special_tokens({"pad_token": "<|pad|>"})
    tokenizer.save_pretrained(tmp_path / "new")
    old, new = read_vocabulary(base("llama")), read_vocabulary(tmp_path / "new")
    tokens = TokenIds(old, new, match(old, new, {}))
    assert tokens.size == tokens.first + 9 and tokens.fitted.max() == tokens.size - 2
    adapt(base("llama"), tmp_path / "new", tmp_path / "out", corpus=CORPUS[:30])
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "out")
    logits = model(torch.tensor([tokenizer.encode(CORPUS[-1])])).logits
    assert logits.softmax(-1)[0, 1:, tokenizer.pad_token_id].mean() < 0.005


def spoil(monkeypatch, change):
    run = training.Training.run

    def spoiled(self, inputs):
        rows, space = run(self, inputs)
        outputs = change(rows.outputs, space)
        return Rows(outputs if rows.inputs is rows.outputs else rows.inputs, outputs), space

    monkeypatch.setattr(training.Training, "run", spoiled)


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_a_fit_that_harms_english_is_taken_back_in_part(base, extended, tmp_path, monkeypatch, kind):
    spoil(monkeypatch, lambda rows, space: torch.cat([rows[:-8], rows[-8:] + 6 * space.english_bias]))
    result = adapt(base(kind), extended, tmp_path / "out", corpus=CORPUS[:30])
    monkeypatch.setattr(guard, "_AIM", np.inf)
    adapt(base(kind), extended, tmp_path / "unguarded", corpus=CORPUS[:30])
    folders = base(kind), tmp_path / "out", tmp_path / "unguarded"
    before, guarded, unguarded = (bits_per_byte(folder, ENGLISH[-4:]) for folder in folders)
    assert guarded < 1.01 * before < unguarded
    assert "taken back" in " ".join(result.notes) and result.fit.result < result.fit.start


def test_a_harmful_ascii_row_goes_back_and_the_other_old_rows_keep_their_fit(base, spaced):
    model, data = frozen(base("llama"), spaced, SPACED)
    tokens, rehearsal = data.tokens, guard.rehearse(model, data, 4)
    protector, targets = guard.Guard(model, rehearsal, tokens), Targets(model, data)
    samples = [targets.positions(texts, kind) for kind, texts in rehearsal.texts.items() if texts]
    space = StateSpace(model, joined(samples))
    old = tokens.is_ascii[tokens.fitted[: tokens.old_count]]
    assert old.any() and not old.all()
    outputs = model.start.outputs.clone()
    outputs[: len(old)] *= torch.tensor(np.where(old, -20, 1.01)).float()[:, None]
    kept = protector.protect(Rows(model.start.inputs, outputs), space).rows.outputs
    assert ((kept == model.start.outputs).all(1)[: len(old)].numpy() == old).all()


def test_an_ascii_row_is_trained_only_if_ascii_tokens_take_its_uses(tiny, base, spaced, tmp_path):
    def trained_ascii(tokenizer, corpus):
        model, data = frozen(base("llama"), tokenizer, corpus)
        is_ascii = data.tokens.is_ascii[data.tokens.fitted[: data.tokens.old_count]]
        return trainable_rows(model, data)[: len(is_ascii), 0][is_ascii].tolist()

    assert trained_ascii(spaced, SPACED) == [0]
    english = extend(tiny("llama"), ENGLISH, tmp_path / "english", add=8, protect="none").folder.path
    assert 1 in trained_ascii(english, ENGLISH)


def test_new_tokens_get_a_bonus_for_their_length_only_in_a_new_language(base, extended):
    model, data = frozen(base("llama"), extended)
    bonus, old = Targets(model, data).bonus, data.tokens.old_count
    by_length = bonus[old:][data.tokens.lengths[data.tokens.fitted[old:]].argsort()]
    assert not bonus[:old].any() and 0 < by_length[0] < by_length[-1]
    assert not Targets(*frozen(base("llama"), extended, ENGLISH + CORPUS[:2])).bonus.any()


def test_copying_favours_the_tokens_whose_trace_is_in_the_state(base, extended):
    model, data = frozen(base("llama"), extended)
    torch.manual_seed(0)
    old, inputs = data.tokens.old_count, torch.randn_like(model.start.inputs)
    # Each stretch repeats one new token, and its states carry that token's row, turned and with noise.
    following = torch.randint(old, len(inputs), (80,)).repeat_interleave(100)
    states = inputs[following] @ torch.randn(32, 32) + 3 * torch.randn(len(following), 32) + 5
    zeros = torch.zeros_like(following)
    positions = Positions(states, zeros, zeros, zeros, following, zeros, zeros)
    change = copying(model, inputs, old, positions, StateSpace(model, positions._replace(kind=following % 3)))
    logits = states @ change[old:].T
    assert not change[:old].any() and logits.square().mean() == pytest.approx(1, abs=0.1)
    assert (logits.argmax(1) + old == following).float().mean() > 0.9


def test_nothing_is_written_if_no_retreat_spares_english(base, extended, tmp_path, monkeypatch):
    spoil(monkeypatch, lambda rows, space: torch.cat([rows[:-8], rows[-8:] + 20 * space.english_bias]))
    monkeypatch.setattr(guard, "_RETREATS", guard._RETREATS[:2])
    with pytest.raises(TokextError, match="more than 1% on English"):
        adapt(base("llama"), extended, tmp_path / "out", corpus=CORPUS[:12])
    assert not (tmp_path / "out").exists()


def test_a_fit_that_diverges_is_thrown_away(base, extended, tmp_path, monkeypatch):
    spoil(monkeypatch, lambda rows, space: rows * np.nan)
    monkeypatch.setattr(guard, "_AIM", 0.5)
    result = adapt(base("llama"), extended, tmp_path / "out", corpus=CORPUS[:12])
    adapt(base("llama"), extended, tmp_path / "plain")
    assert "did not beat" in " ".join(result.notes) and result.tied and not result.fit.changed_rows
    for name in ("model.safetensors", "config.json"):
        assert (tmp_path / "out" / name).read_bytes() == (tmp_path / "plain" / name).read_bytes()


def free_memory(monkeypatch, size):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=size))


def test_a_large_corpus_is_sampled_evenly_or_else_cut_at_the_deadline(monkeypatch):
    free_memory(monkeypatch, 800 * training_data._MEMORY_PER_CHARACTER)
    monkeypatch.setattr(training_data, "_MIN_CHARACTERS", 100)
    corpus = Corpus([f"{n:04}" for n in range(5000)])
    passages, whole = sample_passages(corpus, np.inf, silent)
    assert whole and len(passages) == 200 and 2200 < np.mean(list(map(int, passages))) < 2800
    passages, whole = sample_passages(corpus, 0, silent)
    assert not whole and len(passages) == 26


def test_states_that_outgrow_the_memory_are_trained_on_in_parts(base, extended, tmp_path, monkeypatch):
    sizes, predict = [], training.Training._predict

    def counting(self, trainer, positions, *arguments):
        sizes.append(int((positions.kind == Kind.CORPUS).sum()))
        predict(self, trainer, positions, *arguments)

    monkeypatch.setattr(training.Training, "_predict", counting)
    monkeypatch.setattr(training_data, "_MEMORY_PER_CHARACTER", 1)
    free_memory(monkeypatch, 100_000)
    fit = adapt(base("llama"), extended, tmp_path / "out", corpus=CORPUS).fit
    assert len(sizes) > 1 and max(sizes) <= 576 and fit.result < 0.8 * fit.start


def test_it_stops_at_the_deadline(base, extended, tmp_path, monkeypatch):
    model, ticks = base("llama"), iter(range(10**6))
    monkeypatch.setattr(training, "_MOST_PASSES", 10**6)
    monkeypatch.setattr(time, "monotonic", lambda: next(ticks))
    assert adapt(model, extended, tmp_path / "out", corpus=CORPUS, minutes=3).fit.tokens > 2000
    assert 170 < next(ticks) < 200


def frozen(folder, extended, corpus=CORPUS):
    old, new = read_vocabulary(folder), read_vocabulary(extended)
    checkpoint, matching = WeightFiles(folder, ""), match(old, new, {})
    layout = find_layout(checkpoint, json.loads((folder / "config.json").read_text()), len(old))
    tokens, start = TokenIds(old, new, matching), by_rules(checkpoint, layout, matching, *start_rules(layout))
    model = transformers.AutoModelForCausalLM.from_pretrained(folder).requires_grad_(False)
    return FrozenModel(model, layout, tokens, start, Scope.MODEL), TrainingData(corpus, tokens, np.inf)


@pytest.mark.parametrize("kind", ["granite", "gemma2", "cohere"])
def test_the_targets_follow_the_models_own_logits(base, extended, kind):
    model, data = frozen(base(kind), extended)
    targets, text = Targets(model, data), FitText([1, *data.tokens.fitted.tolist()], 1)
    positions = targets.positions([text], Kind.CORPUS)
    chosen = (
        targets._logits(positions, model.start.outputs).log_softmax(1).gather(1, positions.following[:, None])
    )
    assert -chosen.sum() / np.log(2) == pytest.approx(model.bits(text, new=True), rel=0.005)


def test_a_row_that_is_made_from_a_state_allows_for_the_embedding_multiplier(base, extended):
    model, data = frozen(base("granite"), extended)
    reader = InputTrainer(model, data)
    worthless = torch.cat([model.start.inputs[:-8], model.start.inputs[-8:] * -100])
    model.set_inputs(reader.from_states(worthless, 4))
    row = [1, *range(data.tokens.first, data.tokens.size)]
    entering, wanted = model.read([row], 0)[0, 1:9], model.read(data.tokens.spelled([row])[0], 1)[0, 1:9]
    assert 1 < entering.norm(dim=1).median() / wanted.norm(dim=1).median() < 4


def test_reading_brings_the_states_near_those_of_the_old_spelling(base, extended):
    model, data = frozen(base("llama"), extended)
    reader, probe, inputs = InputTrainer(model, data), data.snippets(20), model.start.inputs.clone()
    wanted = reader._base_states([text.ids for text in probe], None)
    before = reader._loss(inputs, probe, wanted, None)
    for step in range(40):
        reader.step(inputs, data.snippets(4), step / 40, None)
    assert reader._loss(inputs, probe, wanted, None) < 0.9 * before


def test_chats_are_rehearsed_in_the_corpuss_language_and_none_is_also_measured(base, extended):
    model, data = frozen(base("llama"), extended)
    data.passages = ["白山黄海？河日流入。"] * 5
    rehearsal = guard.rehearse(model, data, 4)
    chat = rehearsal.texts[Kind.CORPUS_CHAT][0]
    prompt, answer = (
        data.tokens.decode(ids).decode() for ids in (chat.ids[: chat.given], chat.ids[chat.given :])
    )
    assert "user: 白山黄海？</s>" in prompt and answer.strip() == "河日流入。</s>"
    trained = {tuple(text.ids[: text.given]) for text in rehearsal.texts[Kind.OWN_CHAT]}
    assert len(rehearsal.chats) == 4 == len(trained)
    assert trained.isdisjoint(tuple(pair.new.ids[: pair.new.given]) for pair in rehearsal.chats)
    assert all(pair.new not in rehearsal.texts[Kind.ENGLISH] for pair in rehearsal.english)


def test_the_bases_chat_teaches_the_first_old_token_a_share_of_a_new_one(base, extended):
    model, data = frozen(base("llama"), extended)
    targets, token = Targets(model, data), data.tokens.old_count
    batches = [
        targets.positions([FitText([1, data.tokens.first], 1)], kind)
        for kind in (Kind.ENGLISH, Kind.OWN_CHAT)
    ]
    prose, chat = (targets._wanted(batch, targets._allowed(batch))[1][0] for batch in batches)
    assert (prose[token], chat[token], chat[targets.groups[token]]) == pytest.approx((0.5, 0.3, 0.2))


def test_trigrams_are_distributions_that_use_their_context():
    ids = np.array(CHANCE.choices(range(7), k=300) + [0, 1, 5, 2, 1, 6] * 50)
    contexts = torch.tensor([[8, 8], [0, 1], [2, 1], [1, 7]]).T
    for columns in (np.arange(9), np.array([0, 0, 0, 0, 0, 1, 2, 3, 4])):
        predicted = Trigrams(ids, columns, torch.device("cpu")).predict(*contexts)
        assert predicted.sum(1).tolist() == pytest.approx([1] * 4, abs=1e-5) and predicted.min() > 0
        assert predicted[1:3].argmax(1).tolist() == columns[[5, 6]].tolist()


def test_pairs_that_are_ruled_out_are_ones_that_the_tokenizer_merges(base, extended):
    data = frozen(base("llama"), extended)[1]
    tokens, merged = data.tokens, MergedPairs(data)
    pairs = [[a, b] for a in range(tokens.size) for b in tokens.fitted[merged.never_after(a)].tolist()]
    texts = [tokens.decode(pair).decode(errors="replace") for pair in pairs]
    assert len(pairs) >= 8
    assert all(ids[-2:] != pair for ids, pair in zip(tokens.encode(texts, new=True), pairs, strict=True))


@pytest.mark.parametrize("caches", [True, False])
def test_the_fit_writes_what_transformers_generates(tiny, extended, tmp_path, monkeypatch, caches):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False, raising=False)
    model = transformers.AutoModelForCausalLM.from_pretrained(llama(tmp_path, tiny("llama")))
    prompts = [[1, 300, 301, 302, 303], [1, 310]]
    options = {"max_new_tokens": 6, "do_sample": False, "eos_token_id": None}
    expected = [model.generate(torch.tensor([ids]), **options)[0, len(ids) :].tolist() for ids in prompts]
    ours = frozen(tmp_path, extended)[0]
    assert ours.caches
    ours.caches = caches
    assert ours.write(prompts, 6, new=False, temperature=1, top_p=1e-6) == expected


@pytest.mark.parametrize(
    ("options", "message"), [({"train": "model"}, "Pass `corpus`"), ({"train": "all"}, "model")]
)
def test_train_is_checked(tmp_path, options, message):
    with pytest.raises(TokextError, match=message):
        adapt("model", "tokenizer", tmp_path / "out", **options)


@pytest.mark.parametrize(
    ("result", "error", "size", "advice"),
    [
        (1.01, 0.004, 9000, "needs neither"),
        (1.01, 0.05, 9000, "Too little text"),
        (1.01, 0.0, 500, "Too little text"),
        (0.85, 0.05, 9000, "needs neither"),
        (1.1, 0.05, 500, "will narrow the gap"),
        (1.3, 0.01, 9000, "Fine-tune it before use"),
    ],
)
def test_the_verdict_clears_a_model_only_beyond_the_error(fitted, result, error, size, advice):
    fit = replace(fitted("llama").fit, base=1.0, result=result, error=error, held_out_bytes=size)
    assert advice in " ".join(verdict_lines(fit))


def test_the_command_logs_its_progress_and_opens_with_a_verdict(base, extended, tmp_path, cli):
    (tmp_path / "corpus.txt").write_text("\n".join(CORPUS[:30]), "utf-8")
    run = cli("adapt", base("llama"), extended, "-o", tmp_path / "out", "--corpus", tmp_path / "corpus.txt")
    assert "Scoring the base\n" in run.err and "Fitting to the corpus: 0%\n" in run.err
    speed, corpus, english, chats, advice = run.out.splitlines()[:5]
    assert re.match(r"The model writes \d\.\d times", speed) and "give or take" in corpus
    assert "English: " in english and "its own chats: " in chats and "--minutes" in advice
    # Three short passages do not bear a second decimal.
    assert len(re.findall(r"(?:base|start|result) +\d+\.\d\n", run.out)) == 3


@pytest.mark.parametrize("family", ["chatglm-6b", "chatglm3-6b"])
def test_a_models_own_code_needs_trust(tiny, tmp_path, family):
    model, new = chatglm(tmp_path / "model", tiny, family), tmp_path / "new"
    extend(model, CORPUS, new, add=6)
    with pytest.raises(TokextError, match="`trust_remote_code=True`"):
        adapt(model, new, tmp_path / "out", corpus=CORPUS[:40])
    result = adapt(model, new, tmp_path / "out", corpus=CORPUS[:40], trust_remote_code=True)
    assert result.fit.result < result.fit.base / 2 and result.tied == (family == "chatglm-6b")
    assert result.tied or result.fit.result < 0.95 * result.fit.start
    record = json.loads((tmp_path / "out/hf_tokext.json").read_text())
    size = len(read_vocabulary(model))
    assert record["corpus"]["documents"] == 40 and record["settings"]["new_rows"] == [[size, size + 6]]


@pytest.mark.parametrize(
    ("corpus", "message"),
    [(CORPUS[:1] * 50, "too few"), ([f"text {n}" for n in range(50)], "none of the new")],
)
def test_a_corpus_that_teaches_nothing(base, extended, tmp_path, corpus, message):
    with pytest.raises(TokextError, match=message):
        adapt(base("llama"), extended, tmp_path / "out", corpus=corpus)
