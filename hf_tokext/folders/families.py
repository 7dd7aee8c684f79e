"""The families of tokenizer_configs/families: telling them apart, and applying their conventions."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any

from ..configs import CONFIGS
from ..errors import TokextError
from ..formats.added_tokens import with_controls, with_tokens
from ..formats.ranks import GAP
from ..runtime.tokenizer.engines import NEWLINE, TAB, blank, image
from ..vocabulary import AddedToken, Conventions, Piece, PieceType, Vocabulary

#: The --family value for a plain SentencePiece model of no family.
PLAIN = "sentencepiece"
# Models round their embedding rows up by no more than this.
_SPARE_ROWS = 1024


@cache
def families() -> dict[str, dict[str, Any]]:
    paths = sorted((CONFIGS / "families").glob("*.json"), key=lambda path: path.stem)
    return {path.stem: json.loads(path.read_bytes()) for path in paths}


def _originals() -> dict[str, dict[str, Any]]:
    return {name: family["original"] for name, family in families().items() if "original" in family}


def original_values(key: str) -> list[str]:
    """The distinct values that families give for `key` of their original checkpoint."""
    return sorted({original[key] for original in _originals().values() if key in original})


def renumbers(tokenizer_class: str) -> bool:
    """Whether the class renumbers the pieces or appends its own, so that the model file gives wrong ids."""
    return tokenizer_class.startswith(tuple(json.loads((CONFIGS / "renumbering_classes.json").read_bytes())))


def _could_be(vocabulary: Vocabulary, name: str) -> bool:
    original = _originals()[name]
    return (
        families()[name]["engine"] == vocabulary.model.engine
        and original["algorithm"] == vocabulary.model.algorithm
        and all(text in vocabulary.ids for text in original.get("has", ()))
    )


def recognise(vocabulary: Vocabulary, evidence: str) -> str | None:
    """`evidence` is the text of the checkpoint's configs and code. None means a plain vocabulary."""
    fitting = {name: original for name, original in _originals().items() if _could_be(vocabulary, name)}
    named = [name for name, original in _originals().items() if f'{original["class"]}"' in evidence]
    sized = [name for name, original in fitting.items() if original["pieces"] == len(vocabulary.pieces)]
    choices = sized or [name for name in named if name in fitting]
    if named and not choices:
        plain = f", or pass --family {PLAIN}" if vocabulary.model.engine == PLAIN else ""
        raise TokextError(
            f"the config is that of {' or '.join(named)}, and the model file is not. "
            f"Restore the checkpoint's own model file{plain}."
        )
    # Each family lists its clues from the strongest down.
    for strength in range(2):
        clues = {name: fitting[name].get("clues", [])[strength : strength + 1] for name in choices}
        matched = [name for name in choices if clues[name] and re.search(clues[name][0], evidence, re.I)]
        choices = matched or choices
    if len(choices) > 1:
        raise TokextError(f"the files fit several families. Pass --family {' or --family '.join(choices)}.")
    if not choices and vocabulary.model.pattern == "":  # It needs a pattern, which only a family has.
        raise TokextError(
            f"{len(vocabulary.pieces):,} tiktoken ranks of no known family, and the file holds neither its "
            "split pattern nor its control tokens. Pass the folder with the model's tokenizer.json, which "
            "has both. If the file is cut short, download it again."
        )
    return choices[0] if choices else None


def named_family(vocabulary: Vocabulary, name: str) -> str | None:
    """The family that the user asked for, if the model can be of it."""
    name = name.lower()
    if name == PLAIN and vocabulary.model.engine == PLAIN:
        return None
    if name not in (*_originals(), PLAIN):
        raise TokextError(f"there is no family {name!r}. Choose from {', '.join([*_originals(), PLAIN])}.")
    if name == PLAIN or not _could_be(vocabulary, name):
        kind = f"{vocabulary.model.engine} {vocabulary.model.algorithm}"
        raise TokextError(f"this {kind} model cannot be of the family {name}. Leave out --family.")
    marked = [
        other for other in _originals() if _could_be(vocabulary, other) and _originals()[other].get("has")
    ]
    if vocabulary.model.pattern == "" and marked and name not in marked:
        raise TokextError(f"these are the ranks of {marked[0]}, not of {name}. Pass --family {marked[0]}.")
    return name


def refuse_other_size(model: Vocabulary, whole: Vocabulary, rows: int | None) -> None:
    """A family's control ids follow its pieces, so with the wrong file they would all be silently wrong."""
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


def with_family(vocabulary: Vocabulary, name: str) -> Vocabulary:
    """Adds whichever of the family's tokens the model lacks, and gives it the family's conventions."""
    family = families()[name]
    behaviour = family["behaviour"]
    form, *numbers = family.get("numbered_controls", ("", 0))
    controls = [*family["controls"], *map(form.format, range(*numbers))]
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
    config = dict(family["config"])
    if "chat_template" in family:
        config["chat_template"] = (CONFIGS / "chat_templates" / family["chat_template"]).read_text("utf-8")
    layouts = tuple(family["single"]), tuple(family["pair"])
    notes = (family["note"],) if "note" in family else ()
    conventions = Conventions(name, family["roles"], *layouts, config, behaviour, notes)
    vocabulary = with_images(replace(vocabulary, conventions=conventions), behaviour)
    return with_controls(vocabulary, [*controls, *family["roles"].values()], f"the family {name}")


def with_images(vocabulary: Vocabulary, behaviour: Mapping[str, Any]) -> Vocabulary:
    """Puts the image ids, which no model file holds, before the pieces."""
    count = behaviour.get("image_tokens", 0)
    if not count:
        return vocabulary
    images = tuple(Piece(image(index), 0.0, PieceType.UNUSED) for index in range(count))
    added = tuple(token._replace(id=token.id + count) for token in vocabulary.added)
    return replace(vocabulary, pieces=images + vocabulary.pieces, added=added)
