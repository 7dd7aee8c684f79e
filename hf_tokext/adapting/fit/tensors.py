"""The entry of the fit: decides what may change, loads the model, and returns the tensors to store."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

import torch

from ...configs import CONFIGS
from ...corpus import Corpus
from ...errors import TokextError
from ...files.reading import read_json
from ...progress import Progress
from ...vocabulary import Vocabulary
from ..checkpoint import Checkpoint
from ..layout import Layout
from ..matching import Matching
from ..rows import INPUT, NewRows, as_stored, by_rules, rebuilt, start_rows
from ..tables import start_rules
from .fitting import Fit, fit
from .frozen_model import FrozenModel, fastest_hardware
from .training_data import TokenIds, TrainingData, sample_passages
from .writing import unused_tokens_warning


class Scope(str, Enum):
    """What a fit may change beside the rows of new tokens."""

    #: Nothing.
    ROWS = "rows"
    #: The output rows of old tokens, in a head that is untied if need be.
    MODEL = "model"
    #: The rows of old tokens, in the one matrix of a model that stays tied.
    TIED = "tied"


@dataclass(frozen=True)
class FittedTensors:
    """The result of `fit_tensors`. It is empty where there was no fit."""

    fit: Fit | None = None
    #: The new tokens' rows, by the name of their tensor.
    new_rows: dict[str, torch.Tensor] = field(default_factory=dict)
    #: The whole head by its name or names, if it was untied or its old rows changed.
    head: dict[str, torch.Tensor] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


def choose_scope(train: str, config: dict[str, Any], layout: Layout, shown: str) -> Scope:
    """Returns the widest safe scope that `train` allows. Refuses a model that cannot be fitted."""
    if not layout.causal:
        raise TokextError(
            f"{shown}: --corpus fits new rows by predicting the next token, and this is a masked model, an "
            "encoder or an encoder-decoder. Leave out --corpus, and fine-tune the result on its own task."
        )
    if layout.input_rows > layout.rows:
        raise TokextError(
            f"{shown}: --corpus needs an output row for each input row, and this model has fewer. "
            "Leave out --corpus, and fine-tune the result."
        )
    if further := [table.name for table in layout.further]:
        raise TokextError(
            f"{shown}: --corpus fits one embedding matrix and one head, and {further[0]} has a row for each "
            "token too. Leave out --corpus, and fine-tune the result."
        )
    if not (layout.tied or layout.output):
        raise TokextError(f"{shown}: has no head to predict tokens with. Leave out --corpus.")
    if train == "rows":
        return Scope.ROWS
    known = read_json(CONFIGS / "untied_heads.json")
    stock = known["embedding"] in layout.inputs and not config.get("auto_map")
    if not layout.tied or (stock and config.get("model_type") in known["model_types"]):
        return Scope.MODEL
    if train == "model":
        raise TokextError(
            f"{shown}: --train model unties the head, and transformers, llama.cpp, vLLM or SGLang may drop "
            "the untied head of this kind of model. Leave out --train, and it stays tied."
        )
    return Scope.TIED


def fit_tensors(
    checkpoint: Checkpoint,
    config: dict[str, Any],
    layout: Layout,
    vocabularies: tuple[Vocabulary, Vocabulary],
    matching: Matching,
    corpus: Corpus,
    *,
    rows: int,
    scope: Scope,
    deadline: float,
    trust_remote_code: bool,
    progress: Progress,
) -> FittedTensors:
    """Fits the new rows. `vocabularies` is the old and the new, and `rows` is the new tables' length."""
    tokens = TokenIds(*vocabularies, matching)
    loaded = _load(checkpoint, config, layout, trust_remote_code)
    # Reading and encoding get a tenth of the time, and reading gets half of that.
    now = time.monotonic()
    passages, whole = sample_passages(corpus, now + (deadline - now) / 20, progress)
    data = TrainingData(passages, tokens, now + (deadline - now) / 10)
    start = by_rules(checkpoint, layout, matching, *start_rules(layout))
    # The fitted tokens are `old` old ones, and then these of the new ones.
    old, new = tokens.old_count, tokens.fitted[tokens.old_count :] - tokens.first
    untie = scope is Scope.MODEL and layout.tied
    with _running(checkpoint.shown):
        model = FrozenModel(loaded, layout, tokens, start, tied=layout.tied and not untie)
        inputs = model.start.inputs.clone()
        inputs[old:] = start_rows(checkpoint.tensor(layout.inputs[0]), matching, INPUT)[new]
        options = {"old_rows": scope is not Scope.ROWS, "untie": untie}
        trained, result = fit(
            model, data, vocabularies[0], inputs, **options, deadline=deadline, progress=progress
        )
    head_names = layout.inputs if model.tied else (layout.output or model.head_name,)
    changed = (trained.outputs != model.start.outputs)[:old].any(1).cpu()
    del loaded, model

    made = NewRows(start.inputs.clone(), start.outputs.clone(), start.bias)
    made.inputs[new], made.outputs[new] = trained.inputs[old:].cpu(), trained.outputs[old:].cpu()
    head = {}
    if result.untied or changed.any():
        matrix = checkpoint.tensor(layout.output or layout.inputs[0]).clone()
        matrix[tokens.fitted[:old][changed.numpy()]] = trained.outputs[:old].cpu()[changed].to(matrix.dtype)
        head = {name: rebuilt(matrix, matching, made.outputs.to(matrix.dtype), rows) for name in head_names}
    return FittedTensors(
        result, as_stored(made, checkpoint, layout), head, tuple(_notes(result, scope, whole))
    )


