"""What the pages point to exists: links, anchors, files of the repository, and flags."""

import re
from urllib.parse import unquote

from hf_tokext.cli import app
from tests.docs.pages import FENCE, blocks, commands, each_page
from tests.docs.stand_ins import ROOT

FLAG = re.compile(r"(?<![\w-])--[a-z][\w-]*")
# Flags of other programs, where a page mentions them outside a command.
FOREIGN_FLAGS = {"--no-mtp"}


def options(command):
    return {"--help"} | {flag for option in command.params for flag in option.opts + option.secondary_opts}


FLAGS = {
    "hf-tokext": options(app),
    **{f"hf-tokext {name}": options(app.get_command(None, name)) for name in app.list_commands(None)},
    **{
        f"python {path.relative_to(ROOT)}": {"--help", *re.findall(r'"(--[\w-]+)"', path.read_text("utf-8"))}
        for path in ROOT.glob("scripts/**/*.py")
    },
}


def prose(page):
    return FENCE.sub("", page.read_text("utf-8"))


def anchors(page):
    """GitHub's anchors for the page's headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_and_anchors_resolve(page):
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page))):
        path, _, anchor = unquote(link).partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


@each_page
def test_files_of_the_repository_exist(page):
    pattern = r"(?<![\w/])(?:scripts|tests|hf_tokext|tokenizer_configs)/[\w/]+\.(?:py|sh|json|txt)\b"
    assert not [path for path in re.findall(pattern, page.read_text("utf-8")) if not (ROOT / path).exists()]


@each_page
def test_flags_exist(page):
    """A flag in one of our commands belongs to that command, and a flag on its own belongs to any."""
    spans = [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose(page))]
    lines = [line for block in blocks(page.read_text("utf-8")) for line in commands(block)]
    for code in spans + [part for line in lines for part in line.split(" | ")]:
        words = code.split() or [""]
        known = FLAGS.get(" ".join(words[:2])) or FLAGS.get(f"hf-tokext {words[0]}")
        if not known and code.startswith("--"):
            known = FOREIGN_FLAGS.union(*FLAGS.values())
        if known:
            assert not set(FLAG.findall(code)) - known, code
