"""Converters store some tensors in another form than the folder does. Each form is still recognised."""

import json
import shutil

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from hf_tokext import TokextError, export
from tests.exporting.support import run

SIZES = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 1,
    "head_dim": 32,
    "vocab_size": 560,
}
HEADS = {"num_attention_heads": 2, "num_key_value_heads": 1}


def from_config(config):
    def build(folder):
        model = transformers.AutoModelForCausalLM.from_config(config)
        for parameter in model.parameters():
            torch.nn.init.normal_(parameter, std=0.1)
        model.bfloat16().save_pretrained(folder)

    return build


def chatglm3(folder):
    """The real checkpoint's names and settings, without its code."""
    layer = "transformer.encoder.layers.0"
    shapes = {
        "transformer.embedding.word_embeddings.weight": (640, 64),
        "transformer.output_layer.weight": (640, 64),
        "transformer.encoder.final_layernorm.weight": (64,),
        f"{layer}.input_layernorm.weight": (64,),
        f"{layer}.post_attention_layernorm.weight": (64,),
        f"{layer}.self_attention.query_key_value.weight": (128, 64),
        f"{layer}.self_attention.query_key_value.bias": (128,),
        f"{layer}.self_attention.dense.weight": (64, 64),
        f"{layer}.mlp.dense_h_to_4h.weight": (192, 64),
        f"{layer}.mlp.dense_4h_to_h.weight": (64, 96),
    }
    save_file(
        {name: torch.randn(shape).half() / 10 for name, shape in shapes.items()}, folder / "model.safetensors"
    )
    config = {"architectures": ["ChatGLMModel"], "model_type": "chatglm", "padded_vocab_size": 640}
    config |= {"hidden_size": 64, "ffn_hidden_size": 96, "num_layers": 1, "seq_length": 512}
    config |= {"num_attention_heads": 2, "multi_query_group_num": 1, "layernorm_epsilon": 1e-5}
    (folder / "config.json").write_text(json.dumps(config))


MODELS = {
    "transposed": (
        "llama",
        from_config(transformers.GPT2Config(n_embd=64, n_layer=1, n_head=2, n_ctx=1024, vocab_size=560)),
        "attn.c_proj.weight",
    ),
    "norms less one": (
        "llama",
        from_config(transformers.Gemma3TextConfig(**SIZES | {"num_hidden_layers": 6}, **HEADS)),
        "0.self_attn.q_norm.weight",
    ),
    "stacked experts": (
        "llama",
        from_config(
            transformers.Qwen3MoeConfig(
                **SIZES, **HEADS, num_experts=2, num_experts_per_tok=1, moe_intermediate_size=32
            )
        ),
        "experts.1.up_proj.weight",
    ),
    "chatglm3": ("chatglm3-6b", chatglm3, "query_key_value.weight"),
}


@pytest.mark.parametrize("name", MODELS)
def test_by_both_routes(name, converted, llama_cpp, on_path, tmp_path, file):
    tokenizer, build, trained = MODELS[name]
    folder = shutil.copytree(converted(tokenizer), tmp_path / "model")
    torch.manual_seed(0)
    build(folder)
    base = export(folder, tmp_path / "base.gguf", llama_cpp=llama_cpp / "source")
    assert export(folder, file, base_gguf=base.path).notes == base.notes
    assert run("llama-simple", "-m", file, "-n", 3, "a") == run("llama-simple", "-m", base.path, "-n", 3, "a")

    weights = load_file(folder / "model.safetensors")
    changed = {key: weight * 1.1 for key, weight in weights.items() if key.endswith(trained)}
    save_file(
        {key: weight.clone() for key, weight in (weights | changed).items()}, folder / "model.safetensors"
    )
    with pytest.raises(TokextError, match="in 1 of"):
        export(folder, file, base_gguf=base.path, overwrite=True)
