"""Fine-tune a model on chats, or on prompts and answers, then save it, load it again and let it answer.

    python scripts/finetune.py MODEL train.jsonl --eval test.jsonl -o DIR --lora 16

A row is in any layout that ChatCollator takes. Needs: pip install 'hf-tokext[peft]'
"""

import argparse
from pathlib import Path
from typing import Any

import torch
import transformers
from datasets import load_dataset

import hf_tokext


def parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", help="such as a folder from `hf-tokext adapt`")
    parser.add_argument(
        "data", type=Path, help="a JSON Lines file, or a folder with train.jsonl and test.jsonl"
    )
    parser.add_argument("-o", "--output", type=Path, required=True, help="a new or empty folder")
    parser.add_argument("--eval", type=Path, help="held-out rows; default: test.jsonl, or 5%% of the data")
    parser.add_argument("--eval-rows", type=int, default=200, help="use at most so many of them")
    parser.add_argument(
        "--lora", type=int, metavar="RANK", help="train LoRA and the new rows, not every weight"
    )
    parser.add_argument("--steps", type=int, default=-1, help="default: one pass over the data")
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--learning-rate", type=float, help="default: 5e-4 with LoRA, 3e-5 without")
    parser.add_argument("--max-length", type=int, default=512)
    parser.add_argument("--prompt", default="你好，请介绍一下你自己。", help="what the saved model is asked")
    parser.add_argument(
        "--trust-remote-code", action="store_true", help="run the model's own code, as ChatGLM needs"
    )
    args = parser.parse_args(argv)
    if args.output.exists() and any(args.output.iterdir()):
        parser.error(f"{args.output} is not empty. Choose another with -o.")
    if args.data.is_dir():
        test = args.data / "test.jsonl"
        args.data, args.eval = args.data / "train.jsonl", args.eval or (test if test.exists() else None)
    for file in filter(None, (args.data, args.eval)):
        if not file.is_file():
            parser.error(f"{file}: no such file.")
    return args


def load(folder: str, trust: bool) -> tuple[Any, Any]:
    own = getattr(transformers.AutoConfig.from_pretrained(folder, trust_remote_code=trust), "auto_map", {})
    # ChatGLM-6B registers its language model as AutoModel only.
    bare = "AutoModel" in own and "AutoModelForCausalLM" not in own
    loader = transformers.AutoModel if bare else transformers.AutoModelForCausalLM
    model = loader.from_pretrained(folder, dtype=torch.float32, trust_remote_code=trust)
    return model, transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=trust)


def main(argv: list[str] | None = None) -> dict[str, Any]:
    args = parse(argv)
    transformers.set_seed(0)
    model, tokenizer = load(args.model, args.trust_remote_code)
    collator = hf_tokext.ChatCollator(tokenizer, max_length=args.max_length)

    train = load_dataset("json", data_files=str(args.data), split="train")
    if args.eval:
        held_out = load_dataset("json", data_files=str(args.eval), split="train")
    else:
        train, held_out = train.train_test_split(0.05, seed=0).values()
    held_out = held_out.select(range(min(args.eval_rows, len(held_out))))
    # Encoding first finds a bad row before any time is spent.
    train, held_out = (
        rows.map(collator.encode, batched=True, remove_columns=rows.column_names)
        for rows in (train, held_out)
    )

    if args.lora:
        model = hf_tokext.add_lora(model, r=args.lora, lora_alpha=2 * args.lora)
    gpu = torch.cuda.is_available()
    trainer = transformers.Trainer(
        model=model,
        args=transformers.TrainingArguments(
            output_dir=str(args.output),
            max_steps=args.steps,
            num_train_epochs=1,
            per_device_train_batch_size=args.batch_size,
            per_device_eval_batch_size=args.batch_size,
            learning_rate=args.learning_rate or (5e-4 if args.lora else 3e-5),
            warmup_steps=5,
            bf16=gpu and torch.cuda.is_bf16_supported(),
            dataloader_pin_memory=gpu,
            label_names=["labels"],
            prediction_loss_only=True,
            logging_steps=10,
            save_strategy="no",
            report_to="none",
        ),
        data_collator=collator,
        train_dataset=train,
        eval_dataset=held_out,
    )
    before = trainer.evaluate()["eval_loss"]
    trainer.train()
    after = trainer.evaluate()["eval_loss"]
    print(f"Held-out loss on {len(held_out)} rows: {before:.3f} before, {after:.3f} after.")

    probe = collator([held_out[0]])["input_ids"]
    with torch.no_grad():
        trained = trainer.model.eval()(input_ids=probe.to(trainer.args.device)).logits.cpu()
    (trainer.model.merge_and_unload() if args.lora else trainer.model).save_pretrained(args.output)
    # transformers' own save of a tokenizer loads only on the version that made it.
    hf_tokext.convert(args.model, args.output, overwrite=True)
    device = trainer.args.device
    del trainer, model

    model, tokenizer = load(str(args.output), args.trust_remote_code)
    with torch.no_grad():
        drift = float((model.to(device)(input_ids=probe.to(device)).logits.cpu() - trained).abs().max())
    print(f"Saved to {args.output} and loaded again: the logits differ by at most {drift:.1e}.")
    if tokenizer.chat_template:
        question = [{"role": "user", "content": args.prompt}]
        ids = tokenizer.apply_chat_template(question, add_generation_prompt=True, return_dict=False)
    else:
        ids = tokenizer.encode(args.prompt)
    written = model.generate(
        torch.tensor([ids], device=device), max_new_tokens=48, do_sample=False, repetition_penalty=1.2
    )
    answer = tokenizer.decode(written[0, len(ids) :], skip_special_tokens=True)
    print(f"{args.prompt!r} -> {answer!r}")
    return {"before": before, "after": after, "drift": drift, "answer": answer}


if __name__ == "__main__":
    try:
        main()
    except hf_tokext.TokextError as error:
        raise SystemExit(f"error: {error}") from None
