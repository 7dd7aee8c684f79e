"""A model's weight files, read and rewritten one at a time. No model code runs."""

import json
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file

from ..checkpoints.files import INDEX
from ..checkpoints.weights import SAFE, find_shards, read_weights, reading, unpickled
from ..progress import Progress

Edit = Callable[[torch.Tensor], torch.Tensor]


class WeightFiles:
    """Reads and rewrites the weights in `folder`. `shown` is the model's name in messages."""

    def __init__(self, folder: Path, shown: str) -> None:
        self.folder, self.shown = folder, shown
        self.files = find_shards(folder, shown)
        self.weights = weights = read_weights(self.files)
        self.shapes = {name: weight.shape for name, weight in weights.items()}

    def tensor(self, name: str) -> torch.Tensor:
        file = self.weights[name].path
        if file.suffix != ".safetensors":
            return unpickled(file)[name]
        with reading(file), safe_open(file, "pt") as shard:
            return shard.get_tensor(name)

    def write(
        self, target: Path, edits: Mapping[str, Edit], progress: Progress, added: dict[str, torch.Tensor]
    ) -> None:
        """Writes safetensors, shard for shard, and passes each tensor in `edits` through its function.

        The `added` tensors go into the last shard.
        """
        count, homes = len(self.files), {}
        totals = {"total_parameters": 0, "total_size": 0}
        for number, file in enumerate(self.files, start=1):
            progress("Writing the weights", number - 1, count)
            name = SAFE if count == 1 else f"model-{number:05}-of-{count:05}.safetensors"
            sizes = _rewrite(file, target / name, edits, added if number == count else {})
            for key, (elements, size) in sizes.items():
                homes[key] = name
                totals["total_parameters"] += elements
                totals["total_size"] += size
        if count > 1:
            index = {"metadata": totals, "weight_map": homes}
            (target / (SAFE + INDEX)).write_text(json.dumps(index, indent=2, sort_keys=True) + "\n")


def load_tensors(file: Path) -> dict[str, torch.Tensor]:
    with reading(file):
        return load_file(file) if file.suffix == ".safetensors" else _unshared(unpickled(file))


def save_tensors(tensors: dict[str, torch.Tensor], target: Path) -> None:
    # safetensors makes its file readable by the owner alone, whatever the umask.
    target.touch()
    mode = target.stat().st_mode
    try:
        save_file(tensors, target, metadata={"format": "pt"})
    except SafetensorError as error:
        raise OSError(None, str(error)) from None
    target.chmod(mode)


def _rewrite(
    file: Path, target: Path, edits: Mapping[str, Edit], added: dict[str, torch.Tensor]
) -> dict[str, tuple[int, int]]:
    """Rewrites one shard, and returns each tensor's element and byte counts. The shard is memory-mapped."""
    safe = file.suffix == ".safetensors"
    tensors = load_tensors(file)
    if safe and not added and edits.keys().isdisjoint(tensors):
        shutil.copyfile(file, target)
    else:
        tensors |= {name: edits[name](tensors[name]) for name in edits.keys() & tensors.keys()} | added
        save_tensors(tensors, target)
    return {name: (tensor.numel(), tensor.nbytes) for name, tensor in tensors.items()}


def _unshared(tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Copies the views and shared tensors of a pickle, which safetensors cannot hold."""
    seen = set()
    for name, tensor in tensors.items():
        storage = tensor.untyped_storage().data_ptr()
        tensors[name] = (tensor.clone() if storage in seen else tensor).contiguous()
        seen.add(storage)
    return tensors
