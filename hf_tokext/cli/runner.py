"""Calls a public function with what was typed for its command."""

import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

from ..errors import Option, TokextError
from ..text import printable
from .terminal import print_corpus, progress_bar

if TYPE_CHECKING:
    from ..corpus import Corpus


class Runner:
    """One run of a command: the function's `arguments` as typed, and the corpora that were `opened`."""

    def __init__(self, function: str, arguments: dict[str, Any], corpus_options: dict[str, Any]) -> None:
        self.arguments = arguments
        self.opened: list[Corpus] = []
        self._function = function
        self._corpus_options = corpus_options

    def __call__(self, **changes: Any) -> None:
        """Calls the function, and prints what was read and the result."""
        result = self.result(**changes)
        print_corpus(*self.opened)
        print(result)

    def result(self, **changes: Any) -> Any:
        with self.calling(**changes) as result:
            return result

    @contextmanager
    def calling(self, **changes: Any) -> Iterator[Any]:
        """Calls the function under a progress bar, which stays up while a lazy result is read."""
        function = getattr(import_module("..", __package__), self._function)
        arguments = {
            name: self._converted(name, value)
            for name, value in self.arguments.items()
            if name not in changes
        }
        with progress_bar() as progress:
            if "progress" in inspect.signature(function).parameters:
                arguments["progress"] = progress
            yield function(**arguments | changes)

    def read(self, *sources: str, **changes: Any) -> "Corpus":
        from ..corpus.corpus import Corpus, with_peers

        return with_peers(Corpus(*sources, **self._corpus_options | changes), self.opened)

    def _converted(self, name: str, value: Any) -> Any:
        """Converts a command-line value to the function's argument. The rule depends only on the name."""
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

                terms = read_words(value, option="dictionary")
                for note in terms.notes:
                    print(printable(note), file=sys.stderr)
                return terms
            case "family" if isinstance(value, list):
                if all("=" in each for each in value):
                    return dict(each.rsplit("=", 1) for each in value)
                if len(value) > 1:
                    raise TokextError(Option(name), ": to give several, write each as TOKENIZER=NAME.")
                return value[0]
            case "rename":
                if len(dict(value)) < len(value):
                    raise TokextError(Option(name), ": a token is renamed twice. Give it one new name.")
                return dict(value)
        return value
