"""`train`, which learns a new tokenizer from a corpus and writes its folder."""

import os
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Literal

from ..corpus import Corpus, CorpusLike, as_corpus, read_words
from ..corpus.terms import Words
from ..errors import Option, TokextError
from ..learning.evidence import Evidence
from ..learning.words import Limits, WordCounter
from ..progress import Progress, as_progress, silent
from ..runtime.segmenters.segmenter import Segmenter
from ..segmentation.loading import Function, SegmenterLike, load_segmenter
from ..summaries import format_bytes
from ..vocabulary import SPACE, Vocabulary
from ..writing.staging import Folder
from ..writing.write import TokenizerOutput
from .fixed_tokens import Fixed, fixed_tokens, reserved_names, with_kept
from .passages import PassageCutter, passages
from .pipeline_models import learn_pipeline
from .sentencepiece_models import learn_sentencepiece
from .settings import (
    SENTENCEPIECE,
    Algorithm,
    Preset,
    TrainingSettings,
    changed,
    export_obstacle,
    own_files,
    resolve,
)
from .word_model import learn_words

#: These limits on the sample keep training under 3 GB of memory and within minutes, as
#: scripts/benchmarks/train.py measures.
_LIMITS, _UNIGRAM_LIMITS, _SEGMENTER_LIMITS = Limits(1.5e9, 50e6), Limits(30e6), Limits(100e6, 50e6)
#: A sample is drawn in passages of at most this many characters.
_PASSAGE = 4096
_LOSSY_NOTES = {
    "wordpiece": "wordpiece does not keep whitespace, and a word with an unseen character becomes unknown.",
    "char": "char turns every character that it has not seen into the unknown token.",
}


@dataclass(frozen=True, kw_only=True)
class Trained(Folder):
    """A `Folder`, with its `algorithm`, the `sampled` share of the corpus, its `sampled_bytes` and `seed`."""

    algorithm: str
    sampled: float
    seed: int
    sampled_bytes: int

    def _summary(self) -> Iterator[str]:
        if self.sampled < 1:
            yield (
                f"Trained {self.algorithm} on a sample of {format_bytes(self.sampled_bytes)}: "
                f"{self.sampled:.1%} of the text, drawn from all of it with seed {self.seed}. "
                "--sample-mb changes the amount."
            )
        else:
            yield f"Trained {self.algorithm} on all of it."
        yield from super()._summary()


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
    tokens: Sequence[str] | None = None,
    reserve: int | None = None,
    add_bos: bool | None = None,
    add_eos: bool | None = None,
    chat_template: str | os.PathLike[str] | None = None,
    alphabet: str | None = None,
    character_coverage: float | None = None,
    max_piece_length: int | None = None,
    min_frequency: int | None = None,
    split_digits: bool | None = None,
    leading_space: bool | None = None,
    evidence: bool | None = None,
    exclude: Words | None = None,
    list_column: str | None = None,
    sample_mb: float | None = None,
    seed: int | None = None,
    auto_class: Literal["exact", "fast"] | None = None,
    overwrite: bool = False,
    progress: Progress | bool = silent,
) -> Trained:
    """Train a new tokenizer on any corpus.

    An option that is left out comes from `preset`, then `domain`, then `language`.

    Args:
        corpus: The text to learn from.
        vocab_size: The number of tokens in all, special ones included. `language` sets a default.
        algorithm: The default is "bpe". Only "wordpiece" and "char" lose text. For "word", `segmenter`
            defaults to "jieba".
        preset (NAME): "glm", "chatml", or a JSON file of settings.
        special_tokens ([ROLE=]TOKEN): One more control token, or one for a role, as in eos=<|end|>.
        reserve: How many ids to keep spare, as <|reserved_0|> and so on.
        add_bos: Start every encoded text with the bos token.
        add_eos: End every encoded text with the eos token.
        chat_template (FILE|NAME): A Jinja file, or the name of a shipped template such as "chatml". Each
            <|marker|> that it writes must be among `special_tokens` or `tokens`. If llama.cpp could not run
            the result, a warning says so before the corpus is read.
        alphabet (CHARS): Characters that get a token, however rare.
        character_coverage (SHARE): The share of the text whose characters get a token, such as 0.9995.
        max_piece_length: The most characters in a piece.
        min_frequency: Learn no piece that occurs less often than this. "bpe" and "unigram" do not take it.
        split_digits: Make every digit a token.
        leading_space: Encode a text as if a space came before it, as LLaMA does.
        sample_mb (MB): Learn from at most this much text. The default is what fits in 3 GB of memory.
        seed: The random seed for sampling the text. The default is 0.

    Example:
        >>> hf_tokext.train("en.txt", "out", vocab_size=500).size
        500
    """
    progress = as_progress(progress)
    chat_template = None if chat_template is None else os.fspath(chat_template)
    flags = {name: value for name, value in locals().items() if name in TrainingSettings.__annotations__}
    settings = resolve(language, domain, preset, flags)
    texts = as_corpus(corpus, documents=settings.documents)
    if settings.chat_template and (obstacle := export_obstacle(settings)):
        warnings.warn(f"llama.cpp will not run this tokenizer: {obstacle}.", stacklevel=3)
    inputs = [texts, words, exclude, *own_files(settings.chat_template, preset, language, domain)]
    with TokenizerOutput(output, "train", overwrite=overwrite, inputs=inputs) as target:
        loaded_segmenter = _open_segmenter(segmenter, settings.algorithm, auto_class)
        terms = read_words(words, column=list_column)
        excluded = read_words(exclude, option="exclude", column=list_column)
        rules = Evidence(settings.evidence, excluded)
        rules.check_terms(terms)
        # Up to two thirds of the ids may become reserved tokens. The alternative, pieces that occur in only
        # one passage, would hardly be trained anyway.
        most_spare = settings.vocab_size * 2 // 3 if settings.evidence else 0
        vocabulary, share = learn(
            texts, settings, rules, terms, progress, loaded_segmenter, most_spare=most_spare
        )
        progress("Writing and checking", 0, None)
        folder = target.write(
            vocabulary,
            settings=changed(settings)
            | rules.settings()
            | ({"words": len(terms)} if terms else {})
            | ({"segmenter": loaded_segmenter.method} if loaded_segmenter else {}),
            corpus=texts.summary() | ({"sampled": round(share, 6)} if share < 1 else {}),
            auto_class=auto_class,
        )
    notes = [
        *rules.notes(),
        *folder.notes,
        *terms.notes,
        *excluded.notes,
        _LOSSY_NOTES.get(settings.algorithm),
    ]
    spare = len(vocabulary.ids.keys() & islice(reserved_names(), len(vocabulary))) - settings.reserve
    if spare > 0:
        notes.append(
            f"The corpus has evidence for only {len(vocabulary) - spare:,} tokens, so {spare:,} ids are "
            f"spare. Pass --vocab-size {len(vocabulary) - spare} to leave them out, or more text."
        )
    folder = replace(folder, notes=tuple(filter(None, notes)))
    size = round(share * texts.summary()["bytes"])
    return Trained(
        **vars(folder), algorithm=settings.algorithm, sampled=share, seed=settings.seed, sampled_bytes=size
    )


