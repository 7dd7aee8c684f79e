"""What `adapt` writes after a fit, and what it refuses."""

import json
import re
import shutil
import subprocess
import sys
from functools import partial
from types import SimpleNamespace

import pytest
import torch
import transformers

from hf_tokext import Measure, TokextError, adapt, extend
from hf_tokext.comparing import network
from hf_tokext.comparing.examination import Examination
from hf_tokext.comparing.speaker import Speaker
from hf_tokext.reading.read import read_vocabulary
from tests.adapting.checkpoints import chatglm, saved, tensors
from tests.adapting.fits import CORPUS, SPACED, TIED, UNTIED, bits_per_byte, job_for
from tests.adapting.short_fits import changed, fit_briefly, reported
from tests.conftest import missing
from tests.support import stacks

pytestmark = pytest.mark.usefixtures("short_rounds_in_float32")


@pytest.mark.parametrize("kind", UNTIED + TIED)
def test_the_default_unties_only_where_that_is_safe_and_the_written_model_is_the_student(
    base, observed, kind
):
    result, first_loss, last_loss, student_bits = observed(kind)
    fit, folder = result.fit, result.folder.path
    assert fit.untied == (kind in UNTIED) == (not result.tied)
    assert tensors(folder).keys() - tensors(base(kind)).keys() == (
        {"lm_head.weight"} if fit.untied else set()
    )
    assert fit.changed_rows and fit.changed_matrices and last_loss < first_loss
    assert fit.result == pytest.approx(student_bits, rel=1e-3)
    assert len(changed(base(kind), folder)) == fit.changed_matrices + (not fit.untied)
    scores = [bits_per_byte(each, reported(CORPUS)) for each in (base(kind), folder)]
    assert scores == pytest.approx([fit.base, fit.result], rel=1e-3)
    assert not folder.with_name(f"{folder.name}.fit").exists()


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
        # The two versions give Cohere logits that differ by 0.003, and the other models less.
        assert logits == pytest.approx(expected.tolist(), abs=0.01), model.config.model_type


@pytest.mark.parametrize("kind", TIED)
def test_an_unsafe_head_is_not_untied_on_request(base, extended, tmp_path, kind):
    with pytest.raises(TokextError, match="Leave out `train`"):
        adapt(base(kind), extended, tmp_path / "out", corpus=CORPUS, train="model")
    assert not [*tmp_path.iterdir()]


@pytest.mark.parametrize("tied", [False, True])
def test_train_rows_changes_nothing_old(base, extended, tmp_path, tied):
    model = base("llama", tied)
    result = fit_briefly(model, extended, tmp_path / "fitted", train="rows")
    plain = adapt(model, extended, tmp_path / "plain", for_training=True).path
    assert not changed(model, result.path) and result.tied == tied
    assert len(changed(plain, result.path)) == 2 - tied
    assert result.fit.result == pytest.approx(bits_per_byte(result.path, reported(CORPUS)), rel=1e-3)


def test_an_ascii_row_is_trained_only_if_ascii_pieces_take_its_uses(base, spaced, tmp_path):
    result = fit_briefly(base("llama"), spaced, tmp_path / "out", corpus=SPACED, steps=2)
    before, after = (
        tensors(base("llama"))["model.embed_tokens.weight"],
        tensors(result.path)["lm_head.weight"],
    )
    vocabulary = read_vocabulary(base("llama"))
    moved = (before != after[: len(before)]).any(1).nonzero()[:, 0].tolist()
    assert len(moved) == result.fit.changed_rows > 0 and vocabulary.ids["▁"] not in moved


def test_an_untied_head_goes_into_a_shard(base, extended, tmp_path):
    model = transformers.AutoModelForCausalLM.from_pretrained(base("llama"), dtype=torch.bfloat16)
    shutil.copytree(base("llama"), tmp_path / "model", ignore=shutil.ignore_patterns("*.safetensors"))
    model.save_pretrained(tmp_path / "model", max_shard_size="20KB")
    result = fit_briefly(tmp_path / "model", extended, tmp_path / "out", train="model")
    head, after = model.lm_head.weight, tensors(tmp_path / "out")
    assert 0 < (head != after["lm_head.weight"][: len(head)]).any(1).sum() == result.fit.changed_rows < 40
    assert result.parameters == sum(tensor.numel() for tensor in after.values())
    assert bits_per_byte(tmp_path / "out", reported(CORPUS)) == pytest.approx(result.fit.result, rel=1e-3)


