"""The command line. Each command is derived from a public function, which is imported only to run it."""

import io
import os
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from difflib import get_close_matches
from typing import Any, TextIO

import click

from .. import __version__
from ..errors import TokextError
from ..text import printable
from .declarations import command_groups, summary
from .parsing import Command

GROUPS = {title: [name.replace("_", "-") for name in names] for title, names in command_groups().items()}


class _Commands(click.Group):
    """Builds only the command that is asked for, since that reads its function's source."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for names in GROUPS.values() for name in names]

    def get_command(self, ctx: click.Context, name: str) -> Command | None:
        return Command(name.replace("-", "_")) if name in self.list_commands(ctx) else None

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        close = get_close_matches(args[0], self.list_commands(ctx), 1)
        if close and close != args[:1]:
            ctx.fail(f"No such command {args[0]!r}. Did you mean {close[0]!r}?")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in GROUPS.items():
            with formatter.section(title):
                first_lines = {name: summary(name.replace("-", "_")).splitlines()[0] for name in names}
                formatter.write_dl([(f"{name:15}", line) for name, line in first_lines.items()])


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="%(version)s", help="Print the version.")
def app() -> None:
    """Reproduce, train and extend LLM tokenizers for Hugging Face."""
    # Silences transformers' advice to install PyTorch, which a tokenizer does not need.
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    # On Linux, torch then asks for huge pages, and grows a model's cache more than twice as fast.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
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
    # On a terminal that cannot show Chinese, print escapes instead of crashing. Redirected output is UTF-8.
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
