"""Whether tokenizers can give a vocabulary's ids, and the texts on which engines are compared."""

from collections import Counter, defaultdict

from ..vocabulary import SPACE, PieceType, PipelineModel, RanksModel, Vocabulary, WordModel
from .tokenizer_json import json_model_size

# Model-written. Each line is a place where engines have been seen to part.
_TRAPS = (
    "Hello, world! It's 2023, and 3.14159 isn't 1,000,000.",
    " leading space",
    "trailing space ",
    "\n",
    "if x:\n    y = 1\n\t\treturn  z\r\n\n",
    "a , b ! philosophy, sopping",
    "他人的意见不适用于这里，（１２３）号文件除外。",
    "越来越多的俱乐部 参考资料：龘 𠮷 😊",
    "日本語のテキスト、한국어, Русский, العربية, Türkçe İı",
    "ａ́ ｶﾞ ﬁ ① \u3000全角\xa0\u200b",
    "<0x41> a▁b \x00",
    *(f"a{' ' * length}b{' ' * length}中" for length in (*range(2, 36), 80, 81, 161)),
)
_PIECES_PER_PROBE = 50


def why_inexact(vocabulary: Vocabulary) -> str | None:
    """Why tokenizer.json cannot give the same ids on every supported version, or None if it can."""
    model = vocabulary.model
    if isinstance(model, PipelineModel | WordModel):
        return None
    if isinstance(model, RanksModel):
        return "tokenizers 0.13 cannot take whole words as tiktoken does"
    if model.algorithm == "unigram":
        return (
            "tokenizers sums Unigram scores more precisely than SentencePiece, and near-ties fall differently"
        )
    if model.charsmap or model.collapses_spaces:
        return "tokenizers folds some characters and spaces differently from SentencePiece"
    normal = [piece for piece in vocabulary.pieces if piece.type is PieceType.NORMAL]
    spelled = {piece.text for piece in normal}
    tied: dict[float, set[str]] = defaultdict(set)
    ties = Counter(piece.score for piece in normal)
    for text, score, _ in normal:
        # The merge list copes with tied runs of spaces, and pieces with nothing in common never meet.
        if ties[score] > 1 and len(text) > 1 and text.strip(SPACE):
            if not tied[score].isdisjoint(text):
                return "pieces with equal scores compete, and a merge list breaks such ties differently"
            tied[score].update(text)
    if not spelled.issuperset("".join(spelled)):
        return "some pieces hold a character that is no piece itself, which tokenizers cannot merge"
    if any(piece.type is PieceType.UNUSED for piece in vocabulary.pieces):
        return "SentencePiece merges through unused pieces and splits them again, which tokenizers cannot"
    inside = vocabulary.pieces[: json_model_size(vocabulary)]
    if any(piece.type is PieceType.USER_DEFINED for piece in inside) or any(
        token.id < len(inside) and not token.special for token in vocabulary.added
    ):
        return "tokenizers 0.13 ignores an added word or symbol that other pieces follow"
    symbols = [piece.text for piece in vocabulary.pieces if piece.type is PieceType.USER_DEFINED]
    if model.dummy_prefix and not all(text.startswith("<") and text.endswith(">") for text in symbols):
        return "a text that is just one user-defined symbol loses its leading space in tokenizers"
    return None


def probes(vocabulary: Vocabulary, *, most_pieces: int) -> list[str]:
    """The traps, and an even sample of the pieces, both apart and run together."""
    normal = [index for index, piece in enumerate(vocabulary.pieces) if piece.type is PieceType.NORMAL]
    chosen = normal[:: -max(len(normal) // most_pieces, 1)]
    sample = [vocabulary.readable(index).replace(SPACE, " ") for index in chosen]
    groups = [sample[start : start + _PIECES_PER_PROBE] for start in range(0, len(sample), _PIECES_PER_PROBE)]
    texts = [*_TRAPS, *(glue.join(group) for group in groups for glue in ("", "\n"))]
    added = [token.text.replace(SPACE, " ").strip() or token.text for token in vocabulary.added]
    return [text for text in texts if not any(token in text for token in added)]
