"""The arguments of every command that reads a corpus, and the lines that say what was read."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer.core import TyperCommand

from .options import option, switch
from .terminal import plural, printable

if TYPE_CHECKING:
    from ..corpus import Corpus
    from ..extending.rules import ProtectedText

CORPUS_HELP = (
    "A file (txt, jsonl, json, csv, tsv, parquet; compressed too), a folder of them, a saved Dataset, "
    "- for standard input, or a Hub dataset as OWNER/NAME[:CONFIG[:SPLIT]]."
)

Corpora = Annotated[list[str], typer.Argument(metavar="CORPUS...", help=CORPUS_HELP)]
CorpusOption = Annotated[list[str], option("CORPUS...", CORPUS_HELP, "--corpus")]
Encoding = Annotated[str, option("NAME", "The files' encoding, such as gb18030 or utf-16.")]
Words = Annotated[
    Path | None,
    option("FILE", "Terms that each become one token: one on a line, or a column of a .csv file."),
]

DEFAULT_ENCODING = "utf-8-sig"

Command = Callable[..., None]


class CorpusListCommand(TyperCommand):
    """A command in which `--corpus a b` means `--corpus a --corpus b`.

    The command's own arguments are filled first, so `evaluate --corpus a T` still names a tokenizer.
    """

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        options = [each for each in self.params if each.param_type_name == "option"]
        with_value = {name for each in options if not getattr(each, "is_flag", False) for name in each.opts}
        missing = sum(each.required for each in self.params if each.param_type_name == "argument")
        spelled: list[str] = []
        words, in_list = iter(args), False
        for word in words:
            if word == "--":
                spelled += [word, *words]
            elif word.startswith("-") and word != "-":
                in_list = word.partition("=")[0] == "--corpus" and missing <= 0
                spelled += [word, *islice(words, word in with_value)]
            else:
                spelled += ["--corpus", word] if in_list else [word]
                missing -= 1
        return super().parse_args(ctx, spelled)


@dataclass(frozen=True)
class Reader:
    """Opens corpora as the corpus flags say. Each field is one flag, and one argument of `Corpus`."""

    text_column: Annotated[
        list[str] | None,
        option(
            "NAME",
            "A column, or a path such as turns.content; repeat it to join several. Default: text, content, "
            "the columns of ShareGPT, Alpaca or preference data, or the only one that holds text.",
        ),
    ] = None
    corpus_format: Annotated[
        Literal["jsonl", "csv", "tsv", "text", "parquet"] | None,
        typer.Option(help="The format of every file, where their names do not tell."),
    ] = None
    documents: Annotated[
        Literal["line", "paragraph", "file"] | None,
        typer.Option(
            help="What one document of a text file is. Default: line. The others keep the newlines."
        ),
    ] = None
    encoding: Encoding = DEFAULT_ENCODING
    weights: Annotated[
        list[float] | None,
        option("W", "A corpus's share of the text. Give one for each, in order.", "--weight"),
    ] = None
    max_documents: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Read only the first N documents of each corpus.")
    ] = None
    skip_bad: Annotated[bool, switch("--skip-bad", "Count a broken record and go on.")] = False

    def __call__(self, *sources: str, **changes: Any) -> "Corpus":
        from ..corpus.corpus import Corpus, with_peers

        options = {field.name.removeprefix("corpus_"): getattr(self, field.name) for field in fields(self)}
        return with_peers(Corpus(*sources, **options | changes), self._opened)

    @cached_property
    def _opened(self) -> list["Corpus"]:
        return []

    def whole(self, source: str | None) -> "Corpus | None":
        """A second corpus, such as that of --eval, to which --weight and --max-documents do not apply."""
        return self(source, weights=None, max_documents=None) if source else None

    def protected(self, protect: list[str] | None) -> "ProtectedText":
        """Parses the values of --protect, each a mode or a corpus. The default is to protect ASCII text."""
        from ..extending.rules import MODES, ProtectedText

        values = protect or ["ascii"]
        return ProtectedText.parse([value if value in MODES else self.whole(value) for value in values])


def corpus_flags(*, without: tuple[str, ...] = ()) -> Callable[[Command], Command]:
    """Gives a command the fields of `Reader` as flags, in the place of its parameter `read`."""
    flags = {name: flag for name, flag in inspect.signature(Reader).parameters.items() if name not in without}

    def decorate(command: Command) -> Command:
        def run(**arguments: Any) -> None:
            read = Reader(**{name: arguments.pop(name) for name in flags})
            command(read=read, **arguments)

        parameters = [
            parameter.replace(kind=parameter.KEYWORD_ONLY)
            for name, declared in inspect.signature(command).parameters.items()
            for parameter in (flags.values() if name == "read" else [declared])
        ]
        # typer builds a command from the function's name, docstring, signature and annotations.
        run.__name__, run.__module__, run.__doc__ = command.__name__, command.__module__, command.__doc__
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


def format_bytes(size: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size:.0f} bytes"


def print_corpus(*corpora: "Corpus | None") -> None:
    """One line for each source, with the columns that were read, and everything that was left out and why."""
    for counts in [counts for corpus in corpora if corpus for counts in corpus.counts]:
        parts = [f"Read {counts.name}: {plural(counts.documents, 'document')}, {format_bytes(counts.bytes)}"]
        if counts.columns:
            parts[0] += f", from {', '.join(map(repr, counts.columns))}"
        parts += [f"header: {header}" if header else "no header" for header in counts.headers[:3]]
        if len(counts.headers) > 3:
            parts.append(f"{len(counts.headers) - 3:,} more headers")
        if counts.repeats:
            parts.append(f"{counts.repeats:,} are repeats, for its weight")
        if counts.skipped:
            parts.append("left out: " + ", ".join(f"{n:,} {why}" for why, n in counts.skipped.items()))
        if counts.cut_short:
            parts.append("stopped at --max-documents")
        print(printable("; ".join(parts)))
