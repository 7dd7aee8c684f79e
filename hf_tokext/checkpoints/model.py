"""Works out which vocabulary a model's weights were trained for.

Three records can identify that vocabulary. `adapt` writes one into config.json, where it survives
fine-tuning. A command that appends tokens writes one into hf_tokext.json, which is valid until the
embedding's spare rows are trained. `prune` writes id_map.json, which gives the old row of each token that it
kept.
"""

import json
import os
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any

from ..alignment import control_ids, first_names, truncated
from ..errors import TokextError
from ..files.reading import peek_json
from ..vocabulary import Piece, PieceType, Vocabulary
from .files import (
    ADAPTER_FILE,
    ID_MAP_FILE,
    MODEL_CONFIG_FILE,
    PROVENANCE_FILE,
    foreign_weight_files,
    weight_files,
)
from .weights import (
    FLOATS,
    Shapes,
    Weight,
    declared_rows,
    embedding_name,
    find_shards,
    read_weights,
    sections,
    text_section,
)

#: The keys of the records in config.json and in hf_tokext.json.
RECORD, KNOWN = "hf_tokext", "weights"
#: The formats of those two records. In format 1, config.json named only some of the control tokens.
RECORD_FORMAT, KNOWN_FORMAT = 2, 1
_EXTENSIONS = ("extend", "merge", "grow", "tune")
_NOT_COMPUTED = re.compile(
    r"token|vocab|dtype|version|name|cache|drop|tie_|architectures|auto_map|initiali|^_"
)


class Mismatch(TokextError):
    """The weights were trained with other token ids than the tokenizer's, and no record maps the two.

    The first argument states the cause. If `Checkpoint.trained_for` raises it, the last states the fix.
    """


def vocabulary_record(vocabulary: Vocabulary) -> dict[str, Any]:
    """Returns what `adapt` stores in config.json, so that the weights recognise their vocabulary."""
    controls = control_ids(vocabulary)
    return {
        "format": RECORD_FORMAT,
        "tokens": len(vocabulary),
        "sha256": _digest(vocabulary, len(vocabulary), controls),
        "unhashed": id_ranges(controls),
        "names_sha256": _name_digests(vocabulary, controls),
    }


def settings_digests(config: dict[str, Any]) -> dict[str, str]:
    """Hashes each setting of config.json that affects what the layers compute, to detect a later change."""
    return {
        key: sha256(json.dumps(value).encode()).hexdigest()[:8]
        for section in sections(text_section({**config, RECORD: None}))
        for key, value in section.items()
        if not (isinstance(value, dict) or _NOT_COMPUTED.search(key) or key == RECORD)
    }


def id_ranges(ids: Iterable[int]) -> list[list[int]]:
    """Returns the ids as sorted [start, stop] pairs."""
    held = dict.fromkeys(sorted(ids))
    starts, stops = (i for i in held if i - 1 not in held), (i + 1 for i in held if i + 1 not in held)
    return [list(pair) for pair in zip(starts, stops, strict=True)]


def _digest(vocabulary: Vocabulary, count: int, controls: Collection[int]) -> str:
    """Hashes the first `count` tokens, except `controls`. Models store this hash, so never change it."""
    texts = [None if i in controls else piece.text for i, piece in enumerate(vocabulary.entries[:count])]
    return sha256(json.dumps(texts).encode()).hexdigest()


def _name_digests(vocabulary: Vocabulary, controls: Collection[int]) -> list[str]:
    """Hashes the names of `controls` as they are, and as they were before any `edit --rename`."""
    now, first = [vocabulary.entries[index].text for index in sorted(controls)], first_names(vocabulary)
    before = [first.get(text, text) for text in now]
    return sorted({sha256(json.dumps(names).encode()).hexdigest() for names in (now, before)})


