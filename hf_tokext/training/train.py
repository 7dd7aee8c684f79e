"""From a corpus to a checked tokenizer folder."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from ..corpus import Corpus, CorpusLike, as_corpus, read_words
from ..corpus.terms import Words
from ..errors import TokextError
from ..folders.staging import Folder
from ..folders.write import TokenizerOutput
from ..progress import Progress, silent
from ..runtime.segmenters.segmenter import Segmenter
from ..segmentation.loading import Function, SegmenterLike, load_segmenter
from ..vocabulary import SPACE, Vocabulary
from .fixed_tokens import fixed_tokens, with_kept
from .memory_limits import Limits, sample
from .passages import passages, within_words, without_fixed, word_finder
from .pipeline_models import learn_pipeline
from .sentencepiece_models import learn_sentencepiece
from .settings import SENTENCEPIECE, Algorithm, Preset, TrainingSettings, changed, resolve
from .word_model import learn_words

#: How much text keeps each trainer under 3 GB; scripts/benchmarks/train.py measures it.
_LIMITS = {
    "bpe": Limits(100e6, 24e6),
    "unigram": Limits(30e6),
    "byte-bpe": Limits(100e6, 5e6),
    "wordpiece": Limits(100e6, 12e6),
    "char": Limits(100e6),
    "word": Limits(100e6),
}
_LOSSY_NOTES = {
    "wordpiece": "wordpiece does not keep whitespace, and a word with an unseen character becomes unknown.",
    "char": "char turns every character that it has not seen into the unknown token.",
}


@dataclass(frozen=True, kw_only=True)
class Trained(Folder):
    """A `Folder`, with its `algorithm`, the `sampled` share of the corpus, and the sample's `seed`."""

    algorithm: str
    sampled: float
    seed: int


