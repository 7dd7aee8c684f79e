"""Small stand-ins for the files and checkpoints that the examples name, made from the shipped samples."""

import json
import os
import re
import shutil
from pathlib import Path

import hf_tokext
from tests.support import stacks, tiny

ROOT = Path(__file__).parents[2]
LLAMA_CPP = Path(os.environ.get("HF_TOKEXT_LLAMA_CPP", stacks.HOME / "llama-cpp"))
SAMPLES = ROOT / "tokenizer_configs" / "samples"
ZH, EN = ((SAMPLES / f"{language}.txt").read_text("utf-8").splitlines() for language in ("zh", "en"))
CHATS = [
    {"messages": [{"role": "user", "content": line[:10]}, {"role": "assistant", "content": line[10:30]}]}
    for line in ZH[:8]
]
CHAT_TEMPLATE = (
    "{% for m in messages %}<s>{{ m['role'] }}\n{{ m['content'] }}</s>{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant\n{% endif %}"
)


def text(lines):
    return lambda path, get: path.write_text("".join(f"{line}\n" for line in lines), "utf-8")


def rows(records):
    return text([json.dumps(record, ensure_ascii=False) for record in records])


def documents(lines):
    return rows([{"text": line} for line in lines])


def folder(make):
    def build(path, get):
        path.mkdir()
        for name in ("train.jsonl", "test.jsonl"):
            make(path / name, get)

    return build


def trained(lines):
    return lambda path, get: hf_tokext.train(lines, path, vocab_size=600, evidence=False)


def checkpoint(family):
    return lambda path, get: tiny.build(family, path)


def extended(path, get):
    hf_tokext.extend(get("base"), ZH, path, add=20)


def donor(path, get):
    shutil.copy(get("other") / "tokenizer.model", path)


def chat_model(path, get):
    from tests.adapting.checkpoints import edit_json, llama

    llama(path, get("base"))
    edit_json(path / "tokenizer_config.json", chat_template=CHAT_TEMPLATE)


def chatglm3(path, get):
    from tests.adapting.checkpoints import chatglm

    chatglm(path, lambda family: tiny.build(family, path.with_name("tokenizer")), "chatglm3-6b")


def gguf_file(path, get):
    file = path.with_suffix(".gguf")
    hf_tokext.export(get("model"), file, llama_cpp=LLAMA_CPP / "source")
    file.rename(path)


def adapted(path, get):
    wider = path.with_name("wider")
    hf_tokext.extend(get("model"), ZH, wider, add=20)
    hf_tokext.adapt(get("model"), wider, path, for_training=True)


def lora(path, get):
    import peft
    from transformers import AutoModelForCausalLM

    config = peft.LoraConfig(target_modules=["q_proj"], modules_to_save=["embed_tokens", "lm_head"])
    peft.get_peft_model(AutoModelForCausalLM.from_pretrained(get("model")), config).save_pretrained(path)


def sentence_encoder(path, get):
    from tests.adapting.architectures import sentence_model

    sentence_model(path)


def bert(path, get):
    from tests.adapting.architectures import masked_model

    masked_model(path)


def labelled(path, get):
    import rjieba

    sentences = re.findall("[^。]+。", "".join(ZH))
    text([" ".join(rjieba.cut(sentence)) for sentence in sentences])(path, get)


# Each key lists the names that get the same stand-in. A builder takes the path to write, and `get`, which
# returns the path of another stand-in.
_BUILDERS = {
    "zh.txt": text(ZH),
    "en.txt": text(EN),
    "labelled.txt train.txt dev.txt test.txt": labelled,
    "zh.jsonl corpus.jsonl test.jsonl held-out.jsonl january.jsonl february.jsonl": documents(ZH),
    "zh/train.jsonl zh/test.jsonl law/train.jsonl law/test.jsonl": documents(ZH),
    "mixed.jsonl sample.jsonl": documents(ZH + EN),
    "corpus": folder(documents(ZH)),
    "en": folder(documents(EN)),
    "chat.jsonl chat/train.jsonl": rows(CHATS),
    "chat": folder(rows(CHATS)),
    "base llama2 en-16k ar-16k": trained(EN),
    "other zh-16k": trained(ZH),
    "tokenizer llama2-zh": extended,
    "chinese_sp.model": donor,
    "my-lora": lora,
    "model my-fine-tune HuggingFaceTB/SmolLM2-135M-Instruct HuggingFaceTB/SmolLM2-360M-Instruct": chat_model,
    "llama2-7b": chat_model,
    "base.gguf": gguf_file,
    "adapted": adapted,
    "qwen3": checkpoint("byte-bpe"),
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": sentence_encoder,
    "google-bert/bert-base-uncased": bert,
    "en/train.jsonl en/test.jsonl": documents(EN),
    "tr/train.jsonl": documents(EN[:5]),
    "names.txt": text(["菜市场"]),
    "terms.txt": text(["riverside", "hillside"]),
    **{family: checkpoint(family) for family in tiny.GLM_FAMILIES},
    "chatglm3-6b": chatglm3,
}
STAND_INS = {name: builder for names, builder in _BUILDERS.items() for name in names.split()}
