"""A model's weight files, read and rewritten one at a time. No model code runs."""

import json
import re
import shutil
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file

from ..errors import TokextError
from ..files.reading import read_json
from ..progress import Progress

SAFE, PICKLED, INDEX = "model.safetensors", "pytorch_model.bin", ".index.json"
_WEIGHT_FILE = re.compile(r"(pytorch_)?model(-\d+-of-\d+)?\.(safetensors|bin)(\.index\.json)?")


def weight_files(folder: Path) -> list[Path]:
    return [path for path in folder.glob("*model*") if _WEIGHT_FILE.fullmatch(path.name)]


class Checkpoint:
    def __init__(self, folder: Path, shown: str) -> None:
        """`shown` is the model as the user knows it."""
        self.folder, self.shown = folder, shown
        self.files = self._find_files()
        self.shapes: dict[str, tuple[int, ...]] = {}
        self._homes: dict[str, Path] = {}
        for file in self.files:
            shapes = tensor_shapes(file)
            self.shapes |= shapes
            self._homes |= dict.fromkeys(shapes, file)

    def _find_files(self) -> list[Path]:
        for name in (SAFE, PICKLED):
            if (self.folder / name).exists():
                return [self.folder / name]
            if index := read_json(self.folder / (name + INDEX)):
                homes = index.get("weight_map")
                names = sorted(set(map(str, homes.values()))) if isinstance(homes, dict) else []
                if not names or any(Path(name).name != name for name in names):
                    raise TokextError(
                        f"{self.shown}: {name}{INDEX} does not list files of its folder. Download it again."
                    )
                return [self.folder / name for name in names]
        if (self.folder / "adapter_config.json").exists():
            raise TokextError(f"{self.shown}: a peft adapter. Adapt its base model, or merge the two first.")
        raise TokextError(f"{self.shown}: holds no {SAFE} or {PICKLED}, whole or in shards. Pass a model.")

    def tensor(self, name: str) -> torch.Tensor:
        file = self._homes[name]
        if file.suffix != ".safetensors":
            return _unpickled(file)[name]
        with _reading(file), safe_open(file, "pt") as shard:
            return shard.get_tensor(name)

    def write(
        self,
        target: Path,
        edits: Mapping[str, Callable[[torch.Tensor], torch.Tensor]],
        progress: Progress,
        whole: Mapping[str, torch.Tensor],
    ) -> None:
        """As safetensors, shard for shard, with each tensor in `edits` passed through its function.

        A tensor in `whole` replaces the one of its name, or else goes into the last shard.
        """
        count, homes = len(self.files), {}
        totals = {"total_parameters": 0, "total_size": 0}
        for number, file in enumerate(self.files, start=1):
            progress("Writing the weights", number - 1, count)
            name = SAFE if count == 1 else f"model-{number:05}-of-{count:05}.safetensors"
            new = {key: each for key, each in whole.items() if self._homes.get(key, self.files[-1]) == file}
            for key, (elements, size) in _rewrite(file, target / name, edits, new).items():
                homes[key] = name
                totals["total_parameters"] += elements
                totals["total_size"] += size
        if count > 1:
            index = {"metadata": totals, "weight_map": homes}
            (target / (SAFE + INDEX)).write_text(json.dumps(index, indent=2, sort_keys=True) + "\n")


def _rewrite(
    file: Path,
    target: Path,
    edits: Mapping[str, Callable[[torch.Tensor], torch.Tensor]],
    whole: Mapping[str, torch.Tensor],
) -> dict[str, tuple[int, int]]:
    """Returns each tensor's elements and bytes. Files are mapped, so only what is touched takes memory."""
    safe = file.suffix == ".safetensors"
    with _reading(file):
        tensors = load_file(file) if safe else _unshared(_unpickled(file))
    if safe and not whole and edits.keys().isdisjoint(tensors):
        shutil.copyfile(file, target)
    else:
        for name in (edits.keys() & tensors.keys()) - whole.keys():
            tensors[name] = edits[name](tensors[name])
        tensors.update(whole)
        # safetensors makes its file readable by the owner alone, whatever the umask.
        target.touch()
        mode = target.stat().st_mode
        try:
            save_file(tensors, target, metadata={"format": "pt"})
        except SafetensorError as error:
            raise OSError(None, str(error)) from None
        target.chmod(mode)
    return {name: (tensor.numel(), tensor.nbytes) for name, tensor in tensors.items()}


def _unshared(tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """A pickle can hold views, and one tensor under two names. safetensors cannot."""
    seen = set()
    for name, tensor in tensors.items():
        storage = tensor.untyped_storage().data_ptr()
        tensors[name] = (tensor.clone() if storage in seen else tensor).contiguous()
        seen.add(storage)
    return tensors


def tensor_shapes(file: Path) -> dict[str, tuple[int, ...]]:
    if file.suffix != ".safetensors":
        return {name: tuple(tensor.shape) for name, tensor in _unpickled(file).items()}
    with _reading(file), safe_open(file, "pt") as shard:
        names = shard.keys()
        return {name: tuple(shard.get_slice(name).get_shape()) for name in names}


def _unpickled(file: Path) -> dict[str, torch.Tensor]:
    with _reading(file):
        # Files from before torch 1.6 are no archives, and cannot be mapped.
        loaded = torch.load(file, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(file))
        return {name: tensor.detach() for name, tensor in loaded.items()}


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise TokextError(f"{file}: this shard is missing. Download the model again.") from None
    except TokextError:
        raise
    except Exception as error:  # a broken pickle can raise anything
        raise TokextError(
            f"{file}: not a whole file of plain tensors ({type(error).__name__}). "
            "Download it again; in a Git clone, run `git lfs pull`."
        ) from None
