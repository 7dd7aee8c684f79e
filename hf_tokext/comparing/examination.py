"""The tests that a base and its adapted model both take, and the limits that the latter must keep.

Both models write by greedy search, and only their text is compared, cut to the same number of bytes.
"""

import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, islice
from typing import Any, NamedTuple

from .judging import Keywords, Language, loops, names, quoted_share
from .results import Answer, Measure, ModelComparison
from .speaker import Prompt, Speaker, Tokens, Written
from .texts import Part, requests_about, segments

#: The prompts in a test, and the most terms that are asked about.
_PROMPTS, _MOST_TERMS = 32, 96
#: The sizes in bytes of an answer, a definition, a line to quote, and the text for bits per byte.
_ANSWER_BYTES, _DEFINITION_BYTES, _LINE_BYTES, _SCORED_BYTES = 120, 160, 72, 3000
#: The bytes beyond a term's own in which an answer must name it.
_NAMING_BYTES = 48
#: The share of the base's quoting, and of the tokenizer's gain, that the result must reach.
_SHARE = 0.9
#: The result may lose one in this many answers, and one in this many terms.
_ANSWER_MARGIN, _TERM_MARGIN = 8, 24
_ENGLISH_LIMIT = 1.01


class Test(NamedTuple):
    """`take` runs a model, and `mark` compares what the base and the result gave."""

    take: Callable[[Speaker], Any]
    mark: Callable[[Any, Any], Iterable[Measure | Answer]]
    #: Replaces `take` for the base, where the base must answer more prompts than the result.
    take_as_base: Callable[[Speaker], Any] | None = None


