"""Every public function and class describes its arguments, and every `Example:` in a docstring runs.

    pytest tests/docs/test_docstrings.py -k extend

An example runs with `hf_tokext` imported, against a local Hub, in a new folder that holds INPUTS (see
stand_ins.py), and writes to `out`. What it prints is compared, and `...` matches anything. A line that cannot
run there ends in `# doctest: +SKIP`.
"""

import dataclasses
import doctest
import inspect
import re

import pytest

import hf_tokext
import hf_tokext.cluster
from tests.docs.stand_ins import ROOT

INPUTS = ["zh.txt", "en.txt", "labelled.txt", "base", "other", "model"]
PUBLIC = {name: getattr(hf_tokext, name) for name in hf_tokext.__all__} | {
    f"cluster.{name}": getattr(hf_tokext.cluster, name) for name in hf_tokext.cluster.__all__
}


def is_ours(cls):
    return cls.__module__.startswith("hf_tokext")


def is_result(value):
    """Users receive results and errors, and do not construct them."""
    returned = tuple | Exception | hf_tokext.Segmenter | hf_tokext.SPTokenizer
    return inspect.isclass(value) and (dataclasses.is_dataclass(value) or issubclass(value, returned))


def methods(cls):
    """The public methods that we define, apart from overrides, which their library documents."""
    inherited = {name for base in cls.__mro__ if not is_ours(base) for name in vars(base)}
    return {
        name: getattr(cls, name)
        for base in filter(is_ours, cls.__mro__)
        for name in vars(base)
        if not name.startswith("_") and name not in inherited and inspect.isroutine(getattr(cls, name))
    }


DOCUMENTED = PUBLIC | {
    f"{name}.{method_name}": method
    for name, value in PUBLIC.items()
    if inspect.isclass(value)
    for method_name, method in methods(value).items()
}


def docstring(value):
    if not inspect.isclass(value):
        return inspect.getdoc(value) or ""
    # Dataclasses and named tuples without a docstring get their signature as one.
    if not value.__doc__ or value.__doc__.startswith(f"{value.__name__}("):
        return ""
    constructor = vars(value).get("__init__")
    return "\n\n".join(
        inspect.cleandoc(part.__doc__) for part in (value, constructor) if part and part.__doc__
    )


def undocumented_arguments(value):
    section = docstring(value).partition("Args:\n")[2]
    described = re.findall(r"\w+", " ".join(re.findall(r"^ {4}([\w*, ]+)(?: \(.+?\))?:", section, re.M)))
    return [
        name
        for name, parameter in inspect.signature(value).parameters.items()
        if name not in ("self", *described)
        and not name.startswith("_")
        and parameter.kind is not parameter.VAR_KEYWORD
    ]


@pytest.mark.parametrize("name", [name for name, value in DOCUMENTED.items() if ">>>" in docstring(value)])
def test_the_example_runs(name, provide):
    source = docstring(DOCUMENTED[name])
    provide(path for path in INPUTS if path in source)
    example = doctest.DocTestParser().get_doctest(source, {"hf_tokext": hf_tokext}, name, None, None)
    report = []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    assert not runner.run(example, out=report.append).failed, "".join(report)


@pytest.mark.parametrize("name", PUBLIC)
def test_the_docstring_describes_every_argument(name):
    """Methods need no `Args:`, since a line that only repeats a name tells nothing."""
    value = PUBLIC[name]
    assert docstring(value), f"{name} has no docstring"
    if not is_result(value):
        assert not undocumented_arguments(value), f"{name} leaves these out of `Args:`"


def test_the_api_page_lists_every_public_name():
    listed = re.findall(r"`([\w.]+)[`(]", (ROOT / "docs" / "api.md").read_text("utf-8"))
    assert not set(PUBLIC) - set(listed)
