"""Reproduce, train and extend LLM tokenizers. The names in `__all__` are the whole public API."""

import lazy_loader

__version__ = "0.2.0"

# __init__.pyi lists the names. Each is imported on first use, since transformers is slow to import.
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    value = _load(name)
    if not isinstance(value, type):
        from .arguments import checked

        value = checked(value)
        # Pickle finds a function by its module and name.
        value.__module__ = __name__
    globals()[name] = value
    return value
