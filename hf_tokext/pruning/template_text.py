"""The text that a model's chat templates write themselves, whose pieces `prune` keeps."""

from contextlib import suppress
from itertools import product
from typing import Any

from ..vocabulary import Vocabulary
from ..writing.records import describe

# The values are one letter each, so that they keep no piece of their own.
_PARAMETERS = {
    "type": "object",
    "properties": {"x": {"type": "string", "description": "x"}},
    "required": ["x"],
}
_TOOLS = [{"type": "function", "function": {"name": "x", "description": "x", "parameters": _PARAMETERS}}]
_CALL = {"id": "x" * 9, "type": "function", "function": {"name": "x", "arguments": {"x": "x"}}}
_USER, _ANSWER = {"role": "user", "content": "x"}, {"role": "assistant", "content": "x"}
_CHATS: list[list[dict[str, Any]]] = [
    [_USER],
    [{"role": "system", "content": "x"}, _USER, _ANSWER, _USER],
    [_USER, _ANSWER, _USER, {**_ANSWER, "reasoning_content": "x"}],
    [
        _USER,
        {**_ANSWER, "tool_calls": [_CALL]},
        {"role": "tool", "content": "x", "tool_call_id": _CALL["id"]},
    ],
    [_USER, _ANSWER, {"role": "observation", "content": "x"}],
]


def template_texts(vocabulary: Vocabulary) -> list[str]:
    """Returns sample chats as each template renders them, and its literals, for the other branches."""
    stated = describe(vocabulary)["chat_template"]
    templates = [
        *(stated.values() if isinstance(stated, dict) else [stated]),
        vocabulary.conventions.processor_template,
    ]
    texts = []
    for template in filter(None, templates):
        texts += _literals(template) + _renderings(template, vocabulary)
    return texts


def _literals(template: str) -> list[str]:
    from jinja2 import Environment, TemplateError, nodes

    from ..runtime.tokenizer.compat import without_generation_tags

    with suppress(TemplateError):
        environment = Environment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        tree = environment.parse(without_generation_tags(template))
        found = [
            each
            for node in tree.find_all(nodes.Output)
            for each in node.find_all((nodes.TemplateData, nodes.Const))
        ]
        values = (each.as_const() for each in found)
        return [value for value in values if isinstance(value, str)]
    return []


def _renderings(template: str, vocabulary: Vocabulary) -> list[str]:
    from transformers.utils.chat_template_utils import render_jinja_template

    texts = []
    for chat, tools in product(_CHATS, (None, _TOOLS)):
        options: dict[str, Any] = {
            "add_generation_prompt": chat[-1]["role"] != "assistant",
            **vocabulary.conventions.roles,
        }
        with suppress(Exception):  # A template may refuse a role, and is a program that can raise anything.
            texts += render_jinja_template([chat], tools, chat_template=template, **options)[0]
    return texts
