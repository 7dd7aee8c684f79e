"""Chooses the llama.cpp tokenizer type that reproduces a vocabulary's ids, or says why none does."""

from base64 import b64decode
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ..errors import TokextError
from ..formats.exactness import unreachable
from ..formats.llama_cpp import PreTokenizer, find_pre_tokenizer, ignores_merges, split_patterns
from ..formats.pipeline import PipelineModel
from ..vocabulary import SPACE, Pair, Vocabulary, to_bytes

_ELSEWHERE = "Serve this model with transformers or vLLM"


@dataclass(frozen=True)
class Algorithm:
    """How llama.cpp is to tokenize with a vocabulary, and where its ids will differ from the folder's."""

    #: GGUF metadata. The keys lack their prefix, "tokenizer.ggml.".
    entries: Mapping[str, Any]
    #: The score of each piece, where the algorithm needs scores.
    scores: list[float] | None = None
    #: Converts an ordinary piece to llama.cpp's spelling.
    spell: Callable[[str], str] = str
    #: Strings such as "~" that llama.cpp always tokenizes differently from `tokenizers`. The user gets a note
    #: on each.
    misread: tuple[str, ...] = ()
    notes: list[str] = field(default_factory=list)


def composes_nfc(vocabulary: Vocabulary) -> bool:
    """Says whether the tokenizer normalises text to NFC, which llama.cpp and tiktoken do not."""
    steps = vocabulary.model.steps("normalizer")
    return bool(vocabulary.conventions.behaviour.get("nfc")) or any(step["type"] == "NFC" for step in steps)


def choose_algorithm(vocabulary: Vocabulary) -> Algorithm:
    model = vocabulary.model
    if vocabulary.conventions.behaviour.get("max_blank"):
        raise _unsupported("llama.cpp cannot turn whitespace into <n> and <|blank_N|>")
    options = model.pipeline.get("model", {})
    if model.is_bpe:
        if marker := options.get("continuing_subword_prefix") or options.get("end_of_word_suffix"):
            raise _unsupported(f"llama.cpp's BPE cannot mark parts of words with {marker!r}")
        return _byte_level_bpe(vocabulary) if model.byte_level else _sentencepiece_bpe(vocabulary)
    if model.is_unigram:
        return _unigram(vocabulary)
    if model.is_wordpiece:
        return _wordpiece(vocabulary)
    raise _unsupported(f"llama.cpp has no {model.algorithm} tokenizer")


def _unsupported(reason: str) -> TokextError:
    return TokextError(f"{reason}. {_ELSEWHERE}, or make a tokenizer with `hf-tokext train --algorithm bpe`.")


def _unsupported_step(step: Mapping[str, Any]) -> TokextError:
    return _unsupported(f"llama.cpp cannot follow the {step['type']} step of its tokenizer.json")


def _byte_level_bpe(vocabulary: Vocabulary) -> Algorithm:
    for step in vocabulary.model.steps("normalizer"):
        if step["type"] != "NFC":
            raise _unsupported_step(step)
    known = find_pre_tokenizer(vocabulary)
    if known is None:
        patterns = split_patterns(vocabulary)
        shown = f" {' then '.join(map(repr, patterns))}" if patterns else ""
        raise TokextError(
            f"llama.cpp knows split patterns only by name, and has none for this one{shown}. Run `hf-tokext "
            "extend --boundaries base` on the base, or `hf-tokext train --preset chatml`. "
            f"{_ELSEWHERE} as it is."
        )
    merges = vocabulary.model.merges or _derived_merges(vocabulary)
    if known.ignore_merges != ignores_merges(vocabulary):
        _refuse_unmerged_words(vocabulary, merges, known)
    # llama.cpp requires merges, and gguf cannot write an empty list. The fallback is a pair that no text
    # contains.
    listed = [f"{left} {right}" for left, right in merges] or ["\0 \0"]
    notes = [f"With the pattern {known.name}, {known.caution}."] if known.caution else []
    misread = {}
    # For the class \p{S}, llama.cpp has its own list of ASCII symbols, which lacks the tilde.
    if any(r"\p{S}" in split for split in known.splits):
        misread["~"] = (
            f"With the pattern {known.name}, llama.cpp does not take ~ for a symbol, in any model, so a text "
            "that holds one can get other ids there."
        )
    if "</s>" in vocabulary.ids and all(token.text != "</s>" for token in vocabulary.added):
        misread["</s>"] = (
            "llama.cpp takes the ordinary piece </s> for a control token, in the base model too. Keep it out "
            "of prompts."
        )
    entries = {"model": "gpt2", "pre": known.name, "merges": listed}
    return Algorithm(entries, misread=tuple(misread), notes=[*notes, *misread.values()])


def _derived_merges(vocabulary: Vocabulary) -> tuple[Pair, ...]:
    listed = vocabulary.model.json_parts(vocabulary)["model"]["merges"]
    return tuple((left, right) for left, right in (m.split(" ") if isinstance(m, str) else m for m in listed))


def _refuse_unmerged_words(vocabulary: Vocabulary, merges: tuple[Pair, ...], known: PreTokenizer) -> None:
    """Raises if it matters that llama.cpp and the folder disagree on `ignore_merges`.

    It matters only if some piece is a whole word, and the merges cannot produce it.
    """
    from tokenizers import Regex, pre_tokenizers

    pipeline = dict.fromkeys(("normalizer", "pre_tokenizer", "post_processor", "decoder"))
    merging = PipelineModel("bpe", pipeline | {"model": {"type": "BPE"}}, merges, byte_level=True)
    splitter = pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(p), "isolated") for p in known.splits])
    for index in unreachable(replace(vocabulary, model=merging)):
        word = to_bytes(vocabulary.pieces[index].text).decode(errors="replace")
        if "\ufffd" not in word and len(splitter.pre_tokenize_str(word)) == 1:
            raise TokextError(
                f"the merges do not reach the piece {word!r}, and llama.cpp's pattern {known.name} "
                f"{'takes it whole' if known.ignore_merges else 'cannot take it whole'}, unlike the folder. "
                f"{_ELSEWHERE}."
            )


