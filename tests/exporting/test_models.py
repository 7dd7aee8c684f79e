"""Whole models, against llama.cpp's own converter, quantiser and generation, and against transformers."""

import re
import shutil
import subprocess
import sys
from functools import cache

import gguf
import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import hf_tokext
from hf_tokext import TokextError, export
from hf_tokext.exporting.gguf_file import read_header, value_of, write_gguf
from hf_tokext.progress import silent
from hf_tokext.vocabulary import to_bytes
from tests.exporting.support import edit_json, metadata, run, tensors
from tests.support.tiny import TEXT

NEW_TEXT = [f"量子纠缠与星际航行{'，深海探测' * (n % 3)}，第{n}号基因编辑。" for n in range(60)]
EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"
pytestmark = pytest.mark.usefixtures("on_path")


def make_llama(folder, tokenizer, seed=0, **options):
    """256 wide, which is the least that the K types take."""
    torch.manual_seed(seed)
    sizes = {"hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 2, "vocab_size": 576}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(
        **sizes | heads | options, tie_word_embeddings=True, initializer_range=0.1
    )
    shutil.copytree(tokenizer, folder)
    transformers.LlamaForCausalLM(config).bfloat16().save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def original(converted, tmp_path_factory):
    return make_llama(tmp_path_factory.mktemp("original") / "model", converted("llama"))


@pytest.fixture(scope="module")
def base(original, llama_cpp):
    """base(type) is the original as llama.cpp's own tools write it."""
    whole = original.with_name("BF16.gguf")
    run(sys.executable, llama_cpp / "source/convert_hf_to_gguf.py", original, "--outfile", whole)

    @cache
    def quantised(kind):
        if kind != "BF16":
            run(llama_cpp / "bin/llama-quantize", whole, whole.with_stem(kind), kind, 1)
        return whole.with_stem(kind)

    return quantised


@pytest.fixture(scope="module")
def adapted(original):
    hf_tokext.extend(original, NEW_TEXT, original.with_name("tokenizer"), add=30, evidence=False)
    return hf_tokext.adapt(
        original, original.with_name("tokenizer"), original.with_name("adapted"), for_training=True
    ).folder.path


def edited(source, folder, change):
    weights = load_file(shutil.copytree(source, folder) / "model.safetensors")
    save_file(weights | change(weights), folder / "model.safetensors", {"format": "pt"})
    return folder


def assert_same_greedy_output(folder, file, spell, prompt="The old 量子纠缠", length=6):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    ids = tokenizer(prompt, return_tensors="pt")["input_ids"]
    output = model.generate(ids, max_new_tokens=length, do_sample=False)[0]
    assert len(output) == ids.shape[1] + length
    # A spare row has no token, and is printed as nothing.
    wanted = b"".join(map(spell, filter(None, tokenizer.convert_ids_to_tokens(output))))
    # The program prints each piece as a C string.
    assert run("llama-simple", "-m", file, "-n", length, prompt) == wanted.replace(b"\0", b"") + b"\n"


def sentencepiece_bytes(piece):
    return bytes.fromhex(piece[3:5]) if piece.startswith("<0x") else piece.replace("▁", " ").encode()


def values(tensor):
    return gguf.dequantize(tensor.data, tensor.tensor_type)


def relative_errors(tensor, exact):
    exact = exact.float().numpy()
    return np.linalg.norm(values(tensor) - exact, axis=1) / np.maximum(np.linalg.norm(exact, axis=1), 1e-9)


def test_from_a_base_file_it_generates_as_transformers(adapted, base, cli, file):
    result = cli("export", adapted, "-o", file, "--base-gguf", base("BF16"))
    assert "Rebuilt token_embd.weight, and copied the base's 19 other tensors" in result.out
    assert "Note" not in result.out
    assert_same_greedy_output(adapted, file, sentencepiece_bytes)


