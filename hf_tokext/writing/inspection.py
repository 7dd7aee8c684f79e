"""The checks that run on a tokenizer folder, both before it is published and in `hf-tokext check`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from ..errors import one_line
from ..files.reading import read_bytes
from ..formats.encoder import Encoder, backend_ids
from ..formats.exactness import control_probes, probes
from ..formats.readers import blamed_on, kind_named
from ..formats.tokenizer_json import load_backend
from ..reading.configs import Configs
from ..reading.loading import can_skip_auto_tokenizer, load_auto, load_class, quiet
from ..reading.source_classes import class_named, code_slots, needs_trust
from ..runtime.tokenizer.settings import (
    CONFIG_FILE,
    CONFIG_KEY,
    JSON_FILE,
    MODEL_FILE,
    TRUST_GUARD,
    ClassSettings,
)
from ..vocabulary import Vocabulary
from .records import FRAME, Record, describe, differences, ids_record, observe, token_record

COMPLETE, PORTABLE, SAME_IDS, IDS, ORIGIN = "whole", "stands alone", "one answer", "ids", "origin"
_PROBED_PIECES = 4000
_RELATIVE_IMPORT = re.compile(rb"^\s*from \.(\w+) import", re.MULTILINE)
_OUR_IMPORT = re.compile(rb"^\s*(from|import) hf_tokext\b", re.MULTILINE)


@dataclass(frozen=True)
class Finding:
    """One line of a report. `promise` names what was checked, and `message` says what was found.

    `status` is "ok", "note" for a caution, "skip" for a check that was not run, or "fail".
    """

    promise: str
    status: Literal["ok", "note", "skip", "fail"]
    message: str


class Inspection:
    """Tests that a folder loads on every supported version, and gives the trained ids however it is loaded.

    A failed finding names only the fault. `check` and the writer each append their own advice.

    Args:
        folder: Where the tokenizer's files are.
        vocabulary: What they should hold.
        model: The folder of the config.json that lies beside these files, or that will.
        is_staged: Whether we have just written the files. Only then is the folder's own copy of our code run.
    """

    def __init__(self, folder: Path, vocabulary: Vocabulary, model: Path | None, *, is_staged: bool) -> None:
        self.folder, self.vocabulary, self.model, self.is_staged = folder, vocabulary, model, is_staged
        self.configs = Configs.read(folder)
        self.config = self.configs.tokenizer
        self.has_json, self.ours = (folder / JSON_FILE).is_file(), CONFIG_KEY in self.config
        self.needs_trust = needs_trust(self.config)
        #: The observed behaviour of each class that `findings` loaded, for comparison with the source
        #: tokenizer.
        self.records: list[Record] = []

    def findings(self) -> Iterator[Finding]:
        faults = list(_portability_faults(self.folder, self.config))
        yield from (Finding(PORTABLE, "fail", f"Not portable: {fault}.") for fault in faults)
        if not faults:
            yield Finding(
                PORTABLE, "ok", "The files are in the forms that transformers 4.57 and 5 both read."
            )
        if needed := self.vocabulary.conventions.behaviour.get("requires"):
            yield Finding(PORTABLE, "note", f"Wherever it is loaded, run: pip install {' '.join(needed)}")
        if self.has_json:
            yield from self._json_findings()
        if self.configs.has_own_code:
            yield Finding(PORTABLE, "skip", "Loading it and comparing its ids need the folder's own code.")
            return
        if self.ours and not self.has_json and own_class(self.config) == "fast":
            yield Finding(PORTABLE, "fail", f"It does not load, since its fast class needs {JSON_FILE}.")
        elif self.ours:
            yield from self._class_findings(trust=True)
        # With some config.json files, transformers 5 falls back on PreTrainedTokenizerFast instead of asking
        # for trust_remote_code, so test that way of loading too.
        if self.model or not self.needs_trust:
            yield from self._class_findings(trust=False)

    @cached_property
    def backend(self) -> Any:
        with blamed_on(JSON_FILE):
            backend = load_backend(read_bytes(self.folder / JSON_FILE).decode("utf-8-sig"))
        backend.no_padding()
        backend.no_truncation()
        return backend

    @cached_property
    def texts(self) -> list[str]:
        return [*probes(self.vocabulary, most_pieces=_PROBED_PIECES), *control_probes(self.vocabulary)]

    @cached_property
    def trained(self) -> Record:
        """The expected results: each token's id, and the test texts as the model file encodes them."""
        # If we have just written tokenizer.json and it is the model file, the config's options are already
        # applied to it, so its loaded copy can be reused.
        backend = self.backend if self.is_staged and self.has_json and self.vocabulary.model.is_json else None
        rows = Encoder(self.vocabulary, added_tokens="all", backend=backend).encode(self.texts)
        return token_record(self.vocabulary) | ids_record(self.texts, rows)

    def _json_findings(self) -> Iterator[Finding]:
        """Compares tokenizer.json with the model file and the configs."""
        backend, vocabulary = self.backend, self.vocabulary
        held, wanted = backend.get_vocab(), vocabulary.ids
        pieces = backend.get_vocab_size(with_added_tokens=False)
        # A class of transformers adds any token that only the config lists, so tokenizer.json may lack it.
        moved = [text for text in (wanted if self.ours else held) if held.get(text) != wanted.get(text)]
        sizes_fit = pieces in (len(vocabulary.pieces), vocabulary.model.json_size(vocabulary))
        if not sizes_fit and (moved or pieces < len(vocabulary.pieces)):
            sizes = f"{len(vocabulary.pieces):,} pieces and {JSON_FILE} has {pieces:,}"
            yield Finding(IDS, "fail", f"The model file has {sizes}, so one is out of date.")
        elif moved := moved or [*held.keys() - wanted.keys()]:
            text = min(moved, key=lambda text: held.get(text, len(held)))
            ids = f"id {held.get(text)} from {JSON_FILE}, and {wanted.get(text)} from the other files"
            yield Finding(IDS, "fail", f"{text!r} gets {ids}.")
        else:
            yield Finding(IDS, "ok", f"{JSON_FILE} loads every token at its declared id.")
            # tokenizer.json's ids do not matter if only GLMTokenizer can load the folder, since that reads
            # the model file.
            is_unused = TRUST_GUARD.keys() <= self.config.keys()
            if not (is_unused or vocabulary.inexact or vocabulary.model.is_json):
                rows = backend_ids(backend, self.texts, one_thread=False)
                yield self._compared(JSON_FILE, self.trained, ids_record(self.texts, rows))

    def _load(self, trust: bool) -> Any:
        is_direct = can_skip_auto_tokenizer(self.model)
        if trust and (is_direct or not self.is_staged):
            from .classes import CLASSES

            return CLASSES[own_class(self.config)]._from_folder(self.folder)
        if is_direct and self.is_staged:
            return load_class(self.folder, self.configs.class_name)
        return load_auto(self.folder, self.model, trust=trust)

    def _class_findings(self, *, trust: bool) -> Iterator[Finding]:
        """Loads the folder as a user would, and compares the result with the model file."""
        import transformers

        version = f"transformers {transformers.__version__}"
        try:
            tokenizer = self._load(trust)
        except Exception as error:  # A broken folder can make transformers raise anything.
            if trust or not self.needs_trust:
                yield Finding(PORTABLE, "fail", f"It does not load on {version} ({one_line(error)}).")
            return
        name, how = type(tokenizer).__name__, "" if trust else ", without trust"
        yield Finding(PORTABLE, "ok", f"It loads on {version}, as {name}{how}.")
        with quiet():
            seen = observe(tokenizer, self.vocabulary, self.texts)
        if trust or not self.needs_trust:
            self.records.append(seen)
        if (inexact := self.vocabulary.inexact) and tokenizer.is_fast:
            fault = f"{name} can give other ids than the model file: {inexact.value}."
            if self.needs_trust and code_slots(self.config)[-1]:  # The user chose the fast class.
                yield Finding(SAME_IDS, "note", f"{fault} To avoid that, pass --auto-class exact.")
            else:
                yield Finding(SAME_IDS, "fail", f"It loads without trust, and {fault}")
            return
        is_own_frame = not trust and class_named(self.configs.class_name).makes_frame
        frame = {} if is_own_frame else {FRAME: describe(self.vocabulary)[FRAME]}
        yield self._compared(name, self.trained | frame, seen)

    def _compared(self, name: str, wanted: Record, seen: Record) -> Finding:
        if found := differences(wanted, seen):
            example = min(found, key=lambda each: len(each.aspect))
            text = f"{name} and the model file differ in {len(found):,} of the tests, such as {example}."
            return Finding(SAME_IDS, "fail", text)
        return Finding(SAME_IDS, "ok", f"{name} gives the model file's ids on every test text.")


