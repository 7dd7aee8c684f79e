"""Protects what the corpus lacks: English, the base's own chats, and chats in the corpus's language.

The fit rehearses some such text. The guard measures harm on the rest, and takes back part of a harmful fit.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, islice, pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from ...errors import TokextError
from ...files.reading import CONFIGS, read_json
from ...folders.chat_templates import as_messages, default_template, rendered
from .frozen_model import FrozenModel, Rows
from .output_rows import StateSpace
from .targets import OPENING_TOKENS, Kind
from .training_data import FitText, TextPair, TokenIds, TrainingData

#: The base writes so many tokens after each request or opening.
_STEPS = 40
#: The head is trained on the corpus's chats whose answers have fewer bytes than this.
_SHORT_ANSWER = 120
_SENTENCE = re.compile(r"[^\n。！？.!?؟।]{4,100}[。！？.!?؟।]?")
#: Nothing is written that loses the limit. Old rows keep their fit only within the stricter aim.
_LIMIT, _AIM = 0.01, 0.005
#: The new tokenizer counts as changing a kind of text if it replaces more than this share of its tokens.
_MOST_REPLACED = 0.01
#: Each is how far new logits are lowered in English, and the share of the fit that old and new rows keep.
#: Old rows have two shares: those of ASCII tokens, which English uses, are the first to go back.
_RETREATS = ((0, 1, 1, 1), (2, 1, 1, 1), (5, 1, 1, 1), (5, 0, 1, 1), (8, 0, 0.6, 1), (8, 0, 0, 1),
             (8, 0, 0, 0.5), (8, 0, 0, 0), (0, 0, 0, 0))  # fmt: skip


class Rehearsal(NamedTuple):
    #: What the head is trained on.
    texts: dict[Kind, list[FitText]]
    #: What the input rows are trained on: rows that have a new token.
    rows: list[FitText]
    #: What the guard measures. A model without a chat template has no chats.
    english: list[TextPair]
    chats: list[TextPair]


def rehearse(model: FrozenModel, data: TrainingData, count: int) -> Rehearsal:
    """Has the base write `count` chats and `count` pieces of prose, and makes further chats of the corpus."""
    tokens, shipped = data.tokens, read_json(CONFIGS / "rehearsal.json")
    sample = (CONFIGS / "samples" / "en.txt").read_text("utf-8").splitlines()
    passages = [tokens.pair(text[:300]) for text in (*shipped["english"], *sample)[: 4 * count] if text]
    prose = _continued(model, tokens, [("", text) for text in islice(cycle(shipped["openings"]), count)])
    requests = _rendered(tokens, [[text] for text in shipped["requests"]])
    # No request is both trained on and measured.
    measured, trained = requests[::3][: max(count // 3, 4)], requests[1::3] + requests[2::3]
    prompts = [*measured, *islice(cycle(trained), count)]
    chats = _continued(model, tokens, [(prompt, "") for prompt in prompts])
    corpus_chats = _corpus_chats(data, 30 * count)
    pairs = {
        Kind.CORPUS_CHAT: [pair for pair in corpus_chats if pair.bytes < _SHORT_ANSWER][: 4 * count],
        Kind.ENGLISH: prose + passages[1::2],
        Kind.OWN_CHAT: chats[len(measured) :],
    }
    texts = {kind: [pair.new for pair in each if pair.scorable] for kind, each in pairs.items()}
    rows = [FitText(ids[: given + OPENING_TOKENS - 1], given) for _, (ids, given), _ in corpus_chats]
    rows += [text for kind in (Kind.ENGLISH, Kind.OWN_CHAT) for text in texts[kind]]
    rows = [row for row in rows if not tokens.spellings.keys().isdisjoint(row.ids)]
    unseen = ([pair for pair in each if pair.scorable] for each in (passages[::2], chats[: len(measured)]))
    return Rehearsal(texts, rows, *unseen)


def _continued(model: FrozenModel, tokens: TokenIds, starts: list[tuple[str, str]]) -> list[TextPair]:
    """Lets the model continue each start: a rendered prompt, and the first words of its answer."""
    pairs = []
    for at in range(0, len(starts), 64):
        batch = starts[at : at + 64]
        rows = [tokens.prompt(prompt + words, new=False) for prompt, words in batch]
        written = model.write(rows, _STEPS, new=False, temperature=0.9, top_p=0.95)
        for (prompt, words), ids in zip(batch, written, strict=True):
            kept = ids[: len(tokens.until_control(ids)) + bool(prompt)]
            pairs.append(tokens.pair(words + tokens.decode(kept).decode(errors="ignore"), prompt))
    return pairs


def _corpus_chats(data: TrainingData, count: int) -> list[TextPair]:
    """Makes chats of the corpus: a short sentence is the request, and the next one is the answer."""
    chats = [
        min(turns, key=lambda turn: (turn[0][-1] not in "?？؟", abs(len(turn[0].encode()) - 45)))
        for passage in data.passages[-count:]
        if (turns := list(pairwise(filter(None, map(str.strip, _SENTENCE.findall(passage))))))
    ]
    prompts, wholes = _rendered(data.tokens, [chat[:1] for chat in chats]), _rendered(data.tokens, chats)
    return [
        data.tokens.pair(whole[len(prompt) :].rstrip() if whole.startswith(prompt) else chat[1], prompt)
        for chat, prompt, whole in zip(chats, prompts, wholes, strict=False)
    ]


def _rendered(tokens: TokenIds, chats: Sequence[Sequence[str]]) -> list[str]:
    """Renders each request with its answer, or up to it. Gives nothing without a working template."""
    template, roles = default_template(tokens.conventions.config), tokens.conventions.roles
    try:
        return [rendered(template, as_messages(chat), roles) for chat in chats] if template else []
    except TokextError:
        return []


@dataclass(frozen=True)
class Harm:
    """What the result costs on one kind of text that the corpus lacks."""

    #: The result's bits over the base's, less 1.
    loss: float
    #: Whether the loss was held under 1%. It cannot be where the new tokenizer itself changes this text.
    guarded: bool


class Guarded(NamedTuple):
    rows: Rows
    english: Harm | None
    chats: Harm | None
    taken_back: bool


class Guard:
    def __init__(self, model: FrozenModel, rehearsal: Rehearsal, tokens: TokenIds) -> None:
        """Scores the base, so `model` must still have its own rows."""
        self._model, self._old = model, tokens.old_count
        self._is_ascii = torch.from_numpy(tokens.is_ascii[tokens.fitted[: self._old], None]).to(model.device)
        kinds = rehearsal.english, rehearsal.chats
        self._kinds = [[(pair, model.bits(pair.old, new=False)) for pair in pairs] for pairs in kinds]

    def protect(self, rows: Rows, space: StateSpace) -> Guarded:
        """Returns as much of the fit as does no harm, and leaves the model with those rows."""
        for step, (lowering, ascii_share, old_share, new_share) in enumerate(_RETREATS):
            old_shares = torch.where(self._is_ascii, ascii_share, old_share)
            kept = self._retreated(rows, space, lowering, old_shares, new_share) if step else rows
            self._model.set_rows(kept)
            english, chats = map(self._harm, self._kinds)
            most = _AIM if old_share else _LIMIT
            if all(harm.loss < most for harm in (english, chats) if harm and harm.guarded):
                return Guarded(kept, english, chats, taken_back=step > 0)
        raise TokextError(
            f"The new tokens cost this model more than {_LIMIT:.0%} on English, however much of "
            "the fit is taken back. Give it more --minutes, or leave out --corpus and fine-tune."
        )

    def _retreated(self, rows: Rows, space: StateSpace, lowering: float, old: Tensor, new: float) -> Rows:
        model, start = self._model, self._model.start.outputs[: self._old]
        change = (rows.outputs[: self._old] - start) * old
        # The old rows' mean logits in English go back to the base's, which costs the corpus little.
        old_rows = start + change - (change @ space.english_mean).outer(space.english_bias)
        new_rows = model.mean_output.lerp(rows.outputs[self._old :], new)
        outputs = torch.cat([old_rows, new_rows - lowering * space.english_bias])
        return Rows(outputs if model.tied else rows.inputs, outputs)

    def _harm(self, texts: list[tuple[TextPair, float]]) -> Harm | None:
        """Measures the loss on one kind of text. If the tokenizer alters only a few, they are left out."""
        if not texts:
            return None
        bits = torch.tensor([(base, self._model.bits(pair.new, new=True)) for pair, base in texts])
        same = torch.tensor([pair.old == pair.new for pair, _ in texts])
        replaced = sum(len(set(pair.old.ids) ^ set(pair.new.ids)) for pair, _ in texts) / 2
        total = sum(len(pair.old.ids) for pair, _ in texts)
        guarded = bool(same.any()) and replaced <= _MOST_REPLACED * total
        base, result = (bits[same] if guarded else bits).sum(0).tolist()
        return Harm(result / base - 1, guarded)