def test_an_unrelated_tokenizer_is_fitted_to_a_model_with_a_bias_and_no_template(tiny, extended, tmp_path):
    sizes = {"hidden_size": 16, "intermediate_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.PhiConfig(**sizes, vocab_size=len(read_vocabulary(tiny("byte-bpe"))))
    model = saved(transformers.PhiForCausalLM(config), tmp_path / "model", tiny("byte-bpe"))
    fit = fit_briefly(model, extended, tmp_path / "out").fit
    assert [measure.name for measure in fit.comparison.measures] == ["quoting", "speed", "english", "corpus"]
    [opening] = job_for(model, extended).tokens[1].opening
    assert bits_per_byte(tmp_path / "out", reported(CORPUS), opening) == pytest.approx(fit.result, rel=1e-3)


def test_a_tokenizer_that_outgrew_its_model_is_fitted_against_the_part_with_rows(
    base, extended, fitted, tmp_path
):
    model = shutil.copytree(base("llama"), tmp_path / "model")
    shutil.copytree(extended, model, dirs_exist_ok=True)
    fit = fit_briefly(model, model, tmp_path / "out").fit
    assert fit.base == pytest.approx(fitted("llama").fit.base, rel=1e-3) and fit.result != fit.start


def test_a_new_control_token_stays_improbable(base, extended, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(extended)
    tokenizer.add_special_tokens({"pad_token": "<|pad|>"})
    tokenizer.save_pretrained(tmp_path / "new")
    fit_briefly(base("llama"), tmp_path / "new", tmp_path / "out")
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "out")
    logits = model(torch.tensor([tokenizer.encode(CORPUS[-1])])).logits
    assert logits.softmax(-1)[0, 1:, tokenizer.pad_token_id].mean() < 0.005


@pytest.mark.parametrize("tied", [False, True])
def test_terms_need_no_corpus_and_change_nothing_old(base, with_terms, tmp_path, monkeypatch, tied):
    monkeypatch.setattr(Examination, "first_failure", lambda *_: None)
    monkeypatch.setattr(Measure, "passed", True)
    result = adapt(base("llama", tied), with_terms, tmp_path / "out")
    plain = adapt(base("llama", tied), with_terms, tmp_path / "plain", for_training=True).path
    assert (
        result.tied == tied and not changed(base("llama", tied), result.path) and changed(plain, result.path)
    )
    assert [each.name for each in result.fit.comparison.measures] == [
        "named",
        "explained",
        "leading",
        "english",
        "chats",
    ]
    assert result.fit.base is None and "start for training" not in str(result)


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_a_terms_own_token_is_hardly_ever_written(base, with_terms, tmp_path, monkeypatch, kind):
    monkeypatch.setattr(Examination, "first_failure", lambda *_: None)
    monkeypatch.setattr(Measure, "passed", True)
    fit = adapt(base(kind), with_terms, tmp_path / "out").path
    plain = adapt(base(kind), with_terms, tmp_path / "plain", for_training=True).path

    def after(folder):
        ids = transformers.AutoTokenizer.from_pretrained(folder).encode(
            "Tell me of the riverside and the okra."
        )
        with torch.no_grad():
            return transformers.AutoModelForCausalLM.from_pretrained(folder)(torch.tensor([ids])).logits[0]

    old = len(read_vocabulary(base(kind)))
    shares = [
        after(each).softmax(1)[:, old : len(read_vocabulary(with_terms))].sum(1).mean()
        for each in (fit, plain)
    ]
    assert shares[0] < shares[1] / 20


def test_the_base_answers_each_question_once(base, with_terms, tmp_path, monkeypatch):
    model, write, asked = base("llama"), Speaker.write, []

    def recording(self, prompts, size, chance=None):
        if chance is None and len(self.tokens.meanings) == len(read_vocabulary(model)):
            asked.extend(prompts)
        return write(self, prompts, size, chance)

    monkeypatch.setattr(Speaker, "write", recording)
    monkeypatch.setattr(Measure, "passed", True)
    adapt(model, with_terms, tmp_path / "out")
    assert asked and len(asked) == len({*asked})


def test_learned_pieces_without_a_corpus_are_refused_or_resized_and_the_model_is_not_run(
    base, extended, tmp_path, monkeypatch
):
    model = base("llama")
    monkeypatch.setattr(network.Runtime, "running", None)
    with pytest.raises(TokextError, match=r"8 learned pieces.*`corpus`.*`for_training=True`"):
        adapt(model, extended, tmp_path / "out")
    assert not [*tmp_path.iterdir()]
    result = adapt(model, extended, tmp_path / "out", for_training=True)
    assert result.fit is None and "start for training" in str(result)


def test_batches_are_halved_until_they_fit_the_memory(base, extended, fitted, tmp_path, monkeypatch):
    run, whole = network.Network._pass, fitted("llama").fit

    def small(self, rows, *arguments, **options):
        # `_caches` is set once the model has been probed, with two rows.
        if self._caches and len(rows) > 1 and (torch.is_grad_enabled() or options.get("keep")):
            raise RuntimeError("MPS backend out of memory")
        return run(self, rows, *arguments, **options)

    monkeypatch.setattr(network.Network, "_pass", small)
    fit = fit_briefly(base("llama"), extended, tmp_path / "out").fit
    # Smaller batches sample other texts and clip gradients by other medians, so the change is not equal.
    assert fit.start - fit.result == pytest.approx(whole.start - whole.result, rel=0.05)


def test_logits_are_made_for_one_row_at_a_time(base, extended, tmp_path, monkeypatch):
    logits, sizes = network.Network.logits, []
    monkeypatch.setattr(
        network.Network, "logits", lambda self, states: sizes.append(states.shape) or logits(self, states)
    )
    fit_briefly(base("llama"), extended, tmp_path / "out", steps=3)
    assert {len(size) for size in sizes} == {2} and max(size[0] for size in sizes) < 300


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_fit_runs_on_16_bit_weights(base, extended, fitted, tmp_path, monkeypatch, dtype):
    exact = fitted("llama").fit
    monkeypatch.setattr(network, "weight_types", lambda *_: [dtype])
    fit = fit_briefly(base("llama"), extended, tmp_path / "out", device="cpu").fit
    # bfloat16 rounds each weight by up to 0.4%, which can also change the texts that the base writes.
    assert fit.start == pytest.approx(exact.start, rel=0.01)
    assert fit.result - fit.start == pytest.approx(exact.result - exact.start, rel=0.05)


@pytest.mark.parametrize(
    ("device", "has_bfloat16", "first"),
    [("cuda", True, torch.bfloat16), ("cuda", False, torch.float16), ("mps", False, torch.float16)],
)
def test_accelerators_get_16_bit_weights(monkeypatch, device, has_bfloat16, first):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: has_bfloat16)
    assert network.weight_types(torch.device(device))[0] == first


