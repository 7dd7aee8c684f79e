"""A vocabulary that encodes and watches text, and changes only when it is told to update."""

import os
import threading
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Literal, overload

import numpy as np

from ..arguments import checked
from ..corpus import CorpusLike, as_corpus, read_words
from ..corpus.terms import Words
from ..errors import TokextError
from ..formats.encoder import flat
from ..formats.fingerprint import fingerprint
from ..learning.boundaries import Boundaries, widen
from ..learning.counting import blocks
from ..learning.editors import BpeEditor, open_editor
from ..learning.evidence import Evidence
from ..learning.rules import ProtectedText, Rules
from ..progress import Progress, as_progress, silent
from ..reading.locate import Source, locate, source_name
from ..reading.provenance import read_provenance
from ..reading.read import read_vocabulary
from ..runtime.segmenters.text_arrays import code_points
from ..segmentation.loading import SegmenterLike, load_segmenter
from ..vocabulary import SPACE, Vocabulary
from ..writing.staging import Folder
from ..writing.write import TokenizerOutput
from .state import Meter, State, Update, Usage, read_state, state_bytes, state_output
from .updating import Policy, updated


def edit_distances(text: str, others: Sequence[str]) -> np.ndarray:
    """Returns Levenshtein distances. Texts of one length are computed together, in one table."""
    by_length = defaultdict(list)
    for index, other in enumerate(others):
        by_length[len(other)].append(index)
    distances = np.zeros(len(others), np.int64)
    for length, indices in by_length.items():
        points = code_points("".join(others[index] for index in indices)).reshape(len(indices), length)
        steps = np.arange(length + 1)
        row = np.tile(steps, (len(indices), 1))
        for point in code_points(text):
            row[:, 1:] = np.minimum(row[:, 1:] + 1, row[:, :-1] + (points != point))
            row[:, 0] += 1
            row = np.minimum.accumulate(row - steps, axis=1) + steps
        distances[indices] = row[:, -1]
    return distances


UPDATE_AT = 0.005
MIN_COUNT = 10


@dataclass(frozen=True)
class Statistics:
    """A growing vocabulary's `size` and `max_size`, and how many pieces were `added` in how many `updates`.

    `unused` counts the additions that no text has used. `total` covers all text as it was encoded on arrival,
    and `recent` the text since the last update. `drift` is the relative rise in tokens per character since.
    """

    size: int
    max_size: int
    added: int
    unused: int
    updates: int
    total: Usage
    recent: Usage
    drift: float | None


@dataclass(frozen=True)
class TokenDetails:
    """A token's `id`, `text` and `type`, its `uses` in watched text, and the `parts` that BPE makes it of.

    `update` is the number of the update that added it, or None for a piece of the base.
    """

    id: int
    text: str
    type: str
    uses: int
    update: int | None
    parts: tuple[str, ...]


