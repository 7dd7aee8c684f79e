"""How a model answers after `adapt`, and what each part of the fit gains.

    python scripts/benchmarks/adapt.py fit ../shared/corpus zh-500 --keep runs/zh-500
    python scripts/benchmarks/adapt.py compare ../shared/corpus zh-500 FOLDER...
    python scripts/benchmarks/adapt.py parts ../shared/corpus zh-500

`fit` extends the case's model from a `train` split or a list of terms, and adapts it with the defaults. It
then runs both models through transformers alone: it measures how far other scripts leak into English, and
asks about each term, looking for the words that adapt_terms.json names. `compare` runs the comparison of
`adapt` on any adapted folders, with the `test` split. `parts` trains for so many steps with one part switched
off, and scores the result on held-out `train`.
"""

import argparse
import json
import math
import re
import shutil
import sys
import tempfile
import time
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import regex
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import hf_tokext
from hf_tokext.adapting.companions import ModelFolder
from hf_tokext.cli.terminal import progress_lines
from hf_tokext.comparing.examination import Examination, scored_text
from hf_tokext.comparing.network import Runtime, choose_device, release_memory
from hf_tokext.comparing.speaker import Prompt, Speaker, both_tokens
from hf_tokext.comparing.texts import Part, requests_about, sample_passages, split_texts
from hf_tokext.distilling.job import Job, find_new_tokens
from hf_tokext.distilling.regression import spare_english
from hf_tokext.distilling.rounds import Rounds
from hf_tokext.distilling.settings import Settings
from hf_tokext.distilling.state import State
from hf_tokext.progress import silent
from hf_tokext.reading.read import read_vocabulary
from hf_tokext.resizing.layout import choose_scope, find_layout
from hf_tokext.resizing.matching import match
from hf_tokext.resizing.weight_files import WeightFiles


class Case(NamedTuple):
    model: str
    #: The corpus and the pieces to learn from it, or else the list in adapt_terms.json.
    language: str = ""
    add: int = 0
    terms: str = ""


SMOL = "HuggingFaceTB/SmolLM2-{}-Instruct".format
CASES = {
    "terms-135m": Case(SMOL("135M"), terms="tuning"),
    "terms-360m": Case(SMOL("360M"), terms="360m"),
    "terms-1.7b": Case(SMOL("1.7B"), terms="1.7b"),
    "zh-500": Case(SMOL("135M"), "zh", 500),
    "zh-4000": Case(SMOL("135M"), "zh", 4000),
    "ar-500": Case("openai-community/gpt2", "ar", 500),
}
TERMS = json.loads(Path(__file__).with_name("adapt_terms.json").read_text("utf-8"))
PIECE_PARTS = {
    "The LoRA": {"rank": 0},
    "Learning to read": {"reading_passes": 0},
    "The start from hidden states": {"start_depth": 0},
    "The last old token in the output row's start": {"start_last": 0},
    "The first old token in a tied row's start": {"start_first": 0},
    "The lines of random tokens": {"random_lines": 0},
    "The sharper first token of an answer": {"answer_temperature": 1},
    "The loss on hidden states": {"state_weight": 0},
    "The damping of the head": {"damped": 1},
    "The damping of the LoRA": {"lora_damped": 1},
}
TERM_PARTS = {
    "Learning to read": {"reading_passes": 0},
    "The spelling in what is read": {"term_spelling": 0},
    "The loss on hidden states": {"term_state_weight": 0},
    "The low start of a term's logit": {"term_silence": 0},
}
LATER_SETTINGS = {"rank", "answer_temperature", "lora_damped", "state_weight", "term_state_weight"}
#: The settings that a tied model, or else an untied one, does not use.
UNUSED = {True: {"reading_passes", "start_depth", "start_last"}, False: {"start_first"}}
RUNTIME = Runtime(choose_device(None), trust_remote_code=False)


def extended(case: Case, corpora: Path, folder: Path) -> Path:
    if folder.exists():
        return folder
    if case.terms:
        return hf_tokext.extend(case.model, None, folder, words=[*TERMS[case.terms]]).path
    return hf_tokext.extend(case.model, corpora / case.language / "train.jsonl", folder, add=case.add).path


