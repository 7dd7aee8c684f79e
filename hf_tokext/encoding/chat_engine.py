"""Encodes rendered chats with the fast tokenizer libraries, which do not match control tokens."""

from itertools import accumulate, chain, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..chats.tokens import ChatTokens, Spellings
from ..runtime.tokenizer.settings import BREAK
from ..text import any_of
from .arrays import Rows, Texts, as_numpy, rows_from_lists
from .fallback import Engine, token_finder, with_fallback

#: The contexts in which a token is tested, to see if it strips spaces or changes the ids that follow it.
_NEIGHBOURS = (("", "a"), ("a", "b"), ("a ", " b"), ("a\n", "\n\nb"), ("好。", "好"), (" ", " "))


class ChatEngine:
    """Splits texts at the template's control tokens, and encodes the text between them with `plain`.

    Splitting is exact only at a token that does not change the ids of the text beside it. A text that holds
    any other control token is encoded by the full tokenizer.
    """

    def __init__(self, tokens: ChatTokens, plain: Engine) -> None:
        self._tokens = tokens
        written = Spellings(tokens.written)
        inside_others = {inner for text in tokens.ids for inner in written.within(text) if inner != text}
        cuts = sorted(filter(self._stands_alone, tokens.written - inside_others))
        self._split, self._cuts = any_of(cuts).split, pa.array(cuts, pa.large_string())
        self._holds_other = token_finder([BREAK, *tokens.special.difference(cuts)])
        self._encode = with_fallback(self._is_cut, self._cut_ids, plain)

    def __call__(self, texts: list[str]) -> list[np.ndarray]:
        slow = self._holds_other(pa.array(texts, pa.large_string())).tolist()
        rows = (
            iter(self._spliced([text for text, is_slow in zip(texts, slow, strict=True) if not is_slow])),
            iter(self._tokens.encode([text for text, is_slow in zip(texts, slow, strict=True) if is_slow])),
        )
        return [next(rows[is_slow]) for is_slow in slow]

    def _spliced(self, texts: list[str]) -> list[np.ndarray]:
        if not (cut := list(map(self._split, texts))):
            return []
        # Control tokens and system prompts repeat across chats, so encode each distinct part only once.
        pieces = pc.dictionary_encode(pa.array(list(chain.from_iterable(cut)), pa.large_string()))
        ids, ends = as_numpy(self._encode(pieces.dictionary).take(pieces.indices))
        return [ids[start:end] for start, end in pairwise(ends[[0, *accumulate(map(len, cut))]].tolist())]

    def _stands_alone(self, token: str) -> bool:
        for before, after in _NEIGHBOURS:
            whole, first, last = self._tokens.encode([before + token + after, before, after])
            if whole.tolist() != [*first, self._tokens.ids[token], *last]:
                return False
        return True

    def _is_cut(self, pieces: Texts) -> np.ndarray:
        return pc.is_in(pieces, self._cuts).to_numpy(zero_copy_only=False)

    def _cut_ids(self, pieces: Texts) -> Rows:
        return rows_from_lists([[self._tokens.ids[token]] for token in pieces.to_pylist()])
