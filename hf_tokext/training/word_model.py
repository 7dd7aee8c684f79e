"""Trains a word-level vocabulary, which is stored together with its segmenter."""

import re
from collections import Counter
from dataclasses import replace

from ..formats.word_model import word_vocabulary
from ..learning.evidence import Evidence
from ..learning.words import count_characters
from ..runtime.segmenters.segmenter import Segmenter
from ..runtime.segmenters.storage import segmenter_bytes
from ..runtime.segmenters.word_engine import BYTES, fallback
from ..vocabulary import SPACE, AddedToken, Behaviour, Vocabulary
from .fixed_tokens import MAX_WORD, Fixed, with_spare_ids
from .merges import filled
from .settings import TrainingSettings, too_small

_ROUNDS = 3


def learn_words(
    counts: Counter[str], settings: TrainingSettings, fixed: Fixed, evidence: Evidence, segmenter: Segmenter
) -> Vocabulary:
    given = len(fixed) + len(BYTES)
    room, taken = settings.vocab_size - given, {*fixed.controls, *fixed.words, *BYTES}
    forced = [character for character in dict.fromkeys(settings.alphabet) if character not in {*taken, SPACE}]
    if room < len(forced):
        raise too_small(settings, given + len(forced), len(forced), given, minimum=given + len(forced))
    characters = count_characters(counts)
    taken.update(forced)

    def allowed(text: str) -> bool:
        joins_digit = settings.split_digits and len(text) > 1 and re.search(r"\d", text)
        fits = len(text) <= (settings.max_piece_length or MAX_WORD)
        return (
            fits and not joins_digit and SPACE not in text and text not in taken and not evidence.bars(text)
        )

    def most_used(uses: Counter[str]) -> list[str]:
        # Characters seen only inside vocabulary words rank last. They are needed for unseen words.
        ranked = [*uses.most_common(), *characters.most_common()]
        frequent = (
            text
            for text, count in ranked
            if count >= settings.min_frequency and (len(text) == 1 or count >= evidence.contexts(text))
        )
        return filled(forced, filter(allowed, frequent), room)

    # A word that is left out adds its count to its fallback parts, which may then displace other words.
    chosen = most_used(counts)
    for _ in range(_ROUNDS):
        uses, known = counts.copy(), set(chosen)
        for word, count in counts.items():
            if word not in known and len(word) > 1:
                for part in fallback(word, known):
                    uses[part] += count
        chosen = most_used(uses)
    fixed = with_spare_ids(fixed, settings, given + len(chosen))

    spelled = [word.replace(" ", SPACE) for word in chosen]
    vocabulary = word_vocabulary(fixed.controls, spelled, segmenter_bytes(segmenter))
    terms = (AddedToken(index, text, False) for index, text in enumerate(fixed.words, len(vocabulary)))
    behaviour: Behaviour = {"requires": list(segmenter.packages)} if segmenter.packages else {}
    conventions = replace(fixed.conventions, behaviour=behaviour)
    return replace(vocabulary, added=(*vocabulary.added, *terms), conventions=conventions)