def job_for(model: Path, base: Path, tokenizer: Path) -> Job:
    """Returns the job of adapting `base` to `tokenizer`, with the weights of `model`."""
    old, new = read_vocabulary(base), read_vocabulary(tokenizer)
    checkpoint, config = WeightFiles(model, str(model)), json.loads((model / "config.json").read_bytes())
    layout, matching = find_layout(checkpoint, config, len(read_vocabulary(model))), match(old, new)
    tokens = find_new_tokens(new, matching)
    scope = choose_scope("auto", config, layout, str(model), bool(tokens.pieces))
    return Job(
        checkpoint, layout, tokens, both_tokens(old, new, matching, tokens.of_terms), scope, Settings()
    )


def passages(case: Case, corpora: Path, split: str) -> list[str]:
    corpus = hf_tokext.Corpus(corpora / case.language / f"{split}.jsonl") if case.language else None
    return [] if corpus is None else sample_passages(corpus, silent)[0]


def definitions(model: str | Path, terms: list[str]) -> list[str]:
    tokenizer = AutoTokenizer.from_pretrained(model, padding_side="left")
    chats = [[{"role": "user", "content": f"What is {term}?"}] for term in terms]
    batch = tokenizer.apply_chat_template(
        chats, add_generation_prompt=True, padding=True, return_tensors="pt"
    )
    loaded = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    rows = loaded.generate(**batch, max_new_tokens=32, do_sample=False)
    return tokenizer.batch_decode(rows[:, batch["input_ids"].shape[1] :], skip_special_tokens=True)


def foreign_share(model: str | Path) -> float:
    """Returns the mean probability of the tokens with letters or bytes outside ASCII, within English text."""
    tokenizer = AutoTokenizer.from_pretrained(model)
    loaded = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    texts = tokenizer.batch_decode([[index] for index in range(len(tokenizer))])
    foreign = [at for at, text in enumerate(texts) if regex.search(r"(?![a-zA-Z])[\p{L}\ufffd]", text)]
    rows = (
        tokenizer(text, return_tensors="pt") for text in scored_text(split_texts([], []).reporting.english)
    )
    with torch.no_grad():
        return (
            torch.cat([loaded(**row).logits[0, 1:].softmax(1)[:, foreign].sum(1) for row in rows])
            .mean()
            .item()
        )


def fit(case: Case, args: argparse.Namespace, home: Path) -> None:
    tokenizer, began = extended(case, args.corpora, home / "tokenizer"), time.monotonic()
    corpus = args.corpora / case.language / "train.jsonl" if case.language else None
    options = {"corpus": corpus, "minutes": args.minutes, "progress": progress_lines()}
    try:
        result = hf_tokext.adapt(case.model, tokenizer, home / "model", **options)
        print(result)
    except hf_tokext.FitFailed as error:
        result = None
        print(*error.fit.comparison.lines(), *error.fit.lines(), error, sep="\n")
    print(f"{(time.monotonic() - began) / 60:.1f} minutes on {torch.get_num_threads()} cores", flush=True)
    if args.adapt_only:
        return
    if result is None:
        # Writing a kept fit removes it, so a copy is written, and a rerun can continue the original.
        shutil.copy(home / "model.fit", home / "refused.fit")
        result = hf_tokext.adapt(case.model, tokenizer, home / "refused", for_training=True, overwrite=True)
    for name, model in (("base", case.model), ("result", result.path)):
        print(f"In English, the {name} gives {foreign_share(model):.4%} of the probability to other scripts.")
        if patterns := TERMS.get(case.terms):
            answers = dict(zip(patterns, definitions(model, [*patterns]), strict=True))
            wrong = {
                t: a
                for t, a in answers.items()
                if not re.search(patterns[t], a.lower().replace(t.lower(), ""))
            }
            named = sum(term.lower() in answer.lower() for term, answer in answers.items())
            print(
                f"The {name} names {named} and explains {len(answers) - len(wrong)}. Not explained: {wrong}"
            )


def compare(case: Case, args: argparse.Namespace, home: Path) -> None:
    base = ModelFolder(case.model).path
    job = job_for(base, base, args.folders[0])
    texts = split_texts(passages(case, args.corpora, "test"), job.new.terms)
    examination = Examination(texts.reporting, job.tokens, texts.is_foreign, bool(job.new.pieces))
    with RUNTIME.running(job.checkpoint, job.layout, job.tokens[0].opening) as network:
        examination.hear(Speaker(network, job.tokens[0]))
    for folder in args.folders:
        job = job_for(folder, base, folder)
        with RUNTIME.running(job.checkpoint, job.layout, job.tokens[1].opening) as network:
            print(folder, *examination.compare(Speaker(network, job.tokens[1])).lines(), sep="\n", flush=True)


