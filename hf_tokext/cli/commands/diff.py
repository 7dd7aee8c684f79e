import json
from collections.abc import Iterable
from dataclasses import asdict
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ...text import common_start
from .. import corpus_options as co
from ..options import SOURCE_HELP, Families, option, parse_families, switch
from ..progress import progress_bar
from ..terminal import plural, print_table, printable

if TYPE_CHECKING:
    from ...folders.diff import Diff

_EXAMPLES, _SETTINGS, _WIDTH = 3, 12, 40
_VERDICTS = {
    "same": "B is the same tokenizer as A.",
    "settings": "every id means the same in both, but they do not behave alike.",
    "extends": "B only appends tokens to A.",
    "incompatible": "some of A's ids mean something else in B, or nothing.",
}


@co.corpus_flags(without=("weights",))
def diff(
    a: Annotated[str, typer.Argument(metavar="A", help=SOURCE_HELP)],
    b: Annotated[str, typer.Argument(metavar="B", help="The tokenizer to compare with A.")],
    corpus: Annotated[
        list[str] | None, option("CORPUS...", f"Compare the cuts on this text. {co.CORPUS_HELP}", "--corpus")
    ] = None,
    as_json: Annotated[bool, switch("--json", "Print the whole result as JSON.")] = False,
    *,
    read: co.Reader,
    family: Families = None,
) -> None:
    """Say how two tokenizers differ, and whether A's weights can serve B."""
    from ...folders.diff import diff

    texts = read(*corpus) if corpus else None
    with progress_bar() as progress:
        result = diff(a, b, corpus=texts, family=parse_families(family), progress=progress)
    if as_json:
        print(json.dumps(asdict(result), ensure_ascii=False))
        return
    print(f"{result.verdict}: {_VERDICTS[result.verdict]}")
    print_table([["", printable(f"A: {a}"), printable(f"B: {b}")], *_rows(result)], left=True)
    if result.cut:
        print(printable(f"First cut differently: {result.cut.text!r}"))
        print(printable(f"  A  {' '.join(result.cut.a)}"))
        print(printable(f"  B  {' '.join(result.cut.b)}"))
    if texts:
        co.print_corpus(texts)
        print(f"Cut differently: {result.differing:,} of {plural(result.documents, 'document')}.")
    print(printable(result.reason))


def _rows(result: "Diff") -> Iterable[list[str]]:
    def first(lines: Iterable[list[str]], label: str, count: int) -> Iterable[list[str]]:
        for number, line in enumerate(islice(lines, _EXAMPLES)):
            yield ["" if number else f"{label} ({count:,})", *line]

    yield ["Tokens", *(f"{size:,}" for size in result.sizes)]
    if result.documents:
        yield ["Corpus tokens", *(f"{count:,}" for count in result.tokens)]
    moved = ([f"{old} {text}", f"{new} {text}"] for text, old, new in result.moved)
    yield from first(moved, "Moved", len(result.moved))
    yield from first((["", f"{i} {text}"] for i, text in result.added.items()), "Added", len(result.added))
    yield from first(([f"{i} {text}", ""] for i, text in result.lost.items()), "Lost", len(result.lost))
    renamed = ([f"{index} {name}" for name in names] for index, names in result.renamed.items())
    yield from first(renamed, "Renamed", len(result.renamed))
    for name, values in islice(result.settings.items(), _SETTINGS):
        yield [name, *_excerpts(values)]
    if len(result.settings) > _SETTINGS:
        yield [f"{len(result.settings) - _SETTINGS:,} more settings"]


def _excerpts(values: tuple[Any, Any]) -> list[str]:
    """The two values, or of long ones the part where they begin to differ."""
    texts = ["none" if value is None else str(value) for value in values]
    start = max(common_start(*texts) - _WIDTH // 4, 0) if max(map(len, texts)) > _WIDTH else 0
    return [
        ("…" if start else "") + text[start : start + _WIDTH] + ("…" if text[start + _WIDTH :] else "")
        for text in texts
    ]
