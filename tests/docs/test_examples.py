"""Every `sh`, `console` and `python` block of the READMEs and docs/ is run. A new page needs no entry here.

    pytest tests/docs -k extend.md

- A page's blocks run in order, in one empty folder, and its Python blocks share their variables.
  `hf_tokext` is imported, and `dataset` is a `datasets.Dataset` of Chinese text. The Hub is a local one.
- Write real names, such as `llama2` or `zh.jsonl`. Where a block names an input that is listed at the end of
  stand_ins.py and does not exist yet, a small stand-in is put there. Add a line there for a new name.
- Write real sizes. SUBSTITUTIONS, below, shrinks them to what the samples allow.
- A command is `hf-tokext ...`, `python scripts/...`, a program of llama.cpp or one of UTILITIES, and may be
  piped into another. It must exit with 0. In a `console` block it follows `$ `; the output shown there is not
  compared.
- A Chinese page is not run. It must have the code of its English page, apart from comments.
- A usage line, which has `[--optional]` parts or `ARGUMENTS...`, is not run, but its flags must exist.
- To skip a block, say why on the line before it: `<!-- not run: it needs a GPU -->`.
"""

import ast
import inspect
import io
import json
import os
import re
import runpy
import shlex
import subprocess
import sys
from itertools import groupby, pairwise

import pytest

import hf_tokext
from tests.conftest import missing
from tests.docs.pages import ENGLISH, TRANSLATED, blocks, commands
from tests.docs.stand_ins import LLAMA_CPP, ROOT, ZH

# Regular expressions and their replacements, applied to every command and Python block.
SUBSTITUTIONS = {
    r"(--add |--remove |\badd=|\bremove=)[\d_]+": r"\g<1>20",
    r"--to \d+": "--unused",
    r"\bto=[\d_]+": "unused=True",
    r"(--vocab-size |\bvocab_size=)[\d_]+": r"\g<1>600",
    r"(--max-size |\bmax_size=)[\d_]+": r"\g<1>700",
    # The stand-ins have random weights, so no fit would pass its comparison.
    r"(hf-tokext adapt .*--corpus .*)": r"\1 --for-training --steps 2",
    r"(hf-tokext adapt .*(with-terms|my-fine-tune) .*)": r"\1 --for-training",
    r"(hf_tokext\.adapt\([^)]*corpus=\w+)": r"\1, for_training=True, steps=2",
    r"(--steps |\bmax_steps=)\d+": r"\g<1>2",
    r"--pack \d+": "--pack 32",
    # Left to choose, `extend` finds no piece in the samples that is frequent enough to train.
    r"(hf-tokext extend (?!.*--add).*--eval.*)": r"\1 --add 20",
    # A preset's size, and the sizes that `tune` tries, are too large for the samples.
    r"(hf-tokext train .*--language \w+)": r"\1 --vocab-size 600",
    r'(hf_tokext\.train\((?!.*vocab_size).*language="\w+")': r"\1, vocab_size=600",
    r"(hf-tokext tune (?!.*--base).*)": r"\1 --size 500 --size 600",
    r"(hf-tokext tune .*--base.*)": r"\1 --size 10 --size 20",
    # Cluster jobs run in this process.
    r"--tasks \d+( --executor slurm --partition \w+)?": "--tasks 2 --workers 1",
}
UTILITIES = {"cat", "cp", "echo", "head", "ls", "mkdir", "mv", "printf"}
USAGE_LINE = re.compile(r"\[--|[A-Z]\.\.\.")


def shrink(code):
    for pattern, replacement in SUBSTITUTIONS.items():
        code = re.sub(pattern, replacement, code)
    return code


def input_names(tree):
    """The strings in Python code, apart from those that it passes as `output` to a public function."""
    strings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)}
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        name = ast.unparse(call.func).removeprefix("hf_tokext.")
        if name in hf_tokext.__all__:
            parameters = inspect.signature(getattr(hf_tokext, name)).parameters
            arguments = dict(zip(parameters, call.args, strict=False))
            arguments |= {keyword.arg: keyword.value for keyword in call.keywords}
            if isinstance(output := arguments.get("output"), ast.Constant):
                strings.discard(output.value)
    return [string for string in strings if isinstance(string, str)]


