"""Makes a segmenter from a method's name, a model's folder or a user's function, and a dictionary."""

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Literal

import numpy as np

from ..corpus.terms import Terms, read_words
from ..errors import Option, TokextError
from ..files.reading import read_bytes
from ..formats.word_model import require_packages, segmenter_faults
from ..runtime.segmenters.lexicon import MAX_WORD
from ..runtime.segmenters.segmenter import Dict, Segmenter, starts_of
from ..runtime.segmenters.storage import METHODS, parse_segmenter
from ..runtime.segmenters.text_arrays import Text

Dictionary = str | os.PathLike[str] | Mapping[str, int] | Iterable[str]


def read_dictionary(dictionary: Dictionary) -> dict[str, int]:
    """Returns each word with its count, which is 1 where none is given."""
    if isinstance(dictionary, str | os.PathLike):
        dictionary = read_words(dictionary, option="dictionary")
    if isinstance(dictionary, Terms):
        return dictionary.counts
    counts = dict(dictionary) if isinstance(dictionary, Mapping) else dict.fromkeys(dictionary, 1)
    for word in counts:
        if word != word.strip() or len(word.splitlines()) != 1 or len(word) > MAX_WORD:
            raise TokextError(
                f"dictionary: {word[:40]!r} is no word. Put one on each line, "
                f"with 1 to {MAX_WORD} characters and no space at its ends."
            )
    return counts


#: A user's segmenter: a function from a text to its words, in order. It may leave out whitespace.
Cut = Callable[[str], Iterable[str]]
SegmenterLike = str | os.PathLike[str] | Cut
Matching = Literal["forward", "backward", "bidirectional", "probable"]

MODEL_FILE = "segmenter.npz"


class Function(Segmenter):
    """Wraps a user's function, calls it on one line at a time, and checks that its words spell the line."""

    method = "function"

    def __init__(self, cut: Cut) -> None:
        super().__init__()
        self._cut = cut

    def starts(self, text: Text) -> np.ndarray:
        words: list[str] = []
        for line in text.string.split("\n"):
            if letters := "".join(line.split()):
                found = self._cut(line)
                found = [found] if isinstance(found, str) else list(found)
                if not all(isinstance(word, str) for word in found):
                    raise TokextError("The segmenter must return strings. If it returns tags too, drop them.")
                found = " ".join(found).split()
                if "".join(found) != letters:
                    raise TokextError(
                        f"The segmenter's words do not spell {line[:40]!r}. It may drop whitespace, "
                        "but must not drop, add or change anything else."
                    )
                words += found
        starts = np.zeros(len(text), bool)
        starts[~text.blank] = starts_of(words)
        return starts


def load_segmenter(
    segmenter: SegmenterLike, *, dictionary: Dictionary | None = None, matching: Matching | None = None
) -> Segmenter:
    """Returns a segmenter, which is called with a text and gives its words.

    Args:
        segmenter: "rule", "jieba", "dict", a trained model's folder, or a function from a text to its words.

    Example:
        >>> hf_tokext.load_segmenter("dict", dictionary=["研究", "生命"])("研究生命")
        ['研究', '生命']
    """
    counts = {} if dictionary is None else read_dictionary(dictionary)
    loaded: Segmenter
    if segmenter == "dict" and counts:
        loaded = Dict(counts, settings={"matching": "forward"})
        # "dict" never matches across a space, so words with one go to `with_dictionary` below instead.
        counts = {word: count for word, count in counts.items() if len(word.split()) > 1}
    else:
        loaded = _load(segmenter)
    if matching:
        require_method(loaded.method, "dict", Option("matching"))
        counts = {**loaded.dictionary.counts, **counts}
        loaded = Dict(loaded.lexicon.counts, settings={"matching": matching})
    return loaded.with_dictionary(counts) if counts else loaded


def require_method(method: str, needed: str, option: Option) -> None:
    """Raises unless `method` is the one that takes `option`."""
    if method != needed:
        raise TokextError(f"{method} has no ", option, f". It is for {needed}.")


def _load(segmenter: SegmenterLike) -> Segmenter:
    if isinstance(segmenter, Segmenter):
        return segmenter
    if callable(segmenter):
        return Function(segmenter)
    if segmenter in ("rule", "jieba"):
        require_packages(*METHODS[str(segmenter)].packages)
        return METHODS[str(segmenter)]()
    if segmenter in METHODS and not os.path.isdir(segmenter):
        needed = ("a ", Option("dictionary"), " or a model") if segmenter == "dict" else ("a model",)
        command = f"hf-tokext train-segmenter LABELLED -o DIR --method {segmenter}"
        raise TokextError(
            f"{segmenter} needs ", *needed, f". Make one with `{command}`, and pass that folder."
        )
    file = Path(os.path.expanduser(segmenter)) / MODEL_FILE
    if not file.is_file():
        cause = f"holds no {MODEL_FILE}" if file.parent.is_dir() else "no such method or folder"
        raise TokextError(f"{segmenter}: {cause}. Pass rule, jieba, or a folder that train-segmenter wrote.")
    with segmenter_faults(file):
        return parse_segmenter(read_bytes(file))
