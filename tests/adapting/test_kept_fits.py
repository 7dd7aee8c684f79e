"""When a fit stops, and how it is kept, continued, and reused for a fine-tune."""

import shutil
import time
from dataclasses import replace
from functools import partial

import pytest
import torch
from safetensors.torch import save_file

from hf_tokext import FitFailed, Measure, TokextError, adapt
from hf_tokext.comparing import network
from hf_tokext.comparing.examination import Examination
from hf_tokext.distilling import rounds
from hf_tokext.distilling.state import KeptFit
from hf_tokext.distilling.trainer import Trainer
from tests.adapting.checkpoints import snapshot, tensors
from tests.adapting.fits import CORPUS
from tests.adapting.short_fits import STEPS, changed, fit_briefly

pytestmark = pytest.mark.usefixtures("short_rounds_in_float32")


def test_a_fit_that_does_not_pass_is_kept_and_continued_or_written(
    base, extended, fitted, tmp_path, monkeypatch
):
    run = partial(adapt, base("llama"), extended, tmp_path / "out", corpus=CORPUS)
    for steps in (4, 9, STEPS):
        with pytest.raises(FitFailed, match=r"out\.fit.*`for_training=True`") as refusal:
            run(steps=steps)
        assert refusal.value.fit.steps == steps and not refusal.value.fit.comparison.passed
        assert [path.name for path in tmp_path.iterdir()] == ["out.fit"]
    assert (tmp_path / "out.fit").stat().st_mode & 0o077 == 0
    unbroken = fitted("llama").path
    monkeypatch.setattr(network.Runtime, "running", None)
    assert "kept fit of 12 steps" in str(run(for_training=True))
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    # The same seed and number of steps give the same weights, however often the fit was stopped.
    assert snapshot(tmp_path / "out")["model.safetensors"] == snapshot(unbroken)["model.safetensors"]


def test_another_seed_gives_other_rows(base, extended, fitted, tmp_path):
    assert changed(fitted("llama").path, fit_briefly(base("llama"), extended, tmp_path / "out", seed=1).path)


@pytest.mark.parametrize(
    ("error", "raised", "message"),
    [
        (KeyboardInterrupt(), KeyboardInterrupt, None),
        (torch.OutOfMemoryError("CUDA out of memory"), TokextError, r"ran out of memory.*`device`"),
    ],
)
def test_a_fit_that_is_cut_off_is_kept(base, extended, fitted, tmp_path, monkeypatch, error, raised, message):
    step = Trainer.step

    def failing(self, rows):
        if self._state.step == 8:
            raise error
        step(self, rows)

    with monkeypatch.context() as patch, pytest.raises(raised, match=message):
        patch.setattr(Trainer, "step", failing)
        adapt(base("llama"), extended, tmp_path / "out", corpus=CORPUS)
    with pytest.raises(FitFailed) as refusal:
        adapt(base("llama"), extended, tmp_path / "out", corpus=CORPUS, steps=STEPS)
    assert refusal.value.fit.result == fitted("llama").fit.result


def test_the_kept_fit_of_another_job_and_a_strangers_file_are_not_lost(base, extended, tmp_path):
    with pytest.raises(FitFailed):
        adapt(base("llama"), extended, tmp_path / "out", corpus=CORPUS, steps=1)
    kept = (tmp_path / "out.fit").read_bytes()
    with pytest.raises(TokextError, match=r"another model.*`overwrite=True`"):
        fit_briefly(base("gpt2"), extended, tmp_path / "out")
    for content, message in (
        (kept[:500], "damaged"),
        (kept.replace(b'"format": 1', b'"format": 2'), "later release"),
    ):
        (tmp_path / "out.fit").write_bytes(content)
        with pytest.raises(TokextError, match=message):
            fit_briefly(base("llama"), extended, tmp_path / "out")
    (tmp_path / "out.fit").write_text("a ride")
    with pytest.raises(TokextError, match="not a result of adapt"):
        fit_briefly(base("llama"), extended, tmp_path / "out", overwrite=True)
    assert (tmp_path / "out.fit").read_text() == "a ride"


def test_it_stops_at_the_deadline(base, extended, tmp_path, monkeypatch):
    model, ticks = base("llama"), iter(range(10**6))
    monkeypatch.setattr(time, "monotonic", lambda: next(ticks))
    fit = adapt(model, extended, tmp_path / "out", corpus=CORPUS, minutes=1, for_training=True).fit
    # Each look at the clock takes a second. So the run must end soon after 60 of them.
    assert fit.steps > 6 and 55 < next(ticks) < 90


