"""How a command's flags become the arguments of the library's function of the same name."""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

import typer
from typer.core import TyperCommand

from ..errors import TokextError
from ..text import printable
from .options import DEFAULT_ENCODING, Encoding, option, switch
from .terminal import print_corpus, progress_bar

if TYPE_CHECKING:
    from ..corpus import Corpus

Command = Callable[..., None]
Returned = TypeVar("Returned")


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
class CorpusFlags:
    """How corpora are read. Each field is one flag, and one argument of `Corpus`."""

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


class Runner:
    """Calls the library with the flags of one run, and remembers the corpora that it `opened`."""

    def __init__(self, flags: dict[str, Any], reading: CorpusFlags) -> None:
        self.opened: list[Corpus] = []
        self._reading = {
            field.name.removeprefix("corpus_"): getattr(reading, field.name) for field in fields(reading)
        }
        # --encoding is a corpus flag, unless the command reads no corpus and declares its own.
        self._flags = {"encoding": reading.encoding} | flags

    def __call__(self, function: Callable[..., object], **given: Any) -> None:
        """Calls `function`, and prints what was read and the result."""
        result = self.result(function, **given)
        print_corpus(*self.opened)
        print(result)

    def result(self, function: Callable[..., Returned], **given: Any) -> Returned:
        with self.calling(function, **given) as result:
            return result

    @contextmanager
    def calling(self, function: Callable[..., Returned], **given: Any) -> Iterator[Returned]:
        """Calls `function` with `given` and each flag that it has a parameter for, under a progress bar."""
        parameters = inspect.signature(function).parameters
        arguments = {}
        for flag, value in self._flags.items():
            name = flag.removeprefix("no_")
            if name in parameters and name not in given and value not in (None, []):
                arguments[name] = self._converted(name, value) if name == flag else not value
        with progress_bar() as progress:
            if "progress" in parameters:
                arguments["progress"] = progress
            yield function(**arguments | given)

    def read(self, *sources: str, **changes: Any) -> "Corpus":
        from ..corpus.corpus import Corpus, with_peers

        return with_peers(Corpus(*sources, **self._reading | changes), self.opened)

    def _converted(self, name: str, value: Any) -> Any:
        """Opens what a flag names. The same name means the same in every command."""
        # --weight and --max-documents apply only to the main corpus.
        whole = partial(self.read, weights=None, max_documents=None)
        match name:
            case "corpus":
                return self.read(*value)
            case "sample":
                return self.read(value)
            case "eval_corpus":
                return whole(value)
            case "protect":
                from ..learning.rules import MODES, ProtectedText

                return ProtectedText.parse([each if each in MODES else whole(each) for each in value])
            case "dictionary":
                from ..corpus import read_words

                terms = read_words(value, flag="--dictionary")
                for note in terms.notes:
                    print(printable(note), file=sys.stderr)
                return terms
            case "family" if isinstance(value, list):
                return _parse_families(value)
        return value


def _parse_families(values: list[str]) -> str | dict[str, str]:
    if all("=" in value for value in values):
        return dict(value.rsplit("=", 1) for value in values)
    if len(values) > 1:
        raise TokextError("--family: to give several, write each as TOKENIZER=NAME.")
    return values[0]


def with_runner(*, corpus_flags: bool = True, without: tuple[str, ...] = ()) -> Callable[[Command], Command]:
    """Gives a command its parameter `run`. In that parameter's place go the corpus flags, `without` some."""
    declared = inspect.signature(CorpusFlags).parameters if corpus_flags else {}
    reading = {name: flag for name, flag in declared.items() if name not in without}

    def decorate(command: Command) -> Command:
        def run(**flags: Any) -> None:
            corpora = CorpusFlags(**{name: flags.pop(name) for name in reading})
            command(run=Runner(flags, corpora), **flags)

        parameters = [
            parameter.replace(kind=parameter.KEYWORD_ONLY)
            for name, own in inspect.signature(command).parameters.items()
            for parameter in (reading.values() if name == "run" else [own])
        ]
        # typer builds a command from the function's name, docstring, signature and annotations.
        run.__name__, run.__module__, run.__doc__ = command.__name__, command.__module__, command.__doc__
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate
