"""Reproduce, train and extend LLM tokenizers. The names in `__all__` are the whole public API."""

from typing import TYPE_CHECKING

__version__ = "0.2.0"

# The one list of public names. Type checkers and editors read these imports, and "as" marks each as exported.
if TYPE_CHECKING:
    from .adapting.adapt import Adaptation as Adaptation
    from .adapting.adapt import adapt as adapt
    from .adapting.fit.fitting import Fit as Fit
    from .adapting.fit.guard import Harm as Harm
    from .adapting.generation_metrics import Writing as Writing
    from .collators.chat import ChatCollator as ChatCollator
    from .collators.infilling import InfillingCollator as InfillingCollator
    from .collators.lora import add_lora as add_lora
    from .corpus import Corpus as Corpus
    from .corpus.rows import Counts as Counts
    from .encoding.array_encoder import ArrayEncoder as ArrayEncoder
    from .encoding.encode import Encoded as Encoded
    from .encoding.encode import encode as encode
    from .errors import TokextError as TokextError
    from .evaluation.evaluate import evaluate as evaluate
    from .exporting.export import Export as Export
    from .exporting.export import export as export
    from .extending.comparison import Comparison as Comparison
    from .extending.extend import Extension as Extension
    from .extending.extend import extend as extend
    from .extending.merge import Merge as Merge
    from .extending.merge import merge as merge
    from .folders.check import check as check
    from .folders.classes import GLMTokenizer as GLMTokenizer
    from .folders.classes import GLMTokenizerFast as GLMTokenizerFast
    from .folders.diff import Cut as Cut
    from .folders.diff import Diff as Diff
    from .folders.diff import diff as diff
    from .folders.edit import Edit as Edit
    from .folders.edit import edit as edit
    from .folders.findings import Finding as Finding
    from .folders.findings import Report as Report
    from .folders.staging import Folder as Folder
    from .folders.views import Entry as Entry
    from .folders.views import Tokenization as Tokenization
    from .folders.views import show as show
    from .folders.views import vocab as vocab
    from .folders.write import convert as convert
    from .growing.dynamic import DynamicVocabulary as DynamicVocabulary
    from .growing.dynamic import Statistics as Statistics
    from .growing.dynamic import TokenDetails as TokenDetails
    from .growing.grow import Growth as Growth
    from .growing.grow import grow as grow
    from .growing.state import Update as Update
    from .growing.state import Usage as Usage
    from .hub.push import Pushed as Pushed
    from .hub.push import push as push
    from .pruning.prune import Pruning as Pruning
    from .pruning.prune import prune as prune
    from .pruning.usage import Agreement as Agreement
    from .routing import Routed as Routed
    from .routing import Router as Router
    from .routing import route as route
    from .runtime.segmenters.segmenter import Segmenter as Segmenter
    from .runtime.tokenizer.sp_tokenizer import SPTokenizer as SPTokenizer
    from .segmentation.labelled import WordScores as WordScores
    from .segmentation.loading import load_segmenter as load_segmenter
    from .segmentation.neural import Epoch as Epoch
    from .segmentation.segment import Segmentation as Segmentation
    from .segmentation.segment import segment as segment
    from .segmentation.train import TrainedSegmenter as TrainedSegmenter
    from .segmentation.train import train_segmenter as train_segmenter
    from .training.train import Trained as Trained
    from .training.train import train as train
    from .tuning.search import Candidate as Candidate
    from .tuning.search import Weights as Weights
    from .tuning.tune import Tuning as Tuning
    from .tuning.tune import tune as tune
else:
    # At run time a name is imported on first use: transformers alone takes a second, and torch is optional.
    import ast
    from importlib import import_module

    _MODULES = {
        alias.name: node.module
        for node in ast.walk(ast.parse(__spec__.loader.get_source(__name__)))
        if isinstance(node, ast.ImportFrom) and node.level
        for alias in node.names
    }
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = getattr(import_module(f".{_MODULES[name]}", __name__), name)
        if not isinstance(value, type):
            value = import_module(".arguments", __name__).checked(value)
            # Pickle finds a function by its module and name.
            value.__module__ = __name__
        globals()[name] = value
        return value

    def __dir__() -> list[str]:
        return __all__