def train(
    corpus: CorpusLike,
    output: str | os.PathLike[str],
    *,
    vocab_size: int | None = None,
    algorithm: Algorithm | None = None,
    preset: Preset = None,
    language: Preset = None,
    domain: Preset = None,
    words: Words | None = None,
    segmenter: SegmenterLike | None = None,
    special_tokens: Sequence[str] | None = None,
    reserve: int | None = None,
    add_bos: bool | None = None,
    add_eos: bool | None = None,
    alphabet: str | None = None,
    character_coverage: float | None = None,
    max_piece_length: int | None = None,
    min_frequency: int | None = None,
    split_digits: bool | None = None,
    leading_space: bool | None = None,
    sample_mb: float | None = None,
    seed: int | None = None,
    auto_class: Literal["exact", "fast"] | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Trained:
    """Trains a new tokenizer and writes its folder. An option left at None comes from the presets.

    Args:
        corpus, output: The text to learn from, and the folder to write.
        vocab_size: The number of tokens in all, special ones included.
        algorithm: "bpe" (the default), "unigram", "byte-bpe", "wordpiece", "char" or "word".
        preset, domain, language: Names of shipped presets, or JSON files of settings. The first wins.
        words: Terms that each become one token, or a file of them.
        segmenter: Learn pieces only within the words that this finds; see `load_segmenter`.
        special_tokens: More control tokens, each as TOKEN or ROLE=TOKEN.
        reserve: How many ids to keep spare, as <|reserved_0|> and so on.
        add_bos, add_eos: Put that token before, or after, every encoded text.
        alphabet: Characters that get a token, however rare.
        character_coverage: The share of the text whose characters get a token.
        max_piece_length, min_frequency: The most characters in a piece, and the fewest occurrences.
        split_digits: Make every digit a token.
        leading_space: Encode a text as if a space came before it, as LLaMA does.
        sample_mb, seed: The most text to learn from, and the seed of that sample.
        auto_class: Put our code in the folder, and give AutoTokenizer its "exact" or "fast" class.
        overwrite: Replace a tokenizer that `output` already holds.
        progress: Called with the stage, the work done and the total.

    Example:
        >>> hf_tokext.train("en.txt", "out", vocab_size=500).size
        500
    """
    flags = {name: value for name, value in locals().items() if name in TrainingSettings.__annotations__}
    settings = resolve(language, domain, preset, flags)
    texts = as_corpus(corpus, documents=settings.documents)
    inputs = [texts, words, preset, language, domain]
    with TokenizerOutput(output, "train", overwrite=overwrite, inputs=inputs) as target:
        loaded_segmenter = _open_segmenter(segmenter, settings.algorithm, auto_class)
        terms = read_words(words)
        vocabulary, share = learn(texts, settings, terms, progress, loaded_segmenter)
        progress("Writing and checking", 0, None)
        folder = target.write(
            vocabulary,
            settings=changed(settings)
            | ({"words": len(terms)} if terms else {})
            | ({"segmenter": loaded_segmenter.method} if loaded_segmenter else {}),
            corpus=texts.summary() | ({"sampled": round(share, 6)} if share < 1 else {}),
            auto_class=auto_class,
        )
    if loss := _LOSSY_NOTES.get(settings.algorithm):
        folder = replace(folder, notes=(*folder.notes, loss))
    return Trained(**vars(folder), algorithm=settings.algorithm, sampled=share, seed=settings.seed)


def _open_segmenter(
    segmenter: SegmenterLike | None, algorithm: str, auto_class: str | None
) -> Segmenter | None:
    if algorithm != "word":
        if segmenter is not None and algorithm in _LOSSY_NOTES:
            raise TokextError(f"{algorithm} has no --segmenter. It is for bpe, unigram, byte-bpe, word.")
        return None if segmenter is None else load_segmenter(segmenter)
    if auto_class == "fast":
        raise TokextError("word has no fast class. Leave out --auto-class.")
    loaded = load_segmenter("jieba" if segmenter is None else segmenter)
    if isinstance(loaded, Function):
        raise TokextError(
            "A word tokenizer's folder cannot hold a function. Segment some text with it, train a segmenter "
            "on that, and pass its folder."
        )
    return loaded


def learn(
    corpus: Corpus,
    settings: TrainingSettings,
    words: Sequence[str] = (),
    progress: Progress = silent,
    segmenter: Segmenter | None = None,
) -> tuple[Vocabulary, float]:
    """The vocabulary, and the share of the corpus that it was learned from."""
    if settings.algorithm == "word" and not segmenter:
        raise TokextError("word needs a segmenter, which only train takes. Choose another --algorithm.")
    fixed = fixed_tokens(settings, words)
    documents = corpus.read(progress)
    if settings.leading_space:
        documents = (f" {document}" for document in documents)
    limits = Limits(settings.sample_mb * 1e6) if settings.sample_mb else _LIMITS[settings.algorithm]
    by_pattern = settings.rules or settings.algorithm == "byte-bpe"
    find = word_finder(settings.rules) if by_pattern else partial(str.split, sep=" ")
    # The other trainers slow down with the length of a run of text that has no spaces.
    length = 4096 if settings.algorithm == "bpe" or segmenter else 256
    texts, share = sample(passages(documents, length), limits, find, settings.seed)

    progress(f"Training {settings.algorithm}", 0, None)
    is_sentencepiece = settings.algorithm in SENTENCEPIECE
    if is_sentencepiece:
        texts = [text.replace(SPACE, " ") for text in texts]
    fixed = with_kept(fixed, settings, texts)
    texts = without_fixed(texts, fixed)
    if not any(text.strip(" \t\r\n\0▅") for text in texts):
        raise TokextError("the corpus holds nothing but special tokens and --words. Add text to learn from.")
    if segmenter:
        texts = within_words(texts, segmenter, progress)
        if settings.algorithm == "word":
            return learn_words(texts, settings, fixed, segmenter), share
        progress(f"Training {settings.algorithm}", 0, None)
        if is_sentencepiece and not settings.rules:
            # With any rule set, the trainer takes each row as one word, and does not split it at whitespace
            # or between scripts. This rule matches a whole row.
            settings = replace(settings, rules=(r"[\s\S]+",))
    trainer = learn_sentencepiece if is_sentencepiece else learn_pipeline
    return _interruptible(partial(trainer, texts, settings, fixed)), share


def _interruptible(work: Callable[[], Vocabulary]) -> Vocabulary:
    """Native trainers ignore Ctrl-C, so they run in a thread while the main thread waits."""
    result: Future[Vocabulary] = Future()

    def run() -> None:
        try:
            result.set_result(work())
        except BaseException as error:
            result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return result.result()
