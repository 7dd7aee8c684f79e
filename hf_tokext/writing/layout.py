"""A Vocabulary as the files of a folder."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from .. import runtime
from ..formats.pipeline import templates
from ..formats.tokenizer_json import tokenizer_json
from ..reading.configs import special_tokens, stamp
from ..reading.source_classes import class_named
from ..runtime.tokenizer.saving import (
    ENTRY,
    WORD_ENTRY,
    class_config,
    config_bytes,
    token_config,
    with_optional_code,
)
from ..runtime.tokenizer.settings import CONFIG_FILE, JSON_FILE, MODEL_FILE, ROLES, TRUST_GUARD
from ..vocabulary import AddedToken, Origin, Vocabulary, runtime_settings

STOCK = "stock"
#: The table of spellings that Whisper's class reads. It does not depend on the vocabulary.
SPELLINGS_FILE = "normalizer.json"
_RUNTIME = Path(runtime.__file__).parent
_LIST_KEY = "additional_special_tokens"
#: transformers loads that list in quadratic time. A token that is left off it is still a control token.
_MOST_LISTED = 4096
#: The keys of a source's config that are written anew even where its class is kept.
_REWRITTEN = (*ROLES, _LIST_KEY, "extra_special_tokens", "model_specific_special_tokens", "auto_map")


@dataclass(frozen=True)
class Plan:
    """Which classes load a folder."""

    #: "stock", or the class of our code that AutoTokenizer returns with trust.
    auto_class: str
    #: The class of transformers that it returns without trust. With None, the folder needs trust.
    stock_class: str | None = None
    #: Whether the config spells out what the source's class assumes, since another class may load the folder.
    states_defaults: bool = True

    @property
    def keeps_class(self) -> bool:
        return bool(class_named(self.stock_class).name)


class Change:
    """What was asked for: the difference between the vocabulary that was read and the one to write."""

    def __init__(self, origin: Origin, new: Vocabulary) -> None:
        base = origin.vocabulary
        self.origin, self.base, self.new = origin, base, new
        self.source = class_named(base.conventions.config["tokenizer_class"])
        #: The source's folder, as long as it holds what was read there.
        self.folder = origin.folder if origin.folder and stamp(origin.folder) == origin.stamp else None
        self.keeps_tokens = (base.pieces, base.model, base.added) == (new.pieces, new.model, new.added)
        old_tokens = set(base.added)
        #: The added tokens that are new, or that have another id, name or flag.
        self.tokens = [token for token in new.added if token not in old_tokens]
        named = ((base.entries[token.id].text, token.text) for token in self.tokens if token.id < len(base))
        self.renamed = {old: text for old, text in named if old not in new.ids and text not in base.ids}
        old, roles = base.conventions.roles, new.conventions.roles
        #: The roles that have another token, and their old and new tokens.
        self.roles = {role for role in {*old, *roles} if old.get(role) != roles.get(role)}
        self.role_tokens = {each[role] for each in (old, roles) for role in self.roles & each.keys()}

    def new_controls(self) -> list[str]:
        old = {self.renamed.get(token.text, token.text) for token in self.base.added if token.special}
        return [token.text for token in self.tokens if token.special and token.text not in old]

    def as_declared(self) -> Vocabulary:
        """Returns the new vocabulary, where each token that the change left alone has the source's own flags.

        The reader makes a control token of every token with a role, and transformers does not.
        """
        read = {token.text: token[2:] for token in self.base.added}
        declared = {token.text: token[2:] for token in self.origin.declared}
        asked = {self.new.conventions.roles.get(role) for role in self.roles}
        added = tuple(
            AddedToken(token.id, token.text, *declared[token.text])
            if token.text in declared and token.text not in asked and token[2:] == read[token.text]
            else token
            for token in self.new.added
        )
        return self.new if added == self.new.added else replace(self.new, added=added)


def change_of(vocabulary: Vocabulary) -> Change | None:
    """Describes how a vocabulary differs from its source. None if that or its class is not kept."""
    origin = vocabulary.conventions.origin
    change = origin and Change(origin, vocabulary)
    wanted = class_named(vocabulary.conventions.config.get("tokenizer_class"))
    return change if change and change.source.name == wanted.name else None


def folder_files(vocabulary: Vocabulary, plan: Plan, *, with_json: bool = True) -> dict[str, bytes]:
    """The files by name. The config comes last, as it must on disk.

    Args:
        vocabulary: What they hold.
        plan: Which classes load them.
        with_json: Whether the folder may have a tokenizer.json.
    """
    model, change, stock = vocabulary.model, change_of(vocabulary), class_named(plan.stock_class)
    has_code = plan.auto_class != STOCK
    if change and model.is_json and not has_code:
        vocabulary = change.as_declared()
    files = code_files(model.engine) if has_code else {}
    if model.file_name != JSON_FILE:
        files[model.file_name] = vocabulary.model_bytes()
    config = _config(vocabulary, plan, change)
    if change and stock.name:
        # transformers 5 misreads some such files, and a tokenizer.json would pass that on to 4.57.
        needs_all = stock.builds_by_version and not change.origin.has_json and not has_code
        files.update(copied := _class_files(change, needs_all))
        with_json = not (needs_all and copied)
    if with_json and "fast" in model.classes:
        files[JSON_FILE] = tokenizer_json(vocabulary, for_our_code=has_code).encode()
    # The class in Python, which a name without "Fast" offers on transformers 4, needs its own files.
    if stock.name and not (stock.files and files.keys() >= set(stock.files)):
        config["tokenizer_class"] = f"{stock.name}Fast"
    if has_code and plan.stock_class:
        files.update(with_optional_code(config, len(vocabulary.pieces)))
    return {**files, CONFIG_FILE: config_bytes(dict(sorted(config.items())))}


def class_options(vocabulary: Vocabulary, change: Change | None) -> dict[str, Any]:
    """Returns the keys of the source's config that a folder passes on to the source's class."""
    options = {**(change.origin.config if change else {}), **vocabulary.conventions.config}
    files = class_named(options.get("tokenizer_class")).files
    if any(name.endswith(".model") for name in files) and (
        MODEL_FILE in files or not change or change.origin.has_json or not change.keeps_tokens
    ):
        # With this key, transformers 4.57 would ignore tokenizer.json and convert the model file anew.
        options.pop("add_prefix_space", None)
    return options


def _config(vocabulary: Vocabulary, plan: Plan, change: Change | None) -> dict[str, Any]:
    conventions, stock = vocabulary.conventions, class_named(plan.stock_class)
    # The default of this key differs on transformers 4.33.
    config = {"clean_up_tokenization_spaces": False, **stated_defaults(vocabulary, plan, change)}
    if change and stock.name:
        skipped = {*_REWRITTEN, *change.base.conventions.config}
        config.update(item for item in class_options(vocabulary, change).items() if item[0] not in skipped)
    elif conventions.behaviour.get("prefix_scheme") == "first":
        config["legacy"] = False
    config.update(conventions.config)
    if plan.auto_class != STOCK:
        config.update(class_config(runtime_settings(vocabulary), fast=plan.auto_class == "fast"))
    if plan == Plan("exact") and (vocabulary.inexact or not conventions.family):
        config.update(TRUST_GUARD)
    if plan.stock_class:
        config["tokenizer_class"] = plan.stock_class
    if stock.adds_bos is not None:
        config.update(end_flags(vocabulary))
    tokens = token_config(vocabulary.added, conventions.roles)
    controls = tokens.pop(_LIST_KEY)
    if not change:
        absent = dict.fromkeys(stock.roles.keys() - conventions.roles.keys())
        return {**config, **absent, **tokens, _LIST_KEY: controls[:_MOST_LISTED]}
    # A role that the source's config does not state is left to the class, as it was.
    stated = {role: conventions.roles.get(role) for role in change.roles}
    for role in change.origin.config.keys() & {*ROLES} - change.roles:
        stated[role] = tokens.get(role) if change.origin.config[role] else None
    listed = _listed_tokens(change, controls, plan)
    config.update(stated, added_tokens_decoder=tokens["added_tokens_decoder"])
    return config if listed is None else {**config, _LIST_KEY: listed}


def stated_defaults(vocabulary: Vocabulary, plan: Plan, change: Change | None) -> dict[str, Any]:
    """Returns the keys that the folder must state, where the source leaves them to its class."""
    keys: dict[str, Any] = {}
    if not change:
        types = ["token_type_ids"] if vocabulary.model.is_wordpiece else []
        keys["model_input_names"] = ["input_ids", *types, "attention_mask"]
    elif plan.states_defaults:
        assumed = {**change.source.roles_on_5, **change.source.roles}
        keys.update(change.source.settings)
        keys.update(item for item in change.base.conventions.roles.items() if item[0] in assumed)
    # transformers 4.57 overwrites the pre-tokenizer's flag with the config's.
    cutter = vocabulary.model.pipeline.get("pre_tokenizer") or {}
    if (
        cutter.get("type") == "ByteLevel"
        and cutter.get("add_prefix_space")
        and not (change and plan.keeps_class)
    ):
        keys["add_prefix_space"] = True
    return {key: value for key, value in keys.items() if not change or key not in change.origin.config}


def end_flags(vocabulary: Vocabulary) -> dict[str, bool]:
    """Returns the values of add_bos_token and add_eos_token that give the vocabulary's template."""
    single, roles = templates(vocabulary)[0], vocabulary.conventions.roles
    return {
        "add_bos_token": single[0] == roles.get("bos_token"),
        "add_eos_token": single[-1] == roles.get("eos_token"),
    }


