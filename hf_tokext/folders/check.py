"""`check`: the user's audit of any tokenizer folder, for completeness, portability and consistent ids."""

import os
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..checkpoints.files import MODEL_CONFIG_FILE, PROVENANCE_FILE
from ..errors import TokextError
from ..formats.exactness import control_probes, unreachable
from ..formats.readers import blamed_on
from ..runtime.tokenizer.settings import CONFIG_FILE, JSON_FILE
from ..vocabulary import Vocabulary
from .findings import Finding, Report
from .inspection import COMPLETE, IDS, ORIGIN, SAME_IDS, Inspection, counted
from .locate import Source, locate, source_name
from .provenance import read_provenance
from .read import read_located
from .source_classes import class_ids, class_named, class_on_5, is_version_4
from .weights import model_findings

_LISTED = 20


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
            return Report(tuple(_Audit(path, vocabulary, name, _command(folder, family)).findings()))
    except TokextError as error:
        return Report((Finding(COMPLETE, "fail", str(error)),))


def _command(folder: Source, family: str | None) -> str | None:
    """Returns the command that converts the folder, or None if it is a loaded tokenizer."""
    if not isinstance(folder, str | os.PathLike):
        return None
    name = os.fspath(folder)
    local = os.path.exists(os.path.expanduser(name))
    output = [name, "--overwrite"] if local else [f"{name.rstrip('/').split('/')[-1]}-converted"]
    options = ["--family", family] if family else []
    return shlex.join(["hf-tokext", "convert", name, "-o", *output, *options])


class _Audit(Inspection):
    def __init__(self, folder: Path, vocabulary: Vocabulary, shown: str, command: str | None) -> None:
        super().__init__(
            folder, vocabulary, shown, folder if (folder / MODEL_CONFIG_FILE).is_file() else None
        )
        self._command = command
        self.cure = f"Run: {command}" if command else "Pass it to hf_tokext.convert."
        if vocabulary.model.algorithm == "word":
            self._command = None
            self.cure = "A word tokenizer cannot be converted: restore its files, or train it again."

    def findings(self) -> Iterator[Finding]:
        yield Finding(COMPLETE, "ok", f"The files are complete and agree on {len(self.vocabulary):,} tokens.")
        yield from (Finding(COMPLETE, "note", text) for text in self.vocabulary.conventions.notes)
        yield from self.promises()
        yield from self._unreachable_pieces()
        yield from model_findings(self.folder, self.vocabulary, self.shown)
        yield self._origin()

    def cure_for_other_ids(self, engine: str) -> str:
        needs_exact = self.ours or (not self.obstacle and engine == JSON_FILE)
        return f"{self.cure} --auto-class exact" if self._command and needs_exact else self.cure

    def class_findings(self, tokenizer: Any, *, is_stock: bool) -> Iterator[Finding]:
        """Compares a class of transformers with the files. It is a fault only where `convert` can mend it."""
        if not is_stock:
            return
        name, named = type(tokenizer).__name__, class_named(self.configs.class_name)
        on_5 = class_on_5(named.name, self.configs.model.get("model_type"), has_code=bool(self.slots))
        # Where a folder of ours names such a class, the writer found that no other behaves as the source.
        was_chosen = on_5 == named and (self.folder / PROVENANCE_FILE).exists()
        is_misread = on_5.misreads_on_5(self.vocabulary, self.config) and not was_chosen
        if is_misread and is_version_4():
            text = f"On transformers 5, {on_5.name} cuts or decodes text otherwise than {JSON_FILE}."
            yield Finding(SAME_IDS, "note", f"{text} {self.cure}")
        if not named.name or named.adds_bos is not None:
            before, after = self.encoder.ends()
            if tokenizer.encode("a") != [*before, *class_ids(tokenizer, ["a"])[0], *after]:
                text = f"{name} and the model file differ on the tokens around a text."
                yield Finding(SAME_IDS, "fail", f"{text} {self.cure}")
        if self.ours and self.is_inexact:
            return
        texts = [*self.texts, *([] if self.is_inexact else control_probes(self.vocabulary))]
        rows = zip(texts, self.encoder.encode(texts), class_ids(tokenizer, texts), strict=True)
        if not (differing := [text for text, own, ids in rows if own != ids]):
            yield Finding(SAME_IDS, "ok", f"{name}: the engine's own ids on {len(texts)} test texts.")
            return
        text = f"{name} and the model file differ on {counted(differing, texts)}."
        if is_misread or not named.name or self.is_inexact:
            yield Finding(SAME_IDS, "fail", f"{text} {self.cure_for_other_ids(name)}")
        else:
            cure = "load it with trust_remote_code=True" if self.ours else "convert it with --auto-class fast"
            yield Finding(
                SAME_IDS, "note", f"{text} That is the class's own doing. For the file's ids, {cure}."
            )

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
