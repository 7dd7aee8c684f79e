from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from ...errors import TokextError
from ..options import SOURCE_HELP, AutoClass, Family, Output, Overwrite, option
from ..terminal import plural, print_folder, printable

_LISTED = 6


class Command(TyperCommand):
    """typer cannot repeat a flag with two values, so --rename OLD NEW reaches it as two flags with one."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spread = []
        for place, word in enumerate(args):
            is_new_name = place > 1 and args[place - 2] == "--rename" and not word.startswith("-")
            spread += ["--rename", word] if is_new_name else [word]
        if args.count("--rename") * 2 != sum(word.startswith("--rename") for word in spread):
            raise TokextError("--rename takes two tokens. Write --rename OLD NEW.")
        return super().parse_args(ctx, spread)


def edit(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help=SOURCE_HELP)],
    output: Output,
    special_tokens: Annotated[
        list[str] | None,
        option(
            "[ROLE=]TOKEN",
            "Add a control token, or give one a role such as pad or eos. Repeat it.",
            "--special-token",
        ),
    ] = None,
    tokens: Annotated[
        list[str] | None,
        option("TOKEN", "Add a marker such as <think>, which decoding keeps. Repeat it.", "--token"),
    ] = None,
    token_file: Annotated[
        Path | None, option("FILE", "Control tokens, one a line, each with any description after a tab.")
    ] = None,
    rename: Annotated[
        list[str] | None,
        option("OLD NEW", "Rename a token. Its id stays, and its roles and the template follow. Repeat it."),
    ] = None,
    chat_template: Annotated[
        str | None, option("FILE|NAME", "Set the chat template: a Jinja file, or a name such as chatml.")
    ] = None,
    family: Family = None,
    auto_class: AutoClass = None,
    overwrite: Overwrite = False,
) -> None:
    """Add or rename control tokens and markers, or set the chat template. No old id moves."""
    from ...folders.edit import edit

    words = rename or []
    names = dict(zip(words[::2], words[1::2], strict=True))
    if len(names) * 2 < len(words):
        raise TokextError("--rename: a token is renamed twice. Give it one new name.")
    result = edit(
        source,
        output,
        special_tokens=special_tokens or (),
        tokens=tokens or (),
        token_file=token_file,
        rename=names,
        chat_template=chat_template,
        family=family,
        auto_class=auto_class,
        overwrite=overwrite,
    )
    for old, new in result.renamed.items():
        print(printable(f"Renamed {old} to {new}."))
    if added := [f"{text} ({index})" for text, index in result.added.items()]:
        shown = added if len(added) <= _LISTED else [*added[: _LISTED - 2], "…", added[-1]]
        print(printable(f"Added {plural(len(added), 'token')}: {', '.join(shown)}."))
    for role, text in result.roles.items():
        print(printable(f"The {role} is {text}."))
    print_folder(result.folder)
    print("To use it with a trained model, run hf-tokext adapt.")
