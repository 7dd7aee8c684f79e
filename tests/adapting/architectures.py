"""Tiny models of real architectures, and tokenizers of the kinds that they come with."""

import json

import torch
import transformers
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

from tests.support.tiny import TEXT, byte_bpe

ENCODER = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2}
DECODER = ENCODER | {"num_key_value_heads": 1}
SEQ2SEQ = {
    f"{side}_{key}": value
    for side in ("encoder", "decoder")
    for key, value in {"layers": 1, "attention_heads": 2, "ffn_dim": 24}.items()
} | {"d_model": 16}
WHISPER_CONTROLS = [
    *("<|endoftext|>", "<|startoftranscript|>", "<|en|>", "<|zh|>", "<|translate|>", "<|transcribe|>"),
    *("<|startoflm|>", "<|startofprev|>", "<|nospeech|>", "<|notimestamps|>"),
]


def wordpiece(folder, texts=TEXT):
    """With the control tokens last, so that pruning moves them."""
    tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=False)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece()
    words = {word for text in texts for word, _ in _words(tokenizer, text)}
    letters = sorted({letter for word in words for letter in word})
    pieces = [*letters, *(f"##{letter}" for letter in letters)]
    pieces += sorted({piece for word in words for piece in (word, word[:3], f"##{word[-2:]}")} - {*pieces})
    roles = {f"{role}_token": f"[{role.upper()}]" for role in ("pad", "unk", "cls", "sep", "mask")}
    ids = {piece: index for index, piece in enumerate([*pieces, *roles.values()])}
    tokenizer.model = models.WordPiece(ids, unk_token="[UNK]")
    tokenizer.post_processor = processors.BertProcessing(*((name, ids[name]) for name in ("[SEP]", "[CLS]")))
    return _saved(tokenizer, folder, roles)


def _words(tokenizer, text):
    return tokenizer.pre_tokenizer.pre_tokenize_str(tokenizer.normalizer.normalize_str(text))


def unigram(folder, texts=TEXT):
    """As XLM-R's."""
    tokenizer = Tokenizer(models.Unigram())
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    roles = {"bos_token": "<s>", "pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
    trainer = trainers.UnigramTrainer(
        vocab_size=400, special_tokens=[*roles.values()], unk_token="<unk>", show_progress=False
    )
    tokenizer.train_from_iterator(texts, trainer)
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    return _saved(tokenizer, folder, roles | {"mask_token": "<mask>"})


def byte_level(folder, controls=("<pad>", "<s>", "</s>", "<image>")):
    tokenizer = byte_bpe()
    tokenizer.add_special_tokens(list(controls))
    return _saved(
        tokenizer, folder, dict(zip(("pad_token", "bos_token", "eos_token"), controls, strict=False))
    )


def _saved(tokenizer, folder, roles):
    tokenizer.add_special_tokens(list(roles.values()))
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "model_max_length": 512, **roles}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return tokenizer.get_vocab()


def randomised(model):
    """Biases start as zeros, among which a misplaced one would not show."""
    torch.manual_seed(0)
    for name, tensor in model.state_dict().items():
        if name.endswith("bias"):
            tensor.normal_(std=0.3)
    return model.eval()


def masked_model(folder):
    config = transformers.BertConfig(**ENCODER, vocab_size=len(wordpiece(folder)))
    transformers.BertForMaskedLM(config).save_pretrained(folder)


def whisper(folder):
    tokenizer = byte_bpe()
    tokenizer.add_special_tokens(WHISPER_CONTROLS)
    tokenizer.add_tokens([f"<|{step * 0.02:.2f}|>" for step in range(20)])
    tokenizer.post_processor = processors.TemplateProcessing(
        "<|startoftranscript|> <|notimestamps|> $A <|endoftext|>",
        "<|startoftranscript|> <|notimestamps|> $A $B:1 <|endoftext|>:1",
        [(name, tokenizer.token_to_id(name)) for name in WHISPER_CONTROLS],
    )
    roles = {f"{role}_token": "<|endoftext|>" for role in ("bos", "eos", "pad", "unk")}
    ids = _saved(tokenizer, folder, roles)
    config = {"tokenizer_class": "WhisperTokenizer", "additional_special_tokens": WHISPER_CONTROLS, **roles}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    end, start, english, chinese, translate, transcribe, *_, plain = map(ids.get, WHISPER_CONTROLS)
    named = {f"{role}_token_id": end for role in ("bos", "eos", "pad")}
    named |= {"decoder_start_token_id": start, "begin_suppress_tokens": [220, end]}
    config = transformers.WhisperConfig(**SEQ2SEQ, vocab_size=len(ids), **named)
    model = randomised(transformers.WhisperForConditionalGeneration(config))
    model.save_pretrained(folder)
    generation = named | {
        "is_multilingual": True,
        "lang_to_id": {"<|en|>": english, "<|zh|>": chinese},
        "task_to_id": {"translate": translate, "transcribe": transcribe},
        "no_timestamps_token_id": plain,
        "forced_decoder_ids": [[1, None], [2, transcribe]],
        "suppress_tokens": list(range(250, 450, 5)),
    }
    (folder / "generation_config.json").write_text(json.dumps(generation))
    transformers.WhisperFeatureExtractor().save_pretrained(folder)
    (folder / "normalizer.json").write_text('{"colour": "color"}')
    return ids


def write_json(path, document):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(document))


def sentence_model(folder, first=""):
    """In the files that most published models have."""
    ids = unigram(folder / first)
    config = transformers.BertConfig(**ENCODER, vocab_size=len(ids))
    randomised(transformers.BertModel(config)).save_pretrained(folder / first)
    write_json(folder / first / "sentence_bert_config.json", {"max_seq_length": 12, "do_lower_case": False})
    kinds = {first: "Transformer", "1_Pooling": "Pooling", "2_Dense": "Dense", "3_Normalize": "Normalize"}
    modules = [
        {"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for index, (path, kind) in enumerate(kinds.items())
    ]
    write_json(folder / "modules.json", modules)
    write_json(folder / "config_sentence_transformers.json", {"prompts": {"query": TEXT[0]}})
    pooling = {
        "word_embedding_dimension": 16,
        "pooling_mode_max_tokens": True,
        "pooling_mode_mean_tokens": False,
    }
    write_json(folder / "1_Pooling/config.json", pooling)
    write_json(folder / "2_Dense/config.json", {"in_features": 16, "out_features": 8, "bias": False})
    save_file({"linear.weight": torch.randn(8, 16)}, folder / "2_Dense/model.safetensors")
    return folder
