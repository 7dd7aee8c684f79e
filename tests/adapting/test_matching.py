from itertools import permutations

import pytest

from hf_tokext import extend
from hf_tokext.alignment import meanings
from hf_tokext.formats.encoder import Encoder
from hf_tokext.reading.read import read_vocabulary
from hf_tokext.resizing.matching import match
from hf_tokext.vocabulary import PieceType

CORPUS = ["鲸鱼在海里游泳，鲸鱼唱歌。", "海里的鲸鱼游泳很快，唱歌很好。"] * 9


@pytest.mark.parametrize(
    ("old", "new"), list(permutations(["llama", "byte-bpe", "chatglm-6b", "glm-4-9b-chat"], 2))
)
def test_every_piece_is_matched_or_spelled_with_its_own_bytes(tiny, old, new):
    old, new = read_vocabulary(tiny(old)), read_vocabulary(tiny(new))
    matching, before = match(old, new), meanings(old)
    for index, meaning in enumerate(meanings(new)):
        if new.entries[index].type in (PieceType.NORMAL, PieceType.BYTE, PieceType.USER_DEFINED):
            parts = matching.spellings.get(index, [matching.sources[index]])
            assert b"".join(before[part] for part in parts) == meaning


@pytest.mark.parametrize("name", ["llama", "byte-bpe", "chatglm3-6b", "glm-4-9b-chat"])
def test_spelling_out_an_extended_encoding_gives_the_base_encoding(tiny, tmp_path, name):
    old, new = (
        read_vocabulary(tiny(name)),
        read_vocabulary(extend(tiny(name), CORPUS, tmp_path, add=12, evidence=False).folder.path),
    )
    matching = match(old, new)
    assert matching.sources == (*range(len(old)), *[None] * 12)
    for before, after in zip(Encoder(old).encode(CORPUS[:2]), Encoder(new).encode(CORPUS[:2]), strict=True):
        assert len(after) < len(before) and before == [
            i for token in after for i in matching.spellings.get(token, [token])
        ]


def test_placeholders_match_the_whitespace_that_they_stand_for(tiny):
    old, new = read_vocabulary(tiny("chatglm-6b")), read_vocabulary(tiny("byte-bpe"))
    assert match(old, new).sources[new.ids["Ċ"]] == old.ids["<n>"]