class DynamicVocabulary:
    """A vocabulary that encodes and watches text, and learns pieces from it when `update` is called.

    Threads may share one: each call sees one vocabulary from start to end.

    Args:
        base: The first base, or the last folder that was written from `state`.
        state: The file that `save` writes. It need not exist yet.
        max_size: The most tokens that the vocabulary may have in all.
        update_at: An update is due when it would save this share of the recent text's tokens.
        min_count: How often a piece must occur to be added. Repeats within a document count for less.
        evict: Whether a full vocabulary may give the ids of little-used additions to new pieces.
        boundaries: As for `extend`. The state keeps those of its first run, which by default are the base's.
        protect: The text that keeps its ids, as for `extend`.
        segmenter: A word segmenter, or its name or folder. New pieces then stay within its words.
        evidence, exclude: What a new piece must rest on and may not hold, as for `extend`.
        list_column: The column to read where a list is a table: its header, or its number if it has none.
        family: A name from tokenizer_configs/families, where the files do not tell which it is.

    Example:
        >>> vocabulary = hf_tokext.DynamicVocabulary("base", max_size=5000)
        >>> vocabulary.watch("zh.txt")
        >>> vocabulary.update().number
        1
    """

    @checked
    def __init__(
        self,
        base: Source,
        *,
        max_size: int,
        state: str | os.PathLike[str] | None = None,
        update_at: float = UPDATE_AT,
        min_count: float = MIN_COUNT,
        evict: bool = False,
        boundaries: Boundaries | None = None,
        protect: CorpusLike = "ascii",
        segmenter: SegmenterLike | None = None,
        evidence: bool = True,
        exclude: Words | None = None,
        list_column: str | None = None,
        family: str | None = None,
    ) -> None:
        if not 0 <= update_at <= 1:
            raise TokextError(f"--update-at {update_at}: pass a share from 0 to 1, such as 0.01 for 1%.")
        if not 2 <= min_count < 1e9:
            raise TokextError(f"--min-count {min_count}: pass 2 or more, and under a billion.")
        self._path = None if state is None else state_output(state).path
        stored, checksum = read_state(self._path) if self._path else (None, None)
        self._checksum: str | None = checksum
        given = read_vocabulary(base, family=family)
        open_editor(given, "grow")
        identity = fingerprint(given, *((stored.base, stored.current) if stored else ()))
        protected = ProtectedText.parse(protect)
        if stored and boundaries not in (None, stored.boundaries):
            raise TokextError(
                f"{state}: was started with --boundaries {stored.boundaries}. Leave out --boundaries, "
                "or name a new state file and pass the last folder as its base."
            )
        self._state = stored or State(
            identity,
            identity,
            len(given),
            [0] * len(given),
            boundaries=boundaries or "base",
            splits_ascii_as_base=protected.ascii,
        )
        is_ahead = identity not in (self._state.base, self._state.current) and self._was_cut_short(base)
        if identity == self._state.base:
            self._base = given
        elif identity == self._state.current or is_ahead:
            self._base = self._state.without_additions(given)
        else:
            raise TokextError(
                f"{state}: belongs to another tokenizer than {source_name(base)}. Pass its first base or "
                "the last folder that it wrote, or name a new state file."
            )
        widening = widen(self._base, self._state.boundaries, keep_ascii=self._state.splits_ascii_as_base)
        self._base = widening.vocabulary
        self._boundary_notes = () if stored else widening.notes
        if widening.changed and not stored:
            self._state.current = fingerprint(self._base)
        self._meter = Meter(self._state.grown(self._base))
        if is_ahead:
            # The folder is one update ahead of the state. A model may use its ids already, so adopt them.
            self._accept(Meter(given), saving=0.0)
        if max_size < len(self):
            raise TokextError(
                f"--max-size {max_size}: the tokenizer has {len(self):,} tokens already. "
                "Pass the size in all, not the number to add."
            )
        cut = None if segmenter is None else load_segmenter(segmenter)
        rules = Rules(
            widening.base,
            protected,
            widening=widening,
            evidence=Evidence(evidence, read_words(exclude, flag="--exclude", column=list_column)),
        )
        self._policy = Policy(max_size, min_count, evict, rules, cut)
        self._update_at = update_at
        self._proposal: tuple[Meter, float] | None = None
        self._lock = threading.RLock()

    @property
    def notes(self) -> tuple[str, ...]:
        """Notes on text that was no evidence and, in a state's first run, on the boundaries."""
        return (*self._policy.rules.evidence.notes(), *self._boundary_notes)

    def _was_cut_short(self, base: Source) -> bool:
        """Says whether a run wrote `base` from this very state, and stopped before saving the state."""
        record = read_provenance(locate(base)) or {}
        written_from = record.get("settings", {}).get("state")
        return record.get("command") == "grow" and written_from is not None and written_from == self._checksum

    def __len__(self) -> int:
        return len(self._meter.vocabulary)

    @overload
    def encode(self, texts: str) -> list[int]: ...  # type: ignore[overload-overlap]
    @overload
    def encode(self, texts: Sequence[str]) -> list[list[int]]: ...
    def encode(self, texts: str | Sequence[str]) -> list[int] | list[list[int]]:
        """Encode and watch plain text. No control token is added or recognised.

        Args:
            texts: One text, or several.
        """
        if isinstance(texts, str):
            return self.encode([texts])[0]
        texts = list(texts)
        try:
            "".join(texts).encode()
        except UnicodeEncodeError:
            raise TokextError(
                "A text holds half of a surrogate pair, which UTF-8 cannot hold. Remove it."
            ) from None
        with self._lock:
            state, rows = self._state, self._meter.encode(texts)
            ids = flat(rows)
            for index, uses in Counter(ids.tolist()).items():
                state.uses[index] += uses
            usage = self._meter.usage(texts, ids)
            state.total += usage
            state.recent += usage
            for passage in chain.from_iterable(blocks(texts)):
                state.memory.add(passage)
            self._proposal = None
        return rows

    def watch(self, corpus: CorpusLike, *, progress: Progress | bool = silent) -> None:
        """Count and remember a corpus for the next update.

        Args:
            corpus: Files, folders or texts.
            progress: True for a bar, or a function to call with the stage, the work done and the total.
        """
        progress = as_progress(progress)
        evidence = self._policy.rules.evidence
        texts = as_corpus(corpus).read(progress, "Watching", repeats=not evidence.independent)
        # The excluded strings are a standing veto, which a later batch need not hold.
        for batch in blocks(texts if self._state.total.characters else evidence.watch(texts)):
            self.encode(batch)

    def saving(self, *, progress: Progress | bool = silent) -> float:
        """The share of the recent text's tokens that an update would save. Learning it takes seconds.

        Args:
            progress: True for a bar, or a function to call with the stage, the work done and the total.
        """
        progress = as_progress(progress)
        with self._lock:
            return self._proposed(progress)[1]

    def due(self, *, progress: Progress | bool = silent) -> bool:
        """Whether an update would add a piece, and save `update_at` or more.

        Args:
            progress: True for a bar, or a function to call with the stage, the work done and the total.
        """
        progress = as_progress(progress)
        with self._lock:
            meter, saving = self._proposed(progress)
            return meter is not self._meter and saving >= self._update_at

    def _proposed(self, progress: Progress) -> tuple[Meter, float]:
        if self._proposal is None:
            state, old = self._state, self._meter.vocabulary
            recent = state.memory.texts(state.updated_at)
            new = (
                updated(old, state.base_size, state.memory.texts(), self._policy, progress) if recent else old
            )
            self._proposal = (self._meter, 0.0)
            if new is not old:
                meter = Meter(new)
                before, after = self._meter.measure(recent), meter.measure(recent)
                # A piece for a character that was unknown saves no token, but is worth as much as one.
                saved = before.tokens - after.tokens + before.unknown - after.unknown
                self._proposal = (meter, min(max(saved / (before.tokens or 1), 0.0), 1.0))
        return self._proposal

    def update(self, *, progress: Progress | bool = silent) -> Update | None:
        """Add pieces, due or not. Returns None if there is no room, no new text or no frequent pair.

        Args:
            progress: True for a bar, or a function to call with the stage, the work done and the total.
        """
        progress = as_progress(progress)
        with self._lock:
            meter, saving = self._proposed(progress)
            if meter is self._meter:
                return None
            return self._accept(meter, saving)

    def _accept(self, meter: Meter, saving: float) -> Update:
        state, old, new = self._state, self._meter.vocabulary, meter.vocabulary
        changed = [i for i in range(state.base_size, len(new)) if new.entries[i].text not in old.ids]
        update = Update(
            len(state.history) + 1,
            state.total.characters,
            len(new),
            saving,
            {index: new.readable(index) for index in changed},
            {index: old.readable(index) for index in changed if index < len(old)},
        )
        state.reference = meter.measure(state.memory.texts(state.updated_at)).tokens_per_character
        state.take_additions(new)
        state.current, state.recent, state.updated_at = fingerprint(new), Usage(), state.memory.seen
        state.uses += [0] * (len(new) - len(old))
        for index in update.evicted:
            state.uses[index] = 0
        state.history.append(update)
        self._meter, self._proposal = meter, None
        return update

    @property
    def history(self) -> tuple[Update, ...]:
        return tuple(self._state.history)

    def statistics(self) -> Statistics:
        """Returns the size, use and drift of the vocabulary as it is now."""
        with self._lock:
            state = self._state
            rate = state.recent.tokens_per_character
            return Statistics(
                len(self),
                self._policy.max_size,
                len(state.pieces),
                state.uses[state.base_size :].count(0),
                len(state.history),
                state.total,
                state.recent,
                rate / state.reference - 1 if rate and state.reference else None,
            )

    def token(self, token: int | str) -> TokenDetails:
        """Describe one token.

        Args:
            token: Its id, or its text as `hf-tokext vocab` prints it.
        """
        with self._lock:
            vocabulary = self._meter.vocabulary
            if isinstance(token, str):
                texts = _readable(vocabulary)
                if token.replace(" ", SPACE) not in texts:
                    raise TokextError(f"{token[:40]!r} is no token. nearest() gives those that are like it.")
                token = texts.index(token.replace(" ", SPACE))
            if not 0 <= token < len(vocabulary):
                raise TokextError(f"there is no id {token}. The ids are 0 to {len(vocabulary) - 1}.")
            piece, model = vocabulary.entries[token], open_editor(vocabulary, "grow")
            merged = isinstance(model, BpeEditor) and len(piece.text) > 1 and piece.text in model.scores
            parts = [vocabulary.ids.get(part) for part in model.parts(piece.text)] if merged else []
            return TokenDetails(
                token,
                vocabulary.readable(token),
                piece.type.name.lower(),
                self._state.uses[token],
                max((each.number for each in self._state.history if token in each.added), default=None),
                tuple(vocabulary.readable(part) for part in parts if part is not None),
            )

    def nearest(self, text: str, *, count: int = 5) -> list[tuple[str, int]]:
        """The tokens most like a text, with their edit distances. Among equals, the most used is first.

        Args:
            text: The text to compare with.
            count: How many tokens to return.
        """
        with self._lock:
            texts, uses = _readable(self._meter.vocabulary), np.array(self._state.uses)
        distances = edit_distances(text.replace(" ", SPACE), texts)
        return [
            (texts[index], int(distances[index])) for index in np.lexsort((-uses, distances))[: max(count, 0)]
        ]

    @checked
    def write(
        self,
        output: str | os.PathLike[str],
        *,
        auto_class: Literal["exact", "fast"] | None = None,
        overwrite: bool = False,
    ) -> Folder:
        """Write the present vocabulary as a tokenizer folder.

        Args:
            output: The folder to write.
            auto_class: Which of our classes AutoTokenizer returns. By default, the fastest exact choice.
            overwrite: Whether a tokenizer that is in `output` may be replaced.
        """
        with TokenizerOutput(output, "grow", overwrite=overwrite, inputs=[self._path]) as target:
            return self._write(target, auto_class)

    def _write(
        self, target: TokenizerOutput, auto_class: str | None, state_file: bytes | None = None
    ) -> Folder:
        with self._lock:
            policy, state = self._policy, self._state
            settings: dict[str, Any] = {
                "max_size": policy.max_size,
                "update_at": self._update_at,
                "min_count": policy.min_count,
                "evict": policy.evict,
                "segmenter": policy.segmenter and policy.segmenter.method,
                "updates": len(state.history),
                "reused_ids": sorted({index for update in state.history for index in update.evicted}),
                "state": self._checksum,
            }
            return target.write(
                self._meter.vocabulary,
                base=self._base.with_pieces(()),
                settings=settings | policy.rules.settings,
                corpus={"characters": state.total.characters},
                auto_class=auto_class,
                state=state_file,
            )

    def save(self) -> None:
        """Replaces the state file in one step, unless someone else has done so since it was read."""
        if self._path is None:
            raise TokextError("This vocabulary has no state file. Make it with state=FILE.")
        with self._lock, state_output(self._path) as output:
            if read_state(self._path)[1] not in (None, self._checksum):
                raise TokextError(f"{self._path}: another run has saved this state since. Load it again.")
            content, checksum = state_bytes(self._state)
            output.write(content)
            self._checksum = checksum


def write_with_state(
    vocabulary: DynamicVocabulary, target: TokenizerOutput, auto_class: str | None
) -> Folder:
    """Publishes the folder and the state in one transaction, so that both change or neither does."""
    return vocabulary._write(target, auto_class, state_bytes(vocabulary._state)[0])


def _readable(vocabulary: Vocabulary) -> list[str]:
    return list(map(vocabulary.readable, range(len(vocabulary))))
