"""Dropping the pieces that a corpus needs least."""

import heapq
import json
import math
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ..checkpoints.files import ID_MAP_FILE
from ..corpus import CorpusLike, as_corpus
from ..errors import TokextError
from ..formats.encoder import Encoder, flat
from ..formats.exactness import unreachable
from ..learning.comparison import Comparison, Sample, compare, read_held_out
from ..learning.counting import blocks
from ..learning.editors import BpeEditor, Editor, UnigramEditor, open_editor
from ..progress import Progress, as_progress, silent
from ..reading.locate import Source
from ..reading.read import read_vocabulary
from ..summaries import FolderResult, examples, note_lines
from ..vocabulary import Vocabulary
from ..writing.staging import Folder
from ..writing.write import TokenizerOutput
from .selection import Selection
from .usage import Agreement, Characters, PieceUses, agreement_of_ids, agreement_on_text, count_usage

_SCRIPT_NAMES = {"CJK": "Chinese characters", "symbols": "emoji and symbols"}


@dataclass(frozen=True)
class Pruning(FolderResult):
    """The `folder` that `prune` wrote, the `removed` pieces (least needed first), and their `comparison`.

    `used` counts the removed pieces that the corpus used. `old_to_new[i]` is the new id of id i, or None.
    """

    folder: Folder
    removed: tuple[str, ...]
    used: int
    old_to_new: tuple[int | None, ...]
    comparison: Comparison
    #: Measured on `eval_corpus`. Without one, a tenth of the corpus is held out, and measured against a
    #: pruning that is chosen from the rest.
    agreement: Agreement
    notes: tuple[str, ...]

    def _summary(self) -> Iterator[str]:
        yield f"Removed {len(self.removed):,} pieces, of which the corpus used {self.used:,}."
        if self.removed:
            yield f"  The last to go: {examples(self.removed[::-1])}"
        yield from str(self.comparison).splitlines()
        if (held := self.agreement).documents:
            yield (
                f"Cut exactly as before: {held.share:.1%} of {held.documents:,} held-out documents. "
                f"{held.kept_tokens / max(held.tokens, 1):.2%} of their tokens are pieces that stay."
            )
        else:
            yield "Too few documents to hold any out. --eval CORPUS tells how many are cut as before."
        yield from note_lines(self.notes)
        yield f"Ids have moved, as {ID_MAP_FILE} lists. Fit the model to them with hf-tokext adapt."
        yield from str(self.folder).splitlines()


