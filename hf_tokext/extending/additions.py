"""The part of `extend` that needs a corpus: reads it, decides how many pieces to add, and collects notes."""

from collections.abc import Iterator

import regex

from ..corpus import Corpus
from ..corpus.sampling import Sampler
from ..errors import Message, Option, TokextError
from ..learning.boundaries import Boundaries, widen
from ..learning.comparison import Sample
from ..learning.counting import count
from ..learning.extender import Extender
from ..learning.rules import NO_PROTECTION
from ..learning.screen import SEPARATOR
from ..learning.symbols import Symbols
from ..runtime.segmenters.segmenter import Segmenter
from ..vocabulary import Vocabulary
from .review import REVIEWED_CHARACTERS
from .stored_counts import counts_folder, read_counts

#: If this share of a corpus is ASCII, a note says that protecting ASCII leaves little to learn.
_MOSTLY_ASCII = 0.8
#: A wider split pattern (`--boundaries`) is suggested if it saves at least this share of the tokens in a
#: trial.
_CLEAR_GAIN = 0.05
#: The trial of wider split patterns needs this many characters of text, and learns up to this many pieces.
_TRIAL_CHARACTERS, _TRIAL_PIECES = 20_000, 2_000
#: The trial cuts documents to this length, so that a sample of few documents still has a part to hold out.
_PASSAGE = 2_000
_MARK = regex.compile(r"[\p{M}\u200c\u200d]")


class Additions:
    """Counts a corpus, and then learns new pieces from it with `extender`.

    The corpus is read only once, so two samples are drawn while counting: `sample` for the comparison of
    token counts and, with `review`, `reviewed` for the review table. `notes` are for the summary.
    """

    def __init__(
        self, extender: Extender, corpus: Corpus, segmenter: Segmenter | None, sample: Sample, *, review: bool
    ) -> None:
        self._extender, self._sample, evidence = extender, sample, extender.rules.evidence
        self.reviewed = Sampler(REVIEWED_CHARACTERS)
        self.notes: list[Message] = []
        if stored := counts_folder(corpus):
            if segmenter:
                cause = f"{stored}: these counts mark no words. Leave out "
                raise TokextError(cause, Option("segmenter"), ", or pass the text.")
            self._counts, self.notes = read_counts(stored, extender.base, corpus, sample)
            if review or not evidence.bars_something:
                self.reviewed.add(text for text in evidence.watch(self._counted_texts()) if review)
        else:
            texts = evidence.watch(corpus.read(extender.progress, repeats=not evidence.independent))
            texts = sample.watch(self.reviewed.watch(texts) if review else texts)
            self._counts = count(extender.symbols, texts, segmenter)
        shares = {"pieces were learned from": self._counts.share, "review counts": self.reviewed.share}
        for what, share in shares.items():
            if share < 1:
                self.notes.append((f"The {what} an even sample: {share * 100:.3g}% of the corpus.",))
        text = "".join(sample.texts)
        share = len(text.encode("ascii", "ignore")) / len(text)
        if extender.rules.protect.ascii and share >= _MOSTLY_ASCII:
            cause = f"The corpus is {share:.0%} ASCII, whose ids are protected, so there is little to learn. "
            self.notes.append((cause, NO_PROTECTION, " learns from all of it."))

    def _counted_texts(self) -> Iterator[str]:
        """Recovers the documents from stored counts."""
        for symbols in self._counts.batches():
            for raw in self._extender.symbols.decode(symbols)[0].split(SEPARATOR)[:-1]:
                text = raw.decode(errors="ignore")
                yield text.removeprefix(" ") if self._extender.base.model.dummy_prefix else text

    def learn(self, add: int | None, for_words: int, *, try_wider: bool) -> list[Vocabulary]:
        """Returns the base extended to `add` new pieces, which include `for_words` for listed terms.

        Without `add`, it returns the base with the pieces that are worth adding, and then with half and with
        twice as many. With `try_wider`, a note says if wider boundaries would save clearly more.
        """
        extender, evidence = self._extender, self._extender.rules.evidence
        if add is None:
            best = extender.learn_worthwhile(self._counts)
        else:
            best = extender.learn(self._counts, add - for_words)
        evidence.require_text()
        others = () if add else (best // 2 or best, min(2 * best, len(extender.editor.new)))
        vocabularies = extender.vocabularies([best, *others])
        if try_wider and (add or best):
            self._try_wider_boundaries(min(add or best, _TRIAL_PIECES))
        found = for_words + best
        if found < (add or 1):
            notes = (part for note in self.notes for part in (" ", *note))
            raise TokextError(*self._too_few(add, found), *notes)
        return [vocabularies.pop(best), *reversed(vocabularies.values())]

    def _too_few(self, add: int | None, found: int) -> Message:
        if add is None:
            cause = "Extending is not worth it here: no piece occurs often enough to train its row. "
            return cause, "Pass more text, or ", Option("add"), " to add the best pieces that there are."
        cure: Message = (Option("add", found), " or less, or more text.") if found else ("more text.",)
        evidence = self._extender.rules.evidence
        if evidence.independent and not evidence.notes():
            cure += " ", Option("evidence", False), " also learns from repeats, which may quote private text."
        return Option("add", add), f": this corpus can give {found:,} new pieces. Pass ", *cure

    def _try_wider_boundaries(self, pieces: int) -> None:
        """Learns on 3/4 of the sample with each split pattern, and compares the token counts of the rest."""
        extender, base, texts = self._extender, self._extender.base, self._sample.texts
        size = sum(map(len, texts))
        if not (base.byte_level and base.model.is_bpe) or size < _TRIAL_CHARACTERS:
            return
        passages = [text[at : at + _PASSAGE] for text in texts for at in range(0, len(text), _PASSAGE)]
        held_out, training = passages[: len(passages) // 4], passages[len(passages) // 4 :]
        has_marks = sum(len(_MARK.findall(text)) for text in texts) > size / 100
        settings: list[Boundaries] = ["words", "phrases"] if has_marks else ["phrases"]
        keep_ascii = extender.rules.protect.ascii
        narrow = best = extender.trial(extender.symbols, training, held_out, pieces)
        gains: list[str | Option] = []
        for boundaries in settings:
            try:
                wider = widen(base, boundaries, keep_ascii=keep_ascii, keep_whole_words=False)
            except TokextError:
                return
            if not wider.changed:
                continue
            tokens = extender.trial(Symbols(wider.vocabulary), training, held_out, pieces)
            if tokens < best * (1 - _CLEAR_GAIN):
                gain = f"{', and ' if gains else ''}{1 - tokens / narrow:.0%} fewer tokens with "
                best, gains = tokens, [*gains, gain, Option("boundaries", boundaries)]
        if gains:
            trial = f"On a sample, up to {pieces:,} new pieces gave "
            self.notes.append(("The base's split pattern limits the gain. ", trial, *gains, "."))