def _notes(result: Fit, scope: Scope, whole: bool) -> Iterator[str]:
    if not whole:
        yield "There was time to read only the start of the corpus. Shuffle it if it is sorted."
    if result.discarded:
        yield "The fit did not beat its start, which was kept. Give it more text or more --minutes."
    if result.taken_back:
        yield "Part of the fit was taken back, since it harmed English or the base's chats."
    if unused := unused_tokens_warning(
        result.base_writing, result.writing, result.tokenizer_gain, scope is not Scope.ROWS
    ):
        yield unused


def _load(checkpoint: Checkpoint, config: dict[str, Any], layout: Layout, trust_remote_code: bool) -> Any:
    import transformers

    own = config.get("auto_map") or {}
    if own and not trust_remote_code and config.get("model_type") not in transformers.CONFIG_MAPPING:
        raise TokextError(
            f"{checkpoint.shown}: fitting to a corpus runs this model's own code. Read that code and pass "
            "--trust-remote-code, or leave out --corpus."
        )
    # ChatGLM-6B registers its language model as AutoModel only.
    bare = trust_remote_code and "AutoModel" in own and "AutoModelForCausalLM" not in own
    device, dtype = fastest_hardware()
    if checkpoint.tensor(layout.inputs[0]).dtype == torch.float32:
        dtype = torch.float32
    with _running(checkpoint.shown):
        loader = transformers.AutoModel if bare else transformers.AutoModelForCausalLM
        model = loader.from_pretrained(
            str(checkpoint.folder), dtype=dtype, trust_remote_code=trust_remote_code
        )
        # ChatGLM's code makes its layers in the config's type, whatever it is asked for.
        if any(parameter.dtype != dtype for parameter in model.parameters()):
            model.to(dtype)
        return model.to(device).eval().requires_grad_(False)


@contextmanager
def _running(shown: str) -> Iterator[None]:
    try:
        yield
    except TokextError:
        raise
    except Exception as error:  # the model's own code can raise anything
        cause = " ".join(str(error).split())[:200]
        raise TokextError(
            f"{shown}: running it as a causal language model failed ({type(error).__name__}: {cause}). "
            "Without --corpus, adapt does not run it."
        ) from error
