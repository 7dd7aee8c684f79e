"""Newer families and a user's own, each against its reference."""

import json
import random
from base64 import b64decode, b64encode
from itertools import islice, product

import pytest
import tiktoken
from transformers import AutoTokenizer

from hf_tokext import TokextError, check, convert, show, vocab
from hf_tokext.reading.families import families
from hf_tokext.vocabulary import to_bytes
from tests.support import stacks
from tests.support.tiny import TEXT, byte_bpe

TEXTS = [*TEXT[:8], "วันนี้ HelloWorld's 12345 中文abc/\n\n  x", "café 龘 😊"]
CASED = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
KIMI_PATTERN = "|".join(
    [
        r"[\p{Han}]+",
        *(
            rf"[^\r\n\p{{L}}\p{{N}}]?{CASED[0]}{a}{CASED[1]}{b}(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
            for a, b in ("*+", "+*")
        ),
        r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    ]
)
LLAMA_4 = """
import json, sys
from llama_models.llama4 import tokenizer
t = tokenizer.Tokenizer.get_instance()
ids = [t.encode(text, bos=True, eos=False) for text in json.load(sys.stdin)]
json.dump([tokenizer.__file__[:-2] + "model", ids, t.special_tokens], sys.stdout)
"""
TOKENIZERS_1 = """
import json, sys, tokenizers
assert tokenizers.__version__.startswith("1.")
texts = json.load(sys.stdin)
readers = (tokenizers.Tokenizer.from_file(path).compile() for path in sys.argv[1:])
json.dump([[list(reader.encode(text).ids) for text in texts] for reader in readers], sys.stdout)
"""


def ids(source, texts, **options):
    return [result.ids for result in show(source, texts, **options)]


def by_tiktoken(ranks, pattern, texts):
    encoding = tiktoken.Encoding("reference", pat_str=pattern, mergeable_ranks=ranks, special_tokens={})
    return list(map(encoding.encode_ordinary, texts))


def write_ranks(path, size=0):
    """Made-up ranks: a tiny trained vocabulary, filled up to `size` with pieces that no text holds."""
    ranks = {to_bytes(text): rank for text, rank in byte_bpe().get_vocab().items()}
    fillers = islice(product(range(0x80, 0xC0), repeat=3), max(size - len(ranks), 0))
    ranks.update((b"\xff" + bytes(filler), rank) for rank, filler in enumerate(fillers, len(ranks)))
    path.write_bytes(b"".join(b"%s %d\n" % (b64encode(piece), rank) for piece, rank in ranks.items()))
    return ranks


def test_qwen_3_5_takes_its_pattern_from_its_config(shared, tmp_path):
    assert ids(shared / "vocab/qwen3.5", ["วันนี้"]) == [[156259]]
    # Its class would ignore that pattern, which a tiny vocabulary shows as well.
    config = json.loads((shared / "vocab/qwen3.5/tokenizer_config.json").read_bytes())
    config = {key: config[key] for key in ("tokenizer_class", "pretokenize_regex")}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    byte_bpe(["<|endoftext|>"]).model.save(str(tmp_path))
    tok = AutoTokenizer.from_pretrained(convert(tmp_path, tmp_path / "out").path)
    assert len(tok.backend_tokenizer.pre_tokenizer.pre_tokenize_str("วันนี้")) == 1


def test_clip_decodes_as_its_source(shared, real):
    source, ours = (AutoTokenizer.from_pretrained(folder) for folder in (shared / "vocab/clip", real("clip")))
    assert ours(TEXTS) == source(TEXTS)
    assert ours.decode(ours.encode("a red boat"), skip_special_tokens=True) == "a red boat"


def test_hunyuan_matches_tiktoken(shared):
    lines = (shared / "vocab/hunyuan/hy.tiktoken").read_bytes().splitlines()
    ranks = {b64decode(piece): int(rank) for piece, rank in map(bytes.split, lines)}
    *found, controls = ids(shared / "vocab/hunyuan", [*TEXTS, "<|eos|><|pad|><|extra_204|>"])
    assert found == by_tiktoken(ranks, families()["qwen"]["pattern"], [t.replace("é", "é") for t in TEXTS])
    assert controls == [127960, 127961, 128166]


