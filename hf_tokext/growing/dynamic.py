"""`DynamicVocabulary`, a thread-safe vocabulary that records incoming text and learns pieces from it."""

import os
import threading
from collections.abc import Sequence
from typing import Any, Literal, overload

from ..alignment import truncated
from ..arguments import checked
from ..corpus import CorpusLike, as_corpus, read_words
from ..corpus.terms import Words
from ..errors import Option, TokextError
from ..formats.fingerprint import fingerprint
from ..learning.boundaries import Boundaries, widen
from ..learning.counting import blocks
from ..learning.editors import require_editable
from ..learning.evidence import Evidence
from ..learning.rules import ProtectedText, Rules
from ..progress import Progress, as_progress, silent
from ..reading.locate import Source
from ..reading.read import read_vocabulary
from ..segmentation.loading import SegmenterLike, load_segmenter
from ..text import refuse_surrogates
from ..writing.staging import Folder
from ..writing.write import TokenizerOutput
from .lookup import TokenDetails, nearest_tokens, token_details
from .state import Meter, State, Statistics, Update
from .state_file import is_one_update_ahead, read_state, state_bytes, state_output
from .updating import Policy, propose

UPDATE_AT = 0.005
MIN_COUNT = 10


class DynamicVocabulary:
    """A vocabulary that encodes and watches text, and learns pieces from it when `update` is called.

    Threads may share one: each call sees one vocabulary from start to end.

    Args:
        base: The first base, or the last folder that was written from `state`.
        state: The file that `save` writes. It need not exist yet.
        max_size: The most tokens that the vocabulary may have in all.
        update_at: An update is due when it would save this share of the recent text's tokens.
        min_count: How often a piece must occur to be added. Repeats within a document count for less.
        evict: Whether a full vocabulary may replace rarely used pieces that it added earlier.
        boundaries: As for `extend`. The state keeps the choice of its first run, which by default is "base".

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
            raise TokextError(Option("update_at", update_at), ": pass a share from 0 to 1, such as 0.01.")
        if not 2 <= min_count < 1e9:
            raise TokextError(Option("min_count", min_count), ": pass 2 or more, and under a billion.")
        self._path = None if state is None else state_output(state).path
        self._checksum: str | None
        stored, self._checksum = read_state(self._path) if self._path else (None, None)
        given, protected = read_vocabulary(base, family=family), ProtectedText.parse(protect)
        require_editable(given, "grow", wordpiece=False)
        if stored and boundaries not in (None, stored.boundaries):
            raise TokextError(
                f"{state}: was started with ",
                Option("boundaries", stored.boundaries),
                ". Leave that option out, or name a new state file and pass the last folder as its base.",
            )
        is_ahead = stored and is_one_update_ahead(base, given, stored, self._checksum, state)
        self._state = stored or State.start(given, boundaries or "base", protected.ascii)
        first = truncated(given, self._state.base_size)
        widening = widen(first, self._state.boundaries, keep_ascii=self._state.splits_ascii_as_base)
        self._base = widening.vocabulary
        if widening.changed and not stored:
            self._state.current = fingerprint(self._base)
        self._meter = Meter(self._state.grown(self._base))
        if is_ahead:
            # An earlier run wrote this folder but did not save the state. A model may already use the
            # folder's ids, so update the state to match it.
            self._accept(Meter(given), saving=0.0)
        if max_size < len(self):
            cause = f": the tokenizer has {len(self):,} tokens already. "
            raise TokextError(
                Option("max_size", max_size), cause, "Pass the total size, not the number to add."
            )
        excluded = read_words(exclude, option="exclude", column=list_column)
        self._notes = excluded.notes + (() if stored else widening.notes)
        rules = Rules(widening, protected, Evidence(evidence, excluded))
        word_segmenter = None if segmenter is None else load_segmenter(segmenter)
        self._policy = Policy(max_size, update_at, min_count, evict, rules, word_segmenter)
        #: The next update and its saving, kept until more text arrives, since learning it takes seconds.
        self._proposal: tuple[Meter, float] | None = None
        self._lock = threading.RLock()

    @property
    def notes(self) -> tuple[str, ...]:
        """Notes for the user on ignored repeats, the `exclude` list and, in a first run, `boundaries`."""
        return (*self._policy.rules.evidence.notes(), *self._notes)

    def __len__(self) -> int:
        return len(self._meter.vocabulary)

    @overload
    def encode(self, texts: str) -> list[int]: ...  # type: ignore[overload-overlap]
    @overload
    def encode(self, texts: Sequence[str]) -> list[list[int]]: ...
    def encode(self, texts: str | Sequence[str]) -> list[int] | list[list[int]]:
        """Encodes texts, and records them for the next update. No control token is added or matched."""
        if isinstance(texts, str):
            return self.encode([texts])[0]
        texts = list(texts)
        refuse_surrogates("".join(texts))
        with self._lock:
            rows = self._meter.encode(texts)
            self._state.record_text(self._meter, texts, rows)
            self._proposal = None
        return rows

    def watch(self, corpus: CorpusLike, *, progress: Progress | bool = silent) -> None:
        """Counts and remembers `corpus` for the next update. `progress` is True for a bar, or a callback."""
        evidence = self._policy.rules.evidence
        texts = as_corpus(corpus).read(as_progress(progress), "Watching", repeats=not evidence.independent)
        # To catch a misread `exclude` list, the first corpus must contain one of its strings. Later ones need
        # not.
        for batch in blocks(texts if self._state.total.characters else evidence.watch(texts)):
            self.encode(batch)

    def saving(self, *, progress: Progress | bool = silent) -> float:
        """Returns the share of the recent text's tokens that an update would save. It takes seconds."""
        with self._lock:
            return self._proposed(progress)[1]

    def due(self, *, progress: Progress | bool = silent) -> bool:
        """Says whether an update would add a piece, and save `update_at` or more. It takes seconds."""
        with self._lock:
            meter, saving = self._proposed(progress)
            return meter is not self._meter and saving >= self._policy.update_at

    def update(self, *, progress: Progress | bool = silent) -> Update | None:
        """Adds pieces, even if no update is due. Returns None without room, new text or a frequent pair."""
        with self._lock:
            meter, saving = self._proposed(progress)
            return None if meter is self._meter else self._accept(meter, saving)

    def _proposed(self, progress: Progress | bool) -> tuple[Meter, float]:
        if self._proposal is None:
            self._proposal = propose(self._meter, self._state, self._policy, as_progress(progress))
        return self._proposal

    def _accept(self, meter: Meter, saving: float) -> Update:
        update = self._state.record_update(self._meter.vocabulary, meter, saving)
        self._meter, self._proposal = meter, None
        return update

    @property
    def history(self) -> tuple[Update, ...]:
        return tuple(self._state.history)

    def statistics(self) -> Statistics:
        """Returns the size, use and drift of the vocabulary as it is now."""
        with self._lock:
            return self._state.statistics(self._policy.max_size)

    def token(self, token: int | str) -> TokenDetails:
        """Describes a `token`, given its id or its text as `hf-tokext vocab` prints it."""
        with self._lock:
            return token_details(self._meter.vocabulary, self._state, token)

    def nearest(self, text: str, *, count: int = 5) -> list[tuple[str, int]]:
        """Returns the `count` tokens nearest to `text`, with edit distances. Ties go to the most used."""
        with self._lock:
            vocabulary, uses = self._meter.vocabulary, self._state.uses.copy()
        return nearest_tokens(vocabulary, uses, text, count)

    @checked
    def write(
        self,
        output: str | os.PathLike[str],
        *,
        auto_class: Literal["exact", "fast"] | None = None,
        overwrite: bool = False,
    ) -> Folder:
        """Writes the present vocabulary to the folder `output`. The other options are those of `grow`."""
        with TokenizerOutput(output, "grow", overwrite=overwrite, inputs=[self._path]) as target:
            return self._write(target, auto_class)

    def _write(
        self, target: TokenizerOutput, auto_class: str | None, state_file: bytes | None = None
    ) -> Folder:
        with self._lock:
            policy, state = self._policy, self._state
            settings: dict[str, Any] = {
                "max_size": policy.max_size,
                "update_at": policy.update_at,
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
        """Saves the state file atomically. Raises if another run has saved it since it was read."""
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