def test_a_fit_is_saved_in_time_however_short_its_rounds_are(base, extended, tmp_path, monkeypatch):
    model, step, steps, saved_at = base("llama"), rounds.Rounds.step, [], []
    monkeypatch.setattr(rounds.Rounds, "step", lambda self: steps.append(step(self)))
    # Each step takes 40 seconds, and so a round takes four minutes.
    monkeypatch.setattr(time, "monotonic", lambda: 40 * len(steps))
    monkeypatch.setattr(KeptFit, "save", lambda _, state: saved_at.append(state.step))
    monkeypatch.setattr(Examination, "first_failure", lambda *_: "a failure")
    fit_briefly(model, extended, tmp_path / "out")
    assert saved_at == [8, STEPS]


def test_with_no_limit_it_ends_when_it_stops_gaining(base, extended, tmp_path, monkeypatch):
    monkeypatch.setattr(rounds.Rounds, "held_out_losses", partial(next, iter([[3], [2], [1], [0.999]])))
    with pytest.raises(FitFailed, match="stopped gaining") as refusal:
        adapt(base("llama"), extended, tmp_path / "out", corpus=CORPUS)
    assert refusal.value.fit.steps == 25


def test_it_also_ends_where_only_the_report_keeps_failing(base, extended, tmp_path, monkeypatch):
    monkeypatch.setattr(Examination, "first_failure", lambda *_: None)
    monkeypatch.setattr(Measure, "passed", False)
    monkeypatch.setattr(rounds.Rounds, "held_out_losses", lambda _: [1.0])
    with pytest.raises(FitFailed, match="stopped gaining") as refusal:
        adapt(base("llama"), extended, tmp_path / "out", corpus=CORPUS, steps=40)
    assert refusal.value.fit.comparisons == 3 and refusal.value.fit.changed_matrices


def test_a_pass_on_the_text_for_choosing_does_not_stand_for_the_report(base, extended, tmp_path, monkeypatch):
    monkeypatch.setattr(Examination, "first_failure", lambda *_: None)
    with pytest.raises(FitFailed) as refusal:
        adapt(base("llama"), extended, tmp_path / "out", corpus=CORPUS, steps=STEPS)
    assert refusal.value.fit.comparisons == 2
    assert "made 2 times" in " ".join(replace(refusal.value.fit).lines())


def fine_tuned(model, folder, size):
    shutil.copytree(model, folder)
    chance = torch.Generator().manual_seed(0)
    weights = {
        name: each + size * torch.randn(each.shape, generator=chance) for name, each in tensors(model).items()
    }
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_a_fit_is_applied_to_a_fine_tune_without_running_it(base, fitted, tmp_path, monkeypatch, kind):
    adapted, tuned = fitted(kind), fine_tuned(base(kind), tmp_path / "tuned", 0.01)
    monkeypatch.setattr(network.Runtime, "running", None)
    result = adapt(tuned, adapted.path, tmp_path / "out", for_training=True)
    fit, before, after = tensors(adapted.path), tensors(base(kind)), tensors(tuned)
    assert tensors(result.path).keys() == fit.keys() and result.tied == adapted.tied
    for name, tensor in tensors(result.path).items():
        source = name if name in before else "model.embed_tokens.weight"
        old = len(before[source])
        assert torch.allclose(tensor[:old] - after[source], fit[name][:old] - before[source], atol=1e-5), name
        assert tensor[old:].equal(fit[name][old:])


def test_a_reused_fit_is_judged_against_the_fine_tune_and_continued_with_a_corpus(
    base, fitted, tmp_path, monkeypatch
):
    adapted, tuned = fitted("llama"), fine_tuned(base("llama"), tmp_path / "tuned", 0)
    with (
        monkeypatch.context() as patch,
        pytest.raises(FitFailed, match="Pass `corpus` to continue") as refusal,
    ):
        patch.setattr(Measure, "passed", False)
        adapt(tuned, adapted.path, tmp_path / "out")
    assert (
        refusal.value.fit.reused and not refusal.value.fit.steps and "quoting" in refusal.value.fit.comparison
    )
    monkeypatch.setattr(Trainer, "_update", lambda *_: None)
    fit = fit_briefly(tuned, adapted.path, tmp_path / "out", steps=2).fit
    assert (fit.comparisons, fit.steps) == (2, 2) and fit.result == pytest.approx(
        adapted.fit.result, rel=1e-3
    )


def test_a_fit_whose_file_is_lost_is_not_reused_in_part(base, fitted, tmp_path):
    adapted = shutil.copytree(fitted("llama").path, tmp_path / "adapted")
    (adapted / "hf_tokext_fit.npz").unlink()
    with pytest.raises(TokextError, match=r"hf_tokext_fit\.npz cannot be read"):
        adapt(base("llama"), adapted, tmp_path / "out", for_training=True)
