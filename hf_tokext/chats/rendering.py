"""Runs a chat template in transformers' own sandbox, without the copies that `apply_chat_template` makes."""

from collections.abc import Mapping
from datetime import datetime
from types import BuiltinMethodType
from typing import Any

from ..errors import TokextError, one_line

_DICT_ATTRIBUTES = frozenset(dir(dict))
#: The keywords that Jinja itself adds to a call.
_SCOPES = {"_loop_vars", "_block_vars"}


class Program:
    """A compiled template. `constants` are the variables of every rendering, such as `eos_token`."""

    def __init__(self, source: str, constants: Mapping[str, Any]) -> None:
        from transformers.utils.chat_template_utils import _compile_jinja_template

        self.source = source
        try:
            self._template = _faster(_compile_jinja_template("").environment).from_string(source)
        except Exception as error:  # Jinja compiles to Python, whose compiler has errors of its own.
            raise TokextError(f"the chat template does not compile ({one_line(error)}). Mend it.") from None
        # Every rendering copies the globals, which is faster for a dict than for Jinja's ChainMap.
        self._template.globals = dict(self._template.globals)
        # Some templates write the time, which must not change between two renderings of one chat.
        self._constants = {**constants, "documents": None, "strftime_now": datetime.now().strftime}

    def __call__(self, variables: Mapping[str, Any]) -> str:
        try:
            return str(self._template.render({**self._constants, **variables}))
        except Exception as error:  # A template is a program, so it can raise anything.
            raise TokextError(
                f"the chat template refuses the chat ({one_line(error)}). Mend one of them."
            ) from None


def _faster(sandbox: Any) -> Any:
    """Copies a sandbox with faster attribute look-ups and calls. Qwen3's template renders 3 times as fast."""
    copy, verdicts = sandbox.overlay(), dict[tuple[type, str], bool]()
    checked_attribute = copy.getattr

    def attribute(value: Any, name: str) -> Any:
        # For `message.role`, Jinja would first try the attribute, and catch the error.
        if type(value) is dict and name not in _DICT_ATTRIBUTES:
            return value[name] if name in value else copy.undefined(obj=value, name=name)
        if verdicts.get((type(value), name)) and type(found := getattr(value, name, None)) in (bool, int):
            return found
        return checked_attribute(value, name)

    def is_safe(value: Any, name: str, found: Any) -> bool:
        # Whether an attribute is safe depends only on the type and the name, so it is cached.
        if (key := (type(value), name)) not in verdicts:
            verdicts[key] = sandbox.is_safe_attribute(value, name, found)
        return verdicts[key]

    def call(context: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        # A method of str is safe to call: the look-up has replaced `format` with the sandbox's own wrapper.
        is_of_str = type(function) is BuiltinMethodType and type(function.__self__) is str
        if is_of_str and kwargs.keys() <= _SCOPES:
            return function(*args)
        return sandbox.call(context, function, *args, **kwargs)

    copy.getattr, copy.is_safe_attribute, copy.call = attribute, is_safe, call
    return copy
