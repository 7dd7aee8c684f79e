"""Reproduce, train and extend LLM tokenizers. The names in `__all__` are the whole public API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import TokextError

if TYPE_CHECKING:
    from .adapting.adapt import adapt
    from .collators.chat import ChatCollator
    from .collators.infilling import InfillingCollator
    from .corpus import Corpus
    from .editing.extend import extend
    from .editing.merge import merge
    from .editing.prune import prune
    from .encoding.array_encoder import ArrayEncoder
    from .encoding.encode import encode
    from .evaluation.evaluate import evaluate
    from .folders.check import check
    from .folders.classes import GLMTokenizer, GLMTokenizerFast
    from .folders.convert import convert
    from .folders.views import show, vocab
    from .growing.dynamic import DynamicVocabulary
    from .growing.grow import grow
    from .hub.push import push
    from .routing import Router, route
    from .segmentation.loading import load_segmenter
    from .segmentation.segment import segment
    from .segmentation.train import train_segmenter
    from .training.train import train
    from .tuning.tune import tune

# Imported on first use: transformers alone takes a second, and torch is optional.
_HOMES = {
    "ArrayEncoder": "encoding.array_encoder",
    "ChatCollator": "collators.chat",
    "Corpus": "corpus",
    "DynamicVocabulary": "growing.dynamic",
    "GLMTokenizer": "folders.classes",
    "GLMTokenizerFast": "folders.classes",
    "InfillingCollator": "collators.infilling",
    "Router": "routing",
    "adapt": "adapting.adapt",
    "check": "folders.check",
    "convert": "folders.convert",
    "encode": "encoding.encode",
    "evaluate": "evaluation.evaluate",
    "extend": "editing.extend",
    "grow": "growing.grow",
    "load_segmenter": "segmentation.loading",
    "merge": "editing.merge",
    "prune": "editing.prune",
    "push": "hub.push",
    "route": "routing",
    "segment": "segmentation.segment",
    "show": "folders.views",
    "train": "training.train",
    "train_segmenter": "segmentation.train",
    "tune": "tuning.tune",
    "vocab": "folders.views",
}

__all__ = [
    "ArrayEncoder",
    "ChatCollator",
    "Corpus",
    "DynamicVocabulary",
    "GLMTokenizer",
    "GLMTokenizerFast",
    "InfillingCollator",
    "Router",
    "TokextError",
    "adapt",
    "check",
    "convert",
    "encode",
    "evaluate",
    "extend",
    "grow",
    "load_segmenter",
    "merge",
    "prune",
    "push",
    "route",
    "segment",
    "show",
    "train",
    "train_segmenter",
    "tune",
    "vocab",
]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__
