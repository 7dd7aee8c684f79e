"""Each metric against a value worked out apart from the code, on vocabularies small enough for that."""

import json
import math
import random
import shutil
from contextlib import nullcontext

import pytest
from tokenizers import CharBPETokenizer, Tokenizer, decoders, models
from transformers import ByT5Tokenizer, PreTrainedTokenizerFast

from hf_tokext import GLMTokenizerFast, TokextError, evaluate, extend, train
from hf_tokext.evaluation import health
from hf_tokext.evaluation.language_metrics import cuts
from hf_tokext.evaluation.loading import load_tokenizers
from hf_tokext.evaluation.word_metrics import Passages, WordSample
from tests.support.tiny import TEXT

PIECES = ["<unk>", "<s>", "a", "b", "c", "A", " ", ".", "(", ")", "ab", "b."]


@pytest.fixture(scope="module")
def toy():
    """`b.` outranks `ab`, so a full stop changes the cuts of the word ab."""
    merges = [("b", "."), ("a", "b")]
    backend = Tokenizer(models.BPE({text: i for i, text in enumerate(PIECES)}, merges, unk_token="<unk>"))
    backend.decoder = decoders.Fuse()
    return {"toy": PreTrainedTokenizerFast(tokenizer_object=backend, unk_token="<unk>", bos_token="<s>")}


def bits(*counts):
    return -sum(count / sum(counts) * math.log2(count / sum(counts)) for count in counts)


def test_counts_words_and_information(toy):
    # ab| |ab|c    é    ü| |c    c
    (result,) = evaluate(toy, ["ab abc", "é", "ü c", "c"])
    shares = [2 / 9, 2 / 9, 3 / 9, 2 / 9]
    wanted = {
        "documents": 4,
        "tokens": 9,
        "bytes_per_token": 13 / 9,
        "characters_per_token": 11 / 9,
        "tokens_per_character": 9 / 11,
        "mean_length": 9 / 4,
        "p50_length": 1,
        "p90_length": 4,
        "p99_length": 4,
        "unk_rate": 2 / 9,
        "round_trip": 2 / 4,
        "special_share": 0,
        "vocabulary_use": 4 / 12,
        "entropy": bits(2, 2, 3, 2),
        "renyi_efficiency": math.log(sum(share**2.5 for share in shares)) / -1.5 / math.log(12),
        "tokens_per_word": 9 / 6,
        "unk_word_share": 2 / 6,
        "single_token_word_share": 3 / 6,
        "continuation_share": 1 / 9,
        # Of four settings each, ab changes before a full stop and as Ab; abc only as Abc.
        "consistency": 5 / 8,
        # The segments ab, abc, é, ü, 2 spaces and 2 c; é and ü become the same token.
        "information_kept": bits(1, 1, 2, 2, 2) / bits(1, 1, 1, 1, 2, 2),
    }
    assert {name: result[name] for name in wanted} == pytest.approx(wanted)
    assert {each["metric"]: each["level"] for each in result["health"]} == dict.fromkeys(
        ("unk_rate", "consistency", "tokens_per_character"), "bad"
    )
    assert all("hf-tokext " in each["advice"] for each in result["health"])


def test_what_does_not_apply_is_null(toy):
    (result,) = evaluate(toy, ["<s>", "."], gold=None)
    assert result["special_share"] == 1 / 2
    (result,) = evaluate(toy, ["."])
    null = [
        "byte_share",
        "tokens_per_word",
        "consistency",
        "information_kept",
        "boundary_f1",
        "parity",
        "bits_per_byte",
    ]
    assert [result[name] for name in null] == [None] * len(null)
    assert [*result["score_parts"]] == ["basic", "efficiency"]


@pytest.mark.parametrize("name", ["llama", "byte-bpe", "glm-4-9b-chat"])
def test_byte_tokens_and_efficiency(tiny, name):
    (result,) = evaluate(tiny(name), ["a龘"] * 3000)
    assert (result["byte_share"], result["information_kept"], result["unk_rate"]) == (3 / 4, 1, 0)
    assert all(result[key] > 0 for key in ("encode_mb_per_second", "decode_mb_per_second", "load_seconds"))
    assert result["memory_mb"] is not None


def test_words_in_chinese_and_japanese():
    sample = WordSample(["我们学习中文。", "私は東京で勉強"])
    words = [sample.texts[row][start:end] for row, start, end in sample.words]
    assert words == ["我们", "学习", "中文", "私", "は", "東京", "で", "勉強"]


