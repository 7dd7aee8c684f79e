"""Recognises a model family, such as ChatGLM3, and applies its file in tokenizer_configs/families."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from tokenizers import Regex

from ..errors import Option, TokextError
from ..files.reading import CONFIGS, read_json
from ..formats.added_tokens import with_controls, with_tokens
from ..formats.ranks import GAP
from ..runtime.tokenizer.engines import NEWLINE, TAB, blank, image
from ..runtime.tokenizer.settings import ROLES
from ..vocabulary import AddedToken, Conventions, Piece, PieceType, Vocabulary

#: The value of `family` for a plain SentencePiece model.
PLAIN = "sentencepiece"
FAMILY = Option("family")
# The most rows by which a model's embedding is padded beyond its vocabulary.
_SPARE_ROWS = 1024
_MOST_CONTROLS = 100_000
#: The keys of a user's own family, each with the type of its value.
_FAMILY_KEYS: dict[str, Any] = {
    "pattern": str,
    "nfc": bool,
    "controls": list,
    "roles": dict,
    "single": list,
    "pair": list,
    "config": dict,
}
_FAMILY_FILE = (
    'That file is JSON such as {"pattern": "...", "controls": ["<end>"], "roles": {"eos_token": "<end>"}}, '
    "with the values from the model's tokenization code."
)


class FamilyNeeded(TokextError):
    """The files do not show which family they belong to, so the user has to name it."""


@cache
def families() -> dict[str, dict[str, Any]]:
    paths = sorted((CONFIGS / "families").glob("*.json"), key=lambda path: path.stem)
    return {path.stem: json.loads(path.read_bytes()) for path in paths}


def _originals() -> dict[str, dict[str, Any]]:
    return {name: family["original"] for name, family in families().items() if "original" in family}


def original_values(key: str) -> list[str]:
    """Returns the distinct values of `key` in the "original" sections of the family files."""
    return sorted({original[key] for original in _originals().values() if key in original})


def is_family_file(name: str) -> bool:
    return name.lower().endswith(".json")


def _family_file(path: Path, vocabulary: Vocabulary) -> dict[str, Any]:
    """Reads a user's own family, which docs/convert.md describes, and fills in what it leaves out."""
    if vocabulary.model.pattern != "":
        raise TokextError(f"{path} can only describe a file of tiktoken ranks. Leave out ", FAMILY, ".")
    if not path.is_file():
        raise TokextError(Option("family", str(path)), f": no such file. {_FAMILY_FILE}")
    stated = read_json(path)
    for key in {"pattern", *stated}:
        if not isinstance(stated.get(key), _FAMILY_KEYS.get(key, ())):
            raise TokextError(f"{path}: {key!r} is missing, unknown or of the wrong type. {_FAMILY_FILE}")
    try:
        Regex(stated["pattern"])
    except Exception as error:  # tokenizers raises nothing narrower
        raise TokextError(f"{path}: its pattern is no regular expression ({error}). Correct it.") from None
    single = stated.get("single", ["$A"])
    pair = stated.get("pair", [*single, *("$B" if part == "$A" else part for part in single)])
    if (single.count("$A"), single.count("$B"), pair.count("$A"), pair.count("$B")) != (1, 0, 1, 1):
        raise TokextError(f'{path}: "single" must hold "$A" once, and "pair" both "$A" and "$B". Correct it.')
    if unknown := stated.get("roles", {}).keys() - {*ROLES}:
        raise TokextError(f"{path}: there is no role {min(unknown)!r}. Choose from {', '.join(ROLES)}.")
    return {**stated, "single": single, "pair": pair, "behaviour": {"nfc": stated.get("nfc", False)}}


def control_tokens(family: Mapping[str, Any]) -> list[str]:
    """Lists a family's control tokens. An entry such as ["<|r{}|>", 0, 9] expands to numbered tokens."""
    texts = []
    for entry in family.get("controls", ()):
        if isinstance(entry, str):
            texts.append(entry)
            continue
        form, start, stop = entry
        if len(texts) + stop - start > _MOST_CONTROLS:
            raise TokextError(f"the family has over {_MOST_CONTROLS:,} control tokens. Correct its numbers.")
        texts += [form.replace("{}", str(number)) for number in range(start, stop)]
    return texts


def _could_be(vocabulary: Vocabulary, name: str) -> bool:
    original = _originals()[name]
    return (
        families()[name]["engine"] == vocabulary.model.engine
        and original["algorithm"] == vocabulary.model.algorithm
        and all(text in vocabulary.ids for text in original.get("has", ()))
    )


def recognise(vocabulary: Vocabulary, evidence: str) -> str | None:
    """Identifies the family, if any, from the model and from `evidence`, the text of its configs and code."""
    fitting = {name: original for name, original in _originals().items() if _could_be(vocabulary, name)}
    named = [name for name, original in _originals().items() if f'{original["class"]}"' in evidence]
    sized = [name for name, original in fitting.items() if original["pieces"] == len(vocabulary.pieces)]
    choices = sized or [name for name in named if name in fitting]
    if named and not choices:
        plain = (", or pass ", Option("family", PLAIN)) if vocabulary.model.engine == PLAIN else ()
        raise FamilyNeeded(
            f"the config is that of {' or '.join(named)}, and the model file is not. "
            "Restore the checkpoint's own model file",
            *plain,
            ".",
        )
    # Each family lists up to two regular expressions to search for, as "clues". The first is the more
    # reliable.
    for strength in range(2):
        clues = {name: fitting[name].get("clues", [])[strength : strength + 1] for name in choices}
        matched = [name for name in choices if clues[name] and re.search(clues[name][0], evidence, re.I)]
        choices = matched or choices
    if len(choices) > 1:
        options = [part for name in choices for part in (" or ", Option("family", name))]
        raise FamilyNeeded("the files fit several families. Pass ", *options[1:], ".")
    if not choices and vocabulary.model.pattern == "":  # Only a family can supply the split pattern.
        raise FamilyNeeded(
            f"{len(vocabulary.pieces):,} tiktoken ranks of no known family, and the file holds neither its "
            "split pattern nor its control tokens. Pass the folder with the model's tokenizer.json, or "
            "give both with ",
            Option("family", "FILE.json"),
            f". {_FAMILY_FILE} If the ranks are cut short, download them again.",
        )
    return choices[0] if choices else None


