"""Checks values against type annotations, for the arguments of public functions and for presets."""

import inspect
import math
import reprlib
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cache, wraps
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, ParamSpec, TypeVar, Union, get_args, get_origin, get_type_hints

from .errors import TokextError
from .summaries import WrittenResult

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_NAMES: dict[Any, str] = {
    bool: "True or False",
    int: "a whole number",
    float: "a number",
    str: "a string",
    PathLike: "a path",
    Callable: "a function",
    Any: "a loaded object",
}


def checked(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Wraps `function`, so that an argument which does not fit its annotation raises TokextError.

    An argument that is a command's result is replaced by its path. Every public function is wrapped on
    import, and each public class wraps its own `__init__`.
    """
    signature = inspect.signature(function)

    @wraps(function)
    def call(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        bound, hints = signature.bind(*args, **kwargs), _hints(function)
        for name, value in bound.arguments.items():
            parameter = signature.parameters[name]
            if name in hints and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                bound.arguments[name] = _accepted(name, _as_paths(value), hints[name])
        return function(*bound.args, **bound.kwargs)

    return call


def _as_paths(value: Any) -> Any:
    """Replaces a command's result by its path, also inside a list or a dictionary."""
    if isinstance(value, WrittenResult):
        return Path(value)
    if isinstance(value, list | tuple) and any(isinstance(item, WrittenResult) for item in value):
        return list(map(_as_paths, value))
    if isinstance(value, dict) and any(isinstance(item, WrittenResult) for item in value.values()):
        return {key: _as_paths(item) for key, item in value.items()}
    return value


@cache
def _hints(function: Callable[..., Any]) -> dict[str, Any]:
    """Resolves the parameters' annotations, except those whose type only type checkers import."""
    hints: dict[str, Any] = {}
    names = vars(sys.modules[function.__module__])
    for name, hint in inspect.get_annotations(function).items():
        try:
            hints |= get_type_hints(type("Parameter", (), {"__annotations__": {name: hint}}), names)
        except NameError:
            continue
    return hints


def _accepted(name: str, value: Any, hint: Any) -> Any:
    """Returns the argument to pass to the function, or raises if it does not have the type `hint`."""
    # NumPy's numbers become Python's, which can be stored as JSON.
    if type(value).__module__ == "numpy" and not getattr(value, "ndim", 1):
        value = value.item()
    if not fits(value, hint):
        verb = "choose" if any(get_origin(option) is Literal for option in _options(hint)) else "pass"
        raise TokextError(f"{name}={reprlib.repr(value)}: {verb} {described(hint)}.")
    items = [get_args(option)[0] for option in _options(hint) if get_origin(option) is Iterable]
    if isinstance(value, Iterator) and items and items[0] is not Any:
        # A generator can be read only once, so its items are checked as they pass.
        return (_accepted(f"{name}[{index}]", item, items[0]) for index, item in enumerate(value))
    return value


def _options(hint: Any) -> tuple[Any, ...]:
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)


def fits(value: Any, hint: Any) -> bool:
    """Says whether a value has the type `hint`. NaN and booleans do not count as numbers."""
    kind, inner = get_origin(hint) or hint, get_args(hint)
    if kind in (Union, UnionType):
        # In a union with str, Any stands for a loaded tokenizer or model, so built-in values must not match
        # it.
        built_in = str in inner and type(value).__module__ == "builtins"
        return any(fits(value, option) for option in inner if not (option is Any and built_in))
    if kind is Literal:
        return isinstance(value, str | int) and value in inner
    if kind is bool:
        return isinstance(value, Integral) and value in (0, 1)
    if kind in (int, float):
        # The items of a tensor of ids are no Integral, but can be used as indexes.
        is_number = (hasattr(value, "__index__") and not getattr(value, "ndim", 0)) or (
            kind is float and isinstance(value, Real)
        )
        return (
            is_number and not isinstance(value, bool) and not (isinstance(value, float) and math.isnan(value))
        )
    if kind is Any or not isinstance(kind, type):
        return True
    if not inner or not issubclass(kind, Iterable):
        return isinstance(value, kind)
    if issubclass(kind, Mapping):
        pairs = value.items() if isinstance(value, Mapping) else None
        return pairs is not None and all(fits(key, inner[0]) and fits(item, inner[1]) for key, item in pairs)
    # A list counts as a tuple, since JSON has no tuples, and an array counts as a sequence.
    container: Any = {Iterable: Iterable, tuple: list | tuple}.get(kind, Collection)
    # A string would be taken for a list of its characters.
    if isinstance(value, str | bytes) or not isinstance(value, container):
        return False
    return inner[0] is Any or not isinstance(value, Collection) or all(fits(i, inner[0]) for i in value)


def described(hint: Any) -> str:
    """Returns the type `hint` in words, such as "a string or a path"."""
    words = []
    for option in _options(hint):
        kind, inner = get_origin(option) or option, get_args(option)
        if kind in _NAMES:
            words.append(_NAMES[kind])
        elif kind is Literal:
            words += map(str, inner)
        elif inner:
            container = "a dictionary" if issubclass(kind, Mapping) else "a list"
            item = inner[issubclass(kind, Mapping)]
            words.append(container if item is Any else f"{container} whose items are each {described(item)}")
        elif kind is not NoneType:
            words.append(f"a {kind.__name__}")
    return " or ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
