"""Our classes under generate, xgrammar, TRL and the servers, and the same calls on every transformers."""

import copy
import os
import pickle
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
import torch
from transformers import AutoTokenizer, GPT2Config, GPT2LMHeadModel

from hf_tokext import GLMTokenizer, check
from hf_tokext.runtime.tokenizer import grammars
from tests.support import stacks

CHECKS = (
    "end_flags prefix_options stripping_words assistant_masks byte_tokens word_ids retraining carried_keys"
)
NAMES = ("chatglm-6b", "chatglm2-6b", "chatglm3-6b", "glm-4-9b-chat", "llama", "byte-bpe")


@pytest.mark.usefixtures("on_stack")
@pytest.mark.parametrize("stack", stacks.STACKS)
def test_callers_are_served_on_every_version(stack, converted, tmp_path):
    checks = CHECKS.split() + ["legacy_false"] * (stack == "t457")
    folders = [f"{name}={converted(name, 'fast')}" for name in NAMES]
    worker = Path(__file__).with_name("callers_worker.py")
    result = subprocess.run(
        [stacks.python(stack), "-I", worker, ",".join(checks), tmp_path, *folders],
        env={**os.environ, "HF_MODULES_CACHE": str(tmp_path / "modules"), "HF_HUB_OFFLINE": "1"},
        capture_output=True,
        text=True,
    )
    assert [line for line in result.stdout.split() if line in checks] == checks, result.stderr


def bare(tok, text):
    return tok.encode(text, add_special_tokens=False)


def test_generate_stops_at_a_stop_string(tok):
    ids = bare(tok, "a 你好\nthe end and more")
    model = GPT2LMHeadModel(GPT2Config(vocab_size=len(tok), n_embd=4, n_layer=1, n_head=1))
    for stop in ("好\n", "e end"):
        written = model.generate(
            torch.tensor([ids[:1]]),
            prefix_allowed_tokens_fn=lambda _, row: [ids[len(row)]],
            max_length=len(ids),
            stop_strings=[stop],
            tokenizer=tok,
        )
        assert tok.decode(written[0]).endswith(stop)


def accepts(info, text, ids):
    import xgrammar

    grammar = xgrammar.GrammarCompiler(info, max_threads=1).compile_regex(text)
    matcher = xgrammar.GrammarMatcher(grammar)
    return all(map(matcher.accept_token, [*ids, *info.stop_token_ids]))


def as_vllm_holds_it(tok):
    """vLLM gives a copy a subclass that holds some results, and pickles the tokenizer that it copied."""
    vocab, size, served = tok.get_vocab(), len(tok), copy.copy(tok)
    members = {"get_vocab": lambda self: vocab, "__len__": lambda self: size}
    served.__class__ = type("Cached", (type(tok),), members)
    return served


def test_xgrammar_reads_the_vocabulary(tok):
    import xgrammar

    info = xgrammar.TokenizerInfo.from_huggingface(tok, vocab_size=len(tok) + 8)
    for text in ("北京", "你好", "the 龘\n\tx   y"):
        ids = bare(tok, text)
        # SentencePiece's dummy prefix is a space to a grammar.
        spaced = " " * tok.convert_ids_to_tokens(ids[0]).startswith("▁") + text
        assert accepts(info, spaced, ids) and not accepts(info, spaced + "a", ids)
    assert len(tok.encode(" ")) >= 2


@pytest.mark.parametrize("name", ["chatglm-6b", "glm-4-9b-chat"])
def test_xgrammar_still_needs_the_look_at_the_caller(converted, monkeypatch, name):
    """When this fails, xgrammar reads our classes unaided, and grammars.py can go."""
    import xgrammar

    tok = GLMTokenizer.from_pretrained(converted(name))
    expected = xgrammar.TokenizerInfo.from_huggingface(tok).decoded_vocab
    monkeypatch.setattr(grammars, "_called_by_xgrammar", lambda: False)
    with suppress(ValueError):  # It refuses a class in which it finds no engine.
        assert xgrammar.TokenizerInfo.from_huggingface(tok).decoded_vocab != expected


def test_old_chatglm3_scripts_find_their_members(load):
    tok = load("chatglm3-6b")
    inner = tok.tokenizer
    assert tok.name == "GLMTokenizer" and tok.special_tokens == {
        "<bos>": 1,
        "<eos>": 2,
        "<unk>": 0,
        "<pad>": 0,
    }
    assert inner.encode("a 你好", bos=True, eos=True) == [1, *bare(tok, "a 你好"), 2]
    assert inner.decode(inner.encode("a 你好")) == inner.decode_tokens(inner.tokenize("a 你好")) == "a 你好"
    assert inner.special_tokens["sop"] == tok.get_command("sop") == inner.sp_model.vocab_size() + 3
    assert inner.index_special_tokens[inner.n_words - 1] == "<|observation|>"
    # A library that takes the outer tokenizer for a processor gets the same from the inner one.
    inner.padding_side = "right"
    assert tok.padding_side == "right" and inner("a") == tok("a") and inner.eos_token_id == 2
    assert not any(hasattr(load(name), "tokenizer") for name in ("glm-4-9b-chat", "chatglm-6b", "llama"))


def test_old_chatglm_6b_scripts_find_their_members(load):
    tok = load("chatglm-6b")
    with tok.as_target_tokenizer():
        labels = tok(tok.preprocess_text(" A  b"))["input_ids"]
    assert labels == tok(text_target=" A  b")["input_ids"]


@pytest.mark.parametrize("name", ["chatglm3-6b", "glm-4-9b-chat"])
def test_vllm_s_copies_work_alike(load, name):
    import xgrammar

    tok = load(name)
    served = as_vllm_holds_it(tok)
    infos = [xgrammar.TokenizerInfo.from_huggingface(each) for each in (tok, served)]
    assert infos[0].decoded_vocab == infos[1].decoded_vocab
    for each in (served, copy.deepcopy(tok), pickle.loads(pickle.dumps(tok))):
        assert each.encode("a 你好[gMASK]") == tok.encode("a 你好[gMASK]")
    # It streams through tokens, with "" for an id in a model's spare rows.
    assert served.convert_tokens_to_string([*tok.tokenize("a 龘"), ""]) == "a 龘"


@pytest.mark.parametrize("name", ["chatglm3-6b", "glm-4-9b-chat"])
def test_trl_trains_on_the_answers_and_their_end(real, name):
    from trl import chat_template_utils as trl

    tok = AutoTokenizer.from_pretrained(real(name), trust_remote_code=True)
    template = trl.get_training_chat_template(tok, require_prefix_preservation=False)
    assert trl.is_chat_template_stop_token_trained(tok, chat_template=template)


def test_a_retrained_tokenizer_is_a_source_like_any_other(load, tmp_path):
    tok = load("chatglm3-6b")
    new = tok.train_new_from_iterator(["北京 and 上海"] * 3, 320, special_tokens_map={"</s>": "<end>"})
    assert new.eos_token == "<end>" and new.encode("a", "b")[-1] == new.get_command("<eos>")
    assert new.build_chat_input("北京")["input_ids"][0, -1] == new.get_command("<|assistant|>")
    new.save_pretrained(tmp_path)
    assert check(tmp_path).ok
