"""What `encode` returns."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..summaries import WrittenResult, format_bytes, note_lines, plural

#: The counts in a manifest.
TOTALS = ("documents", "rows", "tokens", "dropped_tokens")


@dataclass(frozen=True)
class Encoded(WrittenResult):
    """What `encode` wrote.

    Attributes:
        path, files: The output folder, and its files of ids in corpus order.
        documents, rows, tokens: How many were encoded. Rows differ from documents with `pack`, and where
            a chat template needs several rows for one chat.
        pack, dropped: The length of packed rows, and the tokens at the end that were too few for one more.
        engines: The bytes of text that each engine encoded. Empty if the output was finished already.
        notes: What the user should know, such as that shards were kept from an earlier run.
        chats: Whether the documents were chats, so that the files have a `labels` column.
        separator: The token that was put after each document, other than by `eos`.
    """

    path: Path
    files: tuple[Path, ...]
    documents: int
    rows: int
    tokens: int
    dropped: int
    engines: Mapping[str, int]
    notes: tuple[str, ...]
    chats: bool
    separator: str | None
    pack: int | None

    def _summary(self) -> Iterator[str]:
        yield from note_lines(self.notes)
        if used := sorted(self.engines.items(), key=lambda item: -item[1]):
            yield "Encoded with " + ", ".join(f"{name} ({format_bytes(size)})" for name, size in used)
        if self.chats:
            chats = plural(self.documents, "chat")
            yield f"Encoded {chats} with the chat template, and labelled the answers."
        if self.separator:
            yield f"Each document ends with {self.separator}."
        packed = f" of {self.pack:,}; {self.dropped:,} leftover tokens were dropped" if self.pack else ""
        yield f"{self.path} holds {self.tokens:,} tokens in {plural(self.rows, 'row')}{packed}."
        if any(file.suffix == ".bin" for file in self.files):
            yield f"Megatron's --data-path is {self.path / 'tokens'}"
        else:
            files = str(self.path / "*.parquet")
            yield f'Load it with datasets.load_dataset("parquet", data_files={files!r})'


def from_manifest(
    path: Path, manifest: Mapping[str, Any], engines: Mapping[str, int], notes: Sequence[str]
) -> Encoded:
    files, settings = tuple(path / file["name"] for file in manifest["files"]), manifest["settings"]
    documents, rows, tokens, dropped = (manifest[name] for name in TOTALS)
    chats, separator, pack = bool(manifest.get("chats")), settings.get("separator"), settings.get("pack")
    return Encoded(
        path, files, documents, rows, tokens, dropped, dict(engines), tuple(notes), chats, separator, pack
    )
