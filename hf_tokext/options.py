"""The descriptions of options: those that several functions share, and the reader of a docstring's `Args:`.

A public function's signature and docstring are the one declaration of its command. In `Args:`,

- `pack (LENGTH): ...` gives the placeholder that `--help` shows, where the type's own (N, FILE, NAME) is not
  clear. One that ends in `...` takes several values;
- a parameter's name in backticks is shown as its flag;
- `--help` leaves out a sentence that starts with "In Python", and all after it;
- ``As for `other`.`` takes the description from that function or class;
- a parameter that is left out gets the description in `_SHARED`.
"""

import inspect
import re
import textwrap
from typing import Any, NamedTuple

_SHARED = """
    tokenizer, base, source: A tokenizer folder, a model file or a Hub id: OWNER/NAME[@REVISION][/SUBFOLDER].
        In Python, also a loaded tokenizer.
    tokenizers (TOKENIZER...): Tokenizer folders, model files or Hub ids. In Python, also loaded tokenizers:
        one, a list, or a mapping from names.
    family: The tokenizer's family, such as "chatglm3-6b" or your own FILE.json, where its files do not tell.
    trust_remote_code: Allow a tokenizer's own code to run.
    output (DIR): The folder to write.
    auto_class: Copy our classes into the folder, and have AutoTokenizer return GLMTokenizer ("exact") or
        GLMTokenizerFast ("fast"). By default, it returns the fastest tokenizer class that gives exact ids.
    overwrite: Replace a tokenizer that `output` already holds.
    progress: True for a bar, or a function to call with the stage, the work done and the total.

    words: Terms that each become one token: one on a line, or a column of a table. In Python, also a list.
    exclude: Strings that no new piece may contain, one on each line. In Python, also a list.
    list_column (NAME|N): The column to read where a list is a table: its header, or its number if it has
        none.
    tokens (TOKEN): A marker to add, such as <think>. It is never split, and decoding always keeps it.
    language (L): A language's settings: ar, en, hi, ja, th, tr, zh, or your own JSON file.
    domain (D): A domain's settings: classical, code, legal, medical, social, or your own JSON file.

    boundaries: Where a new piece must end: where the "base" splits text, at whole "words" with their
        combining marks, or at "phrases", which cross spaces and punctuation.
    protect (ascii|none|FILE...): The text that keeps its ids: "ascii" (the default), "none", or every
        document of a corpus. In Python, also a list such as ["ascii", path].
    segmenter (METHOD_OR_DIR): Learn pieces only within the words that this finds: "rule", "jieba", or a
        trained segmenter's folder. In Python, also a function from a text to its words.
    evidence: Count repeated text once, and learn no pieces from e-mail addresses, keys or long numbers.
    eval_corpus: Held-out text, on which to count tokens before and after. By default, a sample of `corpus`.

    dictionary: Words that must come out whole: WORD [COUNT] [TAG] on each line. In Python, also a list, or a
        mapping to counts.
    matching: How the method "dict" matches: the longest words ("forward" by default), or the most "probable"
        by their counts.
"""
_ENTRY = re.compile(r"^ {4}(\w+(?:, \w+)*)(?: \((.+?)\))?: (.+(?:\n {8}.+)*)", re.MULTILINE)


class Description(NamedTuple):
    text: str
    #: The placeholder for the value in `--help`, or "" to derive it from the type.
    metavar: str


def _entries(section: str) -> dict[str, Description]:
    return {
        name: Description(" ".join(text.split()), metavar)
        for names, metavar, text in _ENTRY.findall(section)
        for name in names.split(", ")
    }


SHARED = _entries(_SHARED)


def own_descriptions(docstring: str) -> dict[str, Description]:
    """Returns the entries of a dedented docstring's `Args:`, by parameter."""
    return _entries(_section(docstring))


def _section(docstring: str) -> str:
    return docstring.partition("Args:\n")[2].partition("\n\n")[0]


def with_shared_descriptions(function: Any) -> str:
    """Returns the docstring of a function or class, with the shared options that it leaves out in `Args:`."""
    docstring = inspect.cleandoc(function.__doc__ or "")
    own, names = own_descriptions(docstring), inspect.signature(function).parameters
    if not own or SHARED.keys().isdisjoint(names.keys() - own.keys()):
        return docstring
    described = SHARED | own
    entries = (f"    {name}: {described[name].text}" for name in names if name in described)
    section = "\n".join(textwrap.fill(entry, 106, subsequent_indent=" " * 8) for entry in entries)
    return docstring.replace(_section(docstring), section)
