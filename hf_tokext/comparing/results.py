"""The figures of a comparison, and how the summary shows them."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..summaries import table_lines


@dataclass(frozen=True)
class Measure:
    """One figure of the base and of the result. The result passes if it does not go beyond `limit`."""

    name: str
    #: What the summary calls it.
    title: str
    base: float
    result: float
    #: None for a figure that is only reported.
    limit: float | None
    lower_is_better: bool = False

    @property
    def passed(self) -> bool:
        if self.limit is None:
            return True
        return self.result <= self.limit if self.lower_is_better else self.result >= self.limit

    @property
    def loss(self) -> float:
        """How much worse the result is, as a share of the base's figure."""
        change = (self.result - self.base) / (self.base or 1)
        return change if self.lower_is_better else -change

    def __str__(self) -> str:
        return f"{self.title}: {_figure(self.result)}, where {self._limit} is needed"

    @property
    def _limit(self) -> str:
        return f"{'at most' if self.lower_is_better else 'at least'} {_figure(self.limit or 0)}"

    def cells(self) -> list[str]:
        """Returns its row of the summary's table."""
        verdict = [] if self.limit is None else [self._limit, "pass" if self.passed else "FAIL"]
        return [self.title, _figure(self.base), _figure(self.result), *verdict]


def _figure(value: float) -> str:
    return str(value) if isinstance(value, int) else f"{value:.3f}"


@dataclass(frozen=True)
class Answer:
    """What both models wrote after one prompt of the `test` quoting, requests, terms, leading or chats."""

    test: str
    prompt: str
    base: str
    result: str
    #: Whether the result fell short of the base here.
    worse: bool


@dataclass(frozen=True)
class ModelComparison:
    """How a model answers beside its base. `comparison["quoting"]` gives the measure of that name."""

    measures: tuple[Measure, ...]
    answers: tuple[Answer, ...]

    def __getitem__(self, name: str) -> Measure:
        return {measure.name: measure for measure in self.measures}[name]

    def __contains__(self, name: str) -> bool:
        return any(measure.name == name for measure in self.measures)

    @property
    def passed(self) -> bool:
        return all(measure.passed for measure in self.measures)

    def lines(self) -> Iterator[str]:
        """Yields the verdict, the table, and one answer from each test: a worse one, if there is any."""
        verdict = "answers" if self.passed else "does not answer"
        yield f"The model {verdict} as its base does, on held-out text:"
        rows = [["", "Base", "Result", "Limit", ""], *(measure.cells() for measure in self.measures)]
        yield from (f"  {line}" for line in table_lines(rows))
        for test in dict.fromkeys(answer.test for answer in self.answers):
            answer = max((each for each in self.answers if each.test == test), key=lambda each: each.worse)
            yield f"{'A worse answer' if answer.worse else 'An answer'} to {answer.prompt[-60:]!r}:"
            yield f"  base    {answer.base!r}"
            yield f"  result  {answer.result!r}"
