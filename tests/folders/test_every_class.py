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

from hf_tokext import TokextError, check, convert, extend, prune
from hf_tokext.files.reading import CONFIGS
from tests.folders import derive_classes
from tests.folders.class_worker import PLAIN
from tests.support import stacks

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


def run(stack, jobs, scratch):
    command = [stacks.python(stack), "-I", Path(__file__).with_name("class_worker.py")]
    subprocess.run(command, input=json.dumps(jobs, default=str), cwd=scratch, text=True, check=True)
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
        return "refused" if command == "convert" else "does not apply"
    file = next(
        name for name in ("tokenizer.json", "tokenizer.model") if f"{name} " in message.rpartition(". ")[2]
    )
    saved = source if (source / file).exists() else Path(str(source).removesuffix("-older"))
    COMMANDS[command](saved / file, f"{source}-{command}-advised")
    return "refused"


@pytest.mark.usefixtures("on_stack")
def test_each_class_behaves_as_its_source_or_is_refused(tmp_path):
    outcomes, written = {}, []
    for name, form, source in sources(tmp_path):
        for command, write in COMMANDS.items():
            if form != "saved" and command != "convert" and "Llama" not in name:
                continue
            output = Path(f"{source}-{command}")
            try:
                write(source, output)
            except TokextError as error:
                print(name, form, command, error)
                assert command != "convert" or name not in NEVER_REFUSED.split()
                outcomes[name, form, command] = follow_advice(str(error), source, command)
                continue
            outcomes[name, form, command] = "same" if check(output).ok else "fails check"
            written.append((name, form, command, source, output))

    for stack in ("t457", "t5"):
        jobs = [
            ["observe", name, folder, command == "convert", command == "prune"]
            for name, _, command, *folders in written
            for folder in folders
        ]
        results = run(stack, jobs, tmp_path)
        for (name, form, command, *_), old, new in zip(written, results[::2], results[1::2], strict=True):
            if isinstance(old, str):
                continue  # This version cannot load the source.
            differing = [
                key for key in old if isinstance(new, str) or old[key] not in ("raises", new.get(key))
            ]
            # An option that needs the source's SentencePiece model raises, where that no longer fits.
            differing = [
                key
                for key in differing
                if command == "convert"
                or isinstance(new, str)
                or new.get(key) != "raises"
                or not key.startswith("option")
            ]
            if differing:
                outcomes[name, form, command] = f"differs on {stack}"
                seen = (
                    f"{each if isinstance(each, str) else each.get(differing[0])}"[:300]
                    for each in (old, new)
                )
                print(name, form, command, stack, differing, *seen)
    for line in sorted(Counter((*case[1:], outcome) for case, outcome in outcomes.items()).items()):
        print(*line)
    assert not {case: result for case, result in outcomes.items() if result.startswith(("differs", "fails"))}


@pytest.mark.usefixtures("on_stack")
def test_the_table_of_classes_is_what_the_versions_do():
    assert derive_classes.derive() == TABLE, "Run: python -m tests.folders.derive_classes"
