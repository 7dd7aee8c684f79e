"""Libraries that only some commands need."""

from importlib.util import find_spec

from .errors import TokextError


def require(module: str, *, extra: str, purpose: str) -> None:
    if find_spec(module) is None:
        raise TokextError(f"{purpose} needs {module}. Install it with: pip install 'hf-tokext[{extra}]'")
