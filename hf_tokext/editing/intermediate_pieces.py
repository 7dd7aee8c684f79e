"""Adding a piece that was asked for by name, with the pieces that BPE needs on the way to it."""

from collections.abc import Callable
from itertools import pairwise

from .editors import Editor, UnigramEditor
from .rules import Refusal, Rules


def reach(
    model: Editor, rules: Rules, text: str, prefer: Callable[[str], float], *, named: bool = False
) -> Refusal | None:
    """Make `text` one token, or change nothing and say why. `prefer` rates the possible steps.

    `named` says that the user listed this very text, which then may be a repetition in a Unigram model too.
    """
    before = len(model.new)
    refusal = _build(model, rules, text, prefer, named)
    if refusal:
        model.undo(before)
    return refusal


def _build(
    model: Editor, rules: Rules, text: str, prefer: Callable[[str], float], named: bool
) -> Refusal | None:
    if model.reaches(text):
        return None
    if refusal := rules.refusal(text):
        return refusal
    if isinstance(model, UnigramEditor):
        if text in model:
            return Refusal.UNREACHABLE
        return None if model.append(text, named=named) else Refusal.REPETITION

    for character in text:
        if character not in model:
            if refusal := rules.refusal(character):
                return refusal
            model.append(character)
    while len(parts := model.cut(text)) > 1:
        steps = [left + right for left, right in pairwise(parts)]
        steps.sort(key=lambda step: (rules.straddles_character(step), -prefer(step), len(step)))
        if not any(not rules.refusal(step) and model.append(step) for step in steps):
            return next(filter(None, map(rules.refusal, steps)), Refusal.UNREACHABLE)
    return None
