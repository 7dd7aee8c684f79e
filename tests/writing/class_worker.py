"""Runs on another version of transformers: builds a tiny tokenizer of each class, or reports what folders do.

It shares no code with the writer's gate, which it is a test of.
"""

import inspect
import json
import sys
from pathlib import Path

import sentencepiece
import tokenizers
import transformers
from transformers import AutoTokenizer

TRAINING = [
    "The old tokenizer cuts this article into small pieces, and the model reads them in order.",
    "a red boat, A quick brown fox jumps over the lazy dog; it's 2023! Hello École 你好，世界",
] * 4
PLAIN = ["a red boat", "The model reads them in order, it's 2023!", "Hello École 你好"]
SPACED = [" a red boat ", "the  model\n    reads"]
WORD_ENDINGS = ("OpenAIGPT", "Herbert", "BlenderbotSmall")
SENTENCEPIECE_BPE = ("Llama", "CodeLlama", "Gemma", "Nllb", "SeamlessM4T", "Reformer")
WHISPER = ["<|startoftranscript|>", "<|en|>", "<|zh|>", "<|translate|>", "<|transcribe|>", "<|notimestamps|>"]
LANGUAGES = {
    "Nllb": {"src_lang": "zho_Hans", "tgt_lang": "fra_Latn"},
    "MBart": {"src_lang": "zh_CN", "tgt_lang": "fr_XX"},
    "MBart50": {"src_lang": "zh_CN", "tgt_lang": "fr_XX"},
    "SeamlessM4T": {"src_lang": "cmn", "tgt_lang": "eng"},
    "Whisper": {"language": "zh", "task": "translate"},
}
ARGUMENTS = {
    "MarkupLM": {"tags_dict": {"html": 0}},
    "Whisper": {"additional_special_tokens": WHISPER},
    "SeamlessM4T": {"additional_special_tokens": ["__eng__", "__fra__", "__cmn__"]},
}


def parameters(cls):
    return inspect.signature(cls.__init__).parameters


def trained(name, cls, kind):
    """A tokenizer of the library `tokenizers`, with the special tokens that the class assumes."""
    defaults = (
        each.default for base in cls.__mro__ for key, each in parameters(base).items() if "token" in key
    )
    special = list(dict.fromkeys(text for text in defaults if isinstance(text, str))) or ["<unk>"]
    options = {"vocab_size": 400, "special_tokens": special, "show_progress": False}
    if kind == "vocab.txt":
        tokenizer = tokenizers.BertWordPieceTokenizer()
    elif name in WORD_ENDINGS:
        tokenizer = tokenizers.CharBPETokenizer(lowercase=True)
    elif name == "CLIP":
        tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(end_of_word_suffix="</w>"))
        cutters = tokenizers.pre_tokenizers
        tokenizer.pre_tokenizer = cutters.Sequence([cutters.Whitespace(), cutters.ByteLevel(False)])
        trainer = tokenizers.trainers.BpeTrainer(end_of_word_suffix="</w>", **options)
        tokenizer.train_from_iterator([text.lower() for text in TRAINING], trainer)
        return tokenizer
    else:
        tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(TRAINING, **options)
    return tokenizer._tokenizer


def write_sentencepiece(name, path):
    options = {"model_type": "unigram", "vocab_size": 120}
    if name in SENTENCEPIECE_BPE:
        options = {"model_type": "bpe", "vocab_size": 150}
    if "Llama" in name or name == "Gemma":
        options.update(vocab_size=420, byte_fallback=True, remove_extra_whitespaces=False)
        options.update(normalization_rule_name="identity", add_dummy_prefix=name != "Gemma")
    if name == "Gemma":
        options.update(pad_id=0, eos_id=1, bos_id=2, unk_id=3, eos_piece="<eos>", bos_piece="<bos>")
        options["user_defined_symbols"] = ["<mask>"]
    elif name in ("T5", "MT5", "Udop", "Pegasus"):
        options.update(pad_id=0, eos_id=1, unk_id=2, bos_id=-1)
    elif name in ("Albert", "FNet", "RemBert", "DebertaV2", "BigBird"):
        options.update(pad_id=0, unk_id=1, bos_id=-1, eos_id=-1, control_symbols=["[CLS]", "[SEP]", "[MASK]"])
        options.update({"pad_piece": "[PAD]", "unk_piece": "[UNK]"} if name == "DebertaV2" else {})
    with path.open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(TRAINING),
            model_writer=file,
            character_coverage=1.0,
            hard_vocab_limit=False,
            num_threads=1,
            minloglevel=2,
            **options,
        )


