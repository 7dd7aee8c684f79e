"""Reads and renders chat templates, and checks a new one before a tokenizer is given it."""

import os
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import Option, TokextError
from ..files.reading import CONFIGS, read_json, read_text
from ..text import any_of, common_start

# Private-use characters stand for the messages' texts, because no template writes them itself.
_QUESTION, _ANSWER = "\ue000", "\ue001"
_ASKED = {"role": "user", "content": _QUESTION}
_ANSWERED = {"role": "assistant", "content": _ANSWER}
#: Every template must render these chats.
_PLAIN_CHATS = ([_ASKED, _ANSWERED], [_ASKED], [_ASKED, _ANSWERED, _ASKED])
#: A template may refuse these, since not every model knows their roles.
_OTHER_CHATS = (
    [{"role": "system", "content": _QUESTION}, _ASKED],
    *([_ASKED, _ANSWERED, {"role": role, "content": _QUESTION}] for role in ("tool", "observation")),
)
SAMPLE_TOOL: dict[str, Any] = {
    "type": "function",
    "function": {
        "name": "weather",
        "description": "Tells the weather.",
        "parameters": {
            "type": "object",
            "properties": {"city": {"type": "string", "description": "A name."}},
            "required": ["city"],
        },
    },
}
_MARKER = re.compile(r"<[|｜][^\s<>|｜'\"{}]+[|｜]>")
_COMMENT = re.compile(r"\{#.*?#\}", re.DOTALL)


class CheckedTemplate(NamedTuple):
    """A template's `text`, and the control token with which it ends an answer, if it writes one."""

    text: str
    end_of_answer: str | None


def checked_template(
    source: str | os.PathLike[str],
    controls: Collection[str],
    roles: Mapping[str, str],
    markers: Collection[str] = (),
) -> CheckedTemplate:
    """Reads a chat template. Raises if it does not render, or writes a <|tag|> that is not one token.

    Args:
        source: The name of a shipped template, a Jinja file, or a JSON file with the key "chat_template".
        controls: The tokenizer's control tokens.
        roles: Its special tokens, under names such as "eos_token".
        markers: Its other tokens that are never split.
    """
    place, template = Option("chat_template", str(source)), _read_template(source)
    try:
        texts = sample_renderings(template, roles)
    except TokextError as error:
        raise TokextError(place, f": {error}. Mend the template.") from None
    if _QUESTION not in texts[0] or _ANSWER not in texts[0]:
        raise TokextError(
            place, ": it leaves out the content of the messages. Pass a Jinja template over `messages`."
        )
    # Both the template's source and its output are searched: a marker for images or tools shows only in the
    # source, and one built from a role, such as <|user|>, only in the output. The output for tool roles is
    # skipped, since many models have no marker for them.
    written = "\n".join([*texts[: len(_PLAIN_CHATS) + 1], _COMMENT.sub("", template)])
    whole = {*controls, *markers}
    if split := [marker for marker in dict.fromkeys(_MARKER.findall(written)) if marker not in whole]:
        fault = f": it writes a marker that is not one token: {', '.join(split)}. Add "
        raise TokextError(place, fault, Option("special_tokens", split), ".")
    last, prompt = texts[0].rpartition(_ANSWER)[2], texts[1].rpartition(_QUESTION)[2]
    followed = texts[2].rpartition(_ANSWER)[2].partition(_QUESTION)[0]
    return CheckedTemplate(template, stop_token(last, followed, prompt, controls, roles.get("eos_token")))


def stop_token(
    last: str, followed: str, prompt: str, controls: Collection[str], eos: str | None
) -> str | None:
    """Finds the control token at which generation stops, or gives None if the template writes none.

    Args:
        last: What the template writes after an answer that ends the chat.
        followed: What it writes between an answer and the next message.
        prompt: What it writes after a question, to prompt the answer.
        controls, eos: The tokenizer's control tokens, and its eos token.
    """
    found = list(any_of(token for token in controls if token.strip() and token in last).finditer(last))
    shared = common_start(last, followed)
    # The tokens that close an answer are written whether or not another message follows. If there are
    # several, the last ends the turn and the others close parts of it.
    own = [match[0] for match in found if match.end() <= shared]
    if eos in own:
        return eos
    if len(own) > 1 and last[shared:].strip() and last[shared:] in prompt:
        # This template always appends a generation prompt, so the last shared token opens the next turn.
        own.pop()
    return own[-1] if own else next((match[0] for match in found), None)


def _read_template(source: str | os.PathLike[str]) -> str:
    shipped = {path.stem: path for path in sorted((CONFIGS / "chat_templates").glob("*.jinja"))}
    path = shipped.get(source.lower() if isinstance(source, str) else "", Path(os.path.expanduser(source)))
    place = Option("chat_template", str(source)[:80])
    if not os.path.isfile(path):
        raise TokextError(place, f": no such template or file. Choose from {', '.join(shipped)}.")
    template = read_json(path).get("chat_template") if path.suffix.lower() == ".json" else read_text(path)
    if not isinstance(template, str):
        raise TokextError(place, ": it holds no single chat_template. Pass a Jinja file.")
    return template


def default_template(config: Mapping[str, Any]) -> str | None:
    """Returns the template of a tokenizer_config.json, or its default one if it has several."""
    template = config.get("chat_template")
    if isinstance(template, list):
        template = {each["name"]: each["template"] for each in template}
    return template.get("default") if isinstance(template, dict) else template


def rendered(template: str, chat: list[dict[str, str]], roles: Mapping[str, str]) -> str:
    """Renders a chat as transformers does, with the generation prompt unless it ends with an answer."""
    from transformers.utils.chat_template_utils import render_jinja_template

    options: dict[str, Any] = {"add_generation_prompt": chat[-1]["role"] != "assistant", **roles}
    as_parts = [message | {"content": [{"type": "text", "text": message["content"]}]} for message in chat]
    errors = []
    # Some templates need a list of tools, and those of multimodal models need the content in parts.
    for messages, tools in ((chat, None), (chat, [SAMPLE_TOOL]), (as_parts, None)):
        try:
            return str(render_jinja_template([messages], tools, chat_template=template, **options)[0][0])
        except Exception as error:  # A template is a program, so it can raise anything.
            errors.append(f"{error}, line {error.lineno}" if hasattr(error, "lineno") else str(error))
    raise TokextError(f"it does not render ({errors[0]})")


def sample_renderings(template: str, roles: Mapping[str, str]) -> list[str]:
    """Renders each sample chat. A chat with a role that the template rejects gives an empty string."""
    texts = [rendered(template, chat, roles) for chat in _PLAIN_CHATS]
    for chat in _OTHER_CHATS:
        texts.append("")
        with suppress(TokextError):
            texts[-1] = rendered(template, chat, roles)
    return texts
