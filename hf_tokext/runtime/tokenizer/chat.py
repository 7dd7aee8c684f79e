"""Chat prompts: the template call, and the methods that each model's own chat() uses."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from dataclasses import fields, is_dataclass
from functools import partial
from typing import Any

from .assistant_masks import with_assistant_masks
from .call import CallMixin
from .splitting import keep_as_text

_ROLES = ("system", "user", "assistant", "observation")
_CHAT_ARGUMENTS = (
    "tools",
    "documents",
    "chat_template",
    "add_generation_prompt",
    "continue_final_message",
    "tokenize",
)


def as_builtins(value: Any) -> Any:
    """Messages as lists and dicts, from the arrays, mappings and objects that pandas and API clients give."""
    if isinstance(value, (str, bytes, type)):
        return value
    if isinstance(value, Mapping):
        return {key: as_builtins(item) for key, item in value.items()}
    if is_dataclass(value):
        return {field.name: as_builtins(getattr(value, field.name)) for field in fields(value)}
    for method in ("tolist", "model_dump"):
        if hasattr(value, method):
            return as_builtins(getattr(value, method)())
    if hasattr(value, "messages"):
        return as_builtins(value.messages)
    iterable = isinstance(value, Iterable) or (hasattr(value, "__getitem__") and hasattr(value, "__len__"))
    return [as_builtins(item) for item in value] if iterable else value


class ChatMixin(CallMixin):
    def apply_chat_template(self, conversation: Any, *args: Any, **options: Any) -> Any:
        """Works as in transformers, but when this call tokenizes, no message can spell a control token."""
        if len(args) > len(_CHAT_ARGUMENTS):
            raise TypeError("Pass the options after tokenize by name.")
        options.update(zip(_CHAT_ARGUMENTS, args))
        conversation = as_builtins(conversation)
        for name in {"tools", "documents"} & options.keys():
            options[name] = as_builtins(options[name])
        guarded = options.pop("sanitize_control_tokens", None) is not False
        if options.get("tokenize", True):
            options["tokenizer_kwargs"] = {
                **(options.get("tokenizer_kwargs") or {}),
                "split_special_tokens": False,
            }
            if guarded:
                controls = [token.text for token in self._added.values() if token.special]
                conversation = keep_as_text(conversation, controls)
                for name in {"tools", "documents"} & options.keys():
                    options[name] = keep_as_text(options[name], controls)
        apply = super().apply_chat_template  # type: ignore[misc]
        if options.get("return_assistant_tokens_mask") and not self._settings.json_only:
            return with_assistant_masks(self, partial(apply, conversation), options)
        return apply(conversation, **options)

    def get_command(self, token: str) -> int:
        """The id of a control token.

        Args:
            token: Its text, or a name that the original has for it, such as `<eos>`.
        """
        found = self._added.get(self._settings.aliases.get(token, token))
        if found is None:
            raise ValueError(f"{token!r} is not a control token of this tokenizer.")
        return found.id

    def get_prefix_tokens(self) -> list[int]:
        """Returns the ids that go before a text."""
        return self._ids_around_text()[0]

    def build_prompt(self, query: str, history: Iterable[tuple[str, str]] | None = None) -> str:
        """ChatGLM2's prompt.

        Args:
            query: The new question.
            history: The earlier pairs of question and answer.
        """
        turns = [(question, f"{answer}\n\n") for question, answer in as_builtins(history) or ()]
        turns.append((query, ""))
        return "".join(f"[Round {n}]\n\n问：{q}\n\n答：{a}" for n, (q, a) in enumerate(turns, start=1))

    def build_single_message(self, role: str, metadata: str, message: str, tokenize: bool = True) -> Any:
        """One ChatGLM3 or GLM-4 message. Its heading and its content are encoded apart.

        Args:
            role: system, user, assistant or observation.
            metadata: The rest of the heading, such as a tool's name.
            message: The content.
            tokenize: Whether to return ids, or else text.
        """
        if role not in _ROLES:
            raise ValueError(f"The role is {role!r}. Use one of {', '.join(_ROLES)}.")
        if not tokenize:
            return f"<|{role}|>{metadata}\n{message}"
        texts = [f"{metadata}\n", message]
        heading, content = self(texts, add_special_tokens=False, split_special_tokens=True)["input_ids"]
        return [self.get_command(f"<|{role}|>"), *heading, *content]

    def build_chat_input(
        self, query: str, history: Iterable[Mapping[str, Any]] | None = None, role: str = "user"
    ) -> Any:
        """ChatGLM3's prompt, as torch tensors.

        Args:
            query: The content of the new message.
            history: The earlier messages.
            role: The role of the new message.
        """
        ids = self.get_prefix_tokens()
        for item in [*(as_builtins(history) or ()), {"role": role, "content": query}]:
            content = item["content"]
            if item["role"] == "system" and item.get("tools") is not None:
                content += "\n" + json.dumps(item["tools"], indent=4, ensure_ascii=False)
            ids += self.build_single_message(item["role"], item.get("metadata") or "", content)
        return self.pad({"input_ids": [[*ids, self.get_command("<|assistant|>")]]}, return_tensors="pt")