def named_family(vocabulary: Vocabulary, name: str) -> str | None:
    """Returns the family that the user named, after checking that the model could belong to it."""
    name = name.lower()
    if name == PLAIN and vocabulary.model.engine == PLAIN:
        return None
    if name not in (*_originals(), PLAIN):
        names = ", ".join([*_originals(), PLAIN])
        raise TokextError(f"there is no family {name!r}. Choose from {names}, or pass a .json file.")
    if name == PLAIN or not _could_be(vocabulary, name):
        kind = f"{vocabulary.model.engine} {vocabulary.model.algorithm}"
        raise TokextError(f"this {kind} model cannot be of the family {name}. Leave out ", FAMILY, ".")
    marked = [
        other
        for other, original in _originals().items()
        if original.get("has")
        and original["pieces"] == len(vocabulary.pieces)
        and _could_be(vocabulary, other)
    ]
    if vocabulary.model.pattern == "" and marked and name not in marked:
        right = marked[0]
        raise TokextError(
            f"these are the ranks of {right}, not of {name}. Pass ", Option("family", right), "."
        )
    return name


def refuse_other_size(model: Vocabulary, whole: Vocabulary, rows: int | None) -> None:
    """Raises if the model file has the wrong size for its family, which would shift every control token.

    `whole` is `model` with the family's tokens, and `rows` is the size that config.json declares.
    """
    name = str(whole.conventions.family)
    published = _originals()[name]["pieces"]
    if rows is not None and not len(whole) <= rows <= len(whole) + _SPARE_ROWS:
        if len(model.pieces) != published or rows < published + len(whole) - len(model.pieces) - _SPARE_ROWS:
            raise TokextError(
                f"config.json declares {rows:,} rows, but as {name} the file has {len(whole):,} tokens. "
                "Restore the checkpoint's own model file, or pass the model file alone."
            )
    elif rows is None and len(model.pieces) < published:
        raise TokextError(
            f"{len(model.pieces):,} pieces, where {name} has {published:,}. "
            "The file is cut short or another model's: download it again."
        )


def with_family(vocabulary: Vocabulary, name: str, names: Mapping[int, str] | None = None) -> Vocabulary:
    """Adds whichever of the family's tokens the model lacks, and gives it the family's conventions.

    `name` is a shipped family, or the path of a user's family file. `names` are the tokens that the
    checkpoint's config declares, by id. They override the family's control tokens in a user's family, and in
    a shipped family whose checkpoints each name those tokens differently.
    """
    is_users = is_family_file(name)
    family = _family_file(Path(name).expanduser(), vocabulary) if is_users else families()[name]
    behaviour, roles, controls = family["behaviour"], family.get("roles", {}), control_tokens(family)
    if names and (is_users or family.get("controls_are_slots")):
        controls = [names.get(index, text) for index, text in enumerate(controls, len(vocabulary))]
    if len(set(controls)) < len(controls):
        raise TokextError(f"the family {name} has one control token twice. Remove one of them.")
    missing = [text for text in controls if text not in vocabulary.ids]
    if family.get("controls_in_model"):
        spaces = [NEWLINE, TAB, *map(blank, range(2, behaviour["max_blank"] + 1))]
        vocabulary = vocabulary.with_pieces(
            [Piece(text, 0.0, PieceType.CONTROL) for text in missing]
            + [Piece(text, 0.0, PieceType.USER_DEFINED) for text in spaces if text not in vocabulary.ids]
        )
        vocabulary = vocabulary.model.with_byte_fallback(vocabulary)
    else:
        gaps = [index for index, piece in enumerate(vocabulary.pieces) if piece is GAP]
        free = [*gaps, *range(len(vocabulary), len(vocabulary) + len(missing))]
        vocabulary = with_tokens(vocabulary, map(AddedToken, free, missing))
    if "pattern" in family:
        vocabulary = replace(vocabulary, model=vocabulary.model.with_pattern(family["pattern"]))
    config = dict(family.get("config", {}))
    if "chat_template" in family:
        config["chat_template"] = (CONFIGS / "chat_templates" / family["chat_template"]).read_text("utf-8")
    layouts = tuple(family["single"]), tuple(family["pair"])
    notes = (family["note"],) if "note" in family else ()
    conventions = Conventions(name, roles, *layouts, config, behaviour, notes=notes)
    around = sorted({*family["single"], *family["pair"]} - {"$A", "$B"})
    vocabulary = with_images(replace(vocabulary, conventions=conventions), behaviour)
    return with_controls(vocabulary, [*controls, *roles.values(), *around], f"the family {name}")


def with_images(vocabulary: Vocabulary, behaviour: Mapping[str, Any]) -> Vocabulary:
    """Inserts ChatGLM-6B's image tokens before the pieces. Its model file does not hold them."""
    count = behaviour.get("image_tokens", 0)
    if not count:
        return vocabulary
    images = tuple(Piece(image(index), 0.0, PieceType.UNUSED) for index in range(count))
    added = tuple(token._replace(id=token.id + count) for token in vocabulary.added)
    return replace(vocabulary, pieces=images + vocabulary.pieces, added=added)
