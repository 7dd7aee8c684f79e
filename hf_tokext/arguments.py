"""The one check of the arguments that a Python program passes: each must fit its annotation."""

import inspect
import math
import reprlib
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cache, wraps
from numbers import Integral, Real
from os import PathLike
from types import NoneType, UnionType
from typing import Any, Literal, ParamSpec, TypeVar, Union, get_args, get_origin, get_type_hints

from .errors import TokextError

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

    The package applies this to every public function. A public class applies it to its own `__init__`.
    """
    signature = inspect.signature(function)

    @wraps(function)
    def call(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        bound, hints = signature.bind(*args, **kwargs), _hints(function)
        for name, value in bound.arguments.items():
            parameter = signature.parameters[name]
            if name in hints and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                bound.arguments[name] = _accepted(name, value, hints[name])
        return function(*bound.args, **bound.kwargs)

    return call


@cache
def _hints(function: Callable[..., Any]) -> dict[str, Any]:
    """The annotations of the parameters, but for those that name a type which only type checkers import."""
    hints: dict[str, Any] = {}
    names = vars(sys.modules[function.__module__])
    for name, hint in inspect.get_annotations(function).items():
        try:
            hints |= get_type_hints(type("Parameter", (), {"__annotations__": {name: hint}}), names)
        except NameError:
            continue
    return hints


def _accepted(name: str, value: Any, hint: Any) -> Any:
    """Returns the value to pass on, or raises."""
    # NumPy's numbers become Python's, which can be stored as JSON.
    if type(value).__module__ == "numpy" and not getattr(value, "ndim", 1):
        value = value.item()
    options = _options(hint)
    if not _fits(value, hint):
        shown = f"{name}={reprlib.repr(value)}"
        if choices := [
            str(c) for option in options if get_origin(option) is Literal for c in get_args(option)
        ]:
            raise TokextError(f"{shown}: choose {_either(choices)}.")
        raise TokextError(f"{shown}: pass {_described(hint)}.")
    items = [get_args(option)[0] for option in options if get_origin(option) is Iterable]
    if isinstance(value, Iterator) and items and items[0] is not Any:
        # A generator can be read only once, so its items are checked as they pass.
        return (_accepted(f"{name}[{index}]", item, items[0]) for index, item in enumerate(value))
    return value


def _options(hint: Any) -> tuple[Any, ...]:
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)


def _fits(value: Any, hint: Any) -> bool:
    kind, inner = get_origin(hint) or hint, get_args(hint)
    if kind in (Union, UnionType):
        # Beside a path, Any stands for a loaded tokenizer or model, which no built-in value can be.
        built_in = str in inner and type(value).__module__ == "builtins"
        return any(_fits(value, option) for option in inner if not (option is Any and built_in))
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
        return pairs is not None and all(
            _fits(key, inner[0]) and _fits(item, inner[1]) for key, item in pairs
        )
    # A string would be taken for a list of its characters.
    if isinstance(value, str | bytes) or not isinstance(value, Iterable if kind is Iterable else Collection):
        return False
    return inner[0] is Any or not isinstance(value, Collection) or all(_fits(i, inner[0]) for i in value)


def _described(hint: Any) -> str:
    words = []
    for option in _options(hint):
        kind, inner = get_origin(option) or option, get_args(option)
        if kind in _NAMES:
            words.append(_NAMES[kind])
        elif kind is Literal:
            words += map(repr, inner)
        elif inner:
            container = "a dictionary" if issubclass(kind, Mapping) else "a list"
            item = inner[issubclass(kind, Mapping)]
            words.append(container if item is Any else f"{container} whose items are each {_described(item)}")
        elif kind is not NoneType:
            words.append(f"a {kind.__name__}")
    return _either(words)


def _either(words: list[str]) -> str:
    return " or ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