def test_llama_4_matches_metas_tokenizer():
    file, expected, controls = stacks.reference("tokenizers1", LLAMA_4, given=TEXTS)
    *found, spelled = ids(file, [*TEXTS, "".join(controls)], special_tokens=True)
    assert found == expected and spelled[1:] == [*controls.values()]


def test_kimi_k2_on_made_up_ranks(tmp_path):
    """Its real ranks could not be had, so only its pattern and its control tokens are tested."""
    ranks = write_ranks(tmp_path / "tiktoken.model", 163_584)
    named = {"163584": {"content": "[BOS]", "special": True}, "163590": {"content": "<|x|>", "special": True}}
    config = {"tokenizer_class": "TikTokenTokenizer", "bos_token": "[BOS]", "added_tokens_decoder": named}
    config["auto_map"] = {"AutoTokenizer": ["tokenization_kimi.TikTokenTokenizer", None]}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    choose = random.Random(0).choices
    texts = [
        *TEXTS,
        *("".join(choose(["the", "The", "T", "你好", "々", "の", " ", "'s", "1"], k=9)) for _ in range(200)),
    ]
    *found, controls = ids(tmp_path, [*texts, "[BOS]<|reserved_token_163585|><|x|><|reserved_token_163839|>"])
    assert found == by_tiktoken(ranks, KIMI_PATTERN, texts) and controls == [163584, 163585, 163590, 163839]


def test_a_users_own_family(cli, tmp_path):
    ranks, pattern = write_ranks(tmp_path / "my.tiktoken"), r"\p{L}+| ?\p{N}|[^\p{L}\p{N}]"
    family = {"pattern": pattern, "controls": ["<s>", ["<x{}>", 1, 3]], "single": ["<s>", "$A"]}
    family["roles"] = {"bos_token": "<s>", "eos_token": "<x2>"}
    (tmp_path / "mine.json").write_text(json.dumps(family), "utf-8-sig")
    run = cli("convert", tmp_path / "my.tiktoken", "--family", tmp_path / "mine.json", "-o", tmp_path / "out")
    assert run.code == 0 and check(tmp_path / "out").ok
    tok = AutoTokenizer.from_pretrained(tmp_path / "out", trust_remote_code=False)
    assert tok(TEXTS)["input_ids"] == [[len(ranks), *row] for row in by_tiktoken(ranks, pattern, TEXTS)]
    assert tok.eos_token_id == len(ranks) + 2
    assert not any(str(tmp_path) in path.read_text("utf-8") for path in (tmp_path / "out").iterdir())


@pytest.mark.parametrize(
    ("family", "message"),
    [
        ({}, "'pattern' is missing"),
        ({"pattern": "("}, "no regular expression"),
        ({"pattern": ".", "control": []}, "'control' is missing, unknown"),
        ({"pattern": ".", "controls": ["<a>", "<a>"]}, "twice"),
        ({"pattern": ".", "controls": [["<{}>", 0, 10**9]]}, "over 100,000"),
        ({"pattern": ".", "roles": {"eos": "<a>"}}, "no role 'eos'"),
        ({"pattern": ".", "roles": {"eos_token": "<a>"}}, "'<a>', which the vocabulary lacks"),
        ({"pattern": ".", "single": ["<a>"]}, "must hold"),
    ],
)
def test_a_faulty_family_is_explained(tmp_path, family, message):
    write_ranks(tmp_path / "my.tiktoken")
    (tmp_path / "mine.json").write_text(json.dumps(family))
    with pytest.raises(TokextError, match=message):
        vocab(tmp_path / "my.tiktoken", family=str(tmp_path / "mine.json"))


def test_tokenizers_1_reads_an_exact_tokenizer_json(converted, real):
    folders = [
        *map(converted, ("llama", "byte-bpe", "chatglm3-6b", "glm-4-9b-chat")),
        real("llama2"),
        real("clip"),
    ]
    texts = [*TEXTS, " a  b"]
    found = stacks.reference(
        "tokenizers1", TOKENIZERS_1, *(f / "tokenizer.json" for f in folders), given=texts
    )
    assert found == [ids(folder, texts, special_tokens=True) for folder in folders]
