"""Small checkpoints of every kind, laid out as the real ones are, trained on model-written text."""

import io
import json
from base64 import b64encode

import sentencepiece
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from hf_tokext.formats.sentencepiece import parse_sentencepiece
from hf_tokext.reading.families import with_family
from hf_tokext.vocabulary import to_bytes

GLM_FAMILIES = ["chatglm-6b", "chatglm-6b-early", "chatglm2-6b", "chatglm3-6b", "glm-4-9b-chat"]

TEXT = [
    "The old tokenizer cuts this article into small pieces, and the model reads them in order.",
    "People who study philosophy often ask what a word is. Yes, the answer is not simple!",
    "A quick brown fox jumps over the lazy dog; play it again now, and then stop.",
    "if x: return y + 1  # code with    spaces, digits 0123456789 and [brackets] <tags> {braces}|_",
    'Round Q A B C D E F G H I J K L M N O P R S T U V W X Y Z ### it\'s "quoted" 2+2=4?',
    "你好，世界。我是助手，请问你是谁？问：今天天气好吗？答：今天天气很好。",
    "他人的意见不适用于这里，我们需要自己的中文词表。",
    "白日依山尽，黄河入海流。晚上我们一起写一个函数，学习语言模型。",
] * 4

GLM4_TEMPLATE = (
    "[gMASK]<sop>{% for item in messages %}<|{{ item['role'] }}|>{{ item['metadata'] }}\n"
    "{{ item['content'] }}{% endfor %}{% if add_generation_prompt %}<|assistant|>{% endif %}"
)


def sentencepiece_model(**options):
    file = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXT),
        model_writer=file,
        character_coverage=1.0,
        split_digits=True,
        hard_vocab_limit=False,
        num_threads=1,
        minloglevel=2,
        **options,
    )
    return file.getvalue()


def llama_model(**options):
    lossless = {
        "normalization_rule_name": "identity",
        "remove_extra_whitespaces": False,
        "byte_fallback": True,
    }
    return sentencepiece_model(
        **{
            "model_type": "bpe",
            "vocab_size": 560,
            "allow_whitespace_only_pieces": True,
            **lossless,
            **options,
        }
    )


def byte_bpe(special_tokens=()):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=450,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        special_tokens=list(special_tokens),
        show_progress=False,
    )
    tokenizer.train_from_iterator(TEXT, trainer)
    return tokenizer


def build(name, folder):
    """`name` is a GLM family, "llama" or "byte-bpe"."""
    config = {"tokenizer_class": "ChatGLMTokenizer", "name_or_path": f"THUDM/{name}"}
    model_config = {"model_type": "chatglm", "padded_vocab_size": 640}
    file, model_type = "tokenizer.model", None
    if name == "llama":
        model, model_type = llama_model(), "llama"
        config = {"tokenizer_class": "LlamaTokenizer", "add_bos_token": True, "add_eos_token": False}
    elif name == "byte-bpe":
        file, model_type = "tokenizer.json", "gpt2"
        model = byte_bpe(["<|endoftext|>"]).to_str().encode()
        config = {"tokenizer_class": "GPT2Tokenizer", "eos_token": "<|endoftext|>"}
    elif name == "glm-4-9b-chat":
        ranks = sorted(byte_bpe().get_vocab().items(), key=lambda item: item[1])
        model = b"".join(b"%s %d\n" % (b64encode(to_bytes(text)), rank) for text, rank in ranks)
        config = {"tokenizer_class": "ChatGLM4Tokenizer", "chat_template": GLM4_TEMPLATE}
    elif name.startswith("chatglm-6b"):
        file = "ice_text.model"
        model = sentencepiece_model(vocab_size=260, pad_id=3, user_defined_symbols=["<n>"])
        if name == "chatglm-6b":
            model = with_family(parse_sentencepiece(model), name).model_bytes()
            config["num_image_tokens"] = 0
        else:
            config["eop_token"] = "<eop>"
        model_config = {"model_type": "chatglm", "vocab_size": 640 + 20_000 * name.endswith("early")}
    else:
        model = llama_model()
    folder.mkdir(parents=True, exist_ok=True)
    (folder / file).write_bytes(model)
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    if model_type is None:
        (folder / "config.json").write_text(json.dumps(model_config))
    return folder
