"""Tiny models with the tensor names and configs of real ones."""

import json
import shutil
from functools import partial
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file, save_file

from hf_tokext import adapt
from hf_tokext.reading.read import read_vocabulary
from hf_tokext.vocabulary import Piece
from tests.support.folders import write_folder

#: `adapt` as it makes a start for training, without running the model.
resize = partial(adapt, for_training=True)
WIDTH = 16
CHATGLM_CODE = Path(__file__).with_name("tiny_chatglm.py")


def llama(folder, tokenizer, *, spare=0, tied=False, dtype=torch.float32, shard_size="1GB", **options):
    torch.manual_seed(0)
    sizes = {"hidden_size": WIDTH, "intermediate_size": 24, "num_hidden_layers": 3, "num_attention_heads": 2}
    rows = len(read_vocabulary(tokenizer)) + spare
    config = transformers.LlamaConfig(
        **sizes, vocab_size=rows, tie_word_embeddings=tied, initializer_range=0.2, **options
    )
    return saved(
        transformers.LlamaForCausalLM(config).to(dtype), folder, tokenizer, max_shard_size=shard_size
    )


def saved(model, folder, tokenizer, **options):
    shutil.copytree(tokenizer, folder, dirs_exist_ok=True)
    model.save_pretrained(folder, **options)
    return folder


def chatglm(folder, tiny, family):
    """Weights for tests/adapting/tiny_chatglm.py, beside the family's unconverted tokenizer."""
    shutil.copytree(tiny(family), folder)
    shutil.copy(CHATGLM_CODE, folder / "modeling_chatglm.py")
    config = json.loads((folder / "config.json").read_text())
    ids = read_vocabulary(folder).ids
    first = family.startswith("chatglm-6b")
    rows = config["vocab_size" if first else "padded_vocab_size"]
    torch.manual_seed(0)
    matrix = torch.randn(rows, WIDTH)
    classes = {
        "AutoConfig": "modeling_chatglm.ChatGLMConfig",
        "AutoModel": "modeling_chatglm.ChatGLMForConditionalGeneration",
    }
    if first:
        named = {"bos": "<sop>", "eos": "<eop>", "mask": "[MASK]", "gmask": "[gMASK]", "pad": "<pad>"}
        config |= {f"{role}_token_id": ids[token] for role, token in named.items()}
        tensors = {"transformer.word_embeddings.weight": matrix, "lm_head.weight": matrix}
    else:
        classes["AutoModelForCausalLM"] = classes["AutoModel"]
        config |= {"tie_word_embeddings": False, "eos_token_id": [ids["<eop>"], ids["<sop>"]]}
        tensors = {
            "transformer.embedding.word_embeddings.weight": matrix,
            "transformer.output_layer.weight": torch.randn(rows, WIDTH),
        }
    tensors |= {
        f"transformer.layers.{layer}.dense.weight": torch.randn(WIDTH, WIDTH) / 4 for layer in range(2)
    }
    save_file(
        {name: tensor.half() for name, tensor in tensors.items()},
        folder / "model.safetensors",
        {"format": "pt"},
    )
    (folder / "config.json").write_text(json.dumps(config | {"auto_map": classes, "hidden_size": WIDTH}))
    return folder


def with_pieces(source, folder, *texts):
    base = read_vocabulary(source)
    pieces = [Piece(text, -1000.0 - rank) for rank, text in enumerate(texts)]
    return write_folder(base.with_pieces(pieces), folder, command="extend").path


def tensors(folder):
    return {name: tensor for file in folder.glob("*.safetensors") for name, tensor in load_file(file).items()}


def same_bits(first, second):
    as_bytes = (tensor.contiguous().view(torch.uint8) for tensor in (first, second))
    return first.dtype == second.dtype and torch.equal(*as_bytes)


def edit_json(file, **entries):
    file.write_text(json.dumps(json.loads(file.read_text()) | entries))


def snapshot(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}
