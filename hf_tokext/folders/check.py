"""Checks any tokenizer folder for completeness, portability and consistent ids."""

import os
import shlex
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ..errors import TokextError
from ..files.reading import read_bytes, read_json
from ..formats.encoder import Encoder
from ..formats.exactness import probes, why_inexact
from ..formats.readers import blamed_on
from ..formats.tokenizer_json import load_backend
from ..formats.unreachable import unreachable
from ..runtime.tokenizer.settings import CONFIG_FILE, CONFIG_KEY, JSON_FILE
from ..vocabulary import Vocabulary
from . import portability
from .code import code_files
from .configs import Configs
from .filenames import PROVENANCE_FILE, declared_rows
from .findings import Finding, Report
from .locate import Source, locate
from .provenance import read_provenance
from .read import read_vocabulary

COMPLETE, PORTABLE, SAME_IDS, IDS, MODEL, ORIGIN = (
    "whole",
    "stands alone",
    "one answer",
    "ids",
    "model",
    "origin",
)
_PROBED_PIECES = 4000
_LISTED = 20
_RUN = "Run:"


def check(folder: Source, *, family: str | None = None) -> Report:
    """Test that a folder is complete, loads on every supported version and gives consistent ids.

    The folder's code is never run. A fault is a finding; only a missing folder raises TokextError.

    Args:
        folder: A tokenizer folder or a Hub id.
        family: A name from tokenizer_configs/families, where the files do not tell which it is.

    Example:
        >>> hf_tokext.check("base").ok
        True
    """
    path = locate(folder, with_code=True)
    if not path.is_dir():
        raise TokextError(
            f"{folder}: a file, not a folder. Pass its folder, or make one with `hf-tokext convert`."
        )
    try:
        vocabulary = read_vocabulary(path, family=family, words=True)
        with blamed_on(folder):
            inspection = Inspection(
                path, vocabulary, shown=str(folder), cure=_cure(folder, vocabulary, family)
            )
            return Report(tuple(inspection.findings()))
    except TokextError as error:
        return Report((Finding(COMPLETE, "fail", str(error)),))


def _cure(folder: Source, vocabulary: Vocabulary, family: str | None) -> str:
    if vocabulary.model.algorithm == "word":
        return "A word tokenizer cannot be converted: restore its files, or train it again."
    name = os.fspath(folder)
    local = os.path.exists(os.path.expanduser(name))
    output = [name, "--overwrite"] if local else [f"{name.split('/')[-1]}-converted"]
    options = ["--family", family] if family else []
    return f"{_RUN} {shlex.join(['hf-tokext', 'convert', name, '-o', *output, *options])}"