@pytest.mark.parametrize("name", ["chatglm-6b", "chatglm3-6b", "glm-4-9b-chat"])
def test_places_found_by_decoding_equal_offsets(converted, name):
    folder, chance = converted(name, "fast"), random.Random(0)
    exact, fast = load_tokenizers([folder, GLMTokenizerFast.from_pretrained(folder)])
    words = ["the", " ", "a", "你好", "，", "龘a", "😊a", "\n", "世界", "ＡＢ"]
    texts = ["".join(chance.choices(words, k=12)).strip() for _ in range(100)]
    assert list(map(cuts, exact.tokens(texts), texts)) == list(map(cuts, fast.tokens(texts), texts))


def conllu(text, words):
    return f"# sent_id = 1\n# text = {text}\n" + "".join(
        f"{n}\t{w}" + "\t_" * 8 + "\n" for n, w in enumerate(words, 1)
    )


@pytest.mark.parametrize(
    "content",
    ["a bc ab c c\n", "abcab cc\ta bc ab c c\r\n\r\n", conllu("abcab cc", ["a", "bc", "ab", "c", "c"])],
)
def test_boundaries(toy, tmp_path, content):
    # The labels cut after 1, 3, 5 and 6 letters; the tokenizer after 2, 3, 5 and 6.
    (tmp_path / "gold").write_text(
        content + "\n" + content.replace("a bc", "a b c") * ("#" not in content), encoding="utf-8-sig"
    )
    (result,) = evaluate(toy, ["a"], gold=tmp_path / "gold")
    right, offered, wanted = (3, 4, 4) if "#" in content else (7, 8, 9)
    assert [result[f"boundary_{name}"] for name in ("precision", "recall", "f1")] == pytest.approx(
        [right / offered, right / wanted, 2 * right / (offered + wanted)]
    )


@pytest.mark.parametrize("content", ["ab\ta b\n\nabc\ta b\n", conllu("abc", ["a", "b"])])
def test_gold_that_does_not_spell_its_text(toy, tmp_path, content):
    (tmp_path / "gold").write_text(content)
    with pytest.raises(TokextError, match="gold, line 3: the words do not spell 'abc'"):
        evaluate(toy, ["a"], gold=tmp_path / "gold")


def test_parity(toy, tmp_path):
    files = [tmp_path / f"{name}.txt" for name in "xyzw"]
    for file, content in zip(files, ["ab\nccc\n", "cccc\ncccc\n", "ab\nab\n", "ab\n"], strict=True):
        file.write_text(content)
    (result,) = evaluate(toy, ["a"], parallel=files[:3])
    assert ([*result["parity"].values()], result["worst_parity"]) == ([1, 2, 0.5], 4)
    with pytest.raises(TokextError, match=r"w\.txt: 1 lines of text, and .*x\.txt has 2"):
        evaluate(toy, ["a"], parallel=files)


def test_score_and_bands():
    metrics = {name: None for ends in health.SCALES.values() for name in ends}
    metrics.update(bytes_per_token=4, unk_rate=0.01, information_kept=0.9, boundary_f1=0.9, memory_mb=1)
    assert health.score(metrics)["score"] == pytest.approx((0.40 * 0.75 * 0.8 * 0.9 + 0.25 * 0.8) / 0.65)
    assert health.band({"中": 3, "a": 1, " ": 9}) == pytest.approx(
        (0.85 * 0.75 + 0.35 / 4, 1.2 * 0.75 + 0.5 / 4)
    )


def test_the_sample_is_bounded_even_and_whole_where_it_fits():
    small, large = Passages(10_000), Passages(10_000)
    small.add([text := "".join(TEXT)])
    assert sorted("".join(small)) == sorted(text)
    for letter in "abcd":
        large.add([f"{letter} " * 200] * 500)
    kept = "".join(large)
    assert 9_000 < len(kept) <= 10_000 and all(600 < kept.count(letter) < 1900 for letter in "abcd")


def test_model_impact_measures_what_can_be_learned(toy):
    # Four equally likely letters hold 2 bits a byte, which no model can beat; a cycle holds next to none.
    chance = random.Random(0)
    corpora = {
        "noise": ["".join(chance.choices("Ac()", k=20)) for _ in range(2000)],
        "cycle": ["Ac()" * 5] * 2000,
    }
    noise, cycle = evaluate(toy, corpora, model_impact=True, seeds=2)
    assert 1.97 < noise["bits_per_byte"] < 2.1 and cycle["bits_per_byte"] < 0.1
    assert (
        noise["bits_per_byte_sd"] > 0
        and noise["gradient_variation"] > 0
        and "model_impact" in noise["score_parts"]
    )
    assert noise["convergence"] < cycle["convergence"] <= 1
    (lossy,) = evaluate(toy, ["xyzw" * 5] * 1500, model_impact=True, seeds=1)
    assert lossy["bits_per_byte"] >= 8 and lossy["bits_per_byte_sd"] is None
    with pytest.raises(TokextError, match="needs 20,000 bytes"):
        evaluate(toy, ["a"], model_impact=True)


