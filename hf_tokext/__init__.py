"""Reproduce, train and extend LLM tokenizers. The names in `__all__` are the whole public API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import TokextError

if TYPE_CHECKING:
    from .classes import GLMTokenizer, GLMTokenizerFast
    from .corpus import Corpus
    from .editing.convert import convert
    from .editing.extend import extend
    from .editing.merge import merge
    from .editing.prune import prune
    from .encoding.array_encoder import ArrayEncoder
    from .encoding.encode import encode
    from .evaluation.check import check
    from .evaluation.evaluate import evaluate
    from .evaluation.route import Router, route
    from .evaluation.tune import tune
    from .evaluation.views import show, vocab
    from .growing.dynamic import DynamicVocabulary
    from .growing.grow import grow
    from .hub.push import push
    from .modeling.adapt import adapt
    from .modeling.collators import ChatCollator
    from .modeling.infilling import InfillingCollator
    from .segmentation.loading import load_segmenter
    from .segmentation.segment import segment
    from .segmentation.train import train_segmenter
    from .training.train import train

# Imported on first use: transformers alone takes a second, and torch is optional.
_HOMES = {
    "ArrayEncoder": "encoding.array_encoder",
    "ChatCollator": "modeling.collators",
    "Corpus": "corpus",
    "DynamicVocabulary": "growing.dynamic",
    "GLMTokenizer": "classes",
    "GLMTokenizerFast": "classes",
    "InfillingCollator": "modeling.infilling",
    "Router": "evaluation.route",
    "adapt": "modeling.adapt",
    "check": "evaluation.check",
    "convert": "editing.convert",
    "encode": "encoding.encode",
    "evaluate": "evaluation.evaluate",
    "extend": "editing.extend",
    "grow": "growing.grow",
    "load_segmenter": "segmentation.loading",
    "merge": "editing.merge",
    "prune": "editing.prune",
    "push": "hub.push",
    "route": "evaluation.route",
    "segment": "segmentation.segment",
    "show": "evaluation.views",
    "train": "training.train",
    "train_segmenter": "segmentation.train",
    "tune": "evaluation.tune",
    "vocab": "evaluation.views",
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
