"""A model together with its vocabulary: text goes in, and text or its cost in bits comes out."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from ..alignment import control_ids, meanings
from ..errors import TokextError
from ..formats.encoder import Encoder
from ..reading.chat_templates import default_template, rendered
from ..resizing.matching import Matching
from ..vocabulary import Vocabulary
from .network import Network

#: Stands for the request while a chat template is rendered, so that no user's text goes through a template.
_REQUEST = "\ue000"
#: Sampling keeps near to what greedy search would write.
_TEMPERATURE, _CANDIDATES = 0.6, 50


class Prompt(NamedTuple):
    """The text that a model continues, after its `request` if it is in a chat."""

    text: str = ""
    request: str | None = None


class Written(NamedTuple):
    """What a model wrote: the bytes of each token, up to the first control token."""

    steps: tuple[bytes, ...]

    @property
    def bytes(self) -> bytes:
        return b"".join(self.steps)

    @property
    def text(self) -> str:
        return self.bytes.decode(errors="ignore")


class Tokens:
    """Turns prompts into the ids of a vocabulary.

    Args:
        vocabulary: Whose ids to give.
        base: The vocabulary whose chat template and opening tokens the model was trained with.
        renamed: The name in `vocabulary` of each of the base's control tokens.
        unwritten: For each token that the model only reads, the tokens that it writes instead.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        base: Vocabulary,
        renamed: Mapping[str, str] = {},
        unwritten: Mapping[int, list[int]] = {},
    ) -> None:
        self._unwritten = unwritten
        self.meanings, self.controls = meanings(vocabulary), control_ids(vocabulary)
        self._encoder = cache(lambda added: Encoder(vocabulary, added_tokens=added))
        single, roles = base.conventions.single, base.conventions.roles
        before = [text for text in single if text not in ("$A", roles.get("eos_token"))]
        before = before or [roles[role] for role in ("bos_token", "eos_token") if role in roles][:1]
        names = (renamed.get(text, text) for text in before)
        #: The control tokens that the model expects before running text.
        self.opening = [vocabulary.ids[name] for name in names if name in vocabulary.ids] or [0]
        frame = ""
        if template := default_template(base.conventions.config):
            with suppress(TokextError):
                frame = rendered(template, [{"role": "user", "content": _REQUEST}], roles)
        for old, new in renamed.items():
            frame = frame.replace(old, new)
        self.has_chats = _REQUEST in frame
        self._frame = frame if self.has_chats else f"Q: {_REQUEST}\nA:"

    def encode(self, texts: list[str]) -> list[list[int]]:
        return self._encoder("words").encode(texts)

    def as_written(self, ids: list[int]) -> list[int]:
        return [part for index in ids for part in self._unwritten.get(index, [index])]

    def ids(self, prompt: Prompt) -> list[int]:
        if prompt.request is None:
            return self.opening + self.encode([prompt.text])[0]
        return self._opened(self._frame.replace(_REQUEST, prompt.request) + prompt.text)

    def unfinished(self, request: str) -> list[int]:
        """Returns the ids of a chat up to the end of `request`, where the user has more to say."""
        return self._opened(self._frame.partition(_REQUEST)[0] + request)

    def _opened(self, text: str) -> list[int]:
        ids = self._encoder("all").encode([text])[0]
        return ids if ids[: len(self.opening)] == self.opening else self.opening + ids


def both_tokens(
    old: Vocabulary, new: Vocabulary, matching: Matching, terms: Collection[int]
) -> tuple[Tokens, Tokens]:
    """Returns the base's tokens and the result's. Both get the base's chat template.

    `terms` has the new ids that the result writes in old tokens.
    """
    kept = control_ids(old) & matching.new_ids.keys()
    names = ((old.entries[index].text, new.entries[matching.new_ids[index]].text) for index in sorted(kept))
    unwritten = {index: [matching.new_ids[part] for part in matching.spellings[index]] for index in terms}
    return Tokens(old, old), Tokens(new, old, {was: now for was, now in names if was != now}, unwritten)


class Speaker:
    """Runs a model on text. `logits` replaces its head, and it runs in the context `active`."""

    def __init__(
        self,
        network: Network,
        tokens: Tokens,
        logits: Callable[[Tensor], Tensor] | None = None,
        active: Callable[[], AbstractContextManager[None]] = nullcontext,
    ) -> None:
        self._network, self.tokens, self._active = network, tokens, active
        self._logits = logits or network.logits
        self._answers: dict[tuple[Prompt, int], Written] = {}

    def answer(self, prompts: Sequence[Prompt], size: int) -> list[Written]:
        """Writes by greedy search, and remembers what it wrote."""
        new = [prompt for prompt in dict.fromkeys(prompts) if (prompt, size) not in self._answers]
        self._answers |= zip(((prompt, size) for prompt in new), self.write(new, size), strict=True)
        return [self._answers[prompt, size] for prompt in prompts]

    def write(
        self, prompts: Sequence[Prompt], size: int, chance: torch.Generator | None = None
    ) -> list[Written]:
        """Continues each prompt by about `size` bytes: by greedy search, or with `chance` by sampling."""
        tokens, known = self.tokens, len(self.tokens.meanings)

        def choose(states: Tensor) -> Tensor:
            logits = self._logits(states)[:, :known]
            if chance is None:
                return logits.argmax(1)
            best, ids = (each.cpu() for each in logits.topk(min(_CANDIDATES, known)))
            return ids.gather(1, torch.multinomial((best / _TEMPERATURE).softmax(1), 1, generator=chance))[
                :, 0
            ]

        def is_done(number: int, ids: list[int]) -> bool:
            written = sum(len(tokens.meanings[index]) or 1 for index in ids)
            return bool(ids) and (ids[-1] in tokens.controls or written >= size)

        with self._active():
            rows = self._network.write([tokens.ids(prompt) for prompt in prompts], choose, is_done)
        return [Written(tuple(tokens.meanings[i] for i in ids if i not in tokens.controls)) for ids in rows]

    def bits_per_byte(self, texts: Sequence[str]) -> float:
        """Returns what the texts cost in the tokens that the model writes, each after the opening tokens."""
        nats, given = 0.0, len(self.tokens.opening)
        for text in texts:
            ids = self.tokens.as_written(self.tokens.ids(Prompt(text)))
            with self._active():
                states = self._network.read([ids])[-1][0, given - 1 : -1]
            targets = torch.tensor(ids[given:], dtype=torch.long, device=states.device)
            for part, wanted in zip(states.split(128), targets.split(128), strict=True):
                nats += float(cross_entropy(self._logits(part), wanted, reduction="sum"))
        return nats / math.log(2) / len("".join(texts).encode())
