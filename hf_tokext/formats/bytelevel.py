"""The printable alphabet in which byte-level vocabularies spell their pieces."""

from ..runtime.tokenizer.engines import to_bytes, to_text

__all__ = ["is_text", "to_bytes", "to_text"]


def is_text(raw: bytes) -> bool:
    """False for bytes that hold only part of a character."""
    return raw.decode(errors="ignore").encode() == raw
