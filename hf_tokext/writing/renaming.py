"""Makes settings and chat templates use the new names of renamed tokens."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ..errors import Option, TokextError
from ..reading.chat_templates import sample_renderings
from ..text import any_of

# The two ways in which chat templates build a role token: '<|' + role + '|>' and <|{{ role }}|>.
_BUILT_IN_EXPRESSION = re.compile(r"""(['"])<\|\1\s*[+~]\s*[\w.\[\]'"]+\s*[+~]\s*(['"])\|>[^'"]*\2""")
_BUILT_IN_TEXT = re.compile(r"<\|\{\{\s*([\w.\[\]'\"]+)\s*\}\}\|>")


def renamed(value: Any, names: Mapping[str, str], roles: Mapping[str, str], key: str = "") -> Any:
    """Copies nested settings, with each token that `names` lists replaced by its new name.

    An ordinary string changes only if all of it is the token, and a template wherever it contains the token.
    A chat template is tested by rendering it with the special tokens in `roles`. `key` names the setting that
    `value` belongs to.
    """
    is_template = key in ("chat_template", "response_template")
    if isinstance(value, Mapping):
        return {
            names.get(name, name): renamed(item, names, roles, key if is_template else name)
            for name, item in value.items()
        }
    if isinstance(value, list | tuple):
        return type(value)(renamed(item, names, roles, key) for item in value)
    if not (isinstance(value, str) and names):
        return value
    if key == "chat_template":
        return _renamed_template(value, names, roles)
    return _replaced(value, names) if is_template else names.get(value, value)


def _replaced(text: str, names: Mapping[str, str]) -> str:
    return any_of(names).sub(lambda match: names[match[0]], text)


def _renamed_template(template: str, names: Mapping[str, str], roles: Mapping[str, str]) -> str:
    """Rewrites a chat template to use the new names, and checks that it renders as before otherwise."""
    try:
        before = sample_renderings(template, roles)
    except TokextError:
        before = []  # This template needs more than messages, such as documents, and cannot be tested.
    written = {old: new for old, new in names.items() if any(old in text for text in [template, *before])}
    for new in written.values():
        if re.search(r"""['"\\{}]""", new):
            raise TokextError(
                Option("rename"),
                f": the chat template would read the quotes, braces or backslashes of {new} as code. "
                "Choose another name.",
            )

    def follows(candidate: str) -> bool:
        with suppress(TokextError):
            after = sample_renderings(
                candidate, {role: names.get(text, text) for role, text in roles.items()}
            )
            return after == [_replaced(text, names) for text in before]
        return False

    plain = _replaced(template, names)
    if not before or follows(plain):
        return plain
    filters = "".join(f" | replace({old!r}, {new!r})" for old, new in written.items())
    built = _BUILT_IN_TEXT.sub(r"{{ '<|' ~ \1 ~ '|>' }}", plain)
    built = _BUILT_IN_EXPRESSION.sub(lambda match: f"(({match[0]}){filters})", built)
    if follows(built):
        return built
    raise TokextError(
        Option("rename"),
        f": the chat template puts {' or '.join(written)} together from parts, and cannot follow. Pass a ",
        Option("chat_template"),
        " that writes the new name.",
    )
