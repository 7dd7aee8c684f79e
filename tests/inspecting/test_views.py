from hf_tokext import extend, show


def test_an_added_term_shows_its_space_as_every_piece_does(tiny, tmp_path):
    extend(tiny("byte-bpe"), None, tmp_path, words=["warfarin"])
    (result,) = show(tmp_path, "a warfarin")
    assert (result.pieces, result.decoded) == (["a", "▁warfarin"], "a warfarin")
