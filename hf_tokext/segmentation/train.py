"""`train-segmenter`, which trains a word segmenter on labelled text and writes its folder."""

import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from .. import __version__
from ..errors import Option, TokextError
from ..files.output import FolderOutput
from ..files.reading import peek_json
from ..formats.word_model import require_packages
from ..progress import Progress, as_progress, silent
from ..runtime.segmenters.segmenter import Dict, Segmenter
from ..runtime.segmenters.storage import SEGMENTER_FORMAT, segmenter_bytes
from ..runtime.tokenizer.saving import config_bytes
from ..summaries import WrittenResult
from .labelled import WordScores, read_labelled, word_scores
from .loading import MODEL_FILE, Dictionary, Matching, read_dictionary, require_method
from .neural import EPOCHS, Epoch, train_neural
from .taggers import Sentences, train_crf, train_hmm, word_counts

Method = Literal["dict", "hmm", "crf", "neural"]
RECORD_FILE, CURVES_FILE = "training.json", "curves.svg"
#: With no dev file, the neural method chooses its checkpoint on one sentence in this many.
HELD_OUT = 20


@dataclass(frozen=True)
class TrainedSegmenter(WrittenResult):
    """The `segmenter` written to `path`, and how many `sentences` and `words` it was trained on.

    `scores` are on the dev file or, where `held_out` is not 0, on that many sentences kept from training.
    `curves` has the figures of each epoch of the neural method.
    """

    path: Path
    segmenter: Segmenter
    sentences: int
    words: int
    scores: WordScores | None
    held_out: int
    curves: tuple[Epoch, ...]

    def _summary(self) -> Iterator[str]:
        yield f"Trained {self.segmenter.method} on {self.sentences:,} sentences, {self.words:,} words."
        if self.curves:
            _, best = max((epoch.f1, number) for number, epoch in enumerate(self.curves, 1))
            yield f"Kept epoch {best} of {len(self.curves)}; see {self.path / CURVES_FILE}."
        if self.scores:
            where = f"{self.held_out:,} held-out sentences" if self.held_out else "the dev file"
            yield f"On {where}: {self.scores}"
        yield f"Wrote {self.path}. It is segment's --model, and train's or extend's --segmenter."


def train_segmenter(
    labelled: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    method: Method,
    dev: str | os.PathLike[str] | None = None,
    dictionary: Dictionary | None = None,
    matching: Matching | None = None,
    jieba: bool = True,
    epochs: int | None = None,
    seed: int = 0,
    encoding: str = "utf-8-sig",
    overwrite: bool = False,
    progress: Progress | bool = silent,
) -> TrainedSegmenter:
    """Train a word segmenter on labelled text.

    Args:
        labelled: A file of words separated by spaces, or CoNLL-U.
        method: "crf" is the most accurate. The model also stores `dictionary` and `matching`.
        dev: A labelled file to score on. "neural" keeps the epoch that does best on it.
        jieba: Give "crf" features from jieba, which knows only Chinese.
        epochs: How many passes "neural" makes over the text. The default is 16.
        seed: The random seed of "neural".
        encoding: The encoding of the labelled files, such as gb18030 or utf-16.
        overwrite: Replace a segmenter that `output` already holds.

    Example:
        >>> hf_tokext.train_segmenter("labelled.txt", "out", method="hmm").segmenter.method
        'hmm'
    """
    progress = as_progress(progress)
    _check_options(method, matching, jieba, epochs, seed)
    target = FolderOutput(
        output,
        "train-segmenter",
        "a segmenter",
        _own_files,
        overwrite=overwrite,
        names=[MODEL_FILE, RECORD_FILE, *([CURVES_FILE] if method == "neural" else [])],
        inputs=[labelled, dev, dictionary],
    )
    with target:
        sentences = [each.words for each in read_labelled(labelled, encoding=encoding)]
        gold = [] if dev is None else [each.words for each in read_labelled(dev, encoding=encoding)]
        counts = {} if dictionary is None else read_dictionary(dictionary)
        if method == "neural" and not gold:
            if len(sentences) < HELD_OUT:
                raise TokextError(
                    f"{labelled}: too few sentences to hold some out. Pass ", Option("dev"), "."
                )
            gold = sentences[HELD_OUT - 1 :: HELD_OUT]
            del sentences[HELD_OUT - 1 :: HELD_OUT]

        curves: list[Epoch] = []
        segmenter: Segmenter
        if method == "dict":
            segmenter = Dict(word_counts(sentences), settings={"matching": matching or "forward"})
        elif method == "hmm":
            segmenter = train_hmm(sentences)
        elif method == "crf":
            segmenter = train_crf(sentences, jieba, progress)
        else:
            segmenter, curves = train_neural(
                sentences,
                lambda each: _scores(each.with_dictionary(counts), gold).f1,
                epochs or EPOCHS,
                seed,
                progress,
            )
        segmenter = segmenter.with_dictionary(counts)
        result = TrainedSegmenter(
            target.shown,
            segmenter,
            len(sentences),
            sum(map(len, sentences)),
            _scores(segmenter, gold) if gold else None,
            len(gold) if dev is None else 0,
            tuple(curves),
        )
        with target.staging(_files(result, seed)):
            target.publish(MODEL_FILE)
    return result


def _check_options(method: str, matching: str | None, jieba: bool, epochs: int | None, seed: int) -> None:
    if matching:
        require_method(method, "dict", Option("matching"))
    if not jieba:
        require_method(method, "crf", Option("jieba", False))
    if epochs is not None:
        require_method(method, "neural", Option("epochs"))
        if epochs < 1:
            raise TokextError(Option("epochs", epochs), ": pass 1 or more.")
    if not 0 <= seed < 1 << 63:
        raise TokextError(Option("seed", seed), ": pass 0 or more, with at most 18 digits.")
    crf_packages = ["pycrfsuite", "rjieba"] if jieba else ["pycrfsuite"]
    require_packages(*{"crf": crf_packages, "neural": ["torch"]}.get(method, []))


def _scores(segmenter: Segmenter, gold: Sentences) -> WordScores:
    return word_scores(gold, segmenter.cut(list(map("".join, gold))), segmenter.knows)


def _own_files(folder: Path) -> list[Path]:
    """Lists the files of an earlier segmenter. A training.json without our keys belongs to the user."""
    record = peek_json(folder / RECORD_FILE)
    names = [MODEL_FILE]
    if {"format", "method", "sentences"} <= record.keys():
        names += [RECORD_FILE, CURVES_FILE] if record.get("epochs") else [RECORD_FILE]
    return [folder / name for name in names if (folder / name).is_file()]


def _files(result: TrainedSegmenter, seed: int) -> dict[str, bytes]:
    """Returns the files to write. One holds the model, and the others only describe it."""
    record = {
        "format": SEGMENTER_FORMAT,
        "version": __version__,
        "method": result.segmenter.method,
        "settings": result.segmenter.settings | ({"seed": seed} if result.curves else {}),
        "packages": result.segmenter.packages,
        "sentences": result.sentences,
        "words": result.words,
        "held_out": result.held_out,
        "scores": result.scores and asdict(result.scores),
        "epochs": [epoch._asdict() for epoch in result.curves],
    }
    files = {MODEL_FILE: segmenter_bytes(result.segmenter), RECORD_FILE: config_bytes(record)}
    if result.curves:
        from ..charts import training_curves

        losses, scores = zip(*result.curves, strict=True)
        files[CURVES_FILE] = training_curves(losses, scores).encode()
    return files
