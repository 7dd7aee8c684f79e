"""The rows of each step: the corpus, passages that repeat themselves, and what the base itself writes."""

import math
from collections.abc import Iterator
from itertools import chain, cycle, islice

import numpy as np
import torch

from ..comparing.network import shared_length
from ..comparing.speaker import Prompt, Speaker
from ..comparing.texts import Part
from ..errors import Option, TokextError
from .job import Job

Batch = list[list[int]]
#: For each kind of text that the base writes: the request, if any, the text, and the topic, if any.
Pool = dict[str, list[list[str]]]


class TrainingData:
    """Draws batches from one `part` of the text, in the result's tokens, of about `size` tokens each."""

    def __init__(self, part: Part, job: Job, device: torch.device) -> None:
        tokens, new, settings, tied = job.tokens[1], job.new, job.settings, job.tied
        self._part, self._tokens, self._new, self._settings = part, tokens, new, settings
        self.size = size = settings.cpu_tokens if device.type == "cpu" else settings.accelerator_tokens
        self._ids = np.fromiter(
            chain.from_iterable(tokens.encode([f"{text}\n" for text in part.passages])), int
        )
        #: How often each id occurs in the corpus.
        self.counts = np.bincount(self._ids, minlength=len(tokens.meanings))
        is_new = np.isin(self._ids, list(new.spellings))
        turns = [*settings.piece_turns * bool(new.pieces), *settings.term_turns * bool(new.terms)]
        turns += ["corpus", "repeats"] * int(not new.pieces and is_new.any())
        self.turns = [turn for turn in turns if turn != "answers" or (tokens.has_chats and part.topics)]
        weights = np.where(is_new, self.counts[self._ids] ** (settings.frequency_power - 1), 0)
        # Held-out text may lack the new tokens, and is then sampled evenly.
        self._ladder = np.cumsum(weights if weights.any() else weights + 1)
        visits = settings.piece_visits * len(new.pieces) * tied, settings.term_visits * len(new.terms)
        self._piece_share = visits[0] / max(sum(visits), 1)
        self._snippet_rows = (
            min(3 * size // settings.snippet_tokens, 2 * len(new.terms) + len(new.pieces) * tied) or 1
        )
        self.snippet_steps = math.ceil(sum(visits) / self._snippet_rows)
        self._by_spelling = {parts: index for index, parts in new.spellings.items() if index in new.of_terms}

    def require_new_tokens(self) -> None:
        if self._new.pieces and not self.counts[self._new.pieces].any():
            raise TokextError(
                Option("corpus"), " uses none of the new tokens. Pass the text that they came from."
            )

    def examples(self) -> Batch:
        """Returns sequences with every new token, each after a token that precedes it in the corpus."""
        ids, firsts = np.unique(self._ids, return_index=True)
        before = dict(zip(ids.tolist(), self._ids[firsts - 1].tolist(), strict=True)) if len(ids) else {}
        default = self._tokens.encode([","])[0][-1]
        pairs = [each for index in self._new.spellings for each in (before.get(index, default), index)]
        length = self._settings.row_tokens // 2
        return [self._tokens.opening + pairs[at : at + length] for at in range(0, len(pairs), length)]

    def sample(self, written: Pool) -> Batch:
        """Returns a dozen rows with text of each kind, for statistics."""
        batches = (self.batch(step, written) for step in range(len(self.turns)))
        ids = [index for batch in batches for row in batch[:3] for index in row[shared_start(batch) + 1 :]]
        length = self._settings.row_tokens
        starts = range(0, max(len(ids) - length, 1), max(length, len(ids) // 12))
        return [self._tokens.opening + ids[start : start + length] for start in starts]

    def write(self, base: Speaker, steps: int, seed: list[int], earlier: Pool) -> Pool:
        """Has the base write the texts that so many steps need, and adds them to the `earlier` ones."""
        chance, settings, part = np.random.default_rng(seed), self._settings, self._part
        sampling = torch.Generator().manual_seed(int(chance.integers(2**31)))

        def shuffled(items: object) -> Iterator[str]:
            return cycle(chance.permutation(np.array(items, dtype=object)).tolist())

        def terms() -> Iterator[tuple[Prompt, str]]:
            questions = {term: shuffled(each) for term, each in part.questions.items()}
            for term in shuffled([*questions]):
                yield Prompt(term) if chance.random() < 0.1 else Prompt(request=next(questions[term])), term

        def answers() -> Iterator[tuple[Prompt, str]]:
            for form, topic in zip(shuffled(part.templates), shuffled(part.topics), strict=True):
                yield Prompt(request=form.replace("{}", topic)), topic

        def english() -> Iterator[tuple[Prompt, str]]:
            for opening, request in zip(shuffled(part.english), shuffled(part.chats), strict=True):
                yield Prompt(opening[:20]), ""
                yield Prompt(request=request), ""

        written = {}
        for kind, prompts in {"terms": terms, "answers": answers, "english": english}.items():
            rows = steps * self.turns.count(kind) / len(self.turns) * self.size / (settings.row_tokens / 2)
            chosen = list(islice(prompts(), math.ceil(rows / settings.uses / (1 if kind == "terms" else 3))))
            chosen.sort(key=lambda each: each[0].request is None)
            size = settings.answer_bytes * (1 + (kind == "english"))
            texts = base.write(
                [prompt for prompt, _ in chosen], size, None if kind == "answers" else sampling
            )
            written[kind] = earlier.get(kind, []) + [
                [prompt.request or "", prompt.text + text.text, topic]
                for (prompt, topic), text in zip(chosen, texts, strict=True)
            ]
        return written

    def batch(self, step: int, written: Pool) -> Batch:
        """Returns the rows of a step. They depend on nothing but the seed, the step and the texts."""
        chance = np.random.default_rng([self._settings.seed, step])
        kind, length = self.turns[step % len(self.turns)], self._settings.row_tokens
        texts = written.get(kind, [])
        if texts:
            # The rows of a batch are all chats, or none is, so that they share their start.
            is_chat = bool(texts[chance.integers(len(texts))][0])
            texts = [each for each in texts if bool(each[0]) == is_chat]

        lines = int(chance.integers(2, 5))

        def draw() -> list[int]:
            if texts:
                return self._row(chance, *texts[chance.integers(len(texts))])
            text = (
                self._window(chance, length) if kind == "corpus" else self._repeating(chance, length, lines)
            )
            return self._tokens.opening + text

        rows = [draw(), draw()]
        while sum(map(len, rows)) - len(rows) * shared_start(rows) + length / 4 < self.size:
            rows.append(draw())
            if len(rows) > self.size / 8:
                break
        return rows

    def snippets(self, step: int, written: Pool) -> Batch:
        """Returns the rows of one of the first `snippet_steps`: a few tokens around a new one."""
        chance, length = np.random.default_rng([self._settings.seed, step]), self._settings.snippet_tokens
        rows = []
        for number in range(step * self._snippet_rows, (step + 1) * self._snippet_rows):
            if chance.random() < self._piece_share:
                rows.append(self._window(chance, length))
                continue
            row = self._row(chance, *written["terms"][number % len(written["terms"])])
            at = chance.choice([at for at, index in enumerate(row) if index in self._new.of_terms] or [1])
            rows.append(row[max(at - length // 3, len(self._tokens.opening)) :][:length])
        return [self._tokens.opening + row for row in rows]

    def _window(self, chance: np.random.Generator, length: int) -> list[int]:
        """Returns text of the corpus around a new token, from the start of a character to the end of one."""
        centre = int(np.searchsorted(self._ladder, chance.random() * self._ladder[-1]))
        start = max(centre - length // 2, 0)
        ids = self._ids[start : start + length + 3].tolist()
        starts = [
            at for at, index in enumerate(ids) if not b"\x80" <= self._tokens.meanings[index][:1] < b"\xc0"
        ]
        return ids[starts[0] : next((at for at in starts if at >= length), len(ids))] if starts else ids

    def _repeating(self, chance: np.random.Generator, length: int, count: int) -> list[int]:
        """Returns short lines and then the same in another order, which only copying can predict."""
        ending = self._tokens.encode(["\n"])[0][-1:]
        lines = [self._window(chance, length // 4 - 2) + ending for _ in range(count)]
        return [index for at in [*range(count), *chance.permutation(count)] for index in lines[at]]

    def _row(self, chance: np.random.Generator, request: str, text: str, topic: str) -> list[int]:
        if topic in self._part.questions:
            # A term with no space before it is another token.
            if chance.random() < 0.2:
                request, text = (each.replace(f" {topic}", f' "{topic}"', 1) for each in (request, text))
        elif topic:
            # The teacher reads the row again, so any other topic can replace the one that it wrote about.
            other = self._part.topics[int(chance.integers(len(self._part.topics)))]
            request, text = request.replace(topic, other), text.replace(topic, other)
        row: list[int] = []
        for index in self._tokens.ids(Prompt(text, request or None)):
            is_later = index in self._new.of_terms and not self._new.of_terms.isdisjoint(row)
            if is_later and chance.random() < self._settings.spelled_share:
                row += self._respelled(chance, self._new.spellings[index]) or [index]
            else:
                row.append(index)
        return row

    def _respelled(self, chance: np.random.Generator, parts: tuple[int, ...]) -> list[int]:
        """Spells a term in old tokens, or with the steps by which merges reach it."""
        ids: list[int] = []
        while parts and parts[0] in self._new.matching.new_ids:
            steps = [(end, self._by_spelling.get(parts[:end])) for end in range(2, len(parts) + bool(ids))]
            ways = [
                (1, self._new.matching.new_ids[parts[0]]),
                *((end, index) for end, index in steps if index is not None),
            ]
            end, index = ways[chance.integers(len(ways))]
            ids, parts = [*ids, index], parts[end:]
        return [] if parts else ids


def shared_start(rows: Batch) -> int:
    """Returns the length of the prefix that all rows share, which needs no loss. Identical rows get half."""
    same, shortest = shared_length(rows), min(map(len, rows))
    return max((same if same < shortest else shortest // 2) - 1, 0)
