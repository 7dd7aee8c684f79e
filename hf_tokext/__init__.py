"""Reproduce, train and extend LLM tokenizers. The names in `__all__` are the whole public API."""

import re
from importlib import import_module
from pathlib import Path

__version__ = "0.3.0"

# __init__.pyi lists the public names. Each is imported on first use, since transformers is slow to import and
# torch is optional.
_STUB = Path(__file__).with_suffix(".pyi").read_text("utf-8")
_MODULES = {name: module for module, name in re.findall(r"^from \.(\S+) import (\w+)", _STUB, re.MULTILINE)}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = getattr(import_module(f".{_MODULES[name]}", __name__), name)
    if not isinstance(value, type):
        value = import_module(".arguments", __name__).checked(value)
        # Pickle finds a function by its module and name.
        value.__module__ = __name__
    # Only a class with a `checked` constructor has options to describe. A result class has just fields.
    if not isinstance(value, type) or hasattr(vars(value).get("__init__"), "__wrapped__"):
        value.__doc__ = import_module(".options", __name__).with_shared_descriptions(value)
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return __all__
