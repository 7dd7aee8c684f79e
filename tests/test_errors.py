"""An error holds each option as an `Option`, which a shell user sees as a flag and a program as a keyword."""

import ast
import inspect
import re
from pathlib import Path

import pytest

import hf_tokext
import hf_tokext.cluster
from hf_tokext.cli import app
from hf_tokext.errors import OUTPUT, OVERWRITE, Option, TokextError

ROOT = Path(hf_tokext.__file__).parent
NODES = [
    (f"{path.relative_to(ROOT)}:{node.lineno}", node)
    for path in ROOT.rglob("*.py")
    for node in ast.walk(ast.parse(path.read_bytes()))
    if isinstance(node, ast.Call | ast.Tuple | ast.ClassDef)
]
PARAMETERS = [each for name in app.list_commands(None) for each in app.get_command(None, name).params]
FLAGS = {flag for each in PARAMETERS for flag in each.opts + each.secondary_opts if flag.startswith("-")}


def called(node):
    return ast.unparse(node.func) if isinstance(node, ast.Call) else None


def bare_flags(node):
    """Our flags in the strings of an expression, except those in a whole command to type."""
    texts = [each.value for each in ast.walk(node) if isinstance(each, ast.Constant)]
    text = "".join(each for each in texts if isinstance(each, str))
    return FLAGS.intersection(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", re.sub(r"hf-tokext [^`]*", "", text)))


def test_no_error_names_a_flag_in_a_string():
    errors = {"TokextError"}
    errors |= {node.name for _, node in NODES if errors & {*map(ast.unparse, getattr(node, "bases", ()))}}
    messages = [
        (place, node)
        for place, node in NODES
        if called(node) in errors or "Option" in map(called, getattr(node, "elts", ()))
    ]
    assert len(messages) > 300
    assert not {place: flags for place, node in messages if (flags := bare_flags(node))}


def test_a_bare_flag_is_found_and_a_whole_command_is_not():
    assert bare_flags(ast.parse("TokextError(f'{a}: pass --add {b} or -o, not --unknown.')")) == {
        "--add",
        "-o",
    }
    assert not bare_flags(ast.parse("TokextError(f'Run `hf-tokext convert {a} -o b`.')"))


def test_every_option_is_a_parameter_and_a_flag():
    public = [getattr(module, name) for module in (hf_tokext, hf_tokext.cluster) for name in module.__all__]
    keywords = {
        name
        for each in public
        if each.__init__ is not Exception.__init__
        for name in inspect.signature(each).parameters
    }
    flagged = {each.name.removeprefix("corpus_") for each in PARAMETERS}
    options = [(place, node) for place, node in NODES if called(node) == "Option"]
    named = [(place, node) for place, node in options if isinstance(node.args[0], ast.Constant)]
    assert len(named) > 50
    for place, node in named:
        name, *values = (each.value if isinstance(each, ast.Constant) else None for each in node.args)
        constants = {each.arg: getattr(each.value, "value", None) for each in node.keywords}
        assert name in keywords | flagged, place
        # An option of a class that no command has, such as a collator, is never shown as a flag.
        if name in flagged:
            assert Option(name, *values, **constants).as_flag().split()[0] in FLAGS, place


@pytest.mark.parametrize(
    ("option", "flag", "keyword"),
    [
        (Option("add", 0), "--add 0", "`add=0`"),
        (Option("boundaries", "words"), "--boundaries words", '`boundaries="words"`'),
        (Option("evidence", False), "--no-evidence", "`evidence=False`"),
        (Option("eval_corpus"), "--eval", "`eval_corpus`"),
        (Option("special_tokens"), "--special-token", "`special_tokens`"),
        (Option("special_tokens", False), "--no-special-tokens", "`special_tokens=False`"),
        (Option("format", owner="Corpus"), "--corpus-format", "`Corpus(..., format=...)`"),
        (Option("separator", "<|end|>"), "--separator '<|end|>'", '`separator="<|end|>"`'),
        (Option("list_column", "词"), "--list-column 词", '`list_column="词"`'),
        (Option("sizes", 5), "--size 5", "`sizes=[5]`"),
        (Option("tokens", ["<a>", "b"]), "--token '<a>' --token b", '`tokens=["<a>", "b"]`'),
        (OUTPUT, "-o", "`output`"),
        (OVERWRITE, "--overwrite", "`overwrite=True`"),
    ],
)
def test_an_option_is_spelled_for_its_reader_and_other_text_is_left_alone(option, flag, keyword):
    error = TokextError("a --add b: pass ", option, ".")
    assert (error.message, str(error)) == (f"a --add b: pass {flag}.", f"a --add b: pass {keyword}.")
