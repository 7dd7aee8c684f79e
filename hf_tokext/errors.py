"""The one exception that bad input raises, and that a missing optional library raises too."""

import re
import shlex
from collections.abc import Mapping
from importlib.util import find_spec
from typing import NamedTuple

#: The flags that are not their parameter's name with dashes. A flag that is repeated is in the singular.
_FLAGS = {
    "output": "-o",
    "eval_corpus": "--eval",
    "Corpus.format": "--corpus-format",
    "algorithms": "--algorithm",
    "allow_control_tokens": "--allow-control-token",
    "converter_flags": "--converter-flag",
    "sizes": "--size",
    "special_tokens": "--special-token",
    "tokens": "--token",
    "weights": "--weight",
}
_SHELL_CHARACTERS = frozenset(" \t\r\n\"'`\\$&|;<>()[]{}*?!#")


class Option(NamedTuple):
    """An option that an error names. The command line shows it as a flag, and Python as a keyword."""

    #: The name of the parameter.
    name: str
    #: The value to show with it, if any. True and False give `--name` and `--no-name`.
    value: object = None
    #: The flag, where it is not the name with dashes.
    flag: str = ""
    #: The class that takes it in Python, where that is not the function which was called.
    owner: str = ""

    def as_flag(self) -> str:
        if isinstance(self.value, bool):
            return f"--{'' if self.value else 'no-'}{self.name.replace('_', '-')}"
        flag = self.flag or _FLAGS.get(f"{self.owner}.{self.name}") or _FLAGS.get(self.name)
        flag = flag or f"--{self.name.replace('_', '-')}"
        if self.value is None:
            return flag
        # Users paste advice into a shell. `shlex.quote` alone would also quote every word that is not ASCII.
        value = str(self.value)
        return f"{flag} {shlex.quote(value) if not value or _SHELL_CHARACTERS & set(value) else value}"

    def as_keyword(self) -> str:
        value = f'"{self.value}"' if isinstance(self.value, str) else self.value
        if self.owner:
            return f"`{self.owner}(..., {self.name}={'...' if value is None else value})`"
        return f"`{self.name}`" if value is None else f"`{self.name}={value}`"


#: The parts of an error's text, which are joined with nothing between them.
Message = tuple[str | Option, ...]
OUTPUT, OVERWRITE = Option("output"), Option("overwrite", True)


def with_flags(message: Message) -> str:
    return "".join(part.as_flag() if isinstance(part, Option) else str(part) for part in message)


class Keyword(NamedTuple):
    """What Python calls a flag: its `name`, a switch's `value`, and the `form` of the whole argument."""

    name: str
    value: bool | None = None
    choices: tuple[str, ...] = ()
    form: str = "{}"


#: The flags that say how a corpus is read. Python passes them to `Corpus`, whichever function then reads it.
_CORPUS_FLAGS = {
    "--text-column": Keyword("text_column", form="Corpus(..., {})"),
    "--corpus-format": Keyword("format", form="Corpus(..., {})"),
    "--documents": Keyword("documents", choices=("line", "paragraph", "file"), form="Corpus(..., {})"),
    "--encoding": Keyword("encoding", form="Corpus(..., {})"),
    "--skip-bad": Keyword("skip_bad", True, form="Corpus(..., {})"),
}
#: Commands and quoted text are matched first, so that the flags in them stay.
_FLAG = re.compile(
    r"`[^`]*`|hf-tokext [a-z].*?(?=[.;,] |\.?$)|(?<!\w)'[^']*'"
    r"|(?<![^\s(])(?P<flag>--[a-z]+(?:-[a-z]+)*|-o\b)(?=(?: (?P<word>\S+?)(?P<end>[.,:;]?)(?: |$))?)"
)


class TokextError(Exception):
    """A fault that the user can mend. Its text is one line: the place, the cause and the cure.

    Its arguments are the parts of that line: strings, and an `Option` for each option that it names.
    The text names Python's keywords. `message` is the same line with the command's flags.
    """

    _keywords: Mapping[str, Keyword] = _CORPUS_FLAGS

    @property
    def message(self) -> str:
        return with_flags(self.args)

    def __str__(self) -> str:
        text = "".join(part.as_keyword() if isinstance(part, Option) else str(part) for part in self.args)
        for found in reversed(list(_FLAG.finditer(text))):
            if keyword := self._keywords.get(found["flag"]):
                value: str | bool | None = keyword.value
                end = found.end()
                if value is None and _is_value(found["word"], found["end"], keyword):
                    value, end = found["word"], found.end("word")
                text = f"{text[: found.start()]}`{_argument(keyword, value)}`{text[end:]}"
        return text


def name_keywords(error: TokextError, keywords: Mapping[str, Keyword]) -> None:
    """Tells an error what the flags are called in the public function that it is leaving."""
    error._keywords = {**error._keywords, **keywords}


def _is_value(word: str | None, punctuation: str, keyword: Keyword) -> bool:
    """Says whether the word after a flag is its value, and not the next word of the sentence."""
    if not word or word.startswith("--") or word in ("too", "instead"):
        return False
    return word in keyword.choices or bool(punctuation) or not re.fullmatch("[a-z]+", word)


def _argument(keyword: Keyword, value: str | bool | None) -> str:
    if isinstance(value, str) and not re.fullmatch(r"-?[\d.]+|[A-Z]+|'.*'", value):
        value = f'"{value}"'
    if value is None:
        return keyword.name if keyword.form == "{}" else keyword.form.format(f"{keyword.name}=...")
    return keyword.form.format(f"{keyword.name}={value}")


def one_line(error: BaseException) -> str:
    """Returns another library's error, as one short line to quote in ours."""
    return " ".join(str(error).split())[:200]


def require(module: str, *, extra: str, purpose: str) -> None:
    if find_spec(module) is None:
        raise TokextError(f"{purpose} needs {module}. Install it with: pip install 'hf-tokext[{extra}]'")
