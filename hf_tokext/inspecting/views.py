"""`show` and `vocab`: how a tokenizer splits text, and which tokens it has, in readable form."""

import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from ..corpus import MAX_DOCUMENT_BYTES
from ..errors import TokextError
from ..formats.encoder import Encoder
from ..formats.exactness import unreachable as unreachable_ids
from ..reading.locate import Source
from ..reading.read import read_vocabulary
from ..summaries import Result, coloured_tokens, plural
from ..text import printable, refuse_surrogates, whole_characters
from ..vocabulary import Vocabulary

_LABEL = 9


@dataclass(frozen=True)
class Tokenization(Result):
    """The readable `pieces` of one text, their `ids`, and the text `decoded` from those ids."""

    pieces: list[str]
    ids: list[int]
    decoded: str

    def _summary(self) -> Iterator[str]:
        """Prints each id under its piece. If pieces split a character, a third line shows that character."""
        from rich.cells import cell_len, set_cell_size

        room = shutil.get_terminal_size().columns - _LABEL if sys.stdout.isatty() else sys.maxsize
        groups, tokens = whole_characters(self.pieces), zip(self.pieces, self.ids, strict=True)
        blocks = [{"pieces": "", "ids": "", "text": ""}]
        for text, count in groups:
            cells = {"pieces": "", "ids": "", "text": printable(text)}
            for piece, index in islice(tokens, count):
                width = max(cell_len(printable(piece)), len(str(index))) + 1
                cells["pieces"] += set_cell_size(printable(piece), width)
                cells["ids"] += str(index).ljust(width)
            if blocks[-1]["ids"] and len(blocks[-1]["ids"] + cells["ids"]) > room:
                blocks.append(dict.fromkeys(cells, ""))
            for label, cell in cells.items():
                blocks[-1][label] += set_cell_size(cell, len(cells["ids"]))
        for label, line in (item for block in blocks for item in block.items()):
            if label != "text" or len(groups) < len(self.pieces):
                yield f"{label:<{_LABEL}}{line}".rstrip(" ")
        yield f"{'decoded':<{_LABEL}}{self.decoded}"
        yield f"{'tokens':<{_LABEL}}{len(self.ids)}"

    def _repr_html_(self) -> str:
        return (
            f"<p>{coloured_tokens(self.pieces, self.ids)} <small>{plural(len(self.ids), 'token')}</small></p>"
        )


class _Tokenizations(Result, list[Tokenization]):
    """The list that `show` returns, which prints and draws each of its items."""

    def _summary(self) -> list[str]:
        return "\n\n".join(map(str, self)).split("\n")

    def _repr_html_(self) -> str:
        return "".join(each._repr_html_() for each in self)


@dataclass(frozen=True)
class Entry:
    """One token: its `id`, `score` and `type`, such as "normal", "byte" or "control".

    `piece` is the vocabulary's own spelling, such as Ġa, and `text` is the readable one, such as ▁a.
    """

    id: int
    piece: str
    text: str
    score: float
    type: str


def show(
    tokenizer: Source,
    texts: str | Iterable[str | Sequence[int]],
    *,
    special_tokens: bool = False,
    family: str | None = None,
) -> list[Tokenization]:
    """Show the pieces, the ids and the decoded text for each text.

    Args:
        texts (TEXT...): The texts to tokenize. In Python, also one text, or lists of ids to decode.
        special_tokens: Add the tokens that the model expects around each text.

    Example:
        >>> hf_tokext.show("base", "Hello")[0].decoded
        'Hello'
    """
    items = [texts] if isinstance(texts, str) else texts
    inputs = [_checked(each) if isinstance(each, str) else list(map(int, each)) for each in items]
    vocabulary = read_vocabulary(tokenizer, family=family, words=True)

    encode, decode = _coder(vocabulary)
    results = _Tokenizations()
    for text in inputs:
        try:
            ids = encode(text, special_tokens) if isinstance(text, str) else text
        except ValueError as error:
            raise TokextError(str(error)) from None
        pieces = [
            vocabulary.readable(index) if 0 <= index < len(vocabulary) else "<no such id>" for index in ids
        ]
        results.append(Tokenization(pieces, ids, decode(ids)))
    return results


def _coder(vocabulary: Vocabulary) -> tuple[Callable[[str, bool], list[int]], Callable[[list[int]], str]]:
    """Returns an encode and a decode function. It avoids transformers, which is slow to import, if it can."""
    config = vocabulary.conventions.config
    if vocabulary.model.is_json and not config.get("clean_up_tokenization_spaces"):
        backend = Encoder(
            vocabulary, added_tokens="words" if config.get("split_special_tokens") else "all"
        ).backend
        return (
            lambda text, special: backend.encode(text, add_special_tokens=special).ids,
            lambda ids: backend.decode(
                [i for i in ids if 0 <= i < len(vocabulary)], skip_special_tokens=False
            ),
        )

    from ..writing.classes import exact_tokenizer

    loaded = exact_tokenizer(vocabulary)
    return (
        lambda text, special: loaded.encode(text, add_special_tokens=special),
        lambda ids: loaded.decode(ids, skip_special_tokens=False),
    )


def _checked(text: str) -> str:
    refuse_surrogates(text)
    if len(text.encode()) > MAX_DOCUMENT_BYTES:
        raise TokextError(f"show takes texts of up to {MAX_DOCUMENT_BYTES // 10**6} MB. Pass a part of it.")
    return text


def vocab(tokenizer: Source, *, unreachable: bool = False, family: str | None = None) -> list[Entry]:
    """List a tokenizer's tokens in id order.

    Args:
        unreachable: List only the pieces that no text produces.

    Example:
        >>> hf_tokext.vocab("base")[0].id
        0
    """
    vocabulary = read_vocabulary(tokenizer, family=family, words=True)
    kinds = {token.id: "control" if token.special else "added" for token in vocabulary.added}
    entries = []
    for index in unreachable_ids(vocabulary) if unreachable else range(len(vocabulary)):
        text, score, kind = vocabulary.entries[index]
        name = kind.name.lower() if kind.name == "UNKNOWN" else kinds.get(index, kind.name.lower())
        entries.append(Entry(index, text, vocabulary.readable(index), score, name))
    return entries
