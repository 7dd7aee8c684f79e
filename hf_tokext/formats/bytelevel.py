"""The printable alphabet in which byte-level vocabularies spell their pieces."""

from ..runtime.glm_engines import to_bytes, to_text

__all__ = ["to_bytes", "to_text"]
