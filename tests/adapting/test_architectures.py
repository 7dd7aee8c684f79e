"""Tiny models of real architectures are adapted, loaded by transformers and run."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers as hf
from safetensors.torch import save_file

from hf_tokext import TokextError, adapt, prune
from hf_tokext.reading.read import read_vocabulary
from hf_tokext.vocabulary import AddedToken, Piece
from tests.adapting.architectures import (
    DECODER,
    ENCODER,
    SEQ2SEQ,
    byte_level,
    randomised,
    unigram,
    whisper,
    wordpiece,
)
from tests.adapting.checkpoints import edit_json, llama, tensors, with_pieces
from tests.support.folders import write_folder
from tests.support.tiny import TEXT

SENTENCE = TEXT[0]
VISION = ENCODER | {"image_size": 8, "patch_size": 4}


def named(ids, **roles):
    return {"vocab_size": len(ids)} | {f"{role}_token_id": ids[text] for role, text in roles.items()}


def bert_ids(ids):
    return named(ids, pad="[PAD]")


def usual(ids):
    return named(ids, pad="<pad>", bos="<s>", eos="</s>")


def modernbert(ids):
    more = named(ids, pad="<pad>", bos="<s>", eos="</s>", cls="<s>", sep="</s>")
    return hf.ModernBertForMaskedLM(hf.ModernBertConfig(**ENCODER, **more))


def bart(ids):
    more = named(ids, decoder_start="</s>", forced_eos="</s>") | usual(ids)
    return hf.BartForConditionalGeneration(hf.BartConfig(**SEQ2SEQ, **more, max_position_embeddings=200))


def t5(ids):
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 24, "num_layers": 1, "num_heads": 2}
    more = named(ids, pad="<pad>", eos="</s>", decoder_start="<pad>")
    return hf.T5ForConditionalGeneration(hf.T5Config(**sizes, **more))


def bert2bert(ids):
    parts = (hf.BertConfig(**ENCODER, **bert_ids(ids)) for _ in range(2))
    return hf.EncoderDecoderModel(hf.EncoderDecoderConfig.from_encoder_decoder_configs(*parts))


def gemma3(ids):
    text = DECODER | usual(ids) | {"head_dim": 8}
    images = dict.fromkeys(("image_token_index", "boi_token_index", "eoi_token_index"), ids["<image>"])
    config = hf.Gemma3Config(text_config=text, vision_config=VISION, mm_tokens_per_image=4, **images)
    return hf.Gemma3ForConditionalGeneration(config)


def gemma3n(ids):
    sizes = {"hidden_size_per_layer_input": 4, "num_kv_shared_layers": 0, "laurel_rank": 4, "head_dim": 8}
    config = hf.Gemma3nTextConfig(**DECODER, **usual(ids), **sizes, vocab_size_per_layer_input=len(ids))
    return hf.Gemma3nForCausalLM(config)


def mllama(ids):
    """Its image token has an input row and no output row."""
    text = DECODER | usual(ids) | {"vocab_size": len(ids) - 1, "cross_attention_layers": []}
    vision = VISION | {"attention_heads": 2, "num_global_layers": 1, "intermediate_layers_indices": [0]}
    config = hf.MllamaConfig(
        text_config=text, vision_config=vision | {"vision_output_dim": 32}, image_token_index=ids["<image>"]
    )
    return hf.MllamaForConditionalGeneration(config)


MODELS = {
    "bert": (wordpiece, lambda ids: hf.BertForMaskedLM(hf.BertConfig(**ENCODER, **bert_ids(ids)))),
    "bert-untied": (
        wordpiece,
        lambda ids: hf.BertForMaskedLM(hf.BertConfig(**ENCODER, **bert_ids(ids), tie_word_embeddings=False)),
    ),
    "distilbert": (
        wordpiece,
        lambda ids: hf.DistilBertForMaskedLM(
            hf.DistilBertConfig(dim=16, hidden_dim=24, n_layers=1, n_heads=2, **bert_ids(ids))
        ),
    ),
    "xlm-r": (unigram, lambda ids: hf.XLMRobertaForMaskedLM(hf.XLMRobertaConfig(**ENCODER, **usual(ids)))),
    "bert2bert": (wordpiece, bert2bert),
    "modernbert": (byte_level, modernbert),
    "bart": (byte_level, bart),
    "t5": (unigram, t5),
    "gemma3": (byte_level, gemma3),
    "gemma3n": (byte_level, gemma3n),
    "mllama": (byte_level, mllama),
}


def build(name, folder):
    tokenizer, make = MODELS[name]
    model = randomised(make(tokenizer(folder)))
    model.save_pretrained(folder)
    return model


def load(model, folder):
    loaded, report = type(model).from_pretrained(folder, output_loading_info=True)
    assert not any(report.values())
    return loaded


def logits(model, folder, text=SENTENCE):
    ids = hf.AutoTokenizer.from_pretrained(folder)(text, return_tensors="pt")["input_ids"]
    more = {"decoder_input_ids": ids} if model.config.is_encoder_decoder else {}
    with torch.no_grad():
        return model(input_ids=ids, **more).logits[0]


def token_ids(config):
    for key, value in config.items():
        if isinstance(value, dict):
            yield from token_ids(value)
        elif str(key).endswith(("token_id", "token_index")) and value is not None:
            yield key, value


@pytest.mark.parametrize("name", MODELS)
def test_a_trimmed_model_gives_the_same_logits(name, tmp_path):
    source, out = tmp_path / "model", tmp_path / "out"
    model = build(name, source)
    pruned = prune(source, [SENTENCE], tmp_path / "pruned", unused=True)
    result = adapt(source, pruned.folder.path, out)
    trimmed, expected = load(model, out), logits(model, source)
    kept = [old for old, new in enumerate(pruned.old_to_new[: expected.shape[1]]) if new is not None]
    assert result.dropped > 30 and len(kept) == result.rows
    torch.testing.assert_close(logits(trimmed, out), expected[:, kept])
    before, after = (list(token_ids(each.config.to_dict())) for each in (model, trimmed))
    assert before and after == [(key, pruned.old_to_new[old]) for key, old in before]
    assert (result.old_parameters - result.parameters) >= result.dropped * 16
    assert result.bytes == (out / "model.safetensors").stat().st_size < result.old_bytes


@pytest.mark.parametrize("name", MODELS)
def test_an_extended_model_keeps_its_logits_and_reads_the_new_token(name, tmp_path):
    source, out = tmp_path / "model", tmp_path / "out"
    model = build(name, source)
    base = read_vocabulary(source)
    wider = base.with_pieces([Piece("riverthe", -5.0)])
    wider = replace(wider, added=(*wider.added, AddedToken(len(base), "riverthe", False, True)))
    result = adapt(
        source, write_folder(wider, tmp_path / "wider", command="extend").path, out, for_training=True
    )
    extended, expected = load(model, out), logits(model, source)
    torch.testing.assert_close(logits(extended, out)[:, : expected.shape[1]], expected)
    assert result.added == 1 and logits(extended, out, "riverthe").shape[1] == len(base) + 1


def test_a_new_row_of_an_encoder_is_the_mean_of_its_spelling(tmp_path):
    build("bert", source := tmp_path / "model")
    adapt(source, with_pieces(source, tmp_path / "wider", "thee", "##eee"), tmp_path / "out")
    ids, after = read_vocabulary(tmp_path / "out").ids, tensors(tmp_path / "out")
    for table in (after["bert.embeddings.word_embeddings.weight"], after["cls.predictions.bias"]):
        for piece, spelling in {"thee": ["the", "##e"], "##eee": ["##e"]}.items():
            torch.testing.assert_close(table[ids[piece]], table[[ids[part] for part in spelling]].mean(0))


def test_a_size_that_the_config_leaves_to_its_class_is_written(tmp_path):
    model = build("gemma3", source := tmp_path / "model")
    config = json.loads((source / "config.json").read_text())
    del config["text_config"]["vocab_size"]
    (source / "config.json").write_text(json.dumps(config))
    pruned = prune(source, [SENTENCE], tmp_path / "pruned", remove=30).folder
    adapt(source, pruned.path, tmp_path / "out")
    assert load(model, tmp_path / "out").config.text_config.vocab_size == pruned.size


def test_gemma_3n_with_images_is_refused(tmp_path):
    build("gemma3n", source := tmp_path / "model")
    edit_json(source / "config.json", vision_config=hf.Gemma3nVisionConfig().to_dict())
    with pytest.raises(TokextError, match=r"computes with token ids \(vocab_offset"):
        adapt(source, source, tmp_path / "out")


@pytest.mark.parametrize("name", ["bert", "modernbert", "bart", "gemma3n", "mllama"])
def test_a_fit_that_does_not_suit_the_model_is_refused(name, tiny, tmp_path):
    build(name, tmp_path / "model")
    advice = (
        "`for_training=True` and no" if name in ("gemma3n", "mllama") else "Leave out `corpus`, and fine-tune"
    )
    with pytest.raises(TokextError, match=advice):
        adapt(tmp_path / "model", tiny("llama"), tmp_path / "out", corpus=TEXT)


@pytest.mark.parametrize("shape", [(560,), (560, 3), (3, 560), (2, 560, 3)])
@pytest.mark.parametrize("name", ["model.gate", "model.layers.0.mlp.router.weight"])
def test_a_tensor_of_any_name_with_a_row_for_each_token_is_noticed(name, shape, tiny, tmp_path):
    model = llama(tmp_path / "model", tiny("llama"), max_position_embeddings=560)
    held = {key: tensor.clone() for key, tensor in tensors(model).items()}
    save_file(held | {name: torch.ones(shape)}, model / "model.safetensors")
    with pytest.raises(TokextError, match=f"{name}, of shape"):
        adapt(model, model, tmp_path / "out")


@pytest.mark.parametrize("size", ["hidden_size", "intermediate_size", "max_position_embeddings"])
def test_a_layer_as_wide_as_the_vocabulary_is_left_alone(size, tmp_path):
    ids = byte_level(source := tmp_path / "model")
    model = randomised(hf.BertForMaskedLM(hf.BertConfig(**ENCODER | {size: len(ids)}, **usual(ids))))
    model.save_pretrained(source)
    pruned = prune(source, [SENTENCE], tmp_path / "pruned", remove=30).folder
    adapt(source, pruned.path, tmp_path / "out")
    assert logits(load(model, tmp_path / "out"), tmp_path / "out").shape[1] == pruned.size


@pytest.mark.parametrize(
    ("spare", "added", "asked", "rows"),
    [(80, 90, None, 768), (80, 90, 1, 650), (8, 9, None, 576), (0, 9, None, 569)],
)
def test_rows_stay_a_multiple_of_what_the_base_had(spare, added, asked, rows, tiny, tmp_path):
    sizes = DECODER | {"head_dim": 8, "vocab_size": 560 + spare}
    model = hf.Qwen3ForCausalLM(hf.Qwen3Config(**sizes))
    model.save_pretrained(source := with_pieces(tiny("llama"), tmp_path / "model"))
    wider = with_pieces(source, tmp_path / "wider", *(chr(0x9F00 + index) for index in range(added)))
    assert adapt(source, wider, tmp_path / "out", pad_to_multiple_of=asked, for_training=True).rows == rows
    assert logits(load(model, tmp_path / "out"), tmp_path / "out").shape[1] == rows


def test_whisper_still_transcribes(tmp_path):
    source, out = tmp_path / "model", tmp_path / "out"
    ids = whisper(source)
    pruned = prune(source, [SENTENCE], tmp_path / "pruned", unused=True)
    result = adapt(source, pruned.folder.path, out)
    sound = np.sin(np.arange(8000) / 9, dtype=np.float32)

    def transcribe(folder, **options):
        processor = hf.AutoProcessor.from_pretrained(folder)
        model = hf.WhisperForConditionalGeneration.from_pretrained(folder)
        features = processor(sound, sampling_rate=16000, return_tensors="pt")
        tokens = model.generate(**features, max_new_tokens=6, return_dict_in_generate=True, **options)
        prompt = [index for _, index in processor.get_decoder_prompt_ids(language="zh", task="transcribe")]
        return [
            processor.tokenizer.convert_ids_to_tokens(row) for row in (tokens.sequences[0].tolist(), prompt)
        ]

    # The original is kept from the tokens that are gone, which random weights would choose as often as any.
    gone = [old for old, new in enumerate(pruned.old_to_new) if new is None]
    for options in ({"language": "zh", "task": "transcribe"}, {}):
        expected = transcribe(source, suppress_tokens=[*gone, *range(250, 450, 5)], **options)
        assert transcribe(out, **options) == expected
    generation = json.loads((out / "generation_config.json").read_text())
    assert generation["forced_decoder_ids"] == [[1, None], [2, pruned.old_to_new[ids["<|transcribe|>"]]]]
    assert (out / "normalizer.json").exists() and "entries of suppress_tokens" in result.notes[0]
    with pytest.raises(TokextError, match="as a timestamp"):
        adapt(source, pruned.folder.path, tmp_path / "padded", pad_to_multiple_of=1000)
    with pytest.raises(TokextError, match="as a timestamp"):
        adapt(source, with_pieces(source, tmp_path / "wider", "zq"), tmp_path / "wide")
