"""TokextError, which is raised for bad input and for a missing optional library."""

import shlex
from importlib.util import find_spec
from typing import NamedTuple

#: The flags that are not their parameter's name with dashes.
_FLAGS = {"output": "-o", "eval_corpus": "--eval", "Corpus.format": "--corpus-format"}
#: The parameters that take a list. Their flag is in the singular, and is repeated for each item.
_LISTS = (
    "algorithms",
    "allow_control_tokens",
    "converter_flags",
    "sizes",
    "special_tokens",
    "tokens",
    "weights",
)
_SHELL_CHARACTERS = frozenset(" \t\r\n\"'`\\$&|;<>()[]{}*?!#")


class Option(NamedTuple):
    """An option that an error names. The command line shows it as a flag, and Python as a keyword."""

    #: The name of the parameter.
    name: str
    #: The value to show with it, if any, or a list of them. True and False give `--name` and `--no-name`.
    value: object = None
    #: The Python class that takes the option, such as Corpus, if the called function does not take it itself.
    owner: str = ""

    def as_flag(self) -> str:
        if isinstance(self.value, bool):
            return f"--{'' if self.value else 'no-'}{self.name.replace('_', '-')}"
        flag = _FLAGS.get(f"{self.owner}.{self.name}") or _FLAGS.get(self.name)
        flag = flag or f"--{self.name[:-1] if self.name in _LISTS else self.name}".replace("_", "-")
        return " ".join(f"{flag} {_quoted(str(item))}" for item in self._items) or flag

    def as_keyword(self) -> str:
        value = ", ".join(f'"{item}"' if isinstance(item, str) else str(item) for item in self._items)
        if value and self.name in _LISTS and not isinstance(self.value, bool):
            value = f"[{value}]"
        if self.owner:
            return f"`{self.owner}(..., {self.name}={value or '...'})`"
        return f"`{self.name}={value}`" if value else f"`{self.name}`"

    @property
    def _items(self) -> list[object]:
        return self.value if isinstance(self.value, list) else [] if self.value is None else [self.value]


def _quoted(value: str) -> str:
    """Quotes a value for a shell. `shlex.quote` alone would also quote every word that is not ASCII."""
    return shlex.quote(value) if not value or _SHELL_CHARACTERS & set(value) else value


#: The parts of an error's text, which are joined with nothing between them.
Message = tuple[str | Option, ...]
OUTPUT, OVERWRITE = Option("output"), Option("overwrite", True)


def with_flags(message: Message) -> str:
    """Returns a message as the command line shows it."""
    return "".join(part.as_flag() if isinstance(part, Option) else str(part) for part in message)


def with_keywords(message: Message) -> str:
    """Returns a message as Python shows it."""
    return "".join(part.as_keyword() if isinstance(part, Option) else str(part) for part in message)


class TokextError(Exception):
    """An error that the user can fix. Its text is one line that gives the place, the cause and the fix.

    Its arguments are the parts of that line: strings, and an `Option` for each option that it names.
    The text names Python's keywords. `message` is the same line with the command's flags.
    """

    @property
    def message(self) -> str:
        return with_flags(self.args)

    def __str__(self) -> str:
        return with_keywords(self.args)


def one_line(error: BaseException) -> str:
    """Returns another library's error, as one short line to quote in ours."""
    return " ".join(str(error).split())[:200]


def require(module: str, *, extra: str, purpose: str) -> None:
    if find_spec(module) is None:
        raise TokextError(f"{purpose} needs {module}. Install it with: pip install 'hf-tokext[{extra}]'")
