"""Each command is read from its function's source, and must agree with the function that then runs."""

import inspect
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import hf_tokext
from hf_tokext.cli import app, commands, declarations
from hf_tokext.cli.runner import Runner

ROOT = Path(__file__).parents[2]
NAMES = [name for names in declarations.command_groups().values() for name in names]


@pytest.mark.parametrize("name", [*NAMES, "Corpus"])
def test_the_source_gives_the_parameters_that_the_function_has(name):
    real = inspect.signature(getattr(hf_tokext, name)).parameters.values()
    expected = [
        (
            each.name,
            each.kind is each.KEYWORD_ONLY,
            "required" if each.default is each.empty else each.default,
        )
        for each in real
        if each.name != "progress" and each.kind is not each.VAR_POSITIONAL
    ]
    read = declarations.parameters(name)
    assert [(p.name, p.keyword_only, "required" if p.required else p.default) for p in read] == expected


def test_only_commands_have_code_of_their_own():
    defined = [name for name, value in vars(commands).items() if inspect.isfunction(value)]
    assert sorted(set(defined) & set(NAMES)) == commands.__all__


@pytest.fixture
def passed(cli, monkeypatch):
    """passed(line) gives the function's arguments and the corpus options that a command line leads to."""

    def run(line):
        seen = []
        monkeypatch.setattr(
            Runner, "__call__", lambda self: seen.append((self.arguments, self._corpus_options))
        )
        result = cli(*line.split())
        assert result.code == 0, result.err
        return seen[0]

    return run


def test_only_what_is_typed_is_passed_on(passed):
    assert passed("extend T -o out") == ({"base": "T", "output": "out"}, {})
    arguments, _ = passed("train a -o out --no-add-bos --add-eos --reserve 0 --sample-mb 1.5 --token <a>")
    assert arguments == {
        "corpus": ["a"],
        "output": "out",
        "add_bos": False,
        "add_eos": True,
        "reserve": 0,
        "sample_mb": 1.5,
        "tokens": ["<a>"],
    }


def test_a_corpus_flag_is_kept_apart_from_an_option_of_the_same_name(passed):
    arguments, reading = passed(
        "encode T a b -o out --format megatron --corpus-format csv --weight 1 --weight 2"
    )
    assert (arguments["format"], reading) == ("megatron", {"format": "csv", "weights": [1, 2]})


@pytest.mark.parametrize("flags", ["--rename a -o out", "-o out --rename a --overwrite", "-o out --rename a"])
def test_a_flag_is_not_taken_for_a_new_name(cli, flags):
    assert "Write --rename OLD NEW" in cli("edit", "T", *flags.split()).err


def test_a_mistyped_command_is_answered_with_the_nearest(cli):
    run = cli("extnd")
    assert run.code == 2 and "Did you mean 'extend'?" in run.err


@pytest.mark.parametrize("name", app.list_commands(None))
def test_the_help_speaks_of_flags_and_not_of_python(cli, name):
    text = " ".join(cli(name, "--help").out.split())
    assert text.startswith(f"Usage: hf-tokext {name} [OPTIONS]")
    keywords = [f"`{each.name}`" for each in declarations.parameters(name.replace("-", "_"))]
    assert not [word for word in ["Python", "As for", "TokextError", *keywords] if word in text]


def test_no_help_imports_the_library():
    code = (
        "import sys; from hf_tokext.cli import app\n"
        "for line in [[], *zip(app.list_commands(None))]: app([*line, '--help'], standalone_mode=False)\n"
        "print(*{'transformers', 'datasets', 'numpy', 'torch', 'rich'} & {*sys.modules}, file=sys.stderr)"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stderr.strip() == b""


def test_the_page_of_options_is_current():
    page = runpy.run_path(str(ROOT / "scripts" / "write_options.py"))["page"]()
    assert (ROOT / "docs" / "options.md").read_text("utf-8") == page, "run python scripts/write_options.py"