def test_llama_cpp_takes_an_adapted_model_as_a_draft_and_not_the_original(original, adapted, base, tmp_path):
    draft = hf_tokext.adapt(original, adapted, tmp_path / "draft", for_training=True)
    target, draft = (
        export(each, tmp_path / f"{n}.gguf", base_gguf=base("BF16")).path
        for n, each in enumerate([adapted, draft])
    )
    command = [
        "llama-speculative",
        "-m",
        target,
        "-p",
        "The old 量子纠缠",
        "-n",
        "8",
        "-t",
        "1",
        "-td",
        "1",
        "-md",
    ]
    good, bad = (subprocess.run([*command, each], capture_output=True) for each in (draft, base("BF16")))
    assert good.returncode == 0 and re.search(rb"n_drafted += [1-9]", good.stderr)
    assert bad.returncode != 0 and b"vocab" in bad.stderr


def test_through_the_converter_it_generates_as_transformers(tiny, llama_cpp, tmp_path, file):
    # The converter would not recognise this tokenizer.
    hf_tokext.extend(tiny("byte-bpe"), NEW_TEXT, tmp_path / "tokenizer", add=30, evidence=False)
    folder = make_llama(tmp_path / "model", tmp_path / "tokenizer", vocab_size=484, eos_token_id=0)
    result = export(folder, file, llama_cpp=llama_cpp / "source")
    assert (result.size, result.tensors, result.pre_tokenizer) == (484, 20, "gpt-2")
    assert_same_greedy_output(folder, file, to_bytes)
    export(folder, file, overwrite=True)


@pytest.mark.parametrize(
    ("kind", "error"), [("Q8_0", 0.01), ("Q4_K_M", 0.03), ("Q4_0", 0.03), ("Q2_K", 0.03)]
)
def test_a_quantised_base_keeps_its_bytes(kind, error, adapted, base, file):
    assert not export(adapted, file, base_gguf=base(kind)).notes
    old, new = tensors(base(kind)), tensors(file)
    before, after = old.pop("token_embd.weight"), new.pop("token_embd.weight")
    assert [*old] == [*new] and all(np.array_equal(old[name].data, new[name].data) for name in old)
    assert after.tensor_type == before.tensor_type and np.array_equal(after.data[:500], before.data[:500])
    assert relative_errors(after, load_file(adapted / "model.safetensors")[EMBEDDING]).max() < error
    assert len(run("llama-simple", "-m", file, "-n", 4, "a")) > len("<s> a\n")


@pytest.mark.parametrize(("kind", "error"), [("q4_k", 0.1), ("q5_k", 0.05), ("q3_k", 0.01)])
def test_each_type_of_table(kind, error, adapted, base, tmp_path, file):
    run("llama-quantize", "--token-embedding-type", kind, base("BF16"), tmp_path / "base.gguf", "Q8_0", 1)
    result = export(adapted, file, base_gguf=tmp_path / "base.gguf")
    table = tensors(file)["token_embd.weight"]
    assert table.tensor_type.name == ("Q8_0" if kind == "q3_k" else kind.upper())
    assert bool(result.notes) == (kind == "q3_k")
    assert relative_errors(table, load_file(adapted / "model.safetensors")[EMBEDDING]).max() < error


def test_an_untied_model_gets_a_head(adapted, base, tmp_path, file):
    folder = edited(adapted, tmp_path / "model", lambda weights: {HEAD: weights[EMBEDDING].roll(7, 0)})
    edit_json(folder / "config.json", tie_word_embeddings=False)
    assert export(folder, file, base_gguf=base("BF16")).replaced == ("token_embd.weight", "output.weight")
    assert_same_greedy_output(folder, file, sentencepiece_bytes)

    # That file is a base with a head of its own.
    hf_tokext.prune(folder, TEXT, tmp_path / "tokenizer", remove=90)
    pruned = hf_tokext.adapt(folder, tmp_path / "tokenizer", tmp_path / "pruned").folder.path
    export(pruned, tmp_path / "pruned.gguf", base_gguf=file)
    found, weights = tensors(tmp_path / "pruned.gguf"), load_file(pruned / "model.safetensors")
    assert metadata(tmp_path / "pruned.gguf")["llama.vocab_size"] == len(weights[HEAD]) < 576
    assert not relative_errors(found["output.weight"], weights[HEAD]).any()
    assert not relative_errors(found["token_embd.weight"], weights[EMBEDDING]).any()


