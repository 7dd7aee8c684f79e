"""How well a model reads and writes after `adapt`, as ratios to its base.

    python scripts/benchmarks/adapt.py ../shared/corpus 135m --keep runs/135m
    python scripts/benchmarks/adapt.py ../shared/corpus gpt2 --methods default resize

The saved models are measured as transformers loads them. Bits per byte are on the first 10 KB of the test
split, of the parallel sentences as running text, and of en/test, in pieces of at most 300 characters after
BOS. Writing is two samples of 40 tokens after each of 32 prompts from the test split. A chat model also
answers the model-written requests of questions.json, by greedy search. `focus` needs deepfocus.
"""

import argparse
import json
import math
import pickle
import re
import tempfile
import time
from collections.abc import Iterable
from dataclasses import asdict
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import hf_tokext
from hf_tokext.adapting.generation_metrics import STEPS, TEMPERATURE, TOP_P, Continuation, Writing, measure
from hf_tokext.alignment import meanings
from hf_tokext.folders.locate import locate
from hf_tokext.folders.read import read_vocabulary


class Case(NamedTuple):
    model: str
    language: str
    minutes: float
    #: The options of `extend`.
    extension: dict[str, Any]


SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CASES = {
    "135m": Case(SMALL, "zh", 15, {"add": 4000}),
    "360m": Case("HuggingFaceTB/SmolLM2-360M-Instruct", "zh", 10, {"add": 4000}),
    "gpt2": Case("openai-community/gpt2", "ar", 10, {"add": 2000}),
    "phrases": Case(SMALL, "en", 15, {"add": 2000, "boundaries": "phrases", "protect": "none"}),
}
METHODS = ("default", "rows", "no-corpus", "resize", "focus")
_ASKED = json.loads(Path(__file__).with_name("questions.json").read_text("utf-8"))
#: The first twenty English questions that the base answers rightly are asked of the others.
QUESTIONS, CHINESE_REQUESTS = _ASKED["English"], _ASKED["Chinese"]


def first_pieces(texts: Iterable[str], size: int) -> list[str]:
    pieces: list[str] = []
    for text in texts:
        for start in range(0, len(text), 300):
            if size <= 0:
                return pieces
            pieces.append(text[start : start + 300])
            size -= len(pieces[-1].encode())
    return pieces


def first_prompts(file: Path, tokenizer: Any) -> list[str]:
    """The starts of 32 paragraphs, each from another document if there are enough, cut between tokens."""
    documents = [[line for line in text.split("\n") if len(line) > 60] for text in hf_tokext.Corpus(file)]
    paragraphs = [lines[at] for at in range(32) for lines in documents if at < len(lines)][:32]
    rows = tokenizer(paragraphs, add_special_tokens=False)["input_ids"]
    return [tokenizer.decode(ids[:12]).rstrip("\ufffd") for ids in rows]


class LoadedModel:
    def __init__(self, source: str | Path) -> None:
        self.model: Any = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
        self.tokenizer = AutoTokenizer.from_pretrained(source, padding_side="left")
        self.tokenizer.pad_token = self.tokenizer.pad_token or self.tokenizer.eos_token
        self._bytes = meanings(read_vocabulary(locate(source)))

    def encode(self, text: str) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False)

    @torch.no_grad()
    def bits_per_byte(self, pieces: list[str]) -> float:
        nats = 0.0
        for ids in map(self.encode, pieces):
            row = torch.tensor([[self.tokenizer.bos_token_id, *ids]])
            nats += float(self.model(row, labels=row).loss) * len(ids)
        return nats / math.log(2) / len("".join(pieces).encode())

    def generate(self, texts: list[str], steps: int, **options: Any) -> list[list[int]]:
        batch = self.tokenizer(texts, add_special_tokens=False, padding=True, return_tensors="pt")
        torch.manual_seed(0)
        rows = self.model.generate(**batch, max_new_tokens=steps, **options)[:, batch["input_ids"].shape[1] :]
        controls = {
            *self.tokenizer.added_tokens_decoder,
            *range(len(self._bytes), self.model.config.vocab_size),
        }
        return [list(takewhile(lambda index: index not in controls, ids)) for ids in rows.tolist()]

    def samples(self, prompts: list[str], steps: int) -> list[Continuation]:
        options = {"do_sample": True, "temperature": TEMPERATURE, "top_p": TOP_P, "top_k": 0}
        rows = self.generate([self.tokenizer.bos_token + prompt for prompt in prompts], steps, **options)
        steps_of = ([self._bytes[index] for index in ids] for ids in rows)
        return [Continuation(*pair) for pair in zip(prompts, steps_of, strict=True)]

    def measure(self, samples: list[Continuation], others: list[Continuation]) -> Writing:
        return measure(samples, others, lambda text: len(self.encode(text)))

    def answers(self, requests: list[str], steps: int) -> list[str]:
        chats = [[{"role": "user", "content": request}] for request in requests]
        texts = self.tokenizer.apply_chat_template(chats, add_generation_prompt=True, tokenize=False)
        return self.tokenizer.batch_decode(self.generate(texts, steps, do_sample=False))

    def right_answers(self, questions: list[str]) -> list[str]:
        pairs = zip(questions, self.answers(questions, 24), strict=True)
        return [asked for asked, answer in pairs if re.search(rf"\b({QUESTIONS[asked]})\b", answer, re.I)]