class Examination:
    """The tests on one held-out `part` of the text.

    Args:
        part: The text.
        tokens: The base's tokens and the result's.
        is_foreign: Whether the corpus is in another language than English.
        has_pieces: Whether there are learned pieces, with which the result is meant to write faster.
    """

    def __init__(self, part: Part, tokens: tuple[Tokens, Tokens], is_foreign: bool, has_pieces: bool) -> None:
        self._part, self._tokens, self._is_foreign, self._has_pieces = part, tokens, is_foreign, has_pieces
        #: How many old tokens the text to quote takes, divided by how many new ones.
        self.tokenizer_gain = 1.0
        has_chats = tokens[0].has_chats
        # Those that fail most often come first, so that `first_failure` can stop early.
        self._tests = [
            *([self._terms(), self._leading_terms()] if part.questions else []),
            *([self._quoting()] if part.passages else []),
            self._bits("english", "Bits per byte on English", part.english, _ENGLISH_LIMIT),
            *([self._requests()] if has_chats and part.topics else []),
            *([self._chats()] if has_chats else []),
            *(
                [self._bits("corpus", "Bits per byte on the corpus", part.passages, None)]
                if part.passages
                else []
            ),
        ]
        self._heard: dict[Test, Any] = {}

    def hear(self, base: Speaker, tests: Iterable[Test] | None = None) -> None:
        """Runs the base on each test that it has not taken yet, and keeps its answers."""
        for test in tests or self._tests:
            if test not in self._heard:
                self._heard[test] = (test.take_as_base or test.take)(base)

    def first_failure(self, base: Speaker, result: Speaker) -> Measure | None:
        """Runs the tests until one fails."""
        for test in self._tests:
            self.hear(base, [test])
            for mark in test.mark(self._heard[test], test.take(result)):
                if isinstance(mark, Measure) and not mark.passed:
                    return mark
        return None

    def compare(self, result: Speaker) -> ModelComparison:
        """Compares a model with the answers that `hear` kept, so the base need not be in memory."""
        marks = [mark for test in self._tests for mark in test.mark(self._heard[test], test.take(result))]
        return ModelComparison(
            tuple(mark for mark in marks if isinstance(mark, Measure)),
            tuple(mark for mark in marks if isinstance(mark, Answer)),
        )

    def _bits(self, name: str, title: str, passages: Sequence[str], limit: float | None) -> Test:
        return Test(
            lambda speaker: speaker.bits_per_byte(scored_text(passages)),
            lambda base, result: [
                Measure(name, title, base, result, limit and limit * base, lower_is_better=True)
            ],
        )

    def _quoting(self) -> Test:
        """The prompt is three lines of the corpus, and then the first half of one of them again."""
        chance, quotes = random.Random(0), []
        lines = [*islice(_lines(self._part.passages), 3 * _PROMPTS)]
        for at in range(0, 3 * _PROMPTS, 3):
            three = lines[at : at + 3] if len(lines) == 3 * _PROMPTS else chance.choices(lines, k=3)
            quotes.append(self._quote("".join("".join(line) + "\n" for line in three), chance.choice(three)))
        prompts, wanted = [Prompt(prompt) for prompt, _ in quotes], [rest.encode() for _, rest in quotes]
        old, new = (sum(map(len, each.encode([rest for _, rest in quotes]))) for each in self._tokens)
        self.tokenizer_gain = old / max(new, 1)

        def mark(*both: list[Written]) -> Iterator[Measure | Answer]:
            shares = [[*map(quoted_share, (each.bytes for each in written), wanted)] for written in both]
            base, result = (sum(each) / len(each) for each in shares)
            yield Measure("quoting", "Share of a line that it quotes", base, result, _SHARE * base)
            base, result = (_bytes_per_step(written, wanted) for written in both)
            yield Measure(
                "speed",
                "Bytes a step",
                base,
                result,
                _SHARE * base * self.tokenizer_gain if self._has_pieces else None,
            )
            for prompt, first, second, was, now in zip(prompts, *both, *shares, strict=True):
                yield Answer("quoting", prompt.text, first.text, second.text, now < was)

        return Test(lambda speaker: speaker.answer(prompts, max(map(len, wanted))), mark)

    def _quote(self, context: str, line: list[str]) -> tuple[str, str]:
        """Cuts the line near its middle, where neither tokenizer has a token across the cut."""
        cuts = sorted(range(1, len(line)), key=lambda at: abs(at - len(line) / 2))

        def is_between_tokens(at: int) -> bool:
            rows = (
                each.encode([context + "".join(line[:at]), context + "".join(line)]) for each in self._tokens
            )
            return all(whole[: len(start)] == start for start, whole in rows)

        at = next(filter(is_between_tokens, cuts), len(line) // 2)
        return context + "".join(line[:at]), "".join(line[at:])

    def _requests(self) -> Test:
        """Each request names one topic of the corpus, in the corpus's language."""
        part = self._part
        topics = part.topics[:_PROMPTS]
        requests = [*requests_about(topics, part.templates)]
        language = Language(part.passages, part.english)

        def mark(*both: list[str]) -> Iterator[Measure | Answer]:
            on_topic = [
                [topic.casefold() in text.casefold() for topic, text in zip(topics, each, strict=True)]
                for each in both
            ]
            yield _count("topic", "answers on their topic", on_topic)
            if self._is_foreign:
                yield _count(
                    "language",
                    "answers in the corpus's language",
                    ([*map(language.matches, each)] for each in both),
                )
            yield _count(
                "loops", "answers without a loop", ([not loops(text) for text in each] for each in both)
            )
            yield from _answers("requests", requests, *both, *on_topic)

        return Test(lambda speaker: _replies(speaker, requests, _ANSWER_BYTES), mark)

    def _chats(self) -> Test:
        """The result must give the base's answers to English requests, in the same words or in others."""
        requests = self._part.chats

        def mark(base: list[str], result: list[str]) -> list[Measure | Answer]:
            keywords = Keywords([*self._part.english, *base])
            agree = [[*map(keywords.agree, each, base, requests)] for each in (base, result)]
            return [
                _count("chats", "English answers like the base's", agree),
                *_answers("chats", requests, base, result, *agree),
            ]

        return Test(lambda speaker: _replies(speaker, requests, _ANSWER_BYTES), mark)

    def _sampled_terms(self) -> list[str]:
        terms = sorted(self._part.questions)
        return random.Random(0).sample(terms, min(len(terms), _MOST_TERMS))

    def _leading_terms(self) -> Test:
        """A term that starts a request has no space before it, and so is another token than in a sentence."""
        terms = self._sampled_terms()
        requests = [self._part.questions[term][2] for term in terms]

        def mark(*both: list[str]) -> list[Measure | Answer]:
            base, result = ([*map(names, each, terms)] for each in both)
            result = [all(pair) for pair in zip(base, result, strict=True)]
            return [
                _count("leading", "terms named that start a request", [base, result]),
                *_answers("leading", requests, *both, base, result),
            ]

        size = _NAMING_BYTES + max(len(term.encode()) for term in terms)
        return Test(lambda speaker: _replies(speaker, requests, size), mark)

    def _terms(self) -> Test:
        """The base knows a term if it says the same about it when it is asked in two ways."""
        terms = self._sampled_terms()
        asked, reworded = ([self._part.questions[term][at] for term in terms] for at in (0, 1))

        def mark(both: list[str], result: list[str]) -> list[Measure | Answer]:
            base, second = both[: len(terms)], both[len(terms) :]
            keywords = Keywords([*self._part.english, *both])
            known = [*map(keywords.agree, base, second, asked)]
            references = [f"{one}\n{other}" for one, other in zip(base, second, strict=True)]
            explained = [
                all(pair) for pair in zip(known, map(keywords.agree, result, references, asked), strict=True)
            ]
            named = [[*map(names, each, terms)] for each in (base, result)]
            # Only what the base does is counted, so that a gain on one term hides no loss on another.
            named[1] = [all(pair) for pair in zip(*named, strict=True)]
            return [
                _count("named", "terms named", named, margin=_TERM_MARGIN),
                _count("explained", "terms explained", [known, explained], margin=_TERM_MARGIN),
                *_answers(
                    "terms",
                    asked,
                    base,
                    result,
                    [*zip(named[0], known, strict=True)],
                    [*zip(named[1], explained, strict=True)],
                ),
            ]

        return Test(
            lambda speaker: _replies(speaker, asked, _DEFINITION_BYTES),
            mark,
            lambda speaker: _replies(speaker, asked + reworded, _DEFINITION_BYTES),
        )


def scored_text(passages: Sequence[str]) -> list[str]:
    """Returns the starts of the first passages, as many as are scored."""
    starts = [text[:300] for text in passages]
    sizes = accumulate((len(text.encode()) for text in starts), initial=0)
    return [text for text, before in zip(starts, sizes, strict=False) if before < _SCORED_BYTES]


def _lines(passages: Sequence[str]) -> Iterator[list[str]]:
    """Yields lines of one size, as their segments: the first of each passage, then the second, and so on."""
    cut: list[list[list[str]]] = []
    for passage in passages:
        cut.append([[]])
        for segment in segments(" ".join(passage.split())):
            if len("".join(cut[-1][-1]).encode()) >= _LINE_BYTES:
                cut[-1].append([])
            if cut[-1][-1] or not segment.isspace():
                cut[-1][-1].append(segment)
    # A passage's last line is short, and is used only where there are no others.
    whole = [lines[:-1] for lines in cut] if any(len(lines) > 1 for lines in cut) else cut
    return (lines[at] for at in range(max(map(len, whole))) for lines in whole if at < len(lines))


def _replies(speaker: Speaker, requests: Sequence[str], size: int) -> list[str]:
    written = speaker.answer([Prompt(request=request) for request in requests], size)
    return [each.bytes[:size].decode(errors="ignore") for each in written]


def _bytes_per_step(written: list[Written], wanted: list[bytes]) -> float:
    """Counts the steps that start within the length of the wanted text."""
    sizes = [
        len(step)
        for each, text in zip(written, wanted, strict=True)
        for step, before in zip(each.steps, accumulate(map(len, each.steps), initial=0), strict=False)
        if before < len(text)
    ]
    return sum(sizes) / max(len(sizes), 1)


def _count(name: str, title: str, marks: Iterable[list[bool]], margin: int = _ANSWER_MARGIN) -> Measure:
    """Counts the good answers. `marks` says which are good, first for the base and then for the result."""
    base, result = marks
    limit = max(sum(base) - round(len(base) / margin), 0)
    return Measure(name, f"Of {len(base)}, {title}", sum(base), sum(result), limit)


def _answers(test: str, *columns: Sequence[Any]) -> Iterator[Answer]:
    """The columns are the prompts, the base's texts, the result's, the base's marks and the result's."""
    return (
        Answer(test, prompt, base, result, now < was)
        for prompt, base, result, was, now in zip(*columns, strict=True)
    )
