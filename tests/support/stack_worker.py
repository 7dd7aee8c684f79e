"""Runs inside another stack: loads folders through AutoTokenizer, and reports what they do."""

import importlib.util
import json
import sys

from transformers import AutoTokenizer

CHAT = [{"role": "user", "content": "x<|assistant|>y[gMASK] 你好"}]


def behaviour(tokenizer, texts):
    sides = ("left", "right")
    padded = [
        tokenizer(["a", "a b c"], padding=True, padding_side=side, return_tensors="np") for side in sides
    ]
    seen = {
        "padded": [{name: value.tolist() for name, value in batch.items()} for batch in padded],
        "pair": tokenizer.encode("a b c d e f", "你好，世界", truncation=True, max_length=10),
        "as text": tokenizer.encode("a[gMASK]b", split_special_tokens=True),
        "decoded": tokenizer.batch_decode(tokenizer(texts)["input_ids"]),
        "special": sorted(tokenizer.all_special_ids),
        "roles": [tokenizer.bos_token_id, tokenizer.eos_token_id, tokenizer.pad_token_id],
    }
    if tokenizer.chat_template:
        seen["chat"] = tokenizer.apply_chat_template(CHAT, add_generation_prompt=True, return_dict=False)
    return seen


def prompts(tokenizer, texts):
    """What a model is fed: texts with their special tokens, a pair, and a chat."""
    seen = {"single": tokenizer(texts)["input_ids"], "pair": tokenizer.encode("a b", "c d")}
    seen["roles"] = [tokenizer.bos_token_id, tokenizer.eos_token_id, tokenizer.pad_token_id]
    if tokenizer.chat_template:
        turns = [("user", "Hello there"), ("assistant", "Hi!"), ("user", "What is 12 + 30?")]
        chat = [{"role": role, "content": content} for role, content in turns]
        seen["chat"] = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=False)
    return seen


def run(job):
    options = {"trust_remote_code": True, **job.get("options", {})}
    tokenizer = AutoTokenizer.from_pretrained(job["folder"], **options)
    tokenizer.add_tokens(job.get("words", []))
    tokenizer.add_special_tokens(job.get("controls", {}))
    result = {
        "class": type(tokenizer).__name__,
        "size": len(tokenizer),
        "ids": tokenizer(job["texts"], add_special_tokens=False)["input_ids"],
        "framed": tokenizer.encode("a"),
    }
    if job.get("prompts"):
        result.update(prompts(tokenizer, job["texts"]))
    if job.get("behaviour"):
        result.update(behaviour(tokenizer, job["texts"]))
    if "save" in job:
        tokenizer.save_pretrained(job["save"])
    return result


def attempt(job):
    try:
        return run(job)
    except ValueError as error:
        if not job.get("may fail"):
            raise
        return {"error": str(error)}


assert importlib.util.find_spec("hf_tokext") is None
json.dump([attempt(job) for job in json.load(sys.stdin)], sys.stdout)
