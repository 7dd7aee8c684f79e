"""The one exception that bad input raises, and that a missing optional library raises too."""

from importlib.util import find_spec


class TokextError(Exception):
    """A fault that the user can mend. Its message is one line: the place, the cause and the cure."""


def require(module: str, *, extra: str, purpose: str) -> None:
    if find_spec(module) is None:
        raise TokextError(f"{purpose} needs {module}. Install it with: pip install 'hf-tokext[{extra}]'")
