"""A tiny tokenizer of each class of transformers 4.57, converted, extended and pruned, against its source.

HF_TOKEXT_ALL_SOURCES=1 takes every class with a fast form, also without its tokenizer.json. With pytest's -s,
the counts that docs/folders.md gives are printed.
"""

import json
import os
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from sentencepiece import SentencePieceProcessor

from hf_tokext import TokextError, check, convert, extend, prune
from hf_tokext.files.reading import CONFIGS
from hf_tokext.text import common_start
from tests.reading import derive_classes
from tests.support import stacks
from tests.writing.class_worker import PLAIN, SPACED

ALL = bool(os.environ.get("HF_TOKEXT_ALL_SOURCES"))
TABLE = json.loads((CONFIGS / "source_classes.json").read_bytes())
NEVER_REFUSED = (
    "Llama CodeLlama Qwen2 Gemma GPT2 Bert Roberta XLMRoberta Deberta DebertaV2 T5 Nllb MBart CLIP"
)
EVERY = [
    name.removesuffix("Tokenizer") for name, entry in TABLE["4.57"]["classes"].items() if "roles" in entry
]
QUICK = ("Llama", "Bert", "Nllb", "CLIP", "Qwen2")
NAMES = os.environ.get("HF_TOKEXT_CLASSES", "").split() or (EVERY if ALL else QUICK)
COMMANDS = {
    "convert": convert,
    "extend": lambda source, output: extend(
        source, ["龘靐齉爩，龘靐齉爩"] * 9, output, add=4, evidence=False
    ),
    "prune": lambda source, output: prune(
        source, [*PLAIN, *(f" {text}" for text in PLAIN)], output, unused=True
    ),
}


#: What a folder cannot do without its class, with the word by which the note says so.
NOTED = {"targets": "tgt_lang", "padding": "pad_token_type_id"}


def extras_of(name):
    return TABLE["4.57"]["classes"][f"{name}Tokenizer"].get("extras", ())


def run(stack, jobs, scratch):
    command = [stacks.python(stack), "-I", Path(__file__).with_name("class_worker.py")]
    environment = {**os.environ, "HF_MODULES_CACHE": str(scratch / f"modules-{stack}")}
    subprocess.run(
        command, input=json.dumps(jobs, default=str), cwd=scratch, env=environment, text=True, check=True
    )
    return json.loads((scratch / "results.json").read_bytes())


def sources(scratch):
    """Each source's class, its form and its folder."""
    built = run("t457", [["build", name, scratch / name] for name in NAMES], scratch)
    for name, result in zip(NAMES, built, strict=True):
        if result is not True:
            print(name, "cannot be built:", result)
            assert name not in NEVER_REFUSED.split()
            continue
        yield name, "saved", scratch / name
        if (ALL or name == "Llama") and any((scratch / f"{name}-files").iterdir()):
            older = shutil.copytree(scratch / name, scratch / f"{name}-older")
            (older / "tokenizer.json").unlink()
            yield name, "without tokenizer.json", older


def follow_advice(message, source, command):
    """The gate's refusal advises passing one file alone. Other refusals say that a command does not apply."""
    if "would not behave as its source" not in message:
        return "refused" if command == "convert" or "failed its check" in message else "does not apply"
    saved = Path(str(source).removesuffix("-older"))
    COMMANDS[command](saved / "tokenizer.json", f"{source}-{command}-advised")
    return "refused"


def first_difference(old, new, key):
    first, second = (str(each if isinstance(each, str) else each.get(key)) for each in (old, new))
    start = max(common_start(first, second) - 30, 0)
    return first[start : start + 100], "|", second[start : start + 100]


def differing_aspects(old, new, on_both, name, command, is_left):
    """Where the two versions disagree on the source, the folder may follow either."""
    if isinstance(old, str):
        return []  # This version cannot load the source.
    if isinstance(new, str):
        return ["loading"]
    differing = []
    for key, value in old.items():
        if key.startswith("option"):
            # The generic class has no options, and our code beside it has LLaMA's. An option that needs the
            # source's SentencePiece model raises, where that no longer fits.
            is_lost = is_left and not ("Llama" in name and "os_token" in key)
            if is_lost or (command != "convert" and new.get(key) == "raises"):
                continue
        elif is_left and NOTED.get(key) in extras_of(name):
            continue
        if value != "raises" and all(new.get(key) != each.get(key) for each in on_both):
            differing.append(key)
    return differing


@pytest.mark.usefixtures("on_stack")
def test_each_class_behaves_as_its_source_or_is_refused(tmp_path):
    outcomes, written = {}, []
    for name, form, source in sources(tmp_path):
        for command, write in COMMANDS.items():
            if form != "saved" and command != "convert" and "Llama" not in name:
                continue
            output = Path(f"{source}-{command}")
            try:
                result = write(source, output)
            except TokextError as error:
                print(name, form, command, error)
                is_fault = command == "convert" and name in NEVER_REFUSED.split()
                outcomes[name, form, command] = (
                    "fails" if is_fault else follow_advice(str(error), source, command)
                )
                continue
            is_left = (
                '"tokenizer_class": "PreTrainedTokenizerFast"'
                in (output / "tokenizer_config.json").read_text()
            )
            outcome = "same, as the generic class" if is_left else "same"
            outcomes[name, form, command] = outcome if check(output).ok else "fails check"
            # What only the source's class can do is lost with it, and the user is told.
            extras = extras_of(name) if is_left else ()
            assert all(each in str(result) for each in extras)
            written.append((name, form, command, is_left, source, output))

    jobs = [
        ["observe", name, folder, command == "convert", command == "prune"]
        for name, _, command, _, *folders in written
        for folder in folders
    ]
    on_4, on_5 = (run(stack, jobs, tmp_path) for stack in ("t457", "t5"))
    for place, (name, form, command, is_left, source, output) in enumerate(written):
        (old_4, new_4), (old_5, new_5) = (each[2 * place : 2 * place + 2] for each in (on_4, on_5))
        sources_seen = [each for each in (old_4, old_5) if not isinstance(each, str)]
        if name == "Llama" and form != "saved" and command != "prune":
            # Neither version's class cuts as the model file does, so SentencePiece is the judge.
            texts = [text for text in [*PLAIN, *SPACED] if command == "convert" or text.isascii()]
            assert new_4["cuts"][: len(texts)] == SentencePieceProcessor(
                str(source / "tokenizer.model")
            ).encode(texts, out_type=str)
            sources_seen.append({key: new_4[key] for key in ("cuts", "ids", "decoding")})
        for stack, old, new in (("t457", old_4, new_4), ("t5", old_5, new_5)):
            if differing := differing_aspects(old, new, sources_seen, name, command, is_left):
                outcomes[name, form, command] = f"differs on {stack}"
                print(name, form, command, stack, differing, *first_difference(old, new, differing[0]))
        has_one_answer = (output / "tokenizer.json").exists() and str not in (type(new_4), type(new_5))
        if has_one_answer and new_4["cuts"] != new_5["cuts"]:
            print(name, form, command, *first_difference(new_4, new_5, "cuts"))
            outcomes[name, form, command] = "differs between the versions"
    for line in sorted(Counter((*case[1:], outcome) for case, outcome in outcomes.items()).items()):
        print(*line)
    assert not {case: result for case, result in outcomes.items() if result.startswith(("differs", "fails"))}


@pytest.mark.usefixtures("on_stack")
def test_the_table_of_classes_is_what_the_versions_do():
    assert derive_classes.derive() == TABLE, "Run: python -m tests.reading.derive_classes"
