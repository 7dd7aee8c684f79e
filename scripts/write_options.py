"""Writes docs/options.md from the declarations that `--help` is made from.

python scripts/write_options.py
"""

import re
from collections import Counter
from pathlib import Path

import click

from hf_tokext.cli import app
from hf_tokext.cli.parsing import CORPUS_HELP, Command
from hf_tokext.errors import Option

INTRODUCTION = """<!-- Written by scripts/write_options.py, from the functions' docstrings. -->
# Options

`hf-tokext COMMAND --help` says more. A flag marked + can be repeated. [In Python](api.md), `--max-size 9` is
`max_size=9` and `--no-chat` is `chat=False`; a keyword that differs stands in brackets. `--json`,
`--details`, `--ids` and `--raw` have no keyword.
"""


def bullet(command: Command, option: click.Option) -> str:
    """Returns an option's line: the first sentence of its help, and its default."""
    shown, text = command.entries[option]
    first, *others = re.split(r"(?<=\.) ", text)
    text = " ".join([first, *(each for each in others if re.search("[dD]efault|^Required", each))])
    # Values become code, and so does what Markdown would take for a tag or for emphasis.
    code = r'`([^`]+)`|"([^"]+)"|(--[a-z-]+|\S*<\S+>|\*)'
    text = re.sub(code, lambda found: f"`{found[found.lastindex]}`", text)
    keyword = option.name.removeprefix("corpus_")
    notes = "+" if option.multiple else ""
    notes += "" if f"--{keyword.replace('_', '-')}" in option.opts else f" (`{keyword}`)"
    return f"- `{shown.replace(' / ', '/')}`{notes}: {text}"


def page() -> str:
    commands = [app.get_command(None, name) for name in app.list_commands(None)]
    bullets = {
        command: {
            option: bullet(command, option)
            for option in command.params
            if isinstance(option, click.Option) and option not in command.corpus_options
        }
        for command in commands
    }
    # An option that has the same description in several commands is described once, at the end.
    uses = Counter(line for lines in bullets.values() for line in lines.values())
    shared = [line for line, count in uses.items() if count > 1]
    parts = [INTRODUCTION]
    for command, lines in bullets.items():
        arguments = " ".join(each.metavar for each in command.params if isinstance(each, click.Argument))
        also = [f"`{option.opts[0]}`" for option, line in lines.items() if line in shared]
        also += ["[corpus](#reading-a-corpus)"] if command.corpus_options else []
        parts += [
            f"## {command.name}\n\n`{command.name} {arguments}`\n",
            *(line for line in lines.values() if line not in shared),
            *([f"\n[Shared](#shared): {', '.join(also)}"] if also else []),
            "",
        ]
    fullest = max(commands, key=lambda command: len(command.corpus_options))
    mixing = [each.name for each in commands if len(each.corpus_options) == len(fullest.corpus_options)]
    parts += ["## Shared\n", *shared, "\n## Reading a corpus\n"]
    parts += [
        f"{CORPUS_HELP} In Python, these are the keywords of [`Corpus`](corpora.md). "
        f"`{Option('weights').as_flag()}` is for {', '.join(mixing)}.\n",
        *(bullet(fullest, option) for option in fullest.corpus_options),
    ]
    return "\n".join(parts).replace("\n\n\n", "\n\n") + "\n"


if __name__ == "__main__":
    (Path(__file__).parents[1] / "docs" / "options.md").write_text(page(), "utf-8")
