"""Adds and renames control tokens and markers, and sets roles and the chat template. No old id moves."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from ..alignment import RENAMED, first_names
from ..corpus.terms import control_token_fault, read_tokens
from ..errors import Option, TokextError
from ..formats.added_tokens import with_controls, with_tokens
from ..formats.pipeline import templates
from ..formats.sentencepiece import ModelProto, SentencePieceModel
from ..reading.chat_templates import checked_template
from ..reading.locate import Source, locate, source_name
from ..reading.provenance import recorded_edits
from ..reading.read import read_located
from ..runtime.tokenizer.engines import LAST_BYTE_LETTER, placeholders
from ..runtime.tokenizer.json_parts import sparing_words
from ..runtime.tokenizer.settings import ROLES
from ..summaries import FolderResult, plural
from ..vocabulary import SPACE, AddedToken, Model, PieceType, Vocabulary, runtime_settings, steps
from ..writing.renaming import renamed
from ..writing.staging import Folder
from ..writing.write import TokenizerOutput

MAX_TOKEN_LENGTH = 100

_SPECIAL = Option("special_tokens")
_ROLE = re.compile(r"([A-Za-z_]+)=(.*)", re.DOTALL)
_BYTE = re.compile("<0x[0-9A-F]{2}>")
_TAG = re.compile(r"<.+>|\[.+\]")
#: The GLM classes find these by name, to lay out texts and to compute positions.
_GLM_NAMES = ("[MASK]", "[gMASK]", "[sMASK]", "<sop>", "<eop>", "</s>")


@dataclass(frozen=True)
class Edit(FolderResult):
    """The written `folder`, and what changed in it.

    `added` gives the id of each new token, `renamed` the new text of each old one, and `roles` the token of
    each role that was set, such as "pad_token".
    """

    folder: Folder
    added: Mapping[str, int]
    renamed: Mapping[str, str]
    roles: Mapping[str, str]

    def _summary(self) -> Iterator[str]:
        for old, new in self.renamed.items():
            yield f"Renamed {old} to {new}."
        if added := [f"{text} ({index})" for text, index in self.added.items()]:
            shown = added if len(added) <= 6 else [*added[:4], "…", added[-1]]
            yield f"Added {plural(len(added), 'token')}: {', '.join(shown)}."
        for role, text in self.roles.items():
            yield f"The {role} is {text}."
        yield from str(self.folder).splitlines()
        yield "To use it with a trained model, run hf-tokext adapt."


def edit(
    source: Source,
    output: str | os.PathLike[str],
    *,
    special_tokens: Sequence[str] = (),
    tokens: Sequence[str] = (),
    token_file: str | os.PathLike[str] | None = None,
    list_column: str | None = None,
    rename: Mapping[str, str] | None = None,
    chat_template: str | os.PathLike[str] | None = None,
    family: str | None = None,
    auto_class: Literal["exact", "fast"] | None = None,
    overwrite: bool = False,
) -> Edit:
    """Add or rename control tokens and markers, or set the chat template. No old id moves.

    Tokens are renamed first, so the other options use the new names. Pass the result to `adapt`.

    Args:
        special_tokens ([ROLE=]TOKEN): A control token to add, or to give a role such as pad or eos. One that
            exists keeps its id.
        token_file: A file with a control token on each line, and perhaps its description after a tab.
        rename (OLD NEW): Rename a token. Its id stays, and its roles and the chat template follow. In Python,
            a mapping from old names to new.
        chat_template (FILE|NAME): A Jinja file, or the name of a shipped template such as "chatml". The
            control token with which it ends an answer becomes eos, unless `special_tokens` names one.

    Example:
        >>> result = hf_tokext.edit("base", "out", special_tokens=["pad=<|pad|>"], tokens=["<think>"])
        >>> list(result.added)
        ['<|pad|>', '<think>']
    """
    if not (special_tokens or tokens or token_file or rename or chat_template):
        others = [part for name in ("tokens", "token_file", "rename") for part in (", ", Option(name))]
        raise TokextError("nothing to edit. Pass ", _SPECIAL, *others, " or ", Option("chat_template"), ".")
    roles, controls = parse_special_tokens(special_tokens)
    names = dict(rename or {})
    if both := {*tokens} & {*controls}:
        twice = f"{min(both)} is given both as ", Option("tokens"), " and as ", _SPECIAL
        raise TokextError(*twice, ". Pass it as one of them.")
    described = read_tokens(token_file, list_column) if token_file else {}
    # Maps each token to True for a control token, or False for a marker. `tokens` overrides the token file.
    kinds = dict.fromkeys(controls, True) | dict.fromkeys(described, True) | dict.fromkeys(tokens, False)

    is_file = chat_template and os.path.isfile(os.path.expanduser(chat_template))
    inputs = [token_file, chat_template if is_file else None]
    with TokenizerOutput(output, "edit", overwrite=overwrite, sources=[source], inputs=inputs) as target:
        path = locate(source)
        base = read_located(path, source_name(source), family=family, words=False)
        # An old template that is being replaced is dropped first, so that renaming need not update it.
        vocabulary = _with_template(base, None) if chat_template else base
        vocabulary = _with_kinds(_with_names(vocabulary, names), kinds)
        if chat_template:
            template = checked_template(
                chat_template,
                [token.text for token in vocabulary.added if token.special],
                {**vocabulary.conventions.roles, **roles},
                _whole_tokens(vocabulary),
            )
            has_own = bool(base.conventions.processor_template)
            vocabulary = _with_template(vocabulary, template.text, for_processor=has_own)
            if template.end_of_answer not in (None, vocabulary.conventions.roles.get("eos_token")):
                roles.setdefault("eos_token", str(template.end_of_answer))
        vocabulary = _with_roles(vocabulary, roles)
        settings = {"auto_class": auto_class, "roles": roles, **_for_adapt(path, names, described)}
        folder = target.write(vocabulary, base=base, settings=settings, auto_class=auto_class)
    added = {token.text: token.id for token in vocabulary.added if token.id >= len(base)}
    return Edit(folder, added, names, roles)


def parse_special_tokens(entries: Iterable[str]) -> tuple[dict[str, str], list[str]]:
    """Parses TOKEN and ROLE=TOKEN entries. Returns the token of each role, and all tokens in order."""
    roles: dict[str, str] = {}
    texts = []
    for entry in entries:
        text, place = entry, Option("special_tokens", entry)
        if match := _ROLE.fullmatch(entry):
            role, text = match[1].lower().removesuffix("_token") + "_token", match[2]
            if role not in ROLES:
                choices = ", ".join(name.removesuffix("_token") for name in ROLES)
                raise TokextError(place, f": there is no such role. Choose from {choices}.")
            if roles.setdefault(role, text) != text:
                raise TokextError(place, f": {roles[role]} has that role too. Give it once.")
        texts.append(text)
    return roles, texts


def _check_new(vocabulary: Vocabulary, text: str, is_control: bool) -> None:
    """Refuses a text that the vocabulary could not hold as one token and decode unchanged."""
    fault = control_token_fault(text) if is_control else None
    if not 0 < len(text) <= MAX_TOKEN_LENGTH:
        fault = f"must have 1 to {MAX_TOKEN_LENGTH} characters"
    elif " " in text or not text.isprintable():
        fault = "holds a space or a character that does not print"
    elif not vocabulary.byte_level and (SPACE in text or _BYTE.search(text)):
        fault = "spells a space or a byte in this vocabulary"
    # The byte-level decoder of tokenizers reads such a token as if each letter stood for a byte.
    elif vocabulary.byte_level and not text.isascii() and max(text) <= LAST_BYTE_LETTER:
        fault = "has accented letters, which a byte-level decoder would garble"
    if fault:
        raise TokextError(f"the token {text[:40]!r} {fault}. Write it as in <|name|> or <name>.")


def _check_free(vocabulary: Vocabulary, texts: Iterable[str]) -> None:
    """Refuses to repurpose a piece that spells ordinary text, such as a word, a byte or a run of spaces."""
    settings, added = runtime_settings(vocabulary), {token.text for token in vocabulary.added}
    spaces = {*placeholders(settings.max_blank).values()}
    for text in texts:
        index = vocabulary.ids[text]
        is_reserved = _TAG.fullmatch(text) and vocabulary.entries[index].type is not PieceType.BYTE
        if text in spaces or index < settings.image_tokens or not (text in added or is_reserved):
            raise TokextError(
                f"{text!r} is piece {index}, which stands for ordinary text or an image. "
                "Choose a reserved token, or add a new one."
            )


def _whole_tokens(vocabulary: Vocabulary) -> set[str]:
    """Returns the tokens that are matched in a text before the model splits it."""
    return vocabulary.words() | {token.text for token in vocabulary.added}


def _with_names(vocabulary: Vocabulary, names: Mapping[str, str]) -> Vocabulary:
    """Renames tokens in the model, and in every setting that names them."""
    if not names:
        return vocabulary
    _check_names(vocabulary, names)
    conventions, whole = vocabulary.conventions, _whole_tokens(vocabulary)
    config, behaviour, roles, single, pair = (
        renamed(getattr(conventions, name), names, conventions.roles)
        for name in ("config", "behaviour", "roles", "single", "pair")
    )
    config[RENAMED] = {
        **{text: first for text, first in first_names(vocabulary).items() if text not in names},
        **{new: first_names(vocabulary).get(old, old) for old, new in names.items()},
    }
    if conventions.family:
        # The model's own code asks for its tokens by their old names, as in get_command("<|user|>").
        aliases = conventions.behaviour.get("aliases", {})
        behaviour["aliases"] = {alias: names.get(text, text) for alias, text in aliases.items()} | {**names}
    own = renamed(conventions.processor_template, names, conventions.roles, "chat_template")
    conventions = replace(
        conventions, roles=roles, single=single, pair=pair, config=config, behaviour=behaviour
    )
    result = Vocabulary(
        tuple(p._replace(text=names[p.text]) if p.text in names else p for p in vocabulary.pieces),
        vocabulary.model,
        tuple(token._replace(text=names.get(token.text, token.text)) for token in vocabulary.added),
        replace(conventions, processor_template=own),
    )
    result = replace(result, model=_renamed_model(result, names))
    # A reserved piece such as BERT's [unused0] is matched in text only once it is declared a control token.
    return with_controls(result, [new for old, new in names.items() if old not in whole], "the renaming")


def _check_names(vocabulary: Vocabulary, names: Mapping[str, str]) -> None:
    controls = {token.text for token in vocabulary.added if token.special}
    merged = {left + right for left, right in vocabulary.model.merges}
    taken = set(vocabulary.ids)
    for old, new in names.items():
        place = f"cannot rename {old} to {new}"
        if old not in vocabulary.ids:
            raise TokextError(f"{place}: there is no token {old}. `hf-tokext vocab` lists them.")
        if new in taken:
            raise TokextError(f"{place}: another token has that name. Choose a new one.")
        taken.add(new)
        _check_new(vocabulary, new, old in controls)
        if old in _GLM_NAMES and runtime_settings(vocabulary).positions:
            raise TokextError(f"{place}: a GLM model's code needs that name. Add a new token instead.")
        # SentencePiece and tiktoken list no merges, so any of their ordinary pieces may be the result of one.
        is_piece = vocabulary.entries[vocabulary.ids[old]].type is PieceType.NORMAL
        if old in merged or (is_piece and not vocabulary.model.is_json):
            raise TokextError(f"{place}: ordinary text is cut into that piece. Add a new token instead.")
    _check_free(vocabulary, names)


def _renamed_model(vocabulary: Vocabulary, names: Mapping[str, str]) -> Model:
    model = vocabulary.model
    if isinstance(model, SentencePieceModel):
        header = ModelProto.FromString(model.header)
        for field in ("unk_piece", "bos_piece", "eos_piece", "pad_piece"):
            if new := names.get(getattr(header.trainer_spec, field)):
                setattr(header.trainer_spec, field, new)
        return replace(model, header=header.SerializeToString())
    if not model.is_json:
        return model
    spared = [token.text for token in vocabulary.added if token.normalized and token.text in names.values()]
    parts = renamed({name: model.pipeline[name] for name in ("post_processor", "model")}, names, {})
    return _with_parts(model, **parts, normalizer=_sparing(model, spared) or model.pipeline["normalizer"])


def _with_parts(model: Any, /, **parts: Any) -> Model:
    return replace(model, pipeline={**model.pipeline, **parts})


def _sparing(model: Model, markers: list[str]) -> dict[str, Any] | None:
    """Returns a normalizer that adds no leading space to these markers, or None if the old one adds none."""
    normalizers = model.steps("normalizer")
    if markers and any(step["type"] == "Prepend" for step in normalizers[:-1]):
        return sparing_words({"type": "Sequence", "normalizers": normalizers}, markers)
    return None


def _with_kinds(vocabulary: Vocabulary, kinds: Mapping[str, bool]) -> Vocabulary:
    """Makes each text a control token where its value is true, and else a marker. New ones are appended."""
    added, ids = {token.text: token for token in vocabulary.added}, vocabulary.ids
    kinds = {text: kind for text, kind in kinds.items() if text not in added or added[text].special != kind}
    new = {text: len(vocabulary) + place for place, text in enumerate(t for t in kinds if t not in ids)}
    _check_free(vocabulary, [text for text, is_control in kinds.items() if is_control and text in ids])
    for text in kinds.keys() - added.keys():
        _check_new(vocabulary, text, kinds[text])
    markers = [text for text, is_control in kinds.items() if not is_control]
    if demoted := added.keys() & markers:
        _check_demoted(vocabulary, demoted)

    # SentencePiece finds a user-defined symbol in any text, so one that becomes a control token changes type.
    pieces = list(vocabulary.pieces)
    for text in kinds.keys() & ids.keys():
        if kinds[text] and vocabulary.entries[ids[text]].type is PieceType.USER_DEFINED:
            pieces[ids[text]] = pieces[ids[text]]._replace(type=PieceType.CONTROL)
    vocabulary = replace(vocabulary, pieces=tuple(pieces))
    if normalizer := _sparing(vocabulary.model, markers):
        vocabulary = replace(vocabulary, model=_with_parts(vocabulary.model, normalizer=normalizer))
    declared = (
        AddedToken(new.get(text) or ids[text], text, is_control, bool(normalizer) and not is_control)
        for text, is_control in kinds.items()
    )
    return with_tokens(vocabulary, declared)


def _check_demoted(vocabulary: Vocabulary, texts: set[str]) -> None:
    """Refuses to make a control token non-special if it has a role, or is added around each text."""
    conventions = vocabulary.conventions
    named = (value for key, value in conventions.config.items() if key.endswith("_token"))
    if needed := texts.intersection(
        [*conventions.roles.values(), *map(str, named), *templates(vocabulary)[0]]
    ):
        raise TokextError(
            Option("tokens", min(needed)), ": that control token has a role, so it must stay one."
        )


def _with_template(
    vocabulary: Vocabulary, template: str | None, *, for_processor: bool = False
) -> Vocabulary:
    """Sets or removes the chat template, and drops the settings that described the old one."""
    old = ("chat_template", "response_template", "chat_control_tokens")
    config = {key: value for key, value in vocabulary.conventions.config.items() if key not in old}
    config |= {"chat_template": template} if template else {}
    conventions = replace(
        vocabulary.conventions, config=config, processor_template=template if for_processor else None
    )
    return replace(vocabulary, conventions=conventions)


def _with_roles(vocabulary: Vocabulary, roles: Mapping[str, str]) -> Vocabulary:
    """Sets roles such as eos_token. A new bos or eos replaces the old one in the post-processor too."""
    conventions, model = vocabulary.conventions, vocabulary.model
    unknown = next((piece.text for piece in vocabulary.pieces if piece.type is PieceType.UNKNOWN), None)
    if unknown and roles.get("unk_token", unknown) != unknown:
        raise TokextError(f"the model itself writes {unknown} as its unk token. Use ", Option("rename"), ".")
    moved = {role: old for role, old in conventions.roles.items() if roles.get(role, old) != old}
    names: dict[str, str] = {}
    # Models of a known family, such as ChatGLM, keep the tokens that they were trained with around a text.
    if not conventions.family:
        around = templates(vocabulary)[0]
        before, after = around[: around.index("$A")], around[around.index("$A") :]
        ends = {"bos_token": before, "cls_token": before, "eos_token": after, "sep_token": after}
        names = {old: roles[role] for role, old in moved.items() if old in ends.get(role, ())}
    if names and model.is_json:
        processor = _with_ids(renamed(model.pipeline["post_processor"], names, {}), vocabulary.ids)
        model = _with_parts(model, post_processor=processor)
    single, pair = renamed([conventions.single, conventions.pair], names, {})
    conventions = replace(conventions, roles={**conventions.roles, **roles}, single=single, pair=pair)
    return replace(vocabulary, model=model, conventions=conventions)


def _with_ids(processor: dict[str, Any], ids: Mapping[str, int]) -> dict[str, Any]:
    """Gives each token of a post-processor its id. It changes `processor` in place."""
    for step in steps(processor):
        for entry in step.get("special_tokens", {}).values():
            entry["ids"] = [ids[text] for text in entry["tokens"]]
        for key in step.keys() & {"cls", "sep"}:
            step[key] = [step[key][0], ids[step[key][0]]]
    return processor


def _for_adapt(source: Path, names: Mapping[str, str], described: Mapping[str, str]) -> dict[str, Any]:
    """Returns the renames and token descriptions of all edits so far, for `adapt` to initialise rows."""
    earlier = recorded_edits(source) if source.is_dir() else {}
    firsts = dict(earlier.get("renamed", {}))
    for old, new in names.items():
        firsts[new] = firsts.pop(old, old)
    descriptions = {names.get(token, token): text for token, text in earlier.get("descriptions", {}).items()}
    descriptions |= {token: text for token, text in described.items() if text}
    return {"renamed": {new: old for new, old in firsts.items() if new != old}, "descriptions": descriptions}
