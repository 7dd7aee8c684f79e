"""The members that the mixins use without defining them, declared so that mypy can check the mixins."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


class Members:
    """Holds only annotations, so it hides nothing of the transformers class that follows it."""

    # From transformers.
    _processor_class: str | None
    all_special_tokens: list[str]
    chat_template: Any
    clean_up_tokenization: Callable[[str], str]
    clean_up_tokenization_spaces: bool
    add_tokens: Callable[..., int]
    convert_ids_to_tokens: Callable[..., Any]
    is_fast: bool
    model_input_names: list[str]
    pad_token: str
    pad_token_id: int
    pad_token_type_id: int
    padding_side: str
    push_to_hub: Callable[..., Any]
    special_tokens_map: dict[str, Any]

    # From the exact or the fast class.
    vocab_files_names: dict[str, str]
    vocab_size: Any
    _engine: Any
    _json_document: Callable[[], dict[str, Any]]
    _encode_rows: Callable[..., tuple[dict[str, Any], Any]]
    _id_of: Callable[..., int | None]
    _piece: Callable[..., str]
