"""Stores what a fit did to a base's own weights, and applies a finished fit to a fine-tune of that base.

The new tokens' rows are in the adapted model. The rest is in its hf_tokext_fit.npz, of format 1: the LoRA's
factors, and how the rows of old tokens moved.
"""

import io
import json
import zipfile
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..checkpoints.files import FIT_FILE, MODEL_CONFIG_FILE
from ..distilling.job import Job
from ..distilling.merging import Change
from ..distilling.student import Weights
from ..errors import TokextError, one_line
from ..files.reading import read_json
from ..formats.fingerprint import fingerprint
from ..reading.provenance import read_provenance
from ..resizing.layout import Layout, Scope, find_layout
from ..resizing.weight_files import WeightFiles
from ..vocabulary import Vocabulary

FORMAT = 1


def _rows(checkpoint: WeightFiles, layout: Layout, ids: list[int]) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the input rows, the output rows and the biases of these ids."""
    inputs, outputs = (
        checkpoint.tensor(name or layout.inputs[0])[ids].float() for name in (None, layout.output)
    )
    return (
        inputs,
        outputs,
        checkpoint.tensor(layout.bias)[ids].float() if layout.bias else torch.zeros(len(ids)),
    )


def fit_file(change: Change, job: Job) -> bytes | None:
    """Returns the content of the file, or None if the fit changed nothing old."""
    if not (change.matrices or any(change.yielding)):
        return None
    moved = (
        change.weights.outputs[: len(job.new.firsts)] - _rows(job.checkpoint, job.layout, job.new.firsts)[1]
    )
    arrays = {"moved": moved.numpy()}
    for name in change.matrices:
        arrays[f"{name}.up"], arrays[f"{name}.down"] = (each.numpy() for each in change.weights.lora[name])
    about = {"format": FORMAT, "firsts": job.new.firsts, "matrices": change.matrices}
    content = io.BytesIO()
    np.savez(content, about=np.array(json.dumps(about)), **arrays)
    return content.getvalue()


def fitted_scope(folder: Path, old: Vocabulary) -> Scope | None:
    """Returns which weights were trained in `folder`, if that model was fitted from the vocabulary `old`."""
    record = read_provenance(folder) if folder.is_dir() else None
    if not record or record["command"] != "adapt" or "steps" not in record["settings"]:
        return None
    stored = record["base"]["sha256"]
    return Scope(record["settings"]["train"]) if fingerprint(old, stored) == stored else None


def read_fit(adapted: WeightFiles, job: Job) -> Change | None:
    """Returns the change that the fit of `adapted` makes to the job's model, if they have the same shapes."""
    layout = find_layout(adapted, read_json(adapted.folder / MODEL_CONFIG_FILE), len(job.matching.sources))
    tables = {table.name for each in (layout, job.layout) for table in each.tables}
    shapes = [{k: v for k, v in each.shapes.items() if k not in tables} for each in (adapted, job.checkpoint)]
    # A checkpoint may leave out a prefix that save_pretrained then writes, and the other way round.
    if not all(_stored_name(name, shapes[0]) for name in shapes[1]) or layout.tied != job.tied:
        return None
    if any(shapes[0][_stored_name(name, shapes[0])] != shape for name, shape in shapes[1].items()):
        return None
    old = _rows(job.checkpoint, job.layout, job.new.firsts)
    moved, lora, matrices = torch.zeros_like(old[1]), {}, {}
    if FIT_FILE in (read_provenance(adapted.folder) or {})["settings"]["copied"]:
        try:
            with np.load(adapted.folder / FIT_FILE, allow_pickle=False) as arrays:
                about = json.loads(arrays["about"].item())
                if (about["format"], about["firsts"]) != (FORMAT, job.new.firsts):
                    raise ValueError("another format or tokenizer")
                moved = torch.from_numpy(arrays["moved"])
                for name, (stored, flipped) in about["matrices"].items():
                    matrices[name] = _stored_name(stored, shapes[1]), flipped
                    lora[name] = (
                        torch.from_numpy(arrays[f"{name}.up"]),
                        torch.from_numpy(arrays[f"{name}.down"]),
                    )
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise TokextError(
                f"{adapted.shown}: its fit changed more than new rows, and its {FIT_FILE} cannot be read "
                f"({one_line(error)}). Put that file back, or pass the tokenizer alone to fit afresh."
            ) from None
    old = (old[0] + moved * job.tied, old[1] + moved, old[2])
    new = _rows(adapted, layout, list(job.new.spellings))
    inputs, outputs, bias = (torch.cat(pair) for pair in zip(old, new, strict=True))
    return Change(Weights(inputs, outputs, bias, lora), job.new, job.yielding, matrices, layout.output or "")


def starting_at(tensors: dict[str, Tensor], weights: Weights) -> dict[str, Tensor]:
    """Returns the entries to replace in fresh `tensors`, so that training starts from these `weights`."""
    device = tensors["bias"].device
    changed = {"start.inputs": weights.inputs.to(device), "start.outputs": weights.outputs.to(device)}
    for name in weights.lora.keys() & {key.removesuffix(".up") for key in tensors}:
        up, down = (each.to(device) for each in weights.lora[name])
        directions = tensors[f"{name}.directions"]
        changed[f"{name}.up"] = (up / tensors[f"{name}.unit"]).requires_grad_()
        # The inverse of `damped`.
        restored = down @ directions / (1 - directions.square().sum(0)).clamp(min=1e-4) @ directions.T
        changed[f"{name}.down"] = (down + restored).requires_grad_()
    return changed


def _stored_name(name: str, names: dict[str, tuple[int, ...]]) -> str:
    matches = (each for each in names if f".{each}".endswith(f".{name}") or name.endswith(f".{each}"))
    return name if name in names else next(matches, "")
