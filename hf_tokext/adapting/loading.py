"""Loads a model for a fit, on the fastest device and in the fastest type that there is."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from ..errors import TokextError
from .checkpoint import Checkpoint
from .layout import Layout


def load_model(
    checkpoint: Checkpoint, config: dict[str, Any], layout: Layout, trust_remote_code: bool
) -> Any:
    import transformers

    if not (layout.tied or layout.output):
        raise TokextError(f"{checkpoint.shown}: has no head to predict tokens with. Leave out --corpus.")
    own = config.get("auto_map") or {}
    if own and not trust_remote_code and config.get("model_type") not in transformers.CONFIG_MAPPING:
        raise TokextError(
            f"{checkpoint.shown}: fitting to a corpus runs this model's own code. Read that code and pass "
            "--trust-remote-code, or leave out --corpus."
        )
    # ChatGLM-6B registers its language model as AutoModel only.
    bare = trust_remote_code and "AutoModel" in own and "AutoModelForCausalLM" not in own
    device = torch.accelerator.current_accelerator().type if torch.accelerator.is_available() else "cpu"
    dtype = _dtype(checkpoint.tensor(layout.inputs[0]).dtype, device)
    with running(checkpoint.shown):
        loader = transformers.AutoModel if bare else transformers.AutoModelForCausalLM
        model = loader.from_pretrained(
            str(checkpoint.folder), dtype=dtype, trust_remote_code=trust_remote_code
        )
        # ChatGLM's code makes its layers in the config's type, whatever it is asked for.
        if any(parameter.dtype != dtype for parameter in model.parameters()):
            model.to(dtype)
        return model.to(device).eval().requires_grad_(False)


@contextmanager
def running(shown: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the model's own code can raise anything
        cause = " ".join(str(error).split())[:200]
        raise TokextError(
            f"{shown}: running it as a causal language model failed ({type(error).__name__}: {cause}). "
            "Without --corpus, adapt does not run it."
        ) from error


def _dtype(stored: torch.dtype, device: str) -> torch.dtype:
    """bfloat16 where it is fast, and else float32. Never float16, in which gradients underflow."""
    if device == "cuda":
        fast = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        # A processor with these instructions multiplies three times as fast. The others emulate them slowly.
        has_instructions = getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)()
        fast = device == "cpu" and has_instructions and stored != torch.float32
    return torch.bfloat16 if fast else torch.float32