def _listed_tokens(change: Change, controls: list[str], plan: Plan) -> list[str] | None:
    """Returns the source's special tokens and the new ones, or None to leave the list to the class."""
    if not plan.stock_class:
        return controls[:_MOST_LISTED]  # Our classes list every control token.
    known = set(controls)
    listed = special_tokens(change.origin.config)
    new = [text for text in change.new_controls() if text in known][:_MOST_LISTED]
    if listed is None and not new and not (change.source.lists_tokens and plan.states_defaults):
        return None
    if listed is None and change.source.lists_tokens:
        return controls[:_MOST_LISTED]
    known.update(change.new.conventions.roles.values())
    renamed = (change.renamed.get(text, text) for text in listed or ())
    return [*(text for text in renamed if text in known and text not in new), *new]


def _class_files(change: Change, needs_all: bool) -> dict[str, bytes]:
    """Returns the source's files for its class, while they fit. Load options need a SentencePiece model."""
    names = [name for name in change.source.files if needs_all or name.endswith(".model")]
    names = [name for name in names if name not in (MODEL_FILE, SPELLINGS_FILE)]
    paths = [change.folder / name for name in names] if change.folder and change.keeps_tokens else []
    return {path.name: path.read_bytes() for path in paths if path.is_file()}


def code_files(engine: str) -> dict[str, bytes]:
    """Returns our code for a kind of model: the modules of `runtime/`, joined into one Python file."""
    name = f"{WORD_ENTRY if engine == 'words' else ENTRY}.py"
    return {name: _joined(name).encode()}