def test_an_old_row_that_was_trained_is_written_anew(adapted, base, tmp_path, file):
    def train(weights):
        weights[EMBEDDING][2] *= 1.2
        return {}

    folder = edited(adapted, tmp_path / "model", train)
    export(folder, file, base_gguf=base("Q4_K_M"))
    exact = load_file(folder / "model.safetensors")[EMBEDDING]
    assert relative_errors(tensors(file)["token_embd.weight"], exact).max() < 0.03


@pytest.mark.parametrize(
    ("kind", "name", "change"),
    [
        ("BF16", "self_attn.q_proj", 0.003),
        ("Q8_0", "self_attn.k_proj", 0.005),
        ("Q4_K_M", "mlp.up_proj", 0.15),
        # These are far below the precision of the type, and show only by the order of the weights.
        ("Q4_K_M", "mlp.up_proj", 0.005),
        ("Q4_0", "self_attn.q_proj", 0.005),
        ("Q2_K", "mlp.gate_proj", 0.01),
        ("Q4_K_M", "input_layernorm", 0.01),
        ("Q8_0", "self_attn.q_proj", 10),
    ],
)
def test_a_fine_tuned_model_is_refused(kind, name, change, adapted, base, tmp_path, file):
    def train(weights):
        weight = weights[f"model.layers.1.{name}.weight"]
        weight += torch.randn_like(weight) * change * weight.float().square().mean().sqrt()
        return {}

    with pytest.raises(TokextError, match=r"in 1 of 19 tensors, such as blk\.1\..*`llama_cpp`"):
        export(edited(adapted, tmp_path / "model", train), file, base_gguf=base(kind))
    assert not file.exists()


def test_a_fine_tune_that_no_stored_weight_shows_is_known_from_the_record(adapted, base, tmp_path, file):
    def train(weights):
        first = weights["model.layers.0.mlp.up_proj.weight"][0, :16]
        first[first.argmax()] *= 1.01
        return {}

    model = transformers.AutoModelForCausalLM.from_pretrained(adapted)
    model.save_pretrained(resaved := shutil.copytree(adapted, tmp_path / "resaved"))
    export(resaved, file, base_gguf=base("Q4_K_M"))
    with pytest.raises(TokextError, match="a fine-tune has changed its layers"):
        export(edited(resaved, tmp_path / "model", train), file, base_gguf=base("Q4_K_M"), overwrite=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rope_parameters": {"rope_theta": 5e5, "rope_type": "default"}}, "rope_theta is 500000, not 10000"),
        ({"rope_parameters": {"rope_type": "yarn", "factor": 4.0}}, "rope scaling is yarn, not none"),
        ({"hidden_act": "gelu"}, "hidden_act has changed"),
        ({"max_position_embeddings": 9999}, "max_position_embeddings has changed"),
    ],
)
def test_a_setting_that_the_base_file_lacks_is_refused(change, message, adapted, base, tmp_path, file):
    edit_json(shutil.copytree(adapted, tmp_path / "model") / "config.json", **change)
    with pytest.raises(TokextError, match=message):
        export(tmp_path / "model", file, base_gguf=base("Q4_K_M"))


def test_with_neither_route_the_summary_opens_with_that(adapted, cli, file):
    first = cli("export", adapted, "-o", file).out.splitlines()[0]
    assert "no weights" in first and "--base-gguf" in first and "--llama-cpp" in first