def prune(
    base: Source,
    corpus: CorpusLike,
    output: str | os.PathLike[str],
    *,
    to: int | None = None,
    unused: bool = False,
    remove: int | None = None,
    eval_corpus: CorpusLike | None = None,
    family: str | None = None,
    auto_class: Literal["exact", "fast"] | None = None,
    overwrite: bool = False,
    progress: Progress | bool = silent,
) -> Pruning:
    """Drop the pieces that a corpus needs least, and write the map from old ids to new.

    Pass one of `to`, `unused` and `remove`.

    Args:
        corpus: The text that the tokenizer should still serve well, with a source for each language.
        to: Exactly how many tokens to keep. Spare room goes to what unseen text is likeliest to need.
        unused: Remove all that the corpus never needs, except the characters of its scripts.
        remove: Exactly how many pieces to remove. Every single character stays.

    Example:
        >>> len(hf_tokext.prune("base", "en.txt", "out", remove=20).removed)
        20
    """
    progress = as_progress(progress)
    goal = _goal(to, unused, remove)
    corpus, sample = as_corpus(corpus), Sample()
    inputs = [corpus, eval_corpus]
    with TokenizerOutput(
        output, "prune", overwrite=overwrite, sources=[base], inputs=inputs, names=[ID_MAP_FILE]
    ) as target:
        old = read_vocabulary(base, family=family)
        characters = Characters(old)
        selection = Selection(old, characters, keep_characters=remove is not None)
        choose = _chooser(old, characters, selection, to, remove)
        held_out = read_held_out(eval_corpus)
        usage = count_usage(old, characters, corpus, sample, progress)

        progress("Choosing the pieces", 0, None)
        removed = choose(usage)
        new = without(old, {old.entries[index].text for index in removed})
        if held_out is not None:
            agreement = agreement_on_text(old, new, held_out)
        else:
            trial = choose(usage.without_sample()) if usage.sample else []
            agreement = agreement_of_ids([ids for _, ids, _ in usage.sample], trial, len(old))
        old_to_new = tuple(new.ids.get(piece.text) for piece in old.entries)
        id_map = {"version": 1, "old_size": len(old), "new_size": len(new), "old_to_new": old_to_new}
        comparison = compare(old, new, held_out, sample)
        progress("Writing and checking", 0, None)
        folder = target.write(
            new,
            base=old,
            settings=goal,
            corpus=corpus.summary(),
            auto_class=auto_class,
            extra_files={ID_MAP_FILE: json.dumps(id_map).encode() + b"\n"},
        )
    notes = []
    if (lost := selection.lost_characters(usage, removed)) and not old.model.byte_fallback:
        notes.append(
            f"To make room, {lost:,} rare characters of the corpus's scripts went, none of which it holds. "
            f"They are now unknown. --to {len(old) - len(selection.unused(usage))} or more keeps them all."
        )
    if (scripts := selection.lost_scripts(usage, removed)) and not old.model.byte_fallback:
        named = ", ".join(
            f"{_SCRIPT_NAMES.get(name, name.title())} ({n:,})" for name, n in scripts.most_common()
        )
        notes.append(
            f"Characters of scripts that the corpus does not use went, and are now unknown tokens: {named}. "
            "To keep a script, add a corpus in it."
        )
    names, used = tuple(map(old.readable, removed)), int(np.count_nonzero(usage.tokens.sum(0)[removed]))
    return Pruning(folder, names, used, old_to_new, comparison, agreement, tuple(notes))


def _goal(to: int | None, unused: bool, remove: int | None) -> dict[str, int]:
    """Checks that exactly one of the three options was given, and returns it by name for the provenance."""
    given = {"to": to, "unused": unused or None, "remove": remove}
    goal = {name: value for name, value in given.items() if value is not None}
    if len(goal) != 1:
        raise TokextError("Say how far to prune with exactly one of --to N, --unused and --remove N.")
    for name, value in goal.items():
        if value < 1:
            raise TokextError(f"--{name} {value}: pass 1 or more.")
    return goal


def _chooser(
    old: Vocabulary, characters: Characters, selection: Selection, to: int | None, remove: int | None
) -> Callable[[PieceUses], list[int]]:
    """Returns a function from the corpus's usage to the ids to remove, the least needed first.

    A goal that no corpus could meet is refused here, before the corpus is read.
    """
    is_wordpiece = old.model.is_wordpiece
    if not is_wordpiece:
        open_editor(old, "prune")
    if to is not None and to > len(old):
        raise TokextError(f"--to {to}: the base has only {len(old):,} tokens. To add some, use extend.")

    def require_removable(most: int) -> None:
        if remove is not None and remove > most:
            raise TokextError(
                f"--remove {remove} would cut into the {len(old) - most:,} characters, bytes, terms and "
                f"control tokens that must stay. Pass --remove {most} or less."
            )

    def by_cost(usage: PieceUses) -> list[int]:
        texts = (piece.text for piece in old.entries)
        uses = Counter(dict(zip(texts, usage.tokens.sum(0).tolist(), strict=True)))
        terms = {old.entries[index].text for index in np.flatnonzero(selection.terms)}
        cheapest = least_needed(open_editor(old, "prune"), uses, remove or 0, kept=terms)
        return [old.ids[text] for text in cheapest]

    def by_forecast(usage: PieceUses) -> list[int]:
        fewest = selection.fewest(usage)
        require_removable(len(old) - fewest)
        if to is not None and to < fewest:
            raise TokextError(
                f"--to {to} is less than the {fewest:,} characters, bytes, terms and control tokens that "
                f"must stay. Pass --to {fewest} or more."
            )
        return selection.beyond(usage, to or len(old) - (remove or 0))

    require_removable(int((~characters.reserved & ~characters.single & ~selection.terms).sum()))
    if remove is None:
        return selection.unused if to is None else by_forecast
    return by_forecast if is_wordpiece else by_cost