def test_tokenizers_that_are_not_ours(tiny, tmp_path):
    ByT5Tokenizer().save_pretrained(tmp_path / "bytes")
    assert evaluate(tmp_path / "bytes", ["a 你"])[0]["tokens"] == 5
    folder = shutil.copytree(tiny("byte-bpe"), tmp_path / "own")
    (folder / "own.py").write_text(
        "from transformers import ByT5Tokenizer\nclass OwnTokenizer(ByT5Tokenizer): pass"
    )
    (folder / "tokenizer.json").unlink()
    (folder / "tokenizer_config.json").write_text(
        json.dumps({"auto_map": {"AutoTokenizer": ["own.OwnTokenizer", None]}})
    )
    with pytest.raises(TokextError, match="`trust_remote_code=True`"):
        evaluate(folder, ["a"])
    assert evaluate(folder, ["a 你"], trust_remote_code=True)[0]["tokens"] == 5


def test_command(cli, tiny, tmp_path):
    (tmp_path / "a.txt").write_text("the model\n\n你好\n", encoding="utf-8")
    (tmp_path / "b.txt").write_text("word\n")
    arguments = [
        "evaluate",
        tiny("llama"),
        tiny("chatglm-6b"),
        "--corpus",
        tmp_path / "a.txt",
        "--corpus",
        tmp_path / "b.txt",
    ]
    run = cli(*arguments, "--json")
    assert [row["documents"] for row in json.loads(run.out)] == [2, 1, 2, 1] and "1 blank" in run.err
    assert cli(*arguments, "--details").out.count("Bytes per token") == 2
    (tmp_path / "b.txt").write_text("\n")
    assert "b.txt: no text" in cli(*arguments).err


def test_llama2_on_chinese(shared):
    assert (
        evaluate(shared / "vocab" / "llama2", shared / "corpus" / "zh" / "test.jsonl")[0]["tokens"] == 522_206
    )


@pytest.mark.parametrize(
    ("algorithm", "command"), [("bpe", "extend"), ("wordpiece", "extend"), ("suffixed-bpe", "train")]
)
def test_the_advice_names_a_command_that_takes_the_tokenizer(algorithm, command, tmp_path):
    base, texts = tmp_path / "base", ["zq xj kv wz"]
    if algorithm == "suffixed-bpe":
        tokenizer = CharBPETokenizer()
        tokenizer.train_from_iterator(TEXT, 450, show_progress=False)
        base.mkdir()
        tokenizer.save(str(base / "tokenizer.json"))
    else:
        train(
            TEXT,
            base,
            vocab_size=330 if algorithm == "wordpiece" else 450,
            algorithm=algorithm,
            evidence=False,
        )
    (result,) = evaluate(base, texts)
    assert f"hf-tokext {command} " in result["health"][-1]["advice"]
    with nullcontext() if command == "extend" else pytest.raises(TokextError, match="hf-tokext train"):
        extend(base, texts * 3, tmp_path / "out", add=2, protect="none", evidence=False)


def test_the_summary_opens_with_tokenizers_by_corpora(tiny, cli, tmp_path):
    for name, text in {"zh.txt": "白日依山尽", "en.txt": "the old model"}.items():
        (tmp_path / name).write_text(text, "utf-8")
    tokenizers = [tiny("llama"), tiny("byte-bpe")]
    command = ["evaluate", *tokenizers, "--corpus", tmp_path / "zh.txt", tmp_path / "en.txt"]
    header, first, second, *rest = cli(*command).out.splitlines()
    counts = [str(evaluate(tokenizers[0], tmp_path / name)[0]["tokens"]) for name in ("zh.txt", "en.txt")]
    assert header.split()[2:] == ["zh.txt", "en.txt"] and first.split()[2:] == counts and "%" in second
    assert "Entropy" not in "".join(rest) and "Entropy" in cli(*command, "--details").out


def test_real_vocabularies_are_ranked_by_their_tokens_and_get_fitting_advice(shared, tiny):
    with (shared / "corpus/en/test.jsonl").open(encoding="utf-8") as file:
        texts = [json.loads(next(file))["text"][:3000] for _ in range(5)]
    qwen, llama, toy = evaluate([shared / "vocab/qwen3", shared / "vocab/llama2", tiny("byte-bpe")], texts)
    assert qwen["score"] > llama["score"] > toy["score"] and not any(
        each["advice"] for each in qwen["health"]
    )
    assert qwen["han_level_1"] > 0.99 and 0.1 < llama["han_level_1"] < 0.2
