"""Makes a given text a single piece, adding the intermediate merges ("steps") that BPE needs for it."""

from collections.abc import Callable, Sequence
from itertools import pairwise

from ..learning.editors import BpeEditor, Editor
from ..learning.rules import Refusal, Rules

#: A sort key for the candidate intermediate merges, which puts the best first.
StepOrder = Callable[[str], tuple[float, ...]]


def reach(
    model: Editor,
    rules: Rules,
    tokens: Sequence[str],
    order: StepOrder,
    *,
    named: bool = False,
    stepless: bool = False,
) -> Refusal | None:
    """Makes a text one token, or else changes nothing and returns the reason.

    Args:
        model, rules: The editor to add pieces to, and the rules that they must meet.
        tokens: The text itself, or its tokens in the base, which saves merging them again.
        order: Which steps to try first.
        named: Whether the user listed this text. Only then does a Unigram model take a repetition.
        stepless: Whether to add it with no merge, for a model that looks up whole words.
    """
    text = "".join(tokens)
    if model.reaches(text):
        return None
    if refusal := rules.refusal(text):
        return refusal
    if text in model:
        return Refusal.UNREACHABLE
    if not isinstance(model, BpeEditor):
        return None if model.append(text, named=named) else Refusal.REPETITION
    if stepless:
        model.append_word(text)
        return None
    before = len(model.new)
    if refusal := _merge_up(model, rules, list(tokens), order):
        model.undo(before)
    return refusal


def _merge_up(model: BpeEditor, rules: Rules, parts: list[str], order: StepOrder) -> Refusal | None:
    for character in "".join(parts):
        if character not in model.scores and character not in model:
            if refusal := rules.refusal(character):
                return refusal
            model.append(character)
    while len(parts := model.cut(parts)) > 1:
        pairs = list(pairwise(parts))
        if len(pairs) > 1:
            pairs.sort(key=lambda pair: order(pair[0] + pair[1]))
        if not any(not rules.refusal(left + right) and model.join(left, right) for left, right in pairs):
            return next(filter(None, (rules.refusal("".join(pair)) for pair in pairs)), Refusal.UNREACHABLE)
    return None
