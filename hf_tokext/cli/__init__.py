"""The command line. Commands parse arguments, call the library and print; they import it late."""

import io
import os
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from itertools import chain
from typing import Annotated, Any, TextIO

import typer
from typer.core import TyperGroup

from .. import __version__
from ..errors import TokextError
from ..text import printable
from . import corpora, inspecting, making, models, resizing
from .runner import Command, CorpusListCommand

#: The commands by job, the main ones first.
GROUPS: dict[str, list[Any]] = {
    "Make a tokenizer": [making.convert, making.extend, making.edit, making.train],
    "Give it to a model": [models.adapt, models.export, models.push],
    "Look at it": [inspecting.show, inspecting.check, inspecting.diff, inspecting.evaluate, inspecting.vocab],
    "Change its size": [resizing.prune, resizing.tune, resizing.merge, resizing.grow],
    "Work on a corpus": [corpora.encode, corpora.route, corpora.segment, corpora.train_segmenter],
}


def _name(command: Command) -> str:
    return command.__name__.replace("_", "-")


class _Grouped(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for title, commands in GROUPS.items():
            names = map(_name, commands)
            with formatter.section(title):
                formatter.write_dl(
                    [(f"{name:15}", self.commands[name].get_short_help_str(200)) for name in names]
                )


app = typer.Typer(
    cls=_Grouped,
    help="Reproduce, train and extend LLM tokenizers for Hugging Face.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _command in chain.from_iterable(GROUPS.values()):
    _parser = making.EditCommand if _command is making.edit else CorpusListCommand
    app.command(_name(_command), cls=_parser)(_command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    # Silences transformers' advice to install PyTorch, which a tokenizer does not need.
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")


class _GuardedStdout:
    """Wraps standard output, so that a failed write is not reported as an error in one of the files."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        return self._guarded(self._stream.write, text)

    def flush(self) -> None:
        self._guarded(self._stream.flush)

    def _guarded(self, call: Callable[..., Any], *arguments: str) -> Any:
        try:
            return call(*arguments)
        except OSError as error:
            # Python would try to write the rest as it exits, and fail again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
            if isinstance(error, BrokenPipeError):
                sys.exit(1)  # A reader such as `head` has had enough, which needs no message.
            sys.exit(f"error: standard output: {error.strerror}. Free some space, or send it elsewhere.")


def main() -> None:
    if sys.stdout is None:
        sys.exit("error: standard output is closed. To discard it, send it to /dev/null.")
    # A terminal that lacks Chinese gets escapes, not a crash after the work is done. A file gets the text.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")
    try:
        with redirect_stdout(_GuardedStdout(sys.stdout)) as output:
            try:
                app(prog_name="hf-tokext")
            finally:
                output.flush()
    except TokextError as error:
        sys.exit(f"error: {printable(error.message)}")
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        reason = " ".join(str(error.strerror or error).split())
        sys.exit(printable(f"error: {place}{reason}. Check the path, its permissions and the free space."))