class Inspection:
    def __init__(self, folder: Path, vocabulary: Vocabulary, *, shown: str, cure: str | None = None) -> None:
        """`shown` is the folder as the user knows it. A folder that is still being written has no `cure`."""
        self.folder = folder
        self.shown = shown
        self.vocabulary = vocabulary
        self.configs = Configs.read(folder)
        self.config = self.configs.tokenizer
        self.document = read_json(folder / JSON_FILE)
        self.slots = portability.code_slots(self.config)
        self._exact_by_default = bool(self.slots) and not self.slots[-1]
        self.ours = CONFIG_KEY in self.config
        if cure:
            self.cure = cure
        elif self._exact_by_default or (self.ours and "exact" not in vocabulary.model.classes):
            self.cure = "No option avoids this. Please report it as a fault in hf-tokext."
        elif read_json(folder / PROVENANCE_FILE).get("command") == "adapt":
            self.cure = "Convert the tokenizer with --auto-class exact, and pass the result to adapt."
        else:
            self.cure = "Run the same command with --auto-class exact."

    def findings(self) -> Iterator[Finding]:
        yield Finding(COMPLETE, "ok", f"The files are complete and agree on {len(self.vocabulary):,} tokens.")
        yield from self.promises()
        yield from self._unreachable_pieces()
        yield from self._model_rows()
        yield self._origin()

    def promises(self) -> Iterator[Finding]:
        """The checks that a folder must pass before the writer publishes it."""
        faults = list(portability.faults(self.folder, self.config, self.document))
        yield from (Finding(PORTABLE, "fail", f"Not portable: {fault}. {self.cure}") for fault in faults)
        yield from (
            Finding(PORTABLE, "note", text)
            for text in portability.cautions(Path(self.shown), self.config, self.document)
        )
        if not faults:
            yield Finding(
                PORTABLE, "ok", "The files are in the forms that transformers 4.33, 4.57 and 5 all read."
            )
        if needed := self.vocabulary.conventions.behaviour.get("requires"):
            yield Finding(
                PORTABLE, "note", f"Wherever it is loaded, it needs: pip install {' '.join(needed)}"
            )
        engines: dict[str, Callable[[list[str]], list[list[int]]]] = {}
        yield from self._json_ids(engines)
        yield from self._classes(engines)
        yield from self._engines_agree(engines)

    def _json_ids(self, engines: dict[str, Any]) -> Iterator[Finding]:
        if not self.document:
            return
        with blamed_on(JSON_FILE):
            backend = load_backend(read_bytes(self.folder / JSON_FILE).decode("utf-8-sig"))
        held, wanted = backend.get_vocab(), self.vocabulary.ids
        pieces = backend.get_vocab_size(with_added_tokens=False)
        # A stock class adds on load a token that only the config lists.
        moved = [text for text, index in held.items() if wanted.get(text) != index]
        sizes_fit = pieces in (len(self.vocabulary.pieces), self.vocabulary.model.json_size(self.vocabulary))
        if not sizes_fit and (moved or pieces < len(self.vocabulary.pieces)):
            sizes = f"{len(self.vocabulary.pieces):,} pieces and {JSON_FILE} has {pieces:,}"
            yield Finding(IDS, "fail", f"The model file has {sizes}, so one is out of date. {self.cure}")
        elif moved:
            text = min(moved, key=held.__getitem__)
            ids = f"id {held[text]} from {JSON_FILE}, and {wanted.get(text, 'none')} from the other files"
            yield Finding(IDS, "fail", f"{text!r} gets {ids}. {self.cure}")
        elif self.ours and len(held) < len(wanted):
            yield Finding(IDS, "fail", f"{JSON_FILE} lacks {min(wanted.keys() - held)!r}. {self.cure}")
        else:
            yield Finding(IDS, "ok", f"{JSON_FILE} loads every token at its declared id.")
            backend.no_padding()
            backend.no_truncation()
            engines[JSON_FILE] = lambda texts: [
                encoding.ids for encoding in backend.encode_batch_fast(texts, add_special_tokens=False)
            ]

    def _classes(self, engines: dict[str, Any]) -> Iterator[Finding]:
        if self.slots and not self.ours:
            yield Finding(
                PORTABLE, "skip", "Loading it and comparing its class's ids need the folder's own code."
            )
            return
        code = code_files(self.vocabulary.model.engine)
        if self.ours and any(self._differs(*file) for file in code.items()):
            yield Finding(
                PORTABLE, "skip", "Its code is another release's and was not run; the installed one was."
            )

        import transformers

        from .classes import load_default_class

        version = f"transformers {transformers.__version__}"
        try:
            tokenizer = load_default_class(self.folder, self.config)
        except Exception as error:  # whatever a foreign folder makes transformers raise is the finding
            cause = " ".join(str(error).split())[:200]
            yield Finding(PORTABLE, "fail", f"It does not load on {version} ({cause}). {self.cure}")
            return
        name = type(tokenizer).__name__
        yield Finding(PORTABLE, "ok", f"It loads on {version}, as {name}.")
        moved = [t.text for t in self.vocabulary.added if tokenizer.convert_tokens_to_ids(t.text) != t.id]
        if len(tokenizer) != len(self.vocabulary):
            sizes = f"{len(tokenizer):,} tokens, and the files hold {len(self.vocabulary):,}"
            yield Finding(IDS, "fail", f"{name} has {sizes}. {self.cure}")
        elif moved:
            yield Finding(IDS, "fail", f"{name} loads {moved[0]!r} at another id than declared. {self.cure}")
        else:
            yield Finding(IDS, "ok", f"{name} has every token, and the control tokens at their ids.")
        engines[name] = lambda texts: tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]

    def _differs(self, name: str, code: bytes) -> bool:
        return not (self.folder / name).is_file() or (self.folder / name).read_bytes() != code

    def _engines_agree(self, engines: dict[str, Any]) -> Iterator[Finding]:
        if not engines:
            return
        texts = probes(self.vocabulary, most_pieces=_PROBED_PIECES)
        expected = Encoder(self.vocabulary).encode(texts)
        reason = why_inexact(self.vocabulary)
        # Differences are expected where the user chose our fast class, or AutoTokenizer gets the exact one.
        excused = reason and (self.ours or self._exact_by_default)
        agreeing = []
        for name, encode in engines.items():
            differing = [text for text, a, b in zip(texts, expected, encode(texts), strict=True) if a != b]
            if not differing:
                agreeing.append(name)
            elif not (excused and name != "GLMTokenizer"):
                count = f"{len(differing)} of {len(texts)} texts, such as {min(differing, key=len)[:40]!r}"
                fault, cure = f"{name} and the model file differ on {count}.", self.cure
                if self.ours and self._exact_by_default and name == JSON_FILE:
                    yield Finding(SAME_IDS, "note", f"{fault} AutoTokenizer gets the exact class.")
                    continue
                if cure.startswith(_RUN) and (self.ours or (not reason and name == JSON_FILE)):
                    cure += " --auto-class exact"
                yield Finding(SAME_IDS, "fail", f"{fault} {cure}")
        if agreeing:
            names = " and ".join(agreeing)
            yield Finding(SAME_IDS, "ok", f"{names}: the engine's own ids on {len(texts)} test texts.")
        if reason and self.document:
            default = (
                "the exact class" if self._exact_by_default else "a fast class; --auto-class exact avoids it"
            )
            yield Finding(
                SAME_IDS, "note", f"{JSON_FILE} can give other ids: {reason}. AutoTokenizer gets {default}."
            )
        if not reason and (flags := self.vocabulary.model.needed_flags()):
            effect = "refuses the folder" if self.ours else "may give other ids"
            yield Finding(
                SAME_IDS, "note", f"transformers 4.33 lacks {flags[0]}, and {effect}. Use 4.57 or newer."
            )

    def _unreachable_pieces(self) -> Iterator[Finding]:
        if lost := unreachable(self.vocabulary):
            texts = ", ".join(f"{self.vocabulary.readable(index)} ({index})" for index in lost[:_LISTED])
            if len(lost) > _LISTED:
                texts += f", and {len(lost) - _LISTED:,} more (`hf-tokext vocab --unreachable`)"
            yield Finding(IDS, "note", f"Unreachable pieces ({len(lost):,}): {texts}.")

    def _model_rows(self) -> Iterator[Finding]:
        rows = declared_rows(self.configs.model)
        if rows is None:
            return
        sizes = f"The tokenizer has {len(self.vocabulary):,} tokens and the model {rows:,} rows."
        if rows < len(self.vocabulary):
            cure = "Give it the rows with `hf-tokext adapt MODEL TOKENIZER -o DIR`."
            yield Finding(MODEL, "fail", f"{sizes} {cure}")
        else:
            yield Finding(MODEL, "ok", sizes)

    def _origin(self) -> Finding:
        try:
            record = read_provenance(self.folder)
        except TokextError as error:
            return Finding(ORIGIN, "fail", str(error))
        if record is None:
            return Finding(
                ORIGIN, "note", f"No {PROVENANCE_FILE} says where it came from. `convert` writes one."
            )
        if not (self.folder / CONFIG_FILE).exists():
            return Finding(ORIGIN, "fail", f"`{record['command']}` was interrupted here. Run it again.")
        return Finding(
            ORIGIN, "ok", f"Written by `hf-tokext {record['command']}`, version {record['version']}."
        )