def own_class(config: dict[str, Any]) -> str:
    """Returns which of our classes AutoTokenizer loads from the folder under trust_remote_code."""
    classes = kind_named(config[CONFIG_KEY].get("engine", ClassSettings.engine)).classes
    return "fast" if "fast" in classes and any(code_slots(config)[1:]) else classes[0]


def _portability_faults(folder: Path, config: dict[str, Any]) -> Iterator[str]:
    if not config:
        yield f"there is no {CONFIG_FILE}, so the class depends on the version and the model"
    elif read_bytes(folder / CONFIG_FILE)[:1] in b"\xef\xff\xfe":
        yield f"{CONFIG_FILE} starts with a byte order mark, which transformers cannot read"
    yield from _code_faults(folder, {slot.rsplit(".", 1)[0] for slot in code_slots(config) if slot})
    if config.get("tokenizer_class") in ("TokenizersBackend", "SentencePieceBackend", "PythonBackend"):
        yield f"transformers 4 has no class {config['tokenizer_class']}"
    if config.get("tokenizer_class") == "PreTrainedTokenizerFast" and not (folder / JSON_FILE).is_file():
        yield f"{JSON_FILE} is missing, and {MODEL_FILE} alone loads differently on each version"
    if isinstance(config.get("extra_special_tokens"), list):
        yield "extra_special_tokens is a list, which transformers 4.57 cannot read"


def _code_faults(folder: Path, modules: set[str]) -> Iterator[str]:
    for module in sorted(modules):
        if "--" in module:
            yield f"its code lives in another repository, {module.split('--')[0]}"
            continue
        path = folder / f"{Path(module).name}.py"
        code = read_bytes(path) if path.is_file() else b""
        siblings = [folder / f"{name.decode()}.py" for name in _RELATIVE_IMPORT.findall(code)]
        if missing := [file.name for file in (path, *siblings) if not file.is_file()]:
            yield f"its code is missing: {', '.join(missing)}"
        if _OUR_IMPORT.search(code):
            yield f"{path.name} imports hf_tokext"