def build(name, folder):
    """Saves a tokenizer of the class as transformers does, made from the files of its Python class."""
    cls, raw = getattr(transformers, f"{name}TokenizerFast"), Path(f"{folder}-files")
    raw.mkdir(parents=True)
    files = getattr(cls.slow_tokenizer_class, "vocab_files_names", {})
    first, options = files.get("vocab_file", ""), dict(ARGUMENTS.get(name, {}))
    if first.endswith(".model"):
        write_sentencepiece(name, raw / first)
    elif first and name != "Herbert":  # Its Python class needs sacremoses.
        trained(name, cls, first).model.save(str(raw))
    else:
        options["tokenizer_object"] = trained(name, cls, first)
    options.update({key: str(raw / file) for key, file in files.items() if (raw / file).exists()})
    tokenizer = cls(**options)
    tokenizer.chat_template = "{{ messages[0]['content'] }}{{ eos_token }}"
    tokenizer.save_pretrained(folder)
    return True


def attempt(function, *arguments):
    try:
        return function(*arguments)
    except Exception as error:
        return f"{type(error).__name__}: {error}"[:200] if function in (build, observe) else "raises"


def observe(name, folder, is_converted, is_pruned):
    """After a change, tokens stand in for the ids, which may move. A prune keeps only the pieces of PLAIN."""
    tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    texts = (
        PLAIN
        if is_pruned
        else [
            *PLAIN,
            *SPACED,
            *(
                f"a{each} red"
                for each in (tokenizer.unk_token, tokenizer.sep_token or tokenizer.eos_token)
                if each
            ),
        ]
    )
    texts = texts if is_converted or is_pruned else [text for text in texts if text.isascii()]
    layout = "boxes" in inspect.signature(tokenizer.__call__).parameters

    def call(loaded, rows, **options):
        if layout:
            rows = [row.split() for row in rows]
            options["boxes"] = [[[1, 2, 3, 4]] * len(row) for row in rows]
        inputs = dict(loaded(rows, **options))
        for key in () if is_converted else inputs.keys() & {"input_ids", "labels"}:
            inputs[key] = list(map(loaded.convert_ids_to_tokens, inputs[key]))
        return inputs

    def decoded(skip):
        rows = [tokenizer.backend_tokenizer.encode(text).ids for text in texts]
        return tokenizer.batch_decode(rows, skip_special_tokens=skip)

    def special_tokens():
        """Code Llama's gap marker is no token of the model, and goes with its class."""
        named = {
            key: value if isinstance(value, str) else sorted({*value})
            for key, value in tokenizer.special_tokens_map.items()
            if key != "fill_token"
        }
        return [named, sorted({*tokenizer.all_special_tokens} - {"<FILL_ME>"})]

    def with_options(options):
        loaded = AutoTokenizer.from_pretrained(folder, trust_remote_code=True, **options)
        rows = texts[:3] if is_converted else ["red"]
        seen = [attempt(call, loaded, rows), attempt(lambda: call(loaded, rows, text_target=rows))]
        if is_pruned:  # An option can cut the text into pieces that are gone.
            return [each for each in seen[0]["input_ids"][0] if each in loaded.all_special_tokens]
        return seen

    pair = {"text_pair": [PLAIN[1]], "return_token_type_ids": True}
    tokenizer.backend_tokenizer.no_padding()
    observers = {
        "cuts": lambda: [
            tokenizer.backend_tokenizer.encode(each, add_special_tokens=False).tokens for each in texts
        ],
        "ids": lambda: call(tokenizer, texts),
        "padding": lambda: [
            tokenizer.padding_side,
            attempt(lambda: call(tokenizer, PLAIN[:2], padding=True)),
        ],
        "truncation": lambda: call(tokenizer, PLAIN[:2], truncation=True, max_length=6),
        "pair": lambda: call(tokenizer, PLAIN[:1], **pair),
        "targets": lambda: call(tokenizer, PLAIN[:1], text_target=PLAIN[1:2]),
        "input names": lambda: [tokenizer.model_input_names, tokenizer.model_max_length],
        "decoding": lambda: [decoded(False), decoded(True)],
        "special tokens": special_tokens,
        "chat": lambda: tokenizer.apply_chat_template([{"role": "user", "content": "a"}], tokenize=False),
    }
    seen = {aspect: attempt(observer) for aspect, observer in observers.items()}
    flags = [key for key, each in parameters(type(tokenizer)).items() if isinstance(each.default, bool)]
    flags = {*flags, "add_bos_token", "add_eos_token", "add_prefix_space"} - {
        "return_token_type_ids"
    }  # It changes a shared list.
    flags -= (
        set()
        if "Llama" in name or "add_eos_token" in parameters(type(tokenizer))
        else {"add_bos_token", "add_eos_token"}
    )
    for options in [
        *({flag: value} for flag in sorted(flags) for value in (True, False)),
        LANGUAGES.get(name),
    ]:
        if options:
            seen[f"option {options}"] = attempt(with_options, options)
    return seen


if __name__ == "__main__":
    transformers.logging.set_verbosity(50)
    jobs = json.load(sys.stdin)
    Path("results.json").write_text(json.dumps([attempt(globals()[job], *rest) for job, *rest in jobs]))