@cache
def _joined(name: str) -> str:
    """Returns the module `name` and the runtime modules that it imports, as the source of one file.

    Its docstring comes first, then all imports of other packages, then each module after its dependencies.
    """
    plain: set[str] = set()
    named: dict[str, set[str]] = {}
    sections = []
    for path, source, tree in _modules(_RUNTIME / name, set()):
        imports = [node for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom)]
        for node in imports:
            if isinstance(node, ast.Import):
                plain.add(ast.unparse(node))
            elif not node.level:
                named.setdefault(str(node.module), set()).update(map(ast.unparse, node.names))
        docstring, last = ast.get_docstring(tree) or "", [tree.body[0], *imports][-1]
        body = "\n".join(source.split("\n")[last.end_lineno :]).strip()
        title = [f"---- {path.stem} ".ljust(100, "-"), *(docstring.split("\n") if path.name != name else ())]
        sections.append("\n".join(f"# {line}".rstrip() for line in title) + f"\n\n{body}")
    future, *rest = (f"from {module} import {', '.join(sorted(named[module]))}" for module in sorted(named))
    head = "\n".join([f'"""{docstring}\n"""\n', future + "\n", *sorted(plain), *rest])
    return "\n\n\n".join([head, *sections]) + "\n"


def _modules(path: Path, seen: set[Path]) -> Iterator[tuple[Path, str, ast.Module]]:
    seen.add(path)
    source = path.read_text("utf-8")
    tree = ast.parse(source)
    for node in tree.body:
        if isinstance(node, ast.ImportFrom) and node.level:
            imported = path.parents[node.level - 1].joinpath(*str(node.module).split(".")).with_suffix(".py")
            if imported not in seen:
                yield from _modules(imported, seen)
    yield path, source, tree
