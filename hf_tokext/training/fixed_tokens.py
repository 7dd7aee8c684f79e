"""The tokens that `train` is given and does not learn: special, reserved, whitespace and listed tokens."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count, islice

import regex

from ..corpus.terms import control_token_fault
from ..editing.edit import parse_special_tokens
from ..errors import Option, TokextError
from ..learning.evidence import Evidence
from ..reading.chat_templates import checked_template
from ..reading.families import families
from ..runtime.tokenizer.engines import placeholders
from ..runtime.tokenizer.settings import plain_templates
from ..vocabulary import SPACE, Conventions
from .settings import SENTENCEPIECE, TrainingSettings, too_large

#: The most characters in a term of --words. A longer line suggests that a corpus was passed by mistake.
MAX_WORD = 100
#: The largest share of a vocabulary that the matches of a preset's `keep` patterns may take.
_KEPT_SHARE = 0.1

_PLAIN_ROLES = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>"}
_BERT_ROLES = {f"{role}_token": f"[{role.upper()}]" for role in ("pad", "unk", "cls", "sep", "mask")}
_BYTE = re.compile("<0x[0-9A-F]{2}>")
#: Matches at the start of a term whose script puts spaces between words.
_SPACED = regex.compile(r"(?![\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{So}])")


@dataclass(frozen=True)
class Fixed:
    controls: tuple[str, ...]
    #: The markers and the terms. Both are split off before the model sees a text, and decoding keeps them.
    words: tuple[str, ...]
    conventions: Conventions
    #: The longest run of spaces that has a placeholder, such as ChatGLM's <|blank_4|>. 0 if there are none.
    max_blank: int = 0
    #: How many ids may be filled with <|reserved_N|> tokens, if the corpus gives too few pieces.
    most_spare: int = 0

    @property
    def placeholders(self) -> list[str]:
        return sorted(placeholders(self.max_blank).values(), key=lambda name: (len(name), name))

    def __len__(self) -> int:
        return len(self.controls) + len(self.words) + len(self.placeholders)


def fixed_tokens(settings: TrainingSettings, words: Sequence[str]) -> Fixed:
    roles = dict(_BERT_ROLES if settings.algorithm == "wordpiece" else _PLAIN_ROLES)
    if settings.algorithm == "byte-bpe":
        del roles["unk_token"]
    named, others = _special_tokens(settings.special_tokens)
    family = families()[settings.family] if settings.family else {}
    if family and named:
        raise TokextError(
            f"the preset {settings.family} fixes the roles. Pass ",
            Option("special_tokens"),
            " without ROLE=.",
        )
    roles |= named
    # A token that is given both as special and as a marker stays a marker, so that chat messages can contain
    # it.
    markers = tuple(dict.fromkeys(settings.tokens))
    others = [text for text in others if text not in markers]
    reserved = islice(reserved_names(), settings.reserve)
    controls = tuple(dict.fromkeys([*roles.values(), *family.get("controls", ()), *others, *reserved]))
    config = {}
    if settings.chat_template:
        template = checked_template(settings.chat_template, controls, roles, markers)
        config["chat_template"] = template.text
        # Generation must stop where the template ends an answer.
        if template.end_of_answer and "eos_token" not in named:
            roles["eos_token"] = template.end_of_answer
    conventions = replace(_conventions(settings, roles), config=config)
    fixed = Fixed(controls, (), conventions, family.get("behaviour", {}).get("max_blank", 0))
    if taken := set(controls) & set(fixed.placeholders):
        raise TokextError(
            Option("special_tokens", min(taken)), ": in this preset that stands for whitespace."
        )
    for marker in markers:
        _check_spelling(marker, Option("tokens", marker))
        if fault := _fault(marker, fixed):
            raise TokextError(Option("tokens", marker), f" {fault}. Choose another name.")
    words = [word for word in words if word not in markers]
    _check_words(words, fixed)
    # A word in a sentence has a space before it, which would otherwise cost a token of its own.
    marks_spaces = settings.algorithm in (*SENTENCEPIECE, "byte-bpe")
    spaced = [f" {word}" for word in words if marks_spaces and _SPACED.match(word)]
    return replace(fixed, words=(*markers, *words, *spaced))


def with_kept(fixed: Fixed, settings: TrainingSettings, matches: Counter[str], evidence: Evidence) -> Fixed:
    """Adds the matches of the `keep` patterns that occur more than once, the most frequent first."""
    given = set(fixed.words)
    kept = [text for text, uses in matches.most_common() if uses >= max(evidence.contexts(text), 2)]
    kept = [text for text in kept if len(text) > 1 and not (text in given or _fault(text, fixed))]
    kept = [text for text in kept if not evidence.bars(text)]
    return replace(fixed, words=(*fixed.words, *kept[: int(settings.vocab_size * _KEPT_SHARE)]))


def with_spare_ids(fixed: Fixed, settings: TrainingSettings, size: int) -> Fixed:
    """Adds the <|reserved_N|> tokens that bring a vocabulary of `size` up to the requested size."""
    if (missing := settings.vocab_size - size) > fixed.most_spare:
        raise too_large(settings, size)
    taken = {*fixed.controls, *fixed.words}
    spare = islice((name for name in reserved_names() if name not in taken), missing)
    return replace(fixed, controls=(*fixed.controls, *spare))


def reserved_names() -> Iterator[str]:
    return (f"<|reserved_{index}|>" for index in count())


def _special_tokens(entries: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """Returns the token of each role, and the tokens without one. A flag's entry overrides a preset's."""
    named: dict[str, str] = {}
    others = []
    for entry in entries:
        roles, [text] = parse_special_tokens([entry])
        if roles:
            named.setdefault(next(iter(roles)), text)
        else:
            others.append(text)
        _check_spelling(text, Option("special_tokens", entry))
        # In a new vocabulary, a plain word such as UNK may be a control token, since no existing ids depend
        # on it.
        if not text.isalpha() and (fault := control_token_fault(text)):
            raise TokextError(
                Option("special_tokens", entry), f" {fault}. Pass one token such as <sep> at a time."
            )
    return named, others


def _check_spelling(text: str, option: Option) -> None:
    if len(text) < 2 or _BYTE.search(text) or SPACE in text or " " in text or not text.isprintable():
        raise TokextError(option, ": write two or more characters and no space, as in <sep>.")


def _conventions(settings: TrainingSettings, roles: dict[str, str]) -> Conventions:
    if settings.algorithm == "wordpiece":
        if settings.add_bos or settings.add_eos:
            raise TokextError(
                "wordpiece always has BERT's template. Leave out ",
                Option("add_bos" if settings.add_bos else "add_eos"),
                ".",
            )
        single = (roles["cls_token"], "$A", roles["sep_token"])
        return Conventions(None, roles, single, (*single, "$B", roles["sep_token"]))
    ends = (
        roles["bos_token"] if settings.add_bos else None,
        roles["eos_token"] if settings.add_eos else None,
    )
    one, two = plain_templates(*ends)
    return Conventions(None, roles, tuple(one), tuple(two))


def _check_words(words: Sequence[str], fixed: Fixed) -> None:
    for word in words:
        if fault := _fault(word, fixed):
            raise TokextError(
                Option("words"),
                f": {word[:40]!r} {fault}. Put one term on each line, or take it off the list.",
            )


def _fault(word: str, fixed: Fixed) -> str | None:
    if len(word) > MAX_WORD:
        return f"has over {MAX_WORD} characters"
    if re.search(rf"[\t\r\n\0{SPACE}]", word) or (fixed.max_blank and "  " in word):
        return f"holds a tab, a line break, {SPACE} or a run of spaces"
    if "<" in word and (_BYTE.search(word) or any(name in word for name in fixed.placeholders)):
        return "spells a byte or a placeholder"
    return next((f"holds the control token {token}" for token in fixed.controls if token in word), None)
