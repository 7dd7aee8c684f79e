"""The rows of each step: the corpus, passages that repeat themselves, and what the base itself writes."""

import math
from collections.abc import Iterator
from functools import cached_property
from itertools import chain, count, cycle, islice
from typing import NamedTuple

import numpy as np
import torch

from ..comparing.network import Rows, shared_length
from ..comparing.speaker import Prompt, Speaker
from ..comparing.texts import Part, requests_about
from .job import Job
from .reading import Reading


class Row(NamedTuple):
    ids: list[int]
    #: The length of the request, where the row goes on to answer one about the corpus.
    asked: int = 0


Batch = list[Row]
#: For each kind of text that the base writes: the request, if any, and the text.
Pool = dict[str, list[list[str]]]


class TrainingData:
    """Draws batches from one `part` of the text, in the result's tokens, of about `size` tokens each."""

    def __init__(self, part: Part, job: Job, device: torch.device) -> None:
        tokens, new, settings = job.tokens[1], job.new, job.settings
        self._job, self._part, self._tokens, self._settings = job, part, tokens, settings
        self.size = size = settings.cpu_tokens if device.type == "cpu" else settings.accelerator_tokens
        self._ids = np.fromiter(chain(*tokens.encode([f"{text}\n" for text in part.passages])), int)
        #: How often each id occurs in the corpus.
        self.counts = np.bincount(self._ids, minlength=len(tokens.meanings))
        is_new = np.isin(self._ids, list(new.spellings))
        turns = [*settings.piece_turns * bool(new.pieces), *settings.term_turns * bool(new.terms)]
        turns += ["corpus", "repeats"] * int(not new.pieces and is_new.any())
        self.turns = [turn for turn in turns if turn != "answers" or (tokens.has_chats and part.topics)]
        weights = np.where(is_new, self.counts[self._ids] ** (settings.frequency_power - 1), 0)
        # Held-out text may lack the new tokens, and is then sampled evenly.
        self._ladder = np.cumsum(weights if weights.any() else weights + 1)
        #: The rows in a batch of the kinds of text that are taken in order.
        term_rows, answer_rows = settings.term_rows(size, len(new.terms)), size // settings.row_tokens
        self.rows = {"terms": term_rows, "answers": answer_rows}

    @cached_property
    def readings(self) -> list[Reading]:
        """The first steps. A tied piece has none, since its row would lose its likeness to its spelling."""
        tokens, settings, size = self._tokens, self._settings, self._settings.reading_rows
        pieces, terms = [] if self._job.tied else self._job.new.pieces, sorted(self._job.new.of_terms)
        window = self._window(np.random.default_rng(0), settings.lead_in_tokens) if pieces else []
        lead_ins = [tokens.ids(Prompt(settings.lead_in)), *map(tokens.unfinished, settings.lead_in_requests)]
        kinds = (
            (pieces, [tokens.opening + window], settings.piece_depths, settings.piece_spelling),
            (terms, lead_ins, settings.term_depths, settings.term_spelling),
        )
        return [
            Reading(ids[at : at + size], [*map(self._job.new.in_old_tokens, contexts)], depths, spelling)
            for ids, contexts, depths, spelling in kinds
            for at in range(0, len(ids), size)
        ]

    def sample(self, written: Pool, many: bool = False) -> Rows:
        """Returns rows for statistics, with text of each kind: about a dozen, or `many`."""
        ids = []
        for step in range(len(self.turns) * (4 if many else 1)):
            batch = self.batch(step, written)
            ids += [index for row in batch[:3] for index in row.ids[shared_start(batch) + 1 :]]
        return self._cut(ids, gap=0 if many else len(ids) // 12)

    def english_sample(self, written: Pool) -> Rows:
        texts = written["english"][: self._settings.english_texts]
        rows = (self._tokens.ids(Prompt(text, request or None)) for request, text in texts)
        return self._cut([index for row in rows for index in row[-self._settings.row_tokens :]])

    def _cut(self, ids: list[int], gap: int = 0) -> Rows:
        length = self._settings.row_tokens
        starts = range(0, max(len(ids) - length, 1), max(length, gap))
        return [self._tokens.opening + ids[at : at + length] for at in starts]

    def write(self, base: Speaker, steps: int, seed: list[int], earlier: Pool, lora: bool = False) -> Pool:
        """Has the base write the texts that so many steps need, and adds them to the `earlier` ones."""
        chance, settings, part = np.random.default_rng(seed), self._settings, self._part
        sampling = torch.Generator().manual_seed(int(chance.integers(2**31)))

        def shuffled(items: object) -> Iterator[str]:
            return cycle(chance.permutation(np.array(items, dtype=object)).tolist())

        def terms() -> Iterator[Prompt]:
            questions, order = part.questions, chance.permutation([*part.questions]).tolist()
            # All terms get one form of request in a row, so that a batch shares its start.
            for sweep in count(len(earlier.get("terms", ())) // len(order)):
                for term in order:
                    yield Prompt(request=questions[term][sweep % len(questions[term])])

        def answers() -> Iterator[Prompt]:
            for request in requests_about(shuffled(part.topics), shuffled(part.templates)):
                yield Prompt(request=request)

        def english() -> Iterator[Prompt]:
            for opening, request in zip(shuffled(part.english), shuffled(part.chats), strict=True):
                yield Prompt(opening[:20])
                yield Prompt(request=request)

        written = {}
        for kind, prompts, size, generator, uses in (
            ("terms", terms, settings.term_bytes, sampling, settings.term_uses),
            ("answers", answers, settings.answer_bytes, None, 1),
            ("english", english, settings.english_bytes, sampling, settings.english_uses),
        ):
            in_batch = self.rows.get(kind, self.size / settings.row_tokens)
            needed = steps * self.turns.count(kind) / len(self.turns) * in_batch / uses
            if lora and kind == "english":
                needed = max(needed, settings.english_texts - len(earlier.get(kind, ())))
            chosen = sorted(islice(prompts(), math.ceil(needed)), key=lambda each: each.request is None)
            pairs = zip(chosen, base.write(chosen, size, generator), strict=True)
            fresh = [[prompt.request or "", prompt.text + text.text] for prompt, text in pairs]
            written[kind] = earlier.get(kind, []) + fresh
        return written

    def batch(self, step: int, written: Pool) -> Batch:
        """Returns the rows of a step. They depend on nothing but the seed, the step and the texts."""
        chance = np.random.default_rng([self._settings.seed, step])
        kind, length = self.turns[step % len(self.turns)], self._settings.row_tokens
        texts = written.get(kind, [])
        if size := self.rows.get(kind):
            # Drawn by chance, some terms would get none of their few rows, and some answers would go unused.
            cycles, at = divmod(step, len(self.turns))
            first = (cycles * self.turns.count(kind) + self.turns[:at].count(kind)) * size
            return [self._row(kind, *texts[(first + at) % len(texts)]) for at in range(size)]
        if texts:
            # The rows of a batch are all chats, or none is, so that they share their start.
            is_chat = bool(texts[chance.integers(len(texts))][0])
            texts = [each for each in texts if bool(each[0]) == is_chat]
        lines = int(chance.integers(2, 5))
        rows: Batch = []
        while len(rows) < 2 or (len(rows) <= self.size / 8 and trained_tokens(rows) + length / 4 < self.size):
            if texts:
                rows.append(self._row(kind, *texts[chance.integers(len(texts))]))
            else:
                text = self._window(chance, length) if kind == "corpus" else self._repeating(chance, lines)
                rows.append(Row(self._tokens.opening + text))
        return rows

    def _window(self, chance: np.random.Generator, length: int) -> list[int]:
        """Returns text of the corpus around a new token, from the start of a character to the end of one."""
        centre = int(np.searchsorted(self._ladder, chance.random() * self._ladder[-1]))
        start = max(centre - length // 2, 0)
        ids = self._ids[start : start + length + 3].tolist()
        starts = [
            at for at, index in enumerate(ids) if not b"\x80" <= self._tokens.meanings[index][:1] < b"\xc0"
        ]
        return ids[starts[0] : next((at for at in starts if at >= length), len(ids))] if starts else ids

    def _repeating(self, chance: np.random.Generator, lines: int) -> list[int]:
        """Returns short lines, some of random tokens, and then the same lines in another order."""
        ending, size = self._tokens.encode(["\n"])[0][-1:], self._settings.row_tokens // 4 - 2
        runs = np.where(chance.random(lines) < self._settings.random_lines, 1, size)
        texts = [[i for _ in range(size // run) for i in self._window(chance, run)] + ending for run in runs]
        return [index for at in [*range(lines), *chance.permutation(lines)] for index in texts[at]]

    def _row(self, kind: str, request: str, text: str) -> Row:
        ids, asked = (self._tokens.ids(Prompt(each, request or None)) for each in (text, ""))
        ids = ids[: len(asked)] + self._tokens.as_written(ids[len(asked) :])
        return Row(ids, min(len(asked), len(ids)) if kind == "answers" else 0)


def shared_start(rows: Batch) -> int:
    """Returns the length of the prefix that all rows share, which needs no loss. Identical rows get half."""
    same, shortest = shared_length([row.ids for row in rows]), min(len(row.ids) for row in rows)
    return max((same if same < shortest else shortest // 2) - 1, 0)


def trained_tokens(rows: Batch) -> int:
    return sum(len(row.ids) for row in rows) - len(rows) * shared_start(rows)