def _open_segmenter(
    segmenter: SegmenterLike | None, algorithm: str, auto_class: str | None
) -> Segmenter | None:
    if algorithm != "word":
        if segmenter is not None and algorithm in _LOSSY_NOTES:
            raise TokextError(
                f"{algorithm} has no ", Option("segmenter"), ". It is for bpe, unigram, byte-bpe, word."
            )
        return None if segmenter is None else load_segmenter(segmenter)
    if auto_class == "fast":
        raise TokextError("word has no fast class. Leave out ", Option("auto_class"), ".")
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
    evidence: Evidence,
    terms: Sequence[str] = (),
    progress: Progress = silent,
    segmenter: Segmenter | None = None,
    *,
    most_spare: int = 0,
) -> tuple[Vocabulary, float]:
    """Returns the vocabulary, and the share of the corpus that it was learned from.

    Up to `most_spare` ids that the corpus cannot fill become reserved tokens. If more are unfilled, TooLarge
    is raised.
    """
    if settings.algorithm == "word" and not segmenter:
        raise TokextError(
            "word needs a segmenter, which only train takes. Choose another ", Option("algorithm"), "."
        )
    fixed = replace(fixed_tokens(settings, terms), most_spare=most_spare)
    documents: Iterable[str] = evidence.watch(corpus.read(progress, repeats=not evidence.independent))
    if settings.leading_space:
        documents = (f" {document}" for document in documents)
    if settings.algorithm in SENTENCEPIECE:
        documents = (document.replace(SPACE, " ") for document in documents)
    characters: set[str] = set()
    if settings.algorithm == "wordpiece":
        documents = _noting(documents, characters)

    counter = WordCounter(_limits(settings, segmenter), settings.seed)
    cutter = PassageCutter(settings, fixed, segmenter)
    # A character vocabulary cannot quote private text, and needs every character, so repeats and identifiers
    # are kept.
    screen = evidence.screen() if settings.algorithm != "char" else None
    counter.count(passages(documents, _PASSAGE), cutter, screen)
    del screen
    words, fixed = counter.words, with_kept(fixed, settings, cutter.matches, evidence)
    for text in sorted(cutter.matches.keys() - set(fixed.words)):
        words.update(dict.fromkeys(cutter.words(text), round(cutter.matches[text] * counter.share) or 1))
    if settings.algorithm == "wordpiece":
        # WordPiece has no byte fallback, so keep the ASCII characters that occur only in removed keys and
        # numbers.
        kept = "".join(sorted(c for c in characters if "!" <= c <= "~" and not evidence.bars(c)))
        settings = replace(settings, alphabet=settings.alphabet + kept)
    progress(f"Training {settings.algorithm}", 0, None)
    with evidence.explaining():
        evidence.require_text()
        return _from_words(words, settings, fixed, evidence, segmenter), counter.share


def _from_words(
    words: Counter[str],
    settings: TrainingSettings,
    fixed: Fixed,
    evidence: Evidence,
    segmenter: Segmenter | None,
) -> Vocabulary:
    if not any(word.strip(" \t\r\n\0▅") for word in words):
        raise TokextError(
            "the corpus holds nothing but special tokens and ", Option("words"), ". Add text to learn from."
        )
    if segmenter and settings.algorithm == "word":
        return learn_words(words, settings, fixed, evidence, segmenter)
    if settings.algorithm not in SENTENCEPIECE:
        return learn_pipeline(words, settings, fixed, evidence)
    if segmenter and not settings.rules:
        # This rule matches a whole word of the segmenter, so that the word is not split again at whitespace
        # or between scripts.
        settings = replace(settings, rules=(r"[\s\S]+",))
    return learn_sentencepiece(words, settings, fixed, evidence)


def _limits(settings: TrainingSettings, segmenter: Segmenter | None) -> Limits:
    if settings.sample_mb:
        return Limits(settings.sample_mb * 1e6)
    if settings.algorithm == "unigram":
        return _UNIGRAM_LIMITS
    return _SEGMENTER_LIMITS if segmenter else _LIMITS


def _noting(documents: Iterable[str], characters: set[str]) -> Iterator[str]:
    """Yields the documents, and adds their characters to `characters`."""
    for document in documents:
        characters.update(document)
        yield document
