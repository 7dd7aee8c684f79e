"""Turns a public function's declaration into a command: its arguments, flags and help."""

import re
from itertools import islice
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from ..errors import Option, TokextError
from . import commands, declarations
from .declarations import Parameter
from .runner import Runner

CORPUS_HELP = (
    "A CORPUS is a file (txt, jsonl, json, csv, tsv, parquet; compressed too), a folder of them, a saved "
    "Dataset, - for standard input, or a Hub dataset as OWNER/NAME[:CONFIG[:SPLIT]]."
)
#: These commands read every document once, so they have no use for mixing corpora by weight.
_UNWEIGHTED = ("diff", "evaluate", "export", "route", "segment")
#: A click parameter, its name in the help, and any remarks to append to its description there.
_Entry = tuple[click.Parameter, str, str]


class Command(click.Command):
    """The command that calls the public function `name`.

    The function's positional parameters are its arguments, and the others its options. If the function reads
    a corpus, the options of `Corpus` are added, and so are those of its function in commands.py, if any.
    """

    def __init__(self, name: str) -> None:
        self._function = name
        self._own = {each.name: each for each in declarations.parameters(name)}
        self._reading = {each.name: each for each in self._corpus_parameters()}
        printing = declarations.parameters(name, Path(commands.__file__)) if name in commands.__all__ else ()
        self._printing = {each.name: each for each in printing}
        #: Each parameter as the help shows it, with its description.
        self.entries: dict[click.Parameter, tuple[str, str]] = {}
        for parameter in (self._own | self._printing).values():
            # If the command reads a corpus, the corpus's --encoding flag also sets the function's `encoding`.
            if not (parameter.name == "encoding" and self._reading):
                self._add(parameter)
        self.corpus_options = [self._add(parameter, owner="Corpus") for parameter in self._reading.values()]
        description = self._with_flags(declarations.summary(name))
        super().__init__(name.replace("_", "-"), params=list(self.entries), help=description)

    def _corpus_parameters(self) -> list[Parameter]:
        if not any(parameter.takes("Corpus") for parameter in self._own.values()):
            return []
        unused = ["weights"] if self._function in _UNWEIGHTED else []
        if "corpus" not in self._own:
            unused = ["weights", "max_documents"]
        return [each for each in declarations.parameters("Corpus") if each.name not in unused]

    def _is_argument(self, parameter: Parameter) -> bool:
        # A positional argument cannot follow one that takes several values, so this one becomes a flag.
        after_several = parameter.name == "corpus" and "tokenizers" in self._own
        return not (parameter.keyword_only or parameter.name == "output" or after_several)

    def _add(self, parameter: Parameter, owner: str = "") -> click.Parameter:
        make = _argument if self._is_argument(parameter) else _switch if parameter.takes("bool") else _option
        made, shown, remarks = make(parameter, owner)
        self.entries[made] = (shown, self._with_flags(parameter.description.text) + remarks)
        return made

    def _with_flags(self, text: str) -> str:
        """Turns docstring text into help: drops the "In Python" part, and shows parameters as flags."""

        def typed(found: re.Match[str]) -> str:
            if not (parameter := self._own.get(found[1])):
                return found[0]
            if parameter.name == "output":
                return _metavar(parameter)
            if self._is_argument(parameter):
                return parameter.name.upper()
            return Option(parameter.name, parameter.takes("bool") or None).as_flag()

        return re.sub(r"`(\w+)`", typed, re.split(r"\s+In\sPython", text)[0])

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        arguments = [each for each in self.params if isinstance(each, click.Argument)]
        options = [each for each in self.params if each not in arguments + self.corpus_options]
        with formatter.section("Arguments"):
            formatter.write_dl([self.entries[each] for each in arguments])
        with formatter.section("Options"):
            formatter.write_dl(
                [*map(self.entries.__getitem__, options), ("-h, --help", "Show this and exit.")]
            )
        if self.corpus_options:
            with formatter.section("Reading a corpus"):
                formatter.write_text(CORPUS_HELP)
                formatter.write_paragraph()
                formatter.write_dl([self.entries[each] for each in self.corpus_options])

    def format_arguments(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Writes nothing. Only some versions of click call this, so `format_options` lists the arguments."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Reads `--corpus a b` as `--corpus a --corpus b`.

        The command's own arguments are filled first, so `evaluate --corpus a T` still names a tokenizer.
        """
        options = [each for each in self.params if isinstance(each, click.Option) and not each.is_flag]
        with_values = {flag: each for each in options for flag in each.opts}
        missing = sum(each.required for each in self.params if isinstance(each, click.Argument))
        spelled: list[str] = []
        words, in_list = iter(args), False
        for word in words:
            if word == "--":
                spelled += [word, *words]
            elif word.startswith("-") and word != "-":
                in_list = word.partition("=")[0] == "--corpus" and missing <= 0
                count = with_values[word].nargs if word in with_values else 0
                values = list(islice(words, count))
                # If the second value was forgotten, click would take the next flag in its place.
                if count == 2 and (len(values) < 2 or values[1].startswith("-")):
                    raise TokextError(f"{word} takes two tokens. Write {word} {with_values[word].metavar}.")
                spelled += [word, *values]
            else:
                spelled += ["--corpus", word] if in_list else [word]
                missing -= 1
        return super().parse_args(ctx, spelled)

    def invoke(self, ctx: click.Context) -> None:
        # Only what was typed is passed on, so every default is the function's own.
        given = {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in ctx.params.items()
            if ctx.get_parameter_source(name) is ParameterSource.COMMANDLINE and value not in (None, ())
        }
        reading = {name: given.pop(key) for name in self._reading if (key := _key(name, "Corpus")) in given}
        printing = {name: given.pop(name) for name in self._printing if name in given}
        if "encoding" in self._own and "encoding" in reading:
            given["encoding"] = reading["encoding"]
        run = Runner(self._function, given, reading)
        if self._function in commands.__all__:
            getattr(commands, self._function)(run, **printing)
        else:
            run()


def _argument(parameter: Parameter, owner: str) -> _Entry:
    many = _takes_many(parameter)
    shown = (parameter.description.metavar.rstrip(".") or parameter.name.upper()) + ("..." if many else "")
    usage = shown if parameter.required else f"[{shown}]"
    made = click.Argument(
        [parameter.name], required=parameter.required, nargs=-1 if many else 1, metavar=usage
    )
    return made, shown, ""


def _switch(parameter: Parameter, owner: str) -> _Entry:
    shown, default = Option(parameter.name, True).as_flag(), parameter.default
    # A boolean whose default is not False also gets a --no- flag.
    if default is not False:
        shown, default = f"{shown} / {Option(parameter.name, False).as_flag()}", None
    made = click.Option([_key(parameter.name, owner), shown], is_flag=True, default=default)
    return made, shown, " Default: on." if parameter.default else ""


def _option(parameter: Parameter, owner: str) -> _Entry:
    name, metavar, many = parameter.name, _metavar(parameter), _takes_many(parameter)
    flags = [Option(name, owner=owner).as_flag(), *(["--output"] if name == "output" else [])]
    settings = {"type": _type(parameter), "metavar": metavar, "nargs": len(metavar.split()), "multiple": many}
    remarks = " Repeatable." if many and name != "corpus" else ""
    # `extend`'s `output` is required. It has a default only because it follows the optional `corpus`.
    if parameter.required or not parameter.keyword_only:
        settings["required"] = True
        remarks += " Required."
    elif parameter.default is not None and not many:
        settings["default"] = parameter.default
        remarks += f" Default: {parameter.default}."
    shown = f"{', '.join(flags)} {metavar}{'...' if name == 'corpus' else ''}"
    return click.Option([_key(name, owner), *flags], **settings), shown, remarks


def _key(name: str, owner: str) -> str:
    """Returns a unique name for click, since `encode` and `Corpus` both have a `format` parameter."""
    return f"{owner.lower()}_{name}" if owner else name


def _takes_many(parameter: Parameter) -> bool:
    if parameter.name == "corpus" or parameter.description.metavar.endswith("..."):
        return True
    # If a parameter accepts a mapping or a path, the command line takes only the path.
    return parameter.takes("Sequence") or (parameter.takes("Mapping") and not parameter.takes("os.PathLike"))


def _type(parameter: Parameter) -> Any:
    if parameter.choices:
        return click.Choice(parameter.choices)
    return int if parameter.takes("int") else float if parameter.takes("float") else str


def _metavar(parameter: Parameter) -> str:
    if given := parameter.description.metavar.rstrip(".") or "|".join(parameter.choices):
        return given
    if _type(parameter) is not str:
        return "N"
    return "CORPUS" if parameter.takes("Corpus") else "FILE" if parameter.takes("os.PathLike") else "NAME"