def test_what_the_converter_or_the_base_says_of_the_model_stays(tiny, llama_cpp, tmp_path, file):
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    tokenizer = hf_tokext.edit(
        tiny("byte-bpe"),
        tmp_path / "tokenizer",
        tokens=["yes", "no"],
        special_tokens=["<|im_start|>", "<|im_end|>"],
        chat_template="chatml",
    )
    config = transformers.Qwen3Config(vocab_size=480, num_key_value_heads=2, head_dim=16, **sizes)
    folder = shutil.copytree(tokenizer.folder.path, tmp_path / "Qwen3-Reranker")
    transformers.Qwen3ForCausalLM(config).save_pretrained(folder)
    export(folder, file, llama_cpp=llama_cpp / "source", converter_flags=["--model-name", "mine"])
    found = metadata(file)
    assert found["general.name"] == "mine" and found["tokenizer.chat_templates"] == ["rerank"]
    assert (
        "Judge" in found["tokenizer.chat_template.rerank"] and "im_start" in found["tokenizer.chat_template"]
    )

    # The same file, as a base that also suppresses two tokens, of which pruning moves one and removes the
    # other.
    pruned = hf_tokext.prune(folder, TEXT[:1], tmp_path / "pruned", remove=20)
    gone, kept = pruned.old_to_new.index(None), 450
    header = read_header(file)
    entries = header.metadata | {"tokenizer.ggml.suppress_tokens": value_of([gone, kept])}
    write_gguf(tmp_path / "base.gguf", entries, [each.copy() for each in header.tensors.values()], silent)
    adapted = hf_tokext.adapt(folder, pruned.folder.path, tmp_path / "adapted").folder.path
    again = metadata(export(adapted, tmp_path / "again.gguf", base_gguf=tmp_path / "base.gguf").path)
    assert again["tokenizer.chat_template.rerank"] == found["tokenizer.chat_template.rerank"]
    assert again["suppress_tokens"] == [pruned.old_to_new[kept]]


def test_roberta_gives_the_ids_and_the_hidden_states_of_transformers(tiny, llama_cpp, tmp_path, file):
    roles = ["bos=<s>", "eos=</s>", "pad=<pad>"]
    folder = hf_tokext.edit(tiny("byte-bpe"), tmp_path / "model", special_tokens=roles).folder.path
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    torch.manual_seed(0)
    config = transformers.RobertaConfig(vocab_size=480, type_vocab_size=1, initializer_range=0.2, **sizes)
    (model := transformers.RobertaModel(config).eval()).save_pretrained(folder)
    export(folder, file, llama_cpp=llama_cpp / "source", converter_flags=["--outtype", "f32"])
    assert metadata(file)["token_type_count"] == 1

    # llama-embedding may exit before its log is printed. llama-debug writes the result to files.
    text, saved = "The old river 黄河", tmp_path / "saved"
    flags = ["--embedding", "--pooling", "none", "--embd-normalize", -1, "--tensor-filter", "none", "-t", 1]
    run("llama-debug", "-m", file, "-p", text, *flags, "--save-logits", "--logits-output-dir", saved)
    ids = transformers.AutoTokenizer.from_pretrained(folder).encode(text)
    assert np.fromfile(*saved.glob("*-tokens.bin"), np.int32).tolist() == ids
    wanted = model(torch.tensor([ids])).last_hidden_state[0].detach().numpy()
    found = np.fromfile(*saved.glob("*-embeddings.bin"), np.float32).reshape(wanted.shape)
    # The states are about 1 in size. llama.cpp computes some steps in float16, and is off by up to 0.002.
    assert np.abs(found - wanted).max() < 0.005


def test_a_head_that_the_converter_would_drop_is_refused(converted, llama_cpp, tmp_path, file):
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.Gemma2Config(
        vocab_size=560, num_key_value_heads=2, head_dim=16, tie_word_embeddings=False, **sizes
    )
    transformers.Gemma2ForCausalLM(config).save_pretrained(
        folder := shutil.copytree(converted("llama"), tmp_path / "m")
    )
    with pytest.raises(TokextError, match="head is not its embedding"):
        export(folder, file, llama_cpp=llama_cpp / "source")
    assert not file.exists()