class Checkpoint:
    """A model's folder, inspected through its config and the headers of its weight files.

    Args:
        folder: Where the files are.
        shapes: The tensors' shapes, for a mirror of a repo, whose weight files are empty.
    """

    def __init__(self, folder: Path, shapes: Shapes | None = None) -> None:
        self.folder, self._given_shapes = folder, shapes
        self.config = peek_json(folder / MODEL_CONFIG_FILE)
        self.has_weights = bool(weight_files(folder) or foreign_weight_files(folder))
        self.is_adapter = not self.config and (folder / ADAPTER_FILE).exists()

    @cached_property
    def weights(self) -> dict[str, Weight]:
        """The tensors by name. Empty if the files are unreadable, as with Git LFS pointers."""
        with suppress(TokextError):
            files = weight_files(self.folder) if self.is_adapter else find_shards(self.folder, "")
            return read_weights(files)
        return {}

    @cached_property
    def _shapes(self) -> Shapes:
        return self._given_shapes or {name: weight.shape for name, weight in self.weights.items()}

    @cached_property
    def _embedding(self) -> str | None:
        shapes, declared = self._shapes, declared_rows(self.config)
        name = embedding_name(shapes, declared)
        if name and shapes[name][0] < (declared or 0) and any(declared in each for each in shapes.values()):
            # Another tensor has the declared size, so the embedding has a name that we do not know.
            return None
        return name

    @property
    def rows(self) -> int | None:
        """The number of embedding rows, from the weights or else from the config."""
        return self._shapes[self._embedding][0] if self._embedding else declared_rows(self.config)

    @property
    def has_untied_head(self) -> bool:
        """Whether the output head differs from the embedding, although the config ties them."""
        head, embedding = self.weights.get("lm_head.weight"), self.weights.get(self._embedding or "")
        is_tied = text_section(self.config).get("tie_word_embeddings", self.config.get("tie_word_embeddings"))
        if not (is_tied and head and embedding and {head.dtype, embedding.dtype} <= FLOATS.keys()):
            return False
        return not self.config.get("is_encoder_decoder") and head.digest() != embedding.digest()

    @property
    def record(self) -> dict[str, Any]:
        """The description of the vocabulary that `adapt` stored in config.json, or an empty dict."""
        keys = {"tokens", "sha256", "unhashed"}
        formats = {1: {*keys, "controls"}, RECORD_FORMAT: {*keys, "names_sha256"}}
        return _versioned(self.config.get(RECORD), MODEL_CONFIG_FILE, formats)

    def base(self) -> "Checkpoint | None":
        """Returns a peft adapter's base model, if it is a local folder or in the Hub's cache."""
        from huggingface_hub import try_to_load_from_cache

        adapter = peek_json(self.folder / ADAPTER_FILE)
        if not self.is_adapter or not isinstance(name := adapter.get("base_model_name_or_path"), str):
            return None
        if os.path.isfile(file := os.path.join(os.path.expanduser(name), MODEL_CONFIG_FILE)):
            return Checkpoint(Path(file).parent)
        with suppress(ValueError):
            cached = try_to_load_from_cache(name, MODEL_CONFIG_FILE, revision=adapter.get("revision"))
            if isinstance(cached, str):
                return Checkpoint(Path(cached).parent)
        return None

    def recognises(self, vocabulary: Vocabulary) -> bool:
        """Says whether the vocabulary's first tokens are those that `adapt` recorded in config.json."""
        record = self.record
        if not record or record["tokens"] > len(vocabulary):
            return False
        controls = {index for start, stop in record["unhashed"] for index in range(start, stop)}
        if _digest(vocabulary, record["tokens"], controls) != record["sha256"]:
            return False
        if "names_sha256" in record:
            return not {*record["names_sha256"]}.isdisjoint(_name_digests(vocabulary, controls))
        renamed = {vocabulary.ids[text] for text in first_names(vocabulary)}
        return controls <= control_ids(vocabulary) and all(
            vocabulary.entries[index].text == text or (index in renamed and text not in vocabulary.ids)
            for text, index in record["controls"].items()
        )

    def recorded_part(self, vocabulary: Vocabulary) -> Vocabulary:
        """Cuts a vocabulary that `recognises` accepts down to the size that `adapt` recorded."""
        return truncated(vocabulary, self.record["tokens"])

    def trained_for(self, vocabulary: Vocabulary) -> Vocabulary:
        """Returns the vocabulary that the embedding was trained for, given the tokenizer in its folder.

        Usually that is `vocabulary` itself. It is shorter if tokens were appended that have no trained rows,
        and it has the old ids if the tokenizer was pruned. Raises Mismatch if no record explains a
        difference.
        """
        if not self.recognises(vocabulary):
            if unpruned := self._before_pruning(vocabulary):
                return unpruned
            self._refuse_other_ids(vocabulary)
        known = self._extension_record(vocabulary)
        counts = [len(vocabulary), self.rows, known.get("tokens")]
        trained = truncated(vocabulary, min(count for count in counts if count is not None))
        if (roles := known.get("roles", trained.conventions.roles)) != trained.conventions.roles:
            roles = {role: text for role, text in roles.items() if text in trained.ids}
            return replace(trained, conventions=replace(trained.conventions, roles=roles))
        return trained

    def extension_record(self, trained: Vocabulary) -> dict[str, Any]:
        """Returns the hf_tokext.json entry which records that the weights were trained only for `trained`."""
        return {
            "format": KNOWN_FORMAT,
            "tokens": len(trained),
            "roles": dict(trained.conventions.roles),
            "rows": self.rows,
            "spare_sha256": self._spare_digest(len(trained)),
        }

    def could_be_for(self, tokens: int) -> bool:
        """Says whether the rows beyond this many tokens are few enough to be the embedding's padding."""
        return self.rows is None or self.rows <= tokens * 1.05 + 256

    def _spare_digest(self, tokens: int) -> str | None:
        weight = self.weights.get(self._embedding or "")
        return weight.digest(tokens) if weight and weight.dtype in FLOATS else None

    def _extension_record(self, vocabulary: Vocabulary) -> dict[str, Any]:
        provenance = peek_json(self.folder / PROVENANCE_FILE)
        formats = {KNOWN_FORMAT: {"tokens", "rows", "spare_sha256"}}
        if known := _versioned(provenance.get(KNOWN), PROVENANCE_FILE, formats):
            now = self._spare_digest(known["tokens"])
            is_untrained = None in (now, known["spare_sha256"]) or now == known["spare_sha256"]
            return known if known["rows"] == self.rows and is_untrained else {}
        # Release 0.1.0 wrote no such record. If the embedding has exactly a row for each token, the user
        # resized it for the extension. Otherwise the new tokens are taken to be untrained.
        is_old = provenance.get("version") == "0.1.0" and provenance.get("command") in _EXTENSIONS
        base = provenance.get("base") if is_old and self.has_weights and not self.record else None
        return {"tokens": base["tokens"]} if base and self.rows != len(vocabulary) else {}

    def _before_pruning(self, pruned: Vocabulary) -> Vocabulary | None:
        """Maps a pruned vocabulary back to its old ids, if the weights beside it have not been pruned yet."""
        id_map = peek_json(self.folder / ID_MAP_FILE)
        old_to_new = id_map.get("old_to_new")
        if not isinstance(old_to_new, list) or id_map.get("new_size") != len(pruned):
            return None
        size, rows = len(old_to_new), self.rows or 0
        # A few control tokens may lack rows, as in Gemma 3.
        if rows <= len(pruned) or (rows < size and not all(old_to_new[rows:])):
            return None
        if self.record.get("tokens", size) != size or not self.could_be_for(size):
            raise Mismatch(
                f"its {ID_MAP_FILE} starts from {size:,} tokens, and the weights are for another vocabulary.",
                " ",
                "Put back the tokenizer that they were trained with.",
            )
        old_ids = {new: old for old, new in enumerate(old_to_new) if new is not None}
        pieces = tuple(
            Piece(f"<|pruned {old}|>", 0.0, PieceType.UNUSED) if new is None else pruned.entries[new]
            for old, new in enumerate(old_to_new)
        )
        added = tuple(token._replace(id=old_ids[token.id]) for token in pruned.added)
        return truncated(
            Vocabulary(pieces, pruned.model.renumbered(old_ids), added, pruned.conventions), rows
        )

    def _refuse_other_ids(self, vocabulary: Vocabulary) -> None:
        if self.record:
            raise Mismatch(
                f"its weights were adapted to another vocabulary, of {self.record['tokens']:,} tokens, than "
                f"its tokenizer's {len(vocabulary):,}.",
                " ",
                "Put back the tokenizer that adapt wrote; `hf-tokext diff` shows how the two differ.",
            )
        eos = text_section(self.config).get("eos_token_id")
        if self.has_weights and isinstance(eos, int) and len(vocabulary) <= eos < (self.rows or 0):
            raise Mismatch(
                f"its model ends a text with id {eos}, and its tokenizer has only {len(vocabulary):,} "
                "tokens.",
                " ",
                "Put back the tokenizer that the model was trained with.",
            )


def _versioned(record: Any, file: str, formats: dict[int, set[str]]) -> dict[str, Any]:
    """Returns a stored record, if it has the keys that `formats` gives for its format."""
    if record is None:
        return {}
    has_format = isinstance(record, dict) and isinstance(record.get("format"), int)
    keys = formats.get(record["format"]) if has_format else None
    if not keys or not keys <= record.keys():
        known = " or ".join(map(str, formats))
        raise TokextError(f"{file}: its record of the weights is not of format {known}. Upgrade hf-tokext.")
    return dict(record)
