"""Reproduce, train and extend LLM tokenizers. The names in `__all__` are the whole public API."""

from importlib import import_module

__version__ = "0.3.0"

# A name is imported on first use, since transformers is slow to import and torch is optional.
# __init__.pyi has the same names for type checkers and editors.
_NAMES = {
    "adapting.adapt": ["adapt"],
    "adapting.result": ["Adaptation"],
    "adapting.comparison.results": ["Answer", "Measure", "ModelComparison"],
    "adapting.fitting": ["Fit", "FitFailed"],
    "collators.chat": ["ChatCollator"],
    "collators.infilling": ["InfillingCollator"],
    "collators.lora": ["add_lora"],
    "corpus": ["Corpus"],
    "corpus.rows": ["Counts"],
    "encoding.array_encoder": ["ArrayEncoder"],
    "encoding.encode": ["Encoded", "encode"],
    "errors": ["TokextError"],
    "evaluation.evaluate": ["evaluate"],
    "exporting.ranks_file": ["RanksExport"],
    "exporting.export": ["Export", "export"],
    "learning.comparison": ["Comparison"],
    "extending.extend": ["Extension", "extend"],
    "extending.merge": ["Merge", "merge"],
    "inspecting.check": ["Report", "check"],
    "writing.classes": ["GLMTokenizer", "GLMTokenizerFast"],
    "inspecting.diff": ["Cut", "Diff", "diff"],
    "editing.edit": ["Edit", "edit"],
    "writing.inspection": ["Finding"],
    "writing.staging": ["Folder"],
    "inspecting.views": ["Entry", "Tokenization", "show", "vocab"],
    "editing.convert": ["convert"],
    "growing.dynamic": ["DynamicVocabulary", "Statistics", "TokenDetails"],
    "growing.grow": ["Growth", "grow"],
    "growing.state": ["Update", "Usage"],
    "hub.push": ["Pushed", "push"],
    "pruning.prune": ["Pruning", "prune"],
    "pruning.usage": ["Agreement"],
    "routing": ["Routed", "Router", "route"],
    "runtime.segmenters.segmenter": ["Segmenter"],
    "runtime.tokenizer.sp_tokenizer": ["SPTokenizer"],
    "segmentation.labelled": ["WordScores"],
    "segmentation.loading": ["load_segmenter"],
    "segmentation.neural": ["Epoch"],
    "segmentation.segment": ["Segmentation", "segment"],
    "segmentation.train": ["TrainedSegmenter", "train_segmenter"],
    "training.train": ["Trained", "train"],
    "tuning.search": ["Candidate", "Weights"],
    "tuning.tune": ["Tuning", "tune"],
}
_MODULES = {name: module for module, names in _NAMES.items() for name in names}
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
