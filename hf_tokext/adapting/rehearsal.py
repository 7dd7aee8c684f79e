"""Text that the base writes itself. Training on it keeps what the corpus lacks, such as chat and English."""

from itertools import cycle, islice
from typing import NamedTuple

from ..formats.encoder import Encoder
from ..vocabulary import Vocabulary
from .frozen_model import FrozenModel
from .sampling import Sampling
from .training_data import TrainingData

_TOKENS = 40
# These are model-written.
_REQUESTS = (
    "Explain why bread rises.",
    "Which river flows through Vienna?",
    "Write a short note to thank a neighbour.",
    "Who composed The Magic Flute?",
    "Write a Python function that reverses a list.",
    "What is the population of Canada?",
    "Hi! Can you help me plan a weekend trip?",
    "When did the Berlin Wall fall?",
    "Give me three tips for a job interview.",
    "What is the boiling point of ethanol?",
    "Who was Marie Curie?",
    "Where do penguins live?",
    "What is the difference between weather and climate?",
    "How many strings does a violin have?",
    "Tell me a story about a lost key.",
    "Who is the author of Moby-Dick?",
    "Rewrite this politely: send me the report now.",
    "What is the main ingredient of glass?",
    "If a train covers 90 km in 2 hours, how fast is it?",
    "Which metal is liquid at room temperature?",
    "What is a database index for?",
    "What is the fastest bird?",
    "Summarise the history of printing.",
    "Where is Lake Titicaca?",
    "What is the square root of 81?",
    "Who built the first aeroplane?",
    "What does a barometer measure?",
    "Which city hosted the 2008 Olympics?",
    "What is the past tense of swim?",
    "Why do leaves fall in autumn?",
)
_OPENINGS = (
    "The",
    "In 1",
    "She said",
    "According to",
    "When the",
    "It was",
    "A new study",
    "import",
    "After",
)


class Rehearsal(NamedTuple):
    """Rows of the new tokenizer's tokens."""

    chats: list[list[int]]
    prose: list[list[int]]


def rehearse(
    model: FrozenModel, data: TrainingData, old: Vocabulary, new: Vocabulary, count: int
) -> Rehearsal:
    """About `count` texts. Half are chats, if the base has a template."""
    chats = _chat_prompts(old, count // 2)
    openings = list(islice(cycle(_OPENINGS), count - len(chats)))
    old_encoder, new_encoder = Encoder(old, controls=True), Encoder(new, controls=True)

    def opened(ids: list[int]) -> list[int]:
        return ids if ids[: len(data.start)] == data.start else data.start + ids

    def continued(prompts: list[str]) -> list[list[int]]:
        if not prompts:
            return []
        encoded = [opened(ids) for ids in old_encoder.encode(prompts)]
        written = model.write(encoded, _TOKENS, range(data.first), Sampling(temperature=0.9, top_p=0.95))
        texts = [
            prompt + data.text(ids).decode(errors="ignore")
            for prompt, ids in zip(prompts, written, strict=True)
        ]
        rows = (opened(data.columns[ids].tolist()) for ids in new_encoder.encode(texts) if ids)
        return [row for row in rows if len(row) > len(data.start)]

    return Rehearsal(continued(chats), continued(openings))


def _chat_prompts(vocabulary: Vocabulary, count: int) -> list[str]:
    from jinja2 import TemplateError
    from transformers.utils.chat_template_utils import render_jinja_template

    template = vocabulary.conventions.config.get("chat_template")
    if not isinstance(template, str):
        return []
    chats = [[{"role": "user", "content": request}] for request in islice(cycle(_REQUESTS), count)]
    try:
        return render_jinja_template(
            chats, chat_template=template, add_generation_prompt=True, **vocabulary.conventions.roles
        )[0]
    except (TemplateError, TypeError, ValueError):
        # A template that wants more than a user's message is no reason to give up the fit.
        return []
