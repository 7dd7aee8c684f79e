"""Embedding rows for a new vocabulary, and batches for training. Only this package imports torch."""

from importlib.util import find_spec

from ..errors import TokextError

if find_spec("torch") is None:
    raise TokextError("this needs PyTorch. Install it with: pip install 'hf-tokext[torch]'")
