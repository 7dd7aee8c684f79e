"""A fit that is not written yet, kept in a file beside the output so that a rerun can continue it.

The file is one line of JSON with the format and the job, and then the state as `torch.save` writes it.
"""

import json
import pickle
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..errors import OUTPUT, OVERWRITE, TokextError, one_line
from ..files.output import FileOutput

FORMAT = 1
_START = b'{"kind": "hf-tokext fit"'


@dataclass
class State:
    """Everything that a fit's next step depends on."""

    #: The student's start and trained changes, and for each trained tensor its moments and its average.
    tensors: dict[str, Tensor] = field(default_factory=dict)
    moments: dict[str, list[Any]] = field(default_factory=dict)
    #: The checkpoint's name for the matrix of each module with a LoRA, and whether it is stored transposed.
    matrices: dict[str, tuple[str, bool]] = field(default_factory=dict)
    #: Whether the next round trains a LoRA.
    has_lora: bool = False
    head_name: str = ""
    step: int = 0
    #: The new tokens that the student has read.
    tokens: int = 0
    #: The step at which this round ends, and the texts that the base wrote for it.
    round_end: int = 0
    written: dict[str, list[list[str]]] = field(default_factory=dict)
    #: The step of the last regression, which a rerun must not repeat.
    regressed: int = 0
    #: The loss on held-out text after the last round, and the bits per byte before the first.
    loss: float = float("inf")
    start_bits: float | None = None

    def move(self, device: torch.device | str) -> None:
        self.tensors = {
            name: each.detach().to(device).requires_grad_(each.requires_grad)
            for name, each in self.tensors.items()
        }
        for each in self.moments.values():
            each[:] = [value.to(device) if isinstance(value, Tensor) else value for value in each]


def kept_path(output: Path) -> Path:
    return output.with_name(f"{output.name}.fit")


class KeptFit:
    """The file `OUTPUT.fit`. `job` is a hash of the model, the vocabularies and what may be trained."""

    def __init__(self, output: Path, job: str) -> None:
        self.path, self._job = kept_path(output), job

    def _output(self) -> FileOutput:
        # It holds words of the corpus.
        return FileOutput(self.path, "adapt", lambda head: head.startswith(_START), private=True)

    def load(self, overwrite: bool) -> State | None:
        """Returns the kept state of this job, if any. That of another job may go only with `overwrite`."""
        with self._output():
            if not self.path.exists() or not self.path.stat().st_size:
                return None
            try:
                with self.path.open("rb") as file:
                    header = json.loads(file.readline())
                    if header["format"] == FORMAT and header["job"] == self._job:
                        return State(**torch.load(file, map_location="cpu", weights_only=True))
                cause = "holds the fit of another model, tokenizer or choice of what to train"
                cause = cause if header["format"] == FORMAT else "was written by a later release"
            except (ValueError, KeyError, TypeError, RuntimeError, EOFError, pickle.UnpicklingError) as error:
                cause = f"is damaged ({one_line(error)})"
        if not overwrite:
            raise TokextError(
                f"{self.path}: {cause}. Choose another folder with ",
                OUTPUT,
                ", or pass ",
                OVERWRITE,
                " to start again.",
            )
        return None

    def save(self, state: State) -> None:
        with self._output() as output:
            with output.open() as file:
                file.write(_START + f', "format": {FORMAT}, "job": "{self._job}"}}\n'.encode())
                torch.save(vars(state), file)
            output.publish()

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)
