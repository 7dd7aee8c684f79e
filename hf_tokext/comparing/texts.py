"""The text of a fit, in three parts that share nothing: to train on, to choose by, and to report on."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import count, cycle, islice
from typing import Any, NamedTuple

from icu4py.breakers import SentenceBreaker, WordBreaker
from xxhash import xxh64_intdigest

from ..corpus import Corpus
from ..corpus.sampling import Sampler
from ..errors import Option, TokextError
from ..files.reading import CONFIGS, read_json
from ..progress import Progress

#: Documents are cut into passages of so many characters.
_PASSAGE = 1200
_MIN_PASSAGES, _MAX_HELD_OUT = 10, 400
#: The characters in the sample, and the most characters that are read from the start of the corpus.
_SAMPLED, _MOST_READ = 4_000_000, 500_000_000
#: Topics are taken from so many passages. A topic has at least two Han characters or six ASCII letters.
_TOPIC_PASSAGES, _TOPIC_BYTES = 4000, 6
#: So many sentences of the corpus, with these sizes in bytes, are trained on as requests.
_SENTENCES, _SENTENCE_BYTES = 2000, range(15, 55)
#: Requests are put in a language if the corpus has this share of the words of that language's requests.
_KNOWN_WORDS = 0.6


@dataclass(frozen=True)
class Part:
    """One part of the text. Its lists about the corpus are empty without a corpus."""

    passages: Sequence[str]
    #: Typical words of the passages, and requests in the corpus's language with `{}` for such a word.
    #: In the part to train on, half of the requests are short sentences of the passages, with no `{}`.
    topics: Sequence[str]
    templates: Sequence[str]
    #: Questions about each term, in its language. A held-out part has its own question, a rewording,
    #: and a request that starts with the term.
    questions: dict[str, list[str]]
    #: English passages and requests. The part to train on has openings of passages, for the base to continue.
    english: Sequence[str]
    chats: Sequence[str]


def requests_about(topics: Iterable[str], templates: Iterable[str]) -> Iterator[str]:
    """Yields a request for each topic, and takes the templates in turn."""
    return (form.replace("{}", topic) for topic, form in zip(topics, cycle(templates)))


class Texts(NamedTuple):
    training: Part
    choosing: Part
    reporting: Part
    #: Whether the corpus is in another language than English.
    is_foreign: bool


@cache
def _shipped() -> dict[str, Any]:
    return read_json(CONFIGS / "rehearsal.json")


def segments(text: str) -> list[str]:
    """Cuts text at word boundaries, in any script, and keeps the spaces and the punctuation."""
    return list(WordBreaker(text, ""))


def words(text: str) -> list[str]:
    return [word for word in segments(text) if word[0].isalnum()]


def sample_passages(corpus: Corpus, progress: Progress) -> tuple[list[str], bool]:
    """Returns an even sample of the corpus, and whether it was read to its end."""
    sampler, size = Sampler(_SAMPLED), 0
    for text in corpus.read(progress):
        sampler.add(text[start : start + _PASSAGE] for start in range(0, len(text), _PASSAGE))
        if (size := size + len(text)) > _MOST_READ:
            break
    # A repeated passage could be both learned from and held out.
    passages = {text for text in sampler.texts if text.strip()}
    if len(passages) < _MIN_PASSAGES:
        raise TokextError(
            Option("corpus"),
            f" has {len(passages)} different passages, too few to both learn from and test on. "
            f"Pass at least {_MIN_PASSAGES} documents, or {_MIN_PASSAGES * _PASSAGE:,} characters.",
        )
    # In the order of their hashes, the same passages are held out when a fit goes on with more text.
    return sorted(passages, key=lambda text: xxh64_intdigest(text.encode())), size <= _MOST_READ


def split_texts(passages: Sequence[str], terms: Sequence[str], held: int | None = None) -> Texts:
    """Divides the passages, which may be none, and the shipped requests among the three parts.

    Each held-out part gets `held` passages, by default a tenth.
    """
    held = held or min(len(passages) // 10, _MAX_HELD_OUT)
    found = [Counter(words(text)) for text in passages[:_TOPIC_PASSAGES]]
    spread = Counter(word for counts in found for word in counts)
    topics = [_topic(counts, spread) for counts in found]
    requests = _requests_for_corpus(spread)
    shipped = _shipped()
    english = shipped["english"] + [line[:300] for line in Corpus(CONFIGS / "samples" / "en.txt")]

    def part(number: int, place: slice, taken: Sequence[str]) -> Part:
        return Part(
            passages[place],
            [topic for topic in dict.fromkeys(topics[place]) if topic and topic not in taken],
            _share(requests["templates"], number),
            {term: _questions(term, number) for term in terms},
            english[number::2] if number < 2 else shipped["openings"],
            _share(shipped["chats"], number),
        )

    reporting = part(0, slice(held), [])
    choosing = part(1, slice(held, 2 * held), reporting.topics)
    training = part(2, slice(2 * held, None), [*reporting.topics, *choosing.topics])
    training = replace(training, templates=_with_sentences(training.templates, training.passages))
    return Texts(training, choosing, reporting, bool(passages) and requests is not shipped["requests"]["en"])


def _share(items: Sequence[str], number: int) -> list[str]:
    """Returns a quarter of the items for each held-out part (0 and 1), and half for training (2)."""
    return [item for at, item in enumerate(items) if min(at % 4, 2) == number]


def _with_sentences(templates: Sequence[str], passages: Sequence[str]) -> Sequence[str]:
    """Makes every other request a short sentence, so that a fit does not learn a few wordings by heart."""
    sentences = (each.strip() for text in passages for each in SentenceBreaker(text, ""))
    short = [*islice((each for each in sentences if len(each.encode()) in _SENTENCE_BYTES), _SENTENCES)]
    return [*short, *islice(cycle(templates), max(len(short), len(templates)))]


def _topic(counts: Counter[str], spread: Counter[str]) -> str | None:
    """Picks the word that a passage repeats most, among those that a few other passages have too."""
    fitting = [
        word for word in counts if len(word.encode()) >= _TOPIC_BYTES and not any(map(str.isdigit, word))
    ]
    return max(fitting, key=lambda word: (spread[word] > 2, counts[word] / spread[word] ** 0.5), default=None)


def _requests_for_corpus(spread: Counter[str]) -> dict[str, list[str]]:
    """Returns the requests whose words the corpus uses most. An unknown language gets the bare topic."""

    def uses(requests: dict[str, list[str]]) -> float:
        needed = [*{*words(" ".join(requests["templates"]))}]
        counts = sorted(spread[word] for word in needed)
        return counts[int(len(counts) * (1 - _KNOWN_WORDS))]

    best = max(_shipped()["requests"].values(), key=uses)
    return best if uses(best) else _shipped()["any_language"]


def _questions(term: str, number: int) -> list[str]:
    """Asks about a term in the first language whose requests use the term's scripts, or else in English."""
    languages = _shipped()["requests"].values()
    chosen = next(
        (each for each in languages if _scripts(term) - {"LATIN"} <= _scripts("".join(each["definitions"]))),
        None,
    )
    requests = chosen or _shipped()["requests"]["en"]
    definitions = requests["definitions"]
    forms = [definitions[number % 2], definitions[1 - number % 2], requests["leading"][number % 2]]
    if number == 2:
        forms = [*map(_reworded, [*definitions[2:], *_share(requests["templates"], 2)] * 3, count())]
    return [form.replace("{}", term) for form in forms]


def _reworded(form: str, number: int) -> str:
    """In every other form, the term has no space before it, and so is another token."""
    before, found, after = form.partition(" {}")
    forms = form, "{}" + after, form, "{}", form, before + ' "{}"' + after
    return forms[number % len(forms)] if found else form


@cache
def _scripts(text: str) -> frozenset[str]:
    return frozenset(unicodedata.name(letter, "").partition(" ")[0] for letter in text if letter.isalpha())
