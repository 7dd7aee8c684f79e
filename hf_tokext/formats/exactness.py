"""Whether tokenizers can give a vocabulary's ids, and the texts on which engines are compared."""

from ..vocabulary import SPACE, PieceType, Vocabulary

# Model-written. Engines have been seen to give different ids on each of these.
_HARD_TEXTS = (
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
    return vocabulary.model.why_inexact(vocabulary)


def probes(vocabulary: Vocabulary, *, most_pieces: int) -> list[str]:
    """The hard texts, and an even sample of the pieces, both apart and run together."""
    normal = [index for index, piece in enumerate(vocabulary.pieces) if piece.type is PieceType.NORMAL]
    chosen = normal[:: -max(len(normal) // most_pieces, 1)]
    sample = [vocabulary.readable(index).replace(SPACE, " ") for index in chosen]
    groups = [sample[start : start + _PIECES_PER_PROBE] for start in range(0, len(sample), _PIECES_PER_PROBE)]
    texts = [*_HARD_TEXTS, *(glue.join(group) for group in groups for glue in ("", "\n"))]
    added = [token.text.replace(SPACE, " ").strip() or token.text for token in vocabulary.added]
    return [text for text in texts if not any(token in text for token in added)]