def divergence(rounds: Rounds, batches: list) -> float:
    rounds.held_out = batches
    return rounds.held_out_losses()[0]


def same_starts(rounds: Rounds, base: Speaker, part: Part) -> float:
    """Returns the share of held-out requests whose greedy answers begin alike in the base and the result."""
    prompts = [Prompt(request=request) for request in requests_about(part.topics[:64], part.templates)]
    if not (prompts and base.tokens.has_chats):
        return math.nan
    pairs = zip(*(speaker.answer(prompts, 1) for speaker in (base, rounds.result())), strict=True)
    return sum(now.bytes.startswith(was.bytes) for was, now in pairs) / len(prompts)


def parts(case: Case, args: argparse.Namespace, home: Path) -> None:
    base = ModelFolder(case.model).path
    job = job_for(base, base, extended(case, args.corpora, home / "tokenizer"))
    texts = split_texts(passages(case, args.corpora, "train"), job.new.terms)
    # The requests take long, and vary too much to tell the parts apart.
    part = replace(texts.choosing, topics=[], chats=texts.choosing.chats[:1])
    examination = Examination(part, job.tokens, texts.is_foreign, bool(job.new.pieces))
    measure, unused = ("named", set()) if case.terms else ("quoting", UNUSED[job.tied])
    print(f"| Switched off | KL divergence | On English | Same first token | `{measure}` | Seconds |")
    print("|---|--:|--:|--:|--:|--:|")

    def print_row(name: str, rounds: Rounds, seconds: float) -> None:
        losses = f"{divergence(rounds, held_out):.3f} | {divergence(rounds, english):.4f}"
        losses += f" | {same_starts(rounds, base_speaker, texts.choosing):.2f}"
        score = examination.compare(rounds.result())[measure].result
        print(f"| {name} | {losses} | {score:.2f} | {seconds:.0f} |", flush=True)

    with RUNTIME.running(job.checkpoint, job.layout, job.tokens[0].opening) as network:
        examination.hear(base_speaker := Speaker(network, job.tokens[0]))
        pool, held_out, starts = None, [], {}
        only_english = replace(job.settings, piece_turns=("english",), term_turns=("english",))
        english = Rounds(replace(job, settings=only_english), texts, network, State(), silent).held_out
        runs = {"Nothing": {}, **(TERM_PARTS if case.terms else PIECE_PARTS), "Another seed": {"seed": 1}}
        for name, changes in runs.items():
            if unused & {*changes} or (args.only and not {*changes} <= {*args.only}):
                continue
            settings = replace(job.settings, held_out_steps=len(Settings.piece_turns), **changes)
            # Runs that differ only in later steps share the rows that have learned to be read.
            start = repr({key: value for key, value in changes.items() if key not in LATER_SETTINGS})
            state = deepcopy(starts.get(start, State()))
            rounds = Rounds(replace(job, settings=settings), texts, network, state, silent)
            # All runs share the base's texts, and the batches that they are scored on.
            pool = state.written = pool or rounds.data.write(rounds.base, args.steps, [0], {}, not case.terms)
            held_out = held_out or rounds.held_out
            rounds.prepare()
            while state.step < len(rounds.data.readings):
                rounds.step()
            starts[start], began = deepcopy(state), time.process_time()
            state.has_lora = bool(settings.rank and job.new.pieces)
            rounds.prepare()
            for _ in range(args.steps):
                rounds.step()
            release_memory()
            print_row(name, rounds, seconds := time.process_time() - began)
            # The regression takes as long as the steps, so the other rows go without it.
            if state.matrices and not changes:
                began = time.process_time()
                spare_english(rounds.student, settings, rounds.data, state)
                print_row("Nothing, and then the regression", rounds, seconds + time.process_time() - began)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("job", choices=["fit", "compare", "parts"])
    parser.add_argument("corpora", type=Path, help="the folder that holds zh/ and ar/")
    parser.add_argument("case", choices=CASES)
    parser.add_argument("folders", type=Path, nargs="*", help="for compare: models with one tokenizer")
    parser.add_argument("--minutes", type=float, help="for fit: a cap")
    parser.add_argument("--adapt-only", action="store_true", help="for fit: measure nothing after adapt")
    parser.add_argument("--steps", type=int, default=16, help="for parts")
    parser.add_argument("--only", nargs="+", metavar="SETTING", help="for parts: those that set these")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the folders and a fit here")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        getattr(sys.modules[__name__], args.job)(CASES[args.case], args, args.keep or Path(scratch))


if __name__ == "__main__":
    main()