def print_chinese(answers: list[str]) -> None:
    """An answer counts as Chinese if it has more Han characters than Latin words."""
    count = sum(len(re.findall("[一-鿿]", each)) > len(re.findall("[A-Za-z]+", each)) for each in answers)
    print(f"  {count} of {len(answers)} Chinese requests are answered in Chinese:")
    for request, answer in zip(CHINESE_REQUESTS, answers, strict=True):
        print(f"    {request} {answer!r}", flush=True)


def make(method: str, base: str, extended: Path, folder: Path, train: Path, minutes: float) -> None:
    if method in ("default", "rows"):
        wall, cpu = time.monotonic(), time.process_time()
        options: dict[str, Any] = {"train": "rows"} if method == "rows" else {}
        result = hf_tokext.adapt(base, extended, folder, corpus=train, minutes=minutes, **options)
        wall, cpu = time.monotonic() - wall, time.process_time() - cpu
        print(f"{method}: {wall:.0f} s, {cpu:.0f} CPU s. {result.fit} {result.notes}", flush=True)
    elif method == "no-corpus":
        hf_tokext.adapt(base, extended, folder)
    else:
        model: Any = AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
        old, new = AutoTokenizer.from_pretrained(base), AutoTokenizer.from_pretrained(extended)
        source = model.get_input_embeddings().weight.detach().clone()
        torch.manual_seed(0)
        rows = model.resize_token_embeddings(len(new), mean_resizing=True).weight.data
        if method == "focus":
            from deepfocus import FOCUS

            made = FOCUS(new, old, source, target_training_data_path=str(train), processes=1)
            rows[len(old) :] = made[len(old) :]
        model.save_pretrained(folder)
        hf_tokext.convert(extended, folder)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("corpora", type=Path, help="the folder that holds zh/, ar/, en/ and parallel/")
    parser.add_argument("case", choices=CASES)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS[:1])
    parser.add_argument("--minutes", type=float, help="for each fit, in place of the case's own")
    parser.add_argument(
        "--keep", type=Path, metavar="DIR", help="keep the folders here, and reuse those there"
    )
    parser.add_argument("--samples", type=int, default=2, help="for each prompt; one gives noisy figures")
    parser.add_argument("--make-only", action="store_true", help="write the folders, and measure nothing")
    args = parser.parse_args()
    case = CASES[args.case]
    train, test = (args.corpora / case.language / f"{split}.jsonl" for split in ("train", "test"))
    with tempfile.TemporaryDirectory() as scratch:
        home = args.keep or Path(scratch)
        extended = home / "tokenizer"
        if not extended.exists():
            hf_tokext.extend(case.model, train, extended, **case.extension)
        for method in args.methods:
            if not (home / method).exists():
                make(method, case.model, extended, home / method, train, args.minutes or case.minutes)
        if args.make_only:
            return

        # Joined, since a model that was just trained on text after BOS is flattered by short pieces.
        sentences = (args.corpora / f"parallel/{case.language}.txt").read_text("utf-8")
        texts = {
            "test": first_pieces(hf_tokext.Corpus(test), 10_000),
            "other prose": first_pieces([sentences], 10_000),
        }
        if case.language != "en":
            texts["English"] = first_pieces(hf_tokext.Corpus(args.corpora / "en/test.jsonl"), 10_000)
        base, new = LoadedModel(case.model), AutoTokenizer.from_pretrained(extended)
        gain = sum(len(base.encode(text)) for text in texts["test"]) / sum(
            len(new.encode(text)) for text in texts["test"]
        )
        prompts = first_prompts(test, new) * args.samples
        # The base's figures are the same for every method, and take minutes.
        if not (kept := home / f"base-{args.samples}.pickle").exists():
            measured = (
                {name: base.bits_per_byte(pieces) for name, pieces in texts.items()},
                base.samples(prompts, math.ceil(STEPS * gain)),
                base.right_answers(list(QUESTIONS))[:20] if base.tokenizer.chat_template else [],
                base.answers(CHINESE_REQUESTS, 60) if case.language == "zh" else [],
            )
            kept.write_bytes(pickle.dumps(measured))
        base_bits, base_samples, known, base_answers = pickle.loads(kept.read_bytes())
        print(f"The tokenizer's gain is {gain:.2f}. The base's bits per byte: {base_bits}", flush=True)
        if base_answers:
            print_chinese(base_answers)
        for method in args.methods:
            adapted = LoadedModel(home / method)
            samples = adapted.samples(prompts, STEPS)
            ours, theirs = adapted.measure(samples, base_samples), base.measure(base_samples, samples)
            bits = (f"{name} {adapted.bits_per_byte(texts[name]) / base_bits[name]:.3f}" for name in texts)
            print(
                f"{method}: bytes a step {ours.bytes_per_step / theirs.bytes_per_step:.3f}, "
                f"steps a token {ours.steps_per_token / theirs.steps_per_token:.3f}, "
                f"bits per byte on {', '.join(bits)}; "
                f"right answers {len(adapted.right_answers(known)) if known else 0} of {len(known)}\n"
                f"  base   {asdict(theirs)}\n  result {asdict(ours)}",
                flush=True,
            )
            if case.language == "zh":
                print_chinese(adapted.answers(CHINESE_REQUESTS, 30))


if __name__ == "__main__":
    main()