def test_a_model_that_cannot_be_run_here_is_refused_at_once(base, extended, tmp_path, monkeypatch):
    run = partial(adapt, base("llama"), extended, tmp_path / "out", corpus=CORPUS)
    with pytest.raises(TokextError, match="torch cannot use it"):
        run(device="abacus")
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=1000))
    with pytest.raises(TokextError, match=r"GB free.*`device`.*`for_training=True`"):
        run()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"train": "all"}, "model"),
        ({"steps": 0}, "1 or more"),
        ({"seed": -1}, "0 or more"),
        ({"minutes": 0}, "above 0"),
    ],
)
def test_the_options_are_checked(tmp_path, options, message):
    with pytest.raises(TokextError, match=message):
        adapt("model", "tokenizer", tmp_path / "out", **options)


@pytest.mark.parametrize("flags", [[], ["--for-training"]])
def test_the_command_forecasts_its_time_and_opens_with_the_comparison(base, extended, tmp_path, cli, flags):
    (corpus := tmp_path / "corpus.txt").write_text("\n".join(CORPUS), "utf-8")
    run = cli(
        "adapt", base("llama"), extended, "-o", tmp_path / "out", "--corpus", corpus, "--steps", 4, *flags
    )
    assert re.search(r"should take about \d+ minutes?, for \d\.\d\d times.*--add 2 it would", run.err)
    assert run.out.startswith("The model does not answer as its base does")
    assert re.search(r"Bits per byte on English +[\d.]+ +[\d.]+ +at most [\d.]+ +(pass|FAIL)", run.out)
    assert (run.code == 0) == bool(flags) == (tmp_path / "out").exists() == ("Wrote" in run.out)


@pytest.mark.parametrize("family", ["chatglm-6b", "chatglm3-6b"])
def test_a_models_own_code_needs_trust(tiny, tmp_path, family):
    model, new = chatglm(tmp_path / "model", tiny, family), tmp_path / "new"
    extend(model, CORPUS, new, add=6)
    with pytest.raises(TokextError, match=r"`trust_remote_code=True`.*`for_training=True`"):
        adapt(model, new, tmp_path / "out", corpus=CORPUS)
    result = fit_briefly(model, new, tmp_path / "out", trust_remote_code=True)
    assert result.tied == (family == "chatglm-6b") and result.fit.changed_matrices == 2
    record = json.loads((tmp_path / "out/hf_tokext.json").read_text())
    size = len(read_vocabulary(model))
    assert record["corpus"]["documents"] == 60 and record["settings"]["new_rows"] == [[size, size + 6]]


@pytest.mark.parametrize(
    ("corpus", "message"),
    [(CORPUS[:1] * 50, "too few"), ([f"text {n}" for n in range(50)], "none of the new")],
)
def test_a_corpus_that_teaches_nothing(base, extended, tmp_path, corpus, message):
    with pytest.raises(TokextError, match=message):
        adapt(base("llama"), extended, tmp_path / "out", corpus=corpus)
