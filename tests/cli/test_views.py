import pytest

import hf_tokext


def test_show_and_back(cli, tiny):
    run = cli("show", tiny("chatglm3-6b"), "--special-tokens", "a 龘\n\x1b[31m[red]")
    pieces, ids, text, decoded, count = (line.split(maxsplit=1)[1] for line in run.out.splitlines())
    assert pieces.split()[:3] == ["[gMASK]", "<sop>", "▁a"] and int(count) == len(ids.split())
    assert "<0xE9>" in pieces and "龘" in text
    assert decoded == r"[gMASK]<sop> a 龘\n\x1b[31m[red]"
    assert cli("show", tiny("chatglm3-6b"), "--ids", str(list(map(int, ids.split())))).out == run.out


def test_show_reads_byte_level_pieces_as_text(cli, tiny):
    assert cli("show", tiny("byte-bpe"), "a the龘").out.split()[1:6] == [
        "a",
        "▁the",
        r"\xe9",
        r"\xbe",
        r"\x98",
    ]


@pytest.mark.parametrize(
    ("arguments", "message"), [(["--ids", "1", "x"], "'x' is not an id"), (["\udcff"], "surrogate")]
)
def test_show_refuses(cli, tiny, arguments, message):
    run = cli("show", tiny("llama"), *arguments)
    assert run.code == 1 and message in run.err


@pytest.mark.parametrize("name", ["chatglm-6b-early", "glm-4-9b-chat", "byte-bpe"])
def test_vocab_has_one_line_for_each_id(cli, tiny, name):
    rows = [line.split("\t") for line in cli("vocab", tiny(name), "--details").out.splitlines()]
    assert [int(row[0]) for row in rows] == list(range(len(hf_tokext.vocab(tiny(name)))))
    assert {len(row) for row in rows} == {4} and {"normal", "control"} <= {row[3] for row in rows}
    assert cli("vocab", tiny(name)).out.splitlines() == [row[1] for row in rows]
