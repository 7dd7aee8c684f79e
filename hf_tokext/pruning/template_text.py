"""Collects the fixed text of a model's chat templates, such as role names, whose pieces `prune` keeps."""

from contextlib import suppress
from itertools import product
from typing import Any

from ..vocabulary import Vocabulary
from ..writing.records import describe

# In these sample chats every value is the letter x, so that only the template's own text decides which pieces
# stay.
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
    """Returns each template's string literals, and its renderings of sample chats."""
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

    environment = Environment(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"])
    with suppress(TemplateError):
        outputs = environment.parse(without_generation_tags(template)).find_all(nodes.Output)
        found = (each for node in outputs for each in node.find_all((nodes.TemplateData, nodes.Const)))
        return [value for each in found if isinstance(value := each.as_const(), str)]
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
