"""Pieces that take up an id and that no text produces."""

from dataclasses import replace

from ..runtime.tokenizer.engines import SentencePieceEngine
from ..vocabulary import SPACE, PieceType, PipelineModel, RanksModel, Vocabulary
from .bytelevel import is_text, to_bytes
from .pipeline import load_backend
from .serialise import model_bytes, runtime_settings


def unreachable(vocabulary: Vocabulary) -> list[int]:
    """The ids of BPE pieces that the model does not make from their own text.

    Such a piece appears in no longer text either: merges inside it run in the same order there. A Unigram or
    WordPiece model has no merges, and so none to miss.
    """
    model = vocabulary.model
    if model.algorithm != "bpe":
        return []
    added = {token.id for token in vocabulary.added}
    texts = {
        index: piece.text
        for index, piece in enumerate(vocabulary.pieces)
        if piece.type is PieceType.NORMAL and len(piece.text) > 1 and index not in added
    }
    if isinstance(model, PipelineModel):
        core = model.pipeline["model"]
        if core.get("continuing_subword_prefix") or core.get("end_of_word_suffix"):
            made = {
                left + right.removeprefix(core.get("continuing_subword_prefix") or "")
                for left, right in model.merges
            }
            marks = len(core.get("continuing_subword_prefix") or core["end_of_word_suffix"])
            return [index for index, text in texts.items() if text not in made and len(text) > marks + 1]
        tokenize = load_backend(model_bytes(vocabulary).decode()).model.tokenize
        return [index for index, text in texts.items() if len(tokenize(text)) > 1]
    if isinstance(model, RanksModel):
        # tiktoken takes a whole word that is a piece at once; only part of a character depends on merges.
        known = vocabulary.ids
        return [
            index
            for index, text in texts.items()
            if not is_text(to_bytes(text))
            and not any(text[:cut] in known and text[cut:] in known for cut in range(1, len(text)))
        ]
    engine = SentencePieceEngine(model_bytes(vocabulary), replace(runtime_settings(vocabulary), max_blank=0))
    rows = engine.encode([text.replace(SPACE, " ") for text in texts.values()], verbatim=True)
    return [index for index, ids in zip(texts, rows, strict=True) if ids != [index]]