@pytest.fixture
def run_page(provide, cli, capsys, monkeypatch):
    def use_llama_cpp():
        if not (LLAMA_CPP / "versions").exists():
            missing("needs llama.cpp: run scripts/install_llama_cpp.sh")
        monkeypatch.setenv("PATH", str(LLAMA_CPP / "bin"), prepend=os.pathsep)
        # Its threads spin while they wait for a busy core.
        monkeypatch.setenv("OMP_THREAD_LIMIT", "1")

    def run_program(words, stdin):
        if any(word.endswith(".gguf") for word in words):
            use_llama_cpp()
        provide(word for before, word in pairwise(words) if before not in ("-o", "--output", "--train"))
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode()), "utf-8"))
        if words[0] == "hf-tokext":
            result = cli(*words[1:])
            assert result.code == 0, result.err
            return result.out
        if words[0] == "python" and words[1].startswith("scripts/"):
            monkeypatch.setattr(sys, "argv", words[1:])
            capsys.readouterr()
            try:
                runpy.run_path(str(ROOT / words[1]), run_name="__main__")
            except SystemExit as stop:
                assert not stop.code, capsys.readouterr().err
            return capsys.readouterr().out
        assert words[0] in UTILITIES or words[0].startswith("llama-"), (
            f"{words[0]} is not run here. Put <!-- not run: why --> before the block."
        )
        # A model with random weights writes bytes that are not UTF-8.
        done = subprocess.run(words, input=stdin, capture_output=True, encoding="utf-8", errors="replace")
        assert done.returncode == 0, done.stderr
        return done.stdout

    def run_command(command):
        piped = ""
        for is_pipe, words in groupby(shlex.split(command, comments=True), lambda word: word == "|"):
            if not is_pipe:
                piped = run_program(list(words), piped)

    def run_python(code, name, variables):
        tree = ast.parse(code)
        provide(input_names(tree))
        exec(compile(tree, name, "exec"), variables)

    def run(markdown, name):
        from datasets import Dataset

        variables = {"hf_tokext": hf_tokext, "dataset": Dataset.from_dict({"text": ZH})}
        for block in blocks(markdown):
            if block.reason_not_run:
                continue
            if block.language in ("python", "py"):
                # The blank lines make a traceback show the page's own line numbers.
                run_python("\n" * (block.line - 1) + shrink(block.code), name, variables)
            elif block.language == "json":
                json.loads(block.code)
            for command in commands(block):
                if not USAGE_LINE.search(command):
                    try:
                        run_command(shrink(command))
                    except AssertionError as error:
                        raise AssertionError(f"{name}:{block.line}: {shrink(command)}\n{error}") from None

    return run


@pytest.mark.parametrize("page", ENGLISH, ids=lambda page: page.name)
def test_the_examples_run(page, run_page):
    run_page(page.read_text("utf-8"), str(page))


@pytest.mark.parametrize("page", TRANSLATED, ids=lambda page: page.name)
def test_a_chinese_page_has_the_code_of_its_english_page(page):
    def code(path):
        found = blocks(path.read_text("utf-8"))
        return [(block.language, re.sub(r" +# .*", "", block.code), block.reason_not_run) for block in found]

    assert code(page) == code(page.with_name(page.name.replace(".zh", "")))


@pytest.mark.parametrize("page", sorted(ROOT.glob("docs/walkthroughs/*.md")), ids=lambda page: page.name)
def test_a_walkthrough_skips_no_block(page):
    assert not [block for block in blocks(page.read_text("utf-8")) if block.reason_not_run]


@pytest.mark.parametrize(
    "block",
    [
        "```sh\nhf-tokext show no/such/folder text\n```",
        "```console\n$ hf-tokext vocab base --no-such-flag\n```",
        "```sh\npip install something\n```",
        "```python\nassert len(hf_tokext.vocab('base')) == 0\n```",
    ],
)
def test_a_broken_example_fails_unless_it_is_marked(block, run_page):
    with pytest.raises(AssertionError):
        run_page(block, "page.md")
    run_page(f"<!-- not run: it is broken -->\n{block}", "page.md")
