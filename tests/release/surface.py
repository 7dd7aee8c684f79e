"""The public API and the command line as plain data, and what may change in them.

An entry is named by how a program reaches it, such as `extend().folder.path`, and never by its module.
"""

import dataclasses
import inspect
import re
import sys
import typing
from functools import cache, cached_property
from pathlib import Path

import hf_tokext
import hf_tokext.cli
import hf_tokext.cluster

CHANGELOG = Path(__file__).parents[2] / "CHANGELOG.md"
_POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
_VARIADIC = ("VAR_POSITIONAL", "VAR_KEYWORD")


def _is_ours(value):
    return getattr(value, "__module__", "").partition(".")[0] == "hf_tokext"


def is_result(value):
    """The docs show the fields of a result, and never how to construct one."""
    return dataclasses.is_dataclass(value) or hasattr(value, "_fields")


@cache
def _hints(value):
    value = inspect.unwrap(value)
    # An annotation may name a class that its module imports only for the type checker.
    modules = [module for name, module in sys.modules.copy().items() if name.startswith("hf_tokext.")]
    classes = {
        name: each for module in modules for name, each in vars(module).items() if inspect.isclass(each)
    }
    own = vars(sys.modules[value.__module__])
    try:
        return typing.get_type_hints(value, localns=classes | own)
    except NameError:
        return {}


_source = cache(inspect.getsource)


def _classes_in(hint):
    if arguments := typing.get_args(hint):
        return [each for argument in arguments for each in _classes_in(argument)]
    return [hint] if inspect.isclass(hint) and _is_ours(hint) else []


def parameters(function):
    described = []
    for name, parameter in inspect.signature(function).parameters.items():
        words = [name, parameter.kind.name]
        if parameter.default is not parameter.empty:
            words.append("a function" if callable(parameter.default) else repr(parameter.default))
        if name not in ("self", "cls"):
            described.append(words)
    return described


class _Walk:
    def __init__(self, roots, inherited):
        self.entries, self.inherited = {}, inherited
        # A record lists an exported class once. A check follows every path, as older records do.
        self.public = [] if inherited else [root for root in roots.values() if inspect.isclass(root)]
        for name, root in roots.items():
            if inspect.isclass(root):
                self.entries[name] = {} if is_result(root) else {"parameters": parameters(root.__init__)}
                self.members(name, root, ())
            elif callable(root):
                self.function(name, root, ())

    def function(self, path, function, above):
        self.entries[path] = {"parameters": parameters(function)}
        if _is_ours(function):
            self.value(f"{path}()", _hints(function).get("return"), above)

    def value(self, path, hint, above):
        for kind in _classes_in(hint):
            if kind not in above and kind not in self.public:
                self.members(path, kind, above)

    def members(self, path, kind, above):
        above, ours = (*above, kind), list(filter(_is_ours, kind.__mro__))
        if hasattr(kind, "_fields"):
            # Programs unpack these, so they can neither grow nor change their order.
            self.entries[f"{path}[:]"] = {"fields": list(kind._fields)}
        hints = _hints(kind)
        names = {name for base in (kind.__mro__ if self.inherited else ours) for name in vars(base)}
        if dataclasses.is_dataclass(kind):
            names |= {field.name for field in dataclasses.fields(kind)}
        for base in ours:
            names |= set(re.findall(r"\bself\.(\w+)(?=[^=(\n]* = )", _source(base)))
        for name in sorted(names):
            if name.startswith("_") and name not in ("__call__", "__iter__", "__len__"):
                continue
            member, place = inspect.getattr_static(kind, name, None), f"{path}.{name}"
            if inspect.isfunction(member) or isinstance(member, classmethod | staticmethod):
                self.function(place, getattr(kind, name), above)
                continue
            self.entries[place] = {}
            hint = hints.get(name)
            if isinstance(member, property | cached_property):
                getter = member.fget if isinstance(member, property) else member.func
                hint = _hints(getter).get("return") if _is_ours(getter) else None
            self.value(place, hint, above)


def python_api(*, inherited=False):
    """`inherited` adds the members that our classes have from other libraries."""
    roots = {name: getattr(hf_tokext, name) for name in hf_tokext.__all__}
    roots |= {f"cluster.{name}": getattr(hf_tokext.cluster, name) for name in hf_tokext.cluster.__all__}
    walk = _Walk(roots, inherited)
    corpus = hf_tokext.Corpus(["text"])
    list(corpus)
    walk.members("Corpus.counts", type(corpus.counts[0]), ())
    return walk.entries