def test_a_base_is_recognised_although_a_fit_moved_some_rows_far(adapted, base, tmp_path, file):
    def train(weights):
        weights[EMBEDDING][260:400] *= -3
        return {}

    assert export(edited(adapted, tmp_path / "model", train), file, base_gguf=base("Q8_0")).replaced


@pytest.mark.parametrize(
    "options",
    [
        {"seed": 1},
        {"hidden_size": 128},
        {"intermediate_size": 128},
        *({"num_hidden_layers": n} for n in (1, 3)),
    ],
)
def test_another_model_is_refused(options, converted, base, tmp_path, file):
    with pytest.raises(TokextError, match="is another model"):
        export(make_llama(tmp_path / "model", converted("llama"), **options), file, base_gguf=base("Q8_0"))


def test_a_folder_that_was_not_adapted_is_refused(original, adapted, base, tmp_path, file):
    with pytest.raises(TokextError, match=r"holds no model\.safetensors.*adapt"):
        export(original.with_name("tokenizer"), file, base_gguf=base("Q8_0"))
    folder = shutil.copytree(adapted, tmp_path / "model")
    shutil.copy(original / "model.safetensors", folder)
    with pytest.raises(TokextError, match=r"declares 640 rows, and the weights have 576"):
        export(folder, file, base_gguf=base("Q8_0"))


@pytest.mark.parametrize("length", [0, 6, 20, 300, 9000, -1000])
def test_a_base_that_is_cut_short(length, adapted, base, cli, tmp_path, file):
    (tmp_path / "cut.gguf").write_bytes(base("Q8_0").read_bytes()[:length])
    result = cli("export", adapted, "-o", file, "--base-gguf", tmp_path / "cut.gguf")
    assert result.code == 1 and result.err.count("\n") == 1 and "cut.gguf: " in result.err


def test_a_part_of_a_split_model_and_a_vocabulary_are_no_base(adapted, base, tmp_path, file):
    run("llama-gguf-split", "--split-max-tensors", 10, base("Q8_0"), tmp_path / "part")
    export(adapted, tmp_path / "vocabulary.gguf")
    for path in tmp_path.glob("*.gguf"):
        with pytest.raises(TokextError, match="--merge" if "part" in path.name else "no language model"):
            export(adapted, file, base_gguf=path)


def test_only_our_own_file_is_replaced(adapted, base, tmp_path):
    folder = shutil.copytree(adapted, tmp_path / "model")
    ours, theirs, derived = (folder / f"{name}.gguf" for name in ("ours", "theirs", "derived"))
    first = export(folder, ours, base_gguf=base("BF16")).path.read_bytes()
    with pytest.raises(TokextError, match="`overwrite=True`"):
        export(folder, ours)
    with pytest.raises(TokextError, match="is an input"):
        export(folder, ours, base_gguf=ours, overwrite=True)
    assert export(folder, ours, base_gguf=base("BF16"), overwrite=True).path.read_bytes() == first

    shutil.copy(base("Q8_0"), theirs)
    run("llama-quantize", ours, derived, "Q8_0", 1)
    for path in (theirs, derived):
        with pytest.raises(TokextError, match="is not a result of export"):
            export(folder, path, overwrite=True)


def test_a_converter_that_is_missing_or_fails(adapted, tmp_path, file):
    with pytest.raises(TokextError, match=r"holds no convert_hf_to_gguf\.py"):
        export(adapted, file, llama_cpp=tmp_path)
    (tmp_path / "convert_hf_to_gguf.py").write_text("import a_missing_package")
    with pytest.raises(TokextError, match=r"a_missing_package.*requirements\.txt"):
        export(adapted, file, llama_cpp=tmp_path)
    with pytest.raises(TokextError, match="Pass one"):
        export(adapted, file, llama_cpp=tmp_path, base_gguf=file)
