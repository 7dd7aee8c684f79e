"""Checks any tokenizer folder for completeness, portability and consistent ids."""

import os
import shlex
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from ..errors import TokextError
from ..files.reading import peek_json, read_bytes, read_json
from ..formats.encoder import Encoder
from ..formats.exactness import control_probes, is_exact_today, probes, rebuilt_part, why_inexact
from ..formats.readers import blamed_on
from ..formats.tokenizer_json import load_backend
from ..formats.unreachable import unreachable
from ..runtime.tokenizer.settings import CONFIG_FILE, CONFIG_KEY, JSON_FILE
from ..vocabulary import Vocabulary
from . import portability
from .code import code_files
from .configs import Configs
from .filenames import MODEL_CONFIG_FILE, PROVENANCE_FILE
from .findings import Finding, Report
from .loaded import source_name
from .locate import Source, locate
from .provenance import read_provenance
from .read import read_located
from .rebuilding import class_on_5, difference_on_5
from .weights import model_findings

COMPLETE, PORTABLE, SAME_IDS, IDS, ORIGIN = "whole", "stands alone", "one answer", "ids", "origin"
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
        name = source_name(folder)
        vocabulary = read_located(path, name, family=family, words=True)
        with blamed_on(name):
            model = path if (path / MODEL_CONFIG_FILE).is_file() else None
            inspection = Inspection(
                path, vocabulary, shown=name, cure=_cure(folder, vocabulary, family), model=model
            )
            return Report(tuple(inspection.findings()))
    except TokextError as error:
        return Report((Finding(COMPLETE, "fail", str(error)),))


def _cure(folder: Source, vocabulary: Vocabulary, family: str | None) -> str:
    if vocabulary.model.algorithm == "word":
        return "A word tokenizer cannot be converted: restore its files, or train it again."
    if not isinstance(folder, str | os.PathLike):
        return "Pass it to hf_tokext.convert."
    name = os.fspath(folder)
    local = os.path.exists(os.path.expanduser(name))
    output = [name, "--overwrite"] if local else [f"{name.rstrip('/').split('/')[-1]}-converted"]
    options = ["--family", family] if family else []
    return f"{_RUN} {shlex.join(['hf-tokext', 'convert', name, '-o', *output, *options])}"


