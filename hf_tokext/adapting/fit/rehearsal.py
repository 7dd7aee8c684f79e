"""Text that the corpus lacks: English, the base's own chats, and chats in the corpus's language.

The fit trains on some of it, so that the model keeps what it could do. The guard measures harm on the rest.
"""

import re
from collections.abc import Sequence
from itertools import cycle, islice, pairwise
from typing import NamedTuple

from ...configs import CONFIGS
from ...files.reading import read_json
from ...vocabulary import Vocabulary
from .frozen_model import FrozenModel
from .targets import OPENING_TOKENS, Kind
from .training_data import Text, TextPair, TokenIds, TrainingData

#: The base writes so many tokens after each request or opening.
_STEPS = 40
#: The head is trained on the corpus's chats whose answers have fewer bytes than this.
_SHORT_ANSWER = 120
_SENTENCE = re.compile(r"[^\n。！？.!?؟।]{4,100}[。！？.!?؟।]?")


class Rehearsal(NamedTuple):
    #: What the head is trained on.
    texts: dict[Kind, list[Text]]
    #: What the input rows are trained on: rows that have a new token.
    rows: list[Text]
    #: What the guard measures. A model without a chat template has no chats.
    english: list[TextPair]
    chats: list[TextPair]


def rehearse(model: FrozenModel, data: TrainingData, old: Vocabulary, count: int) -> Rehearsal:
    """Has the base write `count` chats and `count` pieces of prose, and makes further chats of the corpus."""
    tokens, shipped = data.tokens, read_json(CONFIGS / "rehearsal.json")
    sample = (CONFIGS / "samples" / "en.txt").read_text("utf-8").splitlines()
    passages = [tokens.pair(text[:300]) for text in (*shipped["english"], *sample)[: 4 * count] if text]
    prose = _continued(model, tokens, [("", text) for text in islice(cycle(shipped["openings"]), count)])
    requests = _rendered(old, [[text] for text in shipped["requests"]])
    # No request is both trained on and measured.
    measured, trained = requests[::3][: max(count // 3, 4)], requests[1::3] + requests[2::3]
    prompts = [*measured, *islice(cycle(trained), count)]
    chats = _continued(model, tokens, [(prompt, "") for prompt in prompts])
    corpus_chats = _corpus_chats(data, old, 30 * count)
    pairs = {
        Kind.CORPUS_CHAT: [pair for pair in corpus_chats if pair.bytes < _SHORT_ANSWER][: 4 * count],
        Kind.ENGLISH: prose + passages[1::2],
        Kind.OWN_CHAT: chats[len(measured) :],
    }
    texts = {kind: [pair.new for pair in each if pair.scorable] for kind, each in pairs.items()}
    rows = [
        Text(pair.new.ids[: pair.new.given + OPENING_TOKENS - 1], pair.new.given) for pair in corpus_chats
    ]
    rows += [text for kind in (Kind.ENGLISH, Kind.OWN_CHAT) for text in texts[kind]]
    return Rehearsal(
        texts,
        [row for row in rows if not tokens.spellings.keys().isdisjoint(row.ids)],
        [pair for pair in passages[::2] if pair.scorable],
        [pair for pair in chats[: len(measured)] if pair.scorable],
    )


def _continued(model: FrozenModel, tokens: TokenIds, starts: list[tuple[str, str]]) -> list[TextPair]:
    """Each start is a rendered prompt and the first words after it. An answer ends with its control token."""
    pairs = []
    for at in range(0, len(starts), 64):
        batch = starts[at : at + 64]
        rows = [tokens.prompt(prompt + words, new=False) for prompt, words in batch]
        written = model.write(rows, _STEPS, new=False, temperature=0.9, top_p=0.95)
        for (prompt, words), ids in zip(batch, written, strict=True):
            kept = ids[: len(tokens.until_control(ids)) + bool(prompt)]
            pairs.append(tokens.pair(words + tokens.decode(kept).decode(errors="ignore"), prompt))
    return pairs


def _corpus_chats(data: TrainingData, old: Vocabulary, count: int) -> list[TextPair]:
    """The request is a question or a short sentence of a passage, and the answer is the sentence after it."""
    chats = []
    for passage in data.passages[-count:]:
        sentences = [each.strip() for each in _SENTENCE.findall(passage) if each.strip()]
        if turns := list(pairwise(sentences)):
            chats.append(
                min(turns, key=lambda turn: (turn[0][-1] not in "?？؟", abs(len(turn[0].encode()) - 45)))
            )
    prompts, wholes = _rendered(old, [chat[:1] for chat in chats]), _rendered(old, chats)
    return [
        data.tokens.pair(whole[len(prompt) :].rstrip() if whole.startswith(prompt) else chat[1], prompt)
        for chat, prompt, whole in zip(chats, prompts, wholes, strict=False)
    ]


def _rendered(vocabulary: Vocabulary, chats: Sequence[Sequence[str]]) -> list[str]:
    """Renders each request with its answer, or up to its answer. A model with no template gives nothing."""
    from jinja2 import TemplateError
    from transformers.utils.chat_template_utils import render_jinja_template

    template = vocabulary.conventions.config.get("chat_template")
    if isinstance(template, list):
        template = {each["name"]: each["template"] for each in template}
    if isinstance(template, dict):
        template = template.get("default")
    if not (template and chats):
        return []
    messages = [
        [{"role": role, "content": text} for role, text in zip(("user", "assistant"), chat, strict=False)]
        for chat in chats
    ]
    options = {"chat_template": template, "add_generation_prompt": len(chats[0]) == 1}
    try:
        return render_jinja_template(messages, **options, **vocabulary.conventions.roles)[0]
    except (TemplateError, TypeError, ValueError):
        # A template that wants more than plain messages is no reason to give up the fit.
        return []
