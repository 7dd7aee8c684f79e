"""Pieces that take up an id and that no text produces."""

from ..vocabulary import PieceType, Vocabulary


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
    return model.unreachable(vocabulary, texts)