@dataclass
class _Spacing:
    """What SentencePiece does to a text before it looks for pieces."""

    charsmap: bytes
    dummy_prefix: bool
    collapses_spaces: bool


def _spacing(vocabulary: Vocabulary) -> _Spacing:
    """Finds how spaces are treated, from the model file's settings or from tokenizer.json's steps."""
    model = vocabulary.model
    spacing = _Spacing(getattr(model, "charsmap", b""), model.dummy_prefix, model.collapses_spaces)
    marks_spaces = not model.is_json
    for step in vocabulary.model.steps("normalizer", "pre_tokenizer"):
        kind, pattern = step["type"], next(iter(step.get("pattern", {}).values()), None)
        if kind == "Precompiled":
            spacing.charsmap = b64decode(step["precompiled_charsmap"] or "")
        elif kind == "Prepend" and step["prepend"] == SPACE:
            spacing.dummy_prefix = True
        elif kind == "Replace" and (pattern, step["content"]) == (" ", SPACE):
            marks_spaces = True
        elif kind == "Metaspace" and step["replacement"] == SPACE:
            # llama.cpp does not split at spaces, which changes the ids only if some piece spans a space.
            if step.get("split", True) and any(SPACE in text[1:] for text in vocabulary.ordinary_scores()):
                raise _unsupported_step(step)
            marks_spaces = True
            prepends = step.get("add_prefix_space", True) and step.get("prepend_scheme") != "never"
            spacing.dummy_prefix |= prepends
        elif kind in ("WhitespaceSplit", "Strip") or (kind == "Replace" and pattern in (" {2,}", "  +")):
            spacing.collapses_spaces = True
        # Gemma splits at spaces after it has replaced them all, which does nothing.
        elif not (kind == "Split" and pattern == " " and marks_spaces):
            raise _unsupported_step(step)
    if not marks_spaces:
        raise _unsupported(f"llama.cpp writes each space as {SPACE}, and this tokenizer does not")
    return spacing


def _sentencepiece_bpe(vocabulary: Vocabulary) -> Algorithm:
    model, spacing = vocabulary.model, _spacing(vocabulary)
    if spacing.charsmap or spacing.collapses_spaces:
        change = "folds characters, as NFKC does" if spacing.charsmap else "removes repeated spaces"
        raise _unsupported(f"its normaliser {change}, and llama.cpp's BPE cannot")
    if not model.byte_fallback:
        raise _unsupported("it has no byte fallback, so llama.cpp would crash on an unknown character")
    scores = [piece.score for piece in vocabulary.pieces]
    if model.is_json:
        # llama.cpp merges by score, so each piece gets the rank of its first merge.
        ranks = {left + right: rank for rank, (left, right) in reversed([*enumerate(model.merges)])}
        scores = [-float(ranks.get(piece.text, len(model.merges))) for piece in vocabulary.pieces]
    return Algorithm({"model": "llama", "pre": "default", "add_space_prefix": spacing.dummy_prefix}, scores)


def _unigram(vocabulary: Vocabulary) -> Algorithm:
    if vocabulary.model.byte_fallback:
        raise _unsupported("llama.cpp's Unigram has no byte fallback, and this one needs it")
    spacing = _spacing(vocabulary)
    entries = {
        "model": "t5",
        "pre": "default",
        "add_space_prefix": spacing.dummy_prefix,
        "remove_extra_whitespaces": spacing.collapses_spaces,
        **({"precompiled_charsmap": spacing.charsmap} if spacing.charsmap else {}),
    }
    marks = "llama.cpp folds a letter with a combining mark as SentencePiece does, which tokenizers may not."
    notes = [marks] if spacing.charsmap and vocabulary.model.is_json else []
    return Algorithm(entries, [float(piece.score) for piece in vocabulary.pieces], notes=notes)


def _wordpiece(vocabulary: Vocabulary) -> Algorithm:
    found = vocabulary.model.steps("normalizer", "pre_tokenizer")
    if [step["type"] for step in found] != ["BertNormalizer", "BertPreTokenizer"]:
        raise _unsupported("llama.cpp's WordPiece follows only BERT's own steps")
    normalizer = found[0]
    if not (normalizer["clean_text"] and normalizer["handle_chinese_chars"]):
        raise _unsupported_step(normalizer)
    lowercase, strips = normalizer["lowercase"], normalizer["strip_accents"]
    strips = lowercase if strips is None else strips
    entries = {"model": "bert", "pre": "default", "normalizer.lowercase": lowercase}
    prefix = vocabulary.model.continuing_prefix
    older = "Builds of llama.cpp up to b9222 lowercase all text and strip its accents, unlike this tokenizer."
    korean = "In stripping accents, llama.cpp keeps only the first letter of each Korean syllable."
    return Algorithm(
        entries | {"normalizer.strip_accents": strips},
        # llama.cpp marks the pieces that start a word, not those that continue one.
        spell=lambda text: (
            text[len(prefix) :] if text.startswith(prefix) and text != prefix else SPACE + text
        ),
        misread=(SPACE,),
        notes=[korean if lowercase and strips else older, f"It reads {SPACE} in a text as a space."],
    )
