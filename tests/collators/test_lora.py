import pytest
import torch
from datasets import Dataset
from transformers import AutoModelForCausalLM, AutoTokenizer

from hf_tokext import ChatCollator, TokextError, add_lora, extend
from hf_tokext.editing.edit import edit
from tests.adapting.checkpoints import llama, resize, same_bits, tensors
from tests.collators.test_chat import CHATML, learned


@pytest.mark.parametrize("tied", [False, True])
def test_the_trl_recipe_trains_the_new_rows_on_answers_only(tiny, tmp_path, tied):
    import trl

    base, adapted = llama(tmp_path / "model", tiny("llama"), tied=tied), tmp_path / "adapted"
    extend(base, ["黄海白山河日流入，白山黄海流入河日。"] * 9, tmp_path / "new", add=4)
    resize(base, tmp_path / "new", adapted)
    model = AutoModelForCausalLM.from_pretrained(adapted)
    tokenizer = AutoTokenizer.from_pretrained(adapted, chat_template=CHATML)
    collator = ChatCollator(tokenizer)
    rows = Dataset.from_list([{"instruction": "天", "output": "黄海白山河日流入"}] * 8)
    trainer = trl.SFTTrainer(
        add_lora(model, r=2),
        trl.SFTConfig(
            tmp_path, max_steps=3, learning_rate=0.01, use_cpu=True, bf16=False, save_strategy="no"
        ),
        train_dataset=rows.map(collator.encode, batched=True, remove_columns=rows.column_names),
        data_collator=collator,
        processing_class=tokenizer,
    )
    batch = next(iter(trainer.get_train_dataloader()))
    assert learned(tokenizer, batch)[0] == ["黄海白山河日流入</s>"]
    trainer.train()
    trained = trainer.model.eval()(input_ids=batch["input_ids"]).logits
    trainer.model.merge_and_unload().save_pretrained(tmp_path / "tuned")

    loaded = AutoModelForCausalLM.from_pretrained(tmp_path / "tuned")
    assert torch.allclose(loaded(batch["input_ids"]).logits, trained, atol=1e-4)
    before, after = tensors(adapted), tensors(tmp_path / "tuned")
    assert before.keys() == after.keys() and ("lm_head.weight" in before) != tied
    for name in {"model.embed_tokens.weight", "lm_head.weight"} & before.keys():
        assert same_bits(before[name][:-4], after[name][:-4])
        assert not same_bits(before[name][-4:], after[name][-4:])
    if tied:
        # A new token that no row holds can only have learned through the head.
        assert (before[name] != after[name])[-4:].any(1).all()


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("option", ["modules_to_save", "target_modules"])
def test_whole_tables_are_trained_and_merged_or_the_reason_is_given(option, tied, tiny, tmp_path):
    base = llama(tmp_path / "model", tiny("llama"), tied=tied)
    edit(base, tmp_path / "new", tokens=["<think>"])
    resize(base, tmp_path / "new", adapted := tmp_path / "adapted")
    model, options = AutoModelForCausalLM.from_pretrained(adapted), {option: ["embed_tokens", "lm_head"]}
    if tied and option == "target_modules":
        with pytest.raises(TokextError, match="head is its embedding"):
            add_lora(model, **options)
        return
    model, ids = add_lora(model, **options), torch.tensor([[1, 300, 301, 302]])
    model(input_ids=ids, labels=ids).loss.backward()
    torch.optim.Adam(model.parameters(), lr=0.05).step()
    trained = model.eval()(input_ids=ids).logits
    model.merge_and_unload().save_pretrained(tmp_path / "tuned")
    assert torch.allclose(
        AutoModelForCausalLM.from_pretrained(tmp_path / "tuned")(ids).logits, trained, atol=1e-4
    )
    name = "model.embed_tokens.weight"
    assert not same_bits(tensors(adapted)[name][300], tensors(tmp_path / "tuned")[name][300])


def test_the_recipe_keeps_a_row_that_is_over_trls_default_length(tiny, tmp_path):
    import trl

    base = llama(tmp_path / "model", tiny("llama"))
    tokenizer = AutoTokenizer.from_pretrained(base, chat_template=CHATML)
    collator = ChatCollator(tokenizer, max_length=4096)
    rows = Dataset.from_list([{"instruction": "天" * 1800, "output": "好"}])
    trainer = trl.SFTTrainer(
        AutoModelForCausalLM.from_pretrained(base),
        trl.SFTConfig(tmp_path, max_length=None, use_cpu=True, bf16=False),
        train_dataset=rows.map(collator.encode, batched=True, remove_columns=rows.column_names),
        data_collator=collator,
        processing_class=tokenizer,
    )
    batch = next(iter(trainer.get_train_dataloader()))
    assert batch["input_ids"].shape[1] > 1800 and learned(tokenizer, batch)[0] == ["好</s>"]


def test_a_model_without_new_rows_gets_an_ordinary_lora_and_a_warning(tiny, tmp_path):
    model = AutoModelForCausalLM.from_pretrained(llama(tmp_path / "model", tiny("llama")))
    with pytest.warns(UserWarning, match="embeddings stay frozen"):
        wrapped = add_lora(model, target_modules=["q_proj"])
    trained = [name for name, weight in wrapped.named_parameters() if weight.requires_grad]
    assert trained and all("q_proj.lora" in name for name in trained)