class Inspection:
    def __init__(
        self,
        folder: Path,
        vocabulary: Vocabulary,
        *,
        shown: str,
        cure: str | None = None,
        model: Path | None = None,
    ) -> None:
        """Prepares the checks of one folder.

        Args:
            folder: Where the tokenizer's files are.
            vocabulary: What they should hold.
            shown: The folder as the user knows it.
            cure: What mends a fault. A folder that is still being written has none.
            model: The folder of the config.json that will lie beside these files.
        """
        self.model = model
        self._is_written = cure is None
        self.folder = folder
        self.shown = shown
        self.vocabulary = vocabulary
        self.configs = Configs.read(folder)
        self.config = self.configs.tokenizer
        self.document = read_json(folder / JSON_FILE)
        self._old_too = vocabulary.conventions.read_by_4_33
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
        yield from (Finding(COMPLETE, "note", text) for text in self.vocabulary.conventions.notes)
        yield from self.promises()
        yield from self._unreachable_pieces()
        yield from model_findings(self.folder, self.vocabulary, self.shown)
        yield self._origin()

    def promises(self) -> Iterator[Finding]:
        """The checks that a folder must pass before the writer publishes it."""
        faults = list(portability.faults(self.folder, self.config, self.document))
        if self._old_too:
            faults += portability.old_version_faults(self.document)
            cautions = portability.cautions(Path(self.shown), self.config, self.document)
            yield from (Finding(PORTABLE, "note", text) for text in cautions)
        yield from (Finding(PORTABLE, "fail", f"Not portable: {fault}. {self.cure}") for fault in faults)
        if not faults:
            versions = "4.33, 4.57 and 5 all" if self._old_too else "4.57 and 5 both"
            yield Finding(PORTABLE, "ok", f"The files are in the forms that transformers {versions} read.")
        if needed := self.vocabulary.conventions.behaviour.get("requires"):
            yield Finding(
                PORTABLE, "note", f"Wherever it is loaded, it needs: pip install {' '.join(needed)}"
            )
        engines: dict[str, Callable[[list[str]], list[list[int]]]] = {}
        yield from self._json_ids(engines)
        yield from self._classes(engines)
        yield from self._engines_agree(engines)

    @cached_property
    def _backend(self) -> Any:
        with blamed_on(JSON_FILE):
            backend = load_backend(read_bytes(self.folder / JSON_FILE).decode("utf-8-sig"))
        backend.no_padding()
        backend.no_truncation()
        return backend

    @cached_property
    def _encoder(self) -> Encoder:
        """The reference encoder. It reuses the backend if the model is a tokenizer.json that we wrote."""
        is_model = self._is_written and self.vocabulary.model.pipeline
        return Encoder(self.vocabulary, controls=True, backend=self._backend if is_model else None)

    @cached_property
    def _reason(self) -> str | None:
        return why_inexact(self.vocabulary)

    def _json_ids(self, engines: dict[str, Any]) -> Iterator[Finding]:
        if not self.document:
            return
        backend = self._backend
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
            engines[JSON_FILE] = lambda texts: [
                encoding.ids for encoding in backend.encode_batch_fast(texts, add_special_tokens=False)
            ]

    def _classes(self, engines: dict[str, Any]) -> Iterator[Finding]:
        if self.configs.has_own_code:
            yield Finding(
                PORTABLE, "skip", "Loading it and comparing its class's ids need the folder's own code."
            )
            return
        code = code_files(self.vocabulary.model.engine)
        if self.ours and any(self._differs(*file) for file in code.items()):
            yield Finding(
                PORTABLE, "skip", "Its code is another release's and was not run; the installed one was."
            )

        if self.ours:
            from .classes import load_own_class

            yield from self._class(lambda: load_own_class(self.folder, self.config), engines, is_stock=False)
        if not portability.needs_trust(self.config):
            from .stock_loading import load_stock_class

            yield from self._class(
                lambda: load_stock_class(self.folder, self.config, self.model), engines, is_stock=True
            )
            yield from self._rebuilt_on_5()

    def _rebuilt_on_5(self) -> Iterator[Finding]:
        """Makes the writer choose the same class on every version, and warns a user of version 4."""
        from .stock_loading import is_version_4

        if not self.document or not (self._is_written or is_version_4()):
            return
        model_type = self.model and peek_json(self.model / MODEL_CONFIG_FILE).get("model_type")
        source = class_on_5(self.config, model_type)
        if where := difference_on_5(source, self.config, self.document, self._backend):
            text = f"On transformers 5, {source.name} and {JSON_FILE} differ {where}. {self.cure}"
            yield Finding(SAME_IDS, "fail" if self._is_written else "note", text)

    def _class(
        self, load: Callable[[], Any], engines: dict[str, Any], *, is_stock: bool
    ) -> Iterator[Finding]:
        import transformers

        version = f"transformers {transformers.__version__}"
        try:
            tokenizer = load()
        except Exception as error:  # whatever a foreign folder makes transformers raise is the finding
            cause = " ".join(str(error).split())[:200]
            yield Finding(PORTABLE, "fail", f"It does not load on {version} ({cause}). {self.cure}")
            return
        name = type(tokenizer).__name__
        yield Finding(PORTABLE, "ok", f"It loads on {version}, as {name}{', without trust' * is_stock}.")
        moved = [t.text for t in self.vocabulary.added if tokenizer.convert_tokens_to_ids(t.text) != t.id]
        if len(tokenizer) != len(self.vocabulary):
            sizes = f"{len(tokenizer):,} tokens, and the files hold {len(self.vocabulary):,}"
            yield Finding(IDS, "fail", f"{name} has {sizes}. {self.cure}")
        elif moved:
            yield Finding(IDS, "fail", f"{name} loads {moved[0]!r} at another id than declared. {self.cure}")
        else:
            yield Finding(IDS, "ok", f"{name} has every token, and the control tokens at their ids.")
        engines[name] = lambda texts: tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]
        if is_stock and (fault := self._stock_fault(tokenizer)):
            yield Finding(SAME_IDS, "fail", f"{name} and the model file differ {fault}. {self.cure}")

    def _stock_fault(self, tokenizer: Any) -> str | None:
        """Where the stock class differs from the files in ways that plain text may not show, or None."""
        before, after = self._encoder.ends()
        if tokenizer.encode("a") != [*before, *tokenizer.encode("a", add_special_tokens=False), *after]:
            return "on the tokens around a text"
        texts = control_probes(self.vocabulary) if is_exact_today(self._reason) else []
        for text, ids in zip(texts, self._encoder.encode(texts), strict=True):
            if ids != tokenizer.encode(text, add_special_tokens=False, split_special_tokens=False):
                return f"on text around a control token, such as {text[:40]!r}"
        if self._is_written and tokenizer.is_fast:
            return rebuilt_part(self._backend, tokenizer.backend_tokenizer)
        return None

    def _differs(self, name: str, code: bytes) -> bool:
        return not (self.folder / name).is_file() or (self.folder / name).read_bytes() != code

    def _engines_agree(self, engines: dict[str, Any]) -> Iterator[Finding]:
        if not engines:
            return
        texts = probes(self.vocabulary, most_pieces=_PROBED_PIECES)
        expected, reason = self._encoder.encode(texts), self._reason
        # Differences are expected where the user chose our fast class, or AutoTokenizer gets the exact one.
        excused = reason and (self.ours or self._exact_by_default)
        is_optional = self.ours and not portability.needs_trust(self.config)
        agreeing = []
        for name, encode in engines.items():
            differing = [text for text, a, b in zip(texts, expected, encode(texts), strict=True) if a != b]
            if not differing:
                agreeing.append(name)
            elif not excused or name == "GLMTokenizer" or (is_optional and is_exact_today(reason)):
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
        if is_optional:
            yield from self._optional_code()
        elif reason and self.document and (self._old_too or not is_exact_today(reason)):
            default = (
                "the exact class" if self._exact_by_default else "a fast class; --auto-class exact avoids it"
            )
            yield Finding(
                SAME_IDS, "note", f"{JSON_FILE} can give other ids: {reason}. AutoTokenizer gets {default}."
            )
        if self._old_too and not reason and (flags := self.vocabulary.model.needed_flags()):
            effect = "refuses the folder" if self.ours else "may give other ids"
            yield Finding(
                SAME_IDS, "note", f"transformers 4.33 lacks {flags[0]}, and {effect}. Use 4.57 or newer."
            )

    def _optional_code(self) -> Iterator[Finding]:
        """Why a folder that loads without trust holds our code all the same."""
        if not self._reason:
            text = (
                "Our code in the folder keeps config.json's model_type from choosing a class with other ids."
            )
        elif not is_exact_today(self._reason):
            text = f"Without trust, {JSON_FILE} is used, and can give other ids: {self._reason}."
            text += " With trust_remote_code=True, AutoTokenizer gets the exact class."
        elif self._old_too:
            text = f"On transformers 4.33, pass trust_remote_code=True for the exact class: {self._reason}."
        else:
            return
        yield Finding(SAME_IDS, "note", text)

    def _unreachable_pieces(self) -> Iterator[Finding]:
        if lost := unreachable(self.vocabulary):
            texts = ", ".join(f"{self.vocabulary.readable(index)} ({index})" for index in lost[:_LISTED])
            if len(lost) > _LISTED:
                texts += f", and {len(lost) - _LISTED:,} more (`hf-tokext vocab --unreachable`)"
            yield Finding(IDS, "note", f"Unreachable pieces ({len(lost):,}): {texts}.")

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
