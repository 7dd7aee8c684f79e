"""Chat prompts: the template call, and the methods that each model's own chat() uses."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from .assistant_masks import with_assistant_masks
from .call import CallMixin
from .model_inputs import as_builtins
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


class ChatMixin(CallMixin):
    def apply_chat_template(self, conversation: Any, *args: Any, **options: Any) -> Any:
        """Works as in transformers, except that control tokens in a message are encoded as plain text."""
        if len(args) > len(_CHAT_ARGUMENTS):
            raise TypeError("Pass the options after tokenize by name.")
        options.update(zip(_CHAT_ARGUMENTS, args))
        conversation = as_builtins(conversation)
        data = {name: as_builtins(options[name]) for name in options.keys() & {"tools", "documents"}}
        guarded = options.pop("sanitize_control_tokens", None) is not False
        if options.get("tokenize", True):
            given = options.get("tokenizer_kwargs") or {}
            options["tokenizer_kwargs"] = {**given, "split_special_tokens": False}
            if guarded:
                conversation, data = keep_as_text([conversation, data], (t.text for t in self._controls()))
        options.update(data)
        apply = super().apply_chat_template  # type: ignore[misc]
        if options.get("return_assistant_tokens_mask") and not self._settings.json_only:
            return with_assistant_masks(self, partial(apply, conversation), options)
        return apply(conversation, **options)

    def get_command(self, token: str) -> int:
        """Returns a control token's id, by its text or by ChatGLM's alias for it, such as <eos>."""
        found = self._added.get(self._settings.aliases.get(token, token))
        if found is None:
            raise ValueError(f"{token!r} is not a control token of this tokenizer.")
        return found.id

    def get_prefix_tokens(self) -> list[int]:
        """Returns the ids that go before a text."""
        return self._ids_around_text()[0]

    def build_prompt(self, query: str, history: Iterable[tuple[str, str]] | None = None) -> str:
        """Returns ChatGLM2's prompt for `query`. `history` holds the earlier pairs of question and answer."""
        turns = [(question, f"{answer}\n\n") for question, answer in as_builtins(history) or ()]
        turns.append((query, ""))
        return "".join(f"[Round {n}]\n\n问：{q}\n\n答：{a}" for n, (q, a) in enumerate(turns, start=1))

    def build_single_message(self, role: str, metadata: str, message: str, tokenize: bool = True) -> Any:
        """Returns one ChatGLM3 or GLM-4 message, as ids or as text. `metadata` may name a tool."""
        if role not in _ROLES:
            raise ValueError(f"The role is {role!r}. Use one of {', '.join(_ROLES)}.")
        if not tokenize:
            return f"<|{role}|>{metadata}\n{message}"
        # ChatGLM3 and GLM-4 encode a message's header and content separately, so that no token spans the two.
        texts = [f"{metadata}\n", message]
        heading, content = self(texts, add_special_tokens=False, split_special_tokens=True)["input_ids"]
        return [self.get_command(f"<|{role}|>"), *heading, *content]

    def build_chat_input(
        self, query: str, history: Iterable[Mapping[str, Any]] | None = None, role: str = "user"
    ) -> Any:
        """Returns ChatGLM3's prompt as torch tensors: the messages of `history`, then `query` in `role`."""
        ids = self.get_prefix_tokens()
        for item in [*(as_builtins(history) or ()), {"role": role, "content": query}]:
            content = item["content"]
            if item["role"] == "system" and item.get("tools") is not None:
                content += "\n" + json.dumps(item["tools"], indent=4, ensure_ascii=False)
            ids += self.build_single_message(item["role"], item.get("metadata") or "", content)
        return self.pad({"input_ids": [[*ids, self.get_command("<|assistant|>")]]}, return_tensors="pt")
