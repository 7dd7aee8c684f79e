"""The Markdown pages, and their code blocks."""

import re
import textwrap
from typing import NamedTuple

import pytest

from tests.docs.stand_ins import ROOT

PAGES = sorted([*ROOT.glob("README*.md"), *ROOT.glob("docs/**/*.md")])
TRANSLATED = [page for page in PAGES if page.name.endswith(".zh.md")]
ENGLISH = [page for page in PAGES if page not in TRANSLATED]
FENCE = re.compile(
    r"(?:<!-- not run: (?P<reason>[^>]+?) -->\s*)?^ *```(?P<language>\w*)\n(?P<code>.*?)^ *```$", re.M | re.S
)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


class Block(NamedTuple):
    language: str
    code: str
    line: int
    reason_not_run: str | None


def blocks(markdown):
    for match in FENCE.finditer(markdown):
        line = markdown.count("\n", 0, match.start("code")) + 1
        yield Block(match["language"], textwrap.dedent(match["code"]), line, match["reason"])


def commands(block):
    """The shell commands of a block. In a `console` block they follow `$ `, and the rest is output."""
    lines = block.code.replace("\\\n", " ").splitlines()
    if block.language in ("sh", "bash", "shell"):
        return [line for line in lines if line.strip() and not line.startswith("#")]
    if block.language == "console":
        return [line.removeprefix("$ ") for line in lines if line.startswith("$ ")]
    if not block.language:
        return [line for line in lines if line.startswith(("hf-tokext ", "python "))]
    return []