def count_uses(vocabulary: Vocabulary, texts: Iterable[str]) -> Counter[str]:
    encoder, uses = Encoder(vocabulary), np.zeros(len(vocabulary), np.int64)
    for batch in blocks(texts):
        uses += np.bincount(flat(encoder.encode(batch)), minlength=len(uses))
    return Counter(dict(zip((piece.text for piece in vocabulary.entries), uses.tolist(), strict=True)))


def _removable(model: Editor) -> list[str]:
    named = {token.text for token in model.base.added} | set(model.base.conventions.roles.values())
    return [text for text in model.scores if len(text) > 1 and text not in named]


def least_needed(
    model: BpeEditor | UnigramEditor,
    uses: Counter[str],
    count: int,
    among: Iterable[str] = (),
    kept: Iterable[str] = (),
) -> list[str]:
    """Removes `count` pieces from `model`, cheapest first, and returns them.

    A removed piece's uses pass to its parts. A BPE piece is never removed before those that are made of it.

    `among` names the only pieces that may go, characters too. The `kept` pieces never do.
    """
    removable, uses = set(among or _removable(model)).difference(kept), uses.copy()
    dead = set() if among else set(unreachable(model.base))
    # A Unigram piece needs no other, and its best cut changes as pieces go.
    made_of = {
        text: model.parts(text) for text in removable if len(text) > 1 and isinstance(model, BpeEditor)
    }
    needed_by = Counter(part for parts in made_of.values() for part in parts)

    def parts(text: str) -> list[str]:
        # A character falls back on its bytes, which are never removed.
        return [""] * len(text.encode()) if len(text) == 1 else made_of.get(text) or model.parts(text)

    def cost(text: str) -> tuple[int, float, int, str]:
        """Returns the extra tokens that removing a piece costs, and the base's own rating to break ties."""
        index = model.base.ids[text]
        extra = uses[text] and uses[text] * (len(parts(text)) - 1)
        return extra, -math.inf if index in dead else model.scores[text], -index, text

    heap = sorted(cost(text) for text in removable if not needed_by[text])
    removed: list[str] = []
    while len(removed) < count:
        stored = heapq.heappop(heap)
        if (current := cost(text := stored[-1])) > stored:
            heapq.heappush(heap, current)
            continue
        for part in parts(text) if made_of or uses[text] else ():
            uses[part] += uses[text]
            needed_by[part] -= 1
            if made_of and not needed_by[part] and part in removable:
                heapq.heappush(heap, cost(part))
        del model.scores[text]
        removed.append(text)
    return removed


def without(vocabulary: Vocabulary, removed: set[str]) -> Vocabulary:
    """Returns the vocabulary without the `removed` pieces and their merges. The others keep their order."""
    kept = (index for index, piece in enumerate(vocabulary.entries) if piece.text not in removed)
    new_ids = {old: new for new, old in enumerate(kept)}
    merges = (pair for pair in vocabulary.model.merges if removed.isdisjoint((*pair, "".join(pair))))
    return replace(
        vocabulary,
        pieces=tuple(piece for piece in vocabulary.pieces if piece.text not in removed),
        model=vocabulary.model.with_merges(merges).renumbered(new_ids),
        added=tuple(token._replace(id=new_ids[token.id]) for token in vocabulary.added),
    )
