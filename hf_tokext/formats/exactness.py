"""Whether tokenizers can give a vocabulary's ids, and the texts on which engines are compared."""

from typing import Any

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
#: The start of each reason that holds only on transformers 4.33.
OLD_TOKENIZERS = "tokenizers 0.13"
TIES = "pieces with equal scores compete, and a merge list breaks such ties differently"


def why_inexact(vocabulary: Vocabulary) -> str | None:
    """Why tokenizer.json cannot give the same ids on every supported version, or None if it can."""
    return vocabulary.model.why_inexact(vocabulary)


def is_exact_today(reason: str | None) -> bool:
    """Whether tokenizer.json gives the same ids on transformers 4.57 and 5, given `why_inexact`."""
    return reason is None or reason.startswith(OLD_TOKENIZERS)


def control_probes(vocabulary: Vocabulary) -> list[str]:
    """Text before and after the control tokens that have roles, and the last few."""
    controls = [token.text for token in vocabulary.added if token.special]
    chosen = dict.fromkeys([*vocabulary.conventions.roles.values(), *controls[-3:]])
    return [form.replace("*", text) for text in chosen for form in ("*a", "a* b *", "a*\n你*")]


def rebuilt_part(held: Any, loaded: Any) -> str | None:
    """Where the backend that a class `loaded` differs from the one that tokenizer.json `held`, or None."""

    def words(backend: Any, text: str) -> list[str]:
        text = backend.normalizer.normalize_str(text) if backend.normalizer else text
        return (
            [word for word, _ in backend.pre_tokenizer.pre_tokenize_str(text)]
            if backend.pre_tokenizer
            else [text]
        )

    def decoded(backend: Any, tokens: list[str]) -> str:
        return str(backend.decoder.decode(tokens)) if backend.decoder and tokens else " ".join(tokens)

    for text in _HARD_TEXTS:
        if words(held, text) != words(loaded, text):
            return f"on the words of {text[:40]!r}"
        tokens = held.encode(text, add_special_tokens=False).tokens
        if decoded(held, tokens) != decoded(loaded, tokens):
            return f"on decoding {text[:40]!r}"
    flags = ("ignore_merges", "byte_fallback")
    return next(
        (f"on {f}" for f in flags if getattr(held.model, f, None) != getattr(loaded.model, f, None)), None
    )


def probes(vocabulary: Vocabulary, *, most_pieces: int) -> list[str]:
    """The hard texts, and an even sample of the pieces, both apart and run together."""
    normal = [index for index, piece in enumerate(vocabulary.pieces) if piece.type is PieceType.NORMAL]
    chosen = normal[:: -max(len(normal) // most_pieces, 1)]
    sample = [vocabulary.readable(index).replace(SPACE, " ") for index in chosen]
    groups = [sample[start : start + _PIECES_PER_PROBE] for start in range(0, len(sample), _PIECES_PER_PROBE)]
    texts = [*_HARD_TEXTS, *(glue.join(group) for group in groups for glue in ("", "\n"))]
    if vocabulary.model.pipeline:
        return texts  # Its engine matches added tokens itself.
    added = [token.text.replace(SPACE, " ").strip() or token.text for token in vocabulary.added]
    return [text for text in texts if not any(token in text for token in added)]