def command_line():
    root = hf_tokext.cli.app
    commands = {name: root.get_command(None, name) for name in root.list_commands(None)}
    entries = {}
    for name, command in {"": root, **commands}.items():
        prefix = f"hf-tokext {name}".strip()
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        entries[prefix] = {"required": []}
        for each in command.params:
            spellings = (
                [f"#{arguments.index(each) + 1}"] if each in arguments else each.opts + each.secondary_opts
            )
            if each.required:
                entries[prefix]["required"].append(spellings)
            for spelling in spellings:
                entries[f"{prefix} {spelling}"] = {
                    "switch": getattr(each, "is_flag", False),
                    "many": each.multiple or each.nargs == -1,
                    "choices": list(getattr(each.type, "choices", ())),
                } | ({} if each.required else {"default": repr(each.to_info_dict()["default"])})
    return entries


def without_upgrade_step(changes):
    """Drops each name that the changelog lists as gone, and each default whose old value it gives."""
    rows = re.findall(r"^\| Gone from Python: ([^|]*)", CHANGELOG.read_text("utf-8"), re.MULTILINE)
    gone = [
        re.escape(name).replace(r"Fit\.", r"(Fit|adapt\(\)\.fit)\.")
        for name in re.findall("`(.+?)`", "".join(rows))
    ]
    for change in changes:
        if any(re.fullmatch(rf"{name}([.\[(].*)? is gone", change) for name in gone):
            continue
        found = re.search(r"([\w-]+)(?:: the default)? changed from \[?\W*(\w+)", change)
        flag = found and "default" in change and found[1].lstrip("-").replace("_", "-")
        if not flag or f"`--{flag} {found[2]}`" not in CHANGELOG.read_text("utf-8"):
            yield change


def breaks(old, new):
    """Why a program that was written against the entries `old` could fail with `new`."""
    for path, was in old.items():
        command = path.partition(" #")[0]
        if path in new:
            yield from (f"{path}: {reason}" for reason in _changes(was, new[path]))
        # The docs show `--corpus a b`, and not that an optional argument took the b.
        elif not ("#" in path and was["many"] and "default" in was and f"{command} --corpus" in new):
            yield f"{path} is gone"


def _changes(was, now):
    if ("parameters" in was) != ("parameters" in now):
        yield "changed between a method and an attribute"
    elif "parameters" in was:
        yield from _signature_changes(was["parameters"], now["parameters"])
    for name in ("fields", "switch"):
        if name in was and was[name] != now.get(name):
            yield f"{name} changed from {was[name]} to {now.get(name)}"
    if "default" in was and not _same_default(was["default"], now.get("default")):
        yield f"the default changed from {was['default']} to {now.get('default')}"
    if was.get("many") and not now["many"]:
        yield "takes only one value"
    if now.get("choices") and (lost := set(was["choices"]) - set(now["choices"])):
        yield f"lost the choices {sorted(lost)}"
    required = {spelling for spellings in was.get("required", ()) for spelling in spellings}
    yield from (f"needs {each[0]}" for each in now.get("required", ()) if required.isdisjoint(each))


def _same_default(was, now):
    """None leaves the choice to the function, whose behaviour other tests pin. `now` is None if required."""
    return now is not None and (was == now or "None" in (was, now))


def _signature_changes(was, now):
    old_order, new_order = ([name for name, kind, *_ in each if kind in _POSITIONAL] for each in (was, now))
    if new_order[: len(old_order)] != old_order:
        yield f"the positional arguments changed from {old_order} to {new_order}"
    today = {name: (kind, default) for name, kind, *default in now}
    for name, kind, *default in was:
        if kind in _VARIADIC:
            if kind not in (each[1] for each in now):
                yield f"lost *{name}"
        elif name not in today or today[name][0] not in (kind, "POSITIONAL_OR_KEYWORD"):
            yield f"lost {name}"
        elif default and not _same_default(*default, *today[name][1] or [None]):
            yield f"the default of {name} changed from {default} to {today[name][1]}"
    for name, (kind, default) in today.items():
        if not default and kind not in _VARIADIC and name not in (each[0] for each in was):
            yield f"needs {name}"
