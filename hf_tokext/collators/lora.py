"""A LoRA that also trains the embedding rows that `adapt` added."""

import re
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..checkpoints.files import PROVENANCE_FILE
from ..errors import TokextError, require
from ..reading.provenance import read_provenance


def add_lora(model: Any, **options: Any) -> Any:
    """Wrap a model in a peft LoRA that also trains its new rows, which an ordinary LoRA leaves frozen.

    The result suits `Trainer` and TRL's `SFTTrainer`. Old rows stay frozen, and a tied head stays tied.

    Args:
        model: A transformers model that was loaded from a folder of `adapt`, or from its copy on the Hub.
            Any other gets an ordinary LoRA, with a warning.
        **options: For `peft.LoraConfig`, such as `r` and `lora_alpha`. By default every linear layer is a
            target. To train every row, name the embedding and the head in `modules_to_save`.

    Example:
        >>> from transformers import AutoModelForCausalLM
        >>> folder = hf_tokext.adapt("model", "other", "out", for_training=True).folder.path
        >>> model = hf_tokext.add_lora(AutoModelForCausalLM.from_pretrained(folder), r=16)
    """
    require("peft", extra="peft", purpose="LoRA")
    import peft

    # Find the embedding and the head by shape, since ChatGLM does not report its head. A tied head shares the
    # embedding's parameter, so it is listed once and trained with it.
    shape = model.get_input_embeddings().weight.shape
    tables = [name.removesuffix(".weight") for name, rows in model.named_parameters() if rows.shape == shape]
    everywhere = model.named_parameters(remove_duplicate=False)
    holders = [name.removesuffix(".weight") for name, rows in everywhere if rows.shape == shape]
    saved, adapted = (_named(holders, options.get(key)) for key in ("modules_to_save", "target_modules"))
    is_tied = len(holders) > len(tables)
    if is_tied and adapted:
        raise TokextError(
            f"target_modules names {adapted[0]}, but this model's head is its embedding, so a LoRA on either "
            "could not be merged. Leave both out, since the new rows are trained anyway, or name them in "
            "modules_to_save to train every row."
        )
    defaults: dict[str, Any] = {"target_modules": "all-linear"}
    defaults["exclude_modules"] = [name for name in tables if name not in adapted]
    if is_tied and saved:
        # peft trains a copy of each module that it saves, and the head must share the embedding's copy.
        others = [name for name in options["modules_to_save"] if not _named(holders, [name])]
        options |= {"modules_to_save": [*others, *tables], "ensure_weight_tying": True}
    elif frozen := [name for name in tables if name not in (*saved, *adapted)]:
        if ids := _new_ids(model.name_or_path):
            defaults["trainable_token_indices"] = {name: list(ids) for name in frozen}
        else:
            warnings.warn(
                f"No {PROVENANCE_FILE} beside the model names new rows, so the embeddings stay frozen.",
                stacklevel=2,
            )
    head = model.get_output_embeddings()
    wrapped = peft.get_peft_model(model, peft.LoraConfig(**defaults | options))
    # TRL computes its loss from the head's weight and bias, and peft's wrapper passes on only the weight.
    if head is not None and not hasattr(model.get_output_embeddings(), "bias"):
        object.__setattr__(model.get_output_embeddings(), "bias", head.bias)
    return wrapped


def _named(modules: list[str], names: str | Iterable[str] | None) -> list[str]:
    """Selects modules as peft does: by a list of name suffixes, or by one regular expression."""
    if isinstance(names, str):
        return [module for module in modules if re.fullmatch(names, module)]
    return [module for module in modules if any(f".{module}".endswith(f".{name}") for name in names or ())]


def _new_ids(source: str) -> list[int]:
    from transformers.utils import cached_file

    try:
        file = cached_file(source, PROVENANCE_FILE)
    except OSError:
        return []
    record = read_provenance(Path(file).parent) if file else None
    ranges = record["settings"].get("new_rows", []) if record else []
    return [index for start, stop in ranges for index in range(start, stop)]
