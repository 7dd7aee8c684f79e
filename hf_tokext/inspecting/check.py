"""`check`: tests that any tokenizer folder is complete and portable, and that its ids are consistent."""

import os
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from ..checkpoints.files import MODEL_CONFIG_FILE, PROVENANCE_FILE
from ..checkpoints.model import Checkpoint, Mismatch
from ..errors import TokextError
from ..formats.exactness import unreachable
from ..formats.readers import blamed_on
from ..reading.loading import is_version_4
from ..reading.locate import Source, locate, source_name
from ..reading.provenance import read_provenance
from ..reading.read import read_located
from ..reading.source_classes import class_named, code_slots, imposed_on_5
from ..runtime.tokenizer.settings import CONFIG_FILE, JSON_FILE
from ..summaries import Result
from ..vocabulary import Vocabulary
from ..writing.code import code_files
from ..writing.inspection import COMPLETE, IDS, ORIGIN, PORTABLE, SAME_IDS, Finding, Inspection
from ..writing.weights import model_fault, trained_vocabulary

MODEL = "model"
_LISTED = 20


@dataclass(frozen=True)
class Report(Result):
    """The `findings` of `check`, in order. `ok` is true if none of them failed."""

    findings: tuple[Finding, ...]

    @property
    def ok(self) -> bool:
        return all(finding.status != "fail" for finding in self.findings)

    def _summary(self) -> Iterator[str]:
        for finding in self.findings:
            status = finding.status.upper() if finding.status == "fail" else finding.status
            yield f"{status:<5} {finding.promise:<13} {finding.message}"


def check(folder: Source, *, family: str | None = None) -> Report:
    """Test a tokenizer folder, ours or not, without running its code.

    The folder must be complete, load on every supported version of transformers, and give consistent ids.
    In Python, a fault is a finding of the report, and only a missing folder raises TokextError.

    Args:
        folder (DIR): A tokenizer folder or a Hub id.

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
            return Report(tuple(_findings(path, vocabulary, name, _cure(folder, vocabulary, family))))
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
    return f"Run: {shlex.join(['hf-tokext', 'convert', name, '-o', *output, *options])}"


def _findings(folder: Path, vocabulary: Vocabulary, shown: str, cure: str) -> Iterator[Finding]:
    yield Finding(COMPLETE, "ok", f"The files are complete and agree on {len(vocabulary):,} tokens.")
    yield from (Finding(COMPLETE, "note", text) for text in vocabulary.conventions.notes)
    model = folder if (folder / MODEL_CONFIG_FILE).is_file() else None
    inspection = Inspection(folder, vocabulary, model, is_staged=False)
    code = {folder / name: content for name, content in code_files(vocabulary.model.engine).items()}
    if inspection.ours and any(not file.is_file() or file.read_bytes() != code[file] for file in code):
        text = "Its code is another release's and was not run; the installed one was."
        yield Finding(PORTABLE, "skip", text)
    for finding in inspection.findings():
        yield replace(finding, message=f"{finding.message} {cure}") if finding.status == "fail" else finding
    if not inspection.needs_trust and is_version_4():
        config, model_type = inspection.config, inspection.configs.model.get("model_type")
        imposed = None if code_slots(config) else imposed_on_5(model_type)
        on_5 = imposed or class_named(inspection.configs.class_name)
        if on_5.misreads_on_5(vocabulary, config):
            text = f"On transformers 5, {on_5.name} cuts text otherwise than {JSON_FILE}. {cure}"
            yield Finding(SAME_IDS, "note", text)
    if lost := unreachable(vocabulary):
        texts = ", ".join(f"{vocabulary.readable(index)} ({index})" for index in lost[:_LISTED])
        if len(lost) > _LISTED:
            texts += f", and {len(lost) - _LISTED:,} more (`hf-tokext vocab --unreachable`)"
        yield Finding(IDS, "note", f"Unreachable pieces ({len(lost):,}): {texts}.")
    yield from _model_findings(folder, vocabulary, shown)
    yield _origin(folder)


def _origin(folder: Path) -> Finding:
    try:
        record = read_provenance(folder)
    except TokextError as error:
        return Finding(ORIGIN, "fail", str(error))
    if record is None:
        return Finding(ORIGIN, "note", f"No {PROVENANCE_FILE} says where it came from. `convert` writes one.")
    if not (folder / CONFIG_FILE).exists():
        return Finding(ORIGIN, "fail", f"`{record['command']}` was interrupted here. Run it again.")
    return Finding(ORIGIN, "ok", f"Written by `hf-tokext {record['command']}`, version {record['version']}.")


def _model_findings(folder: Path, vocabulary: Vocabulary, shown: str) -> Iterator[Finding]:
    """Compares a folder's tokenizer with the model that lies beside it."""
    model = Checkpoint(folder)
    base = model.base()
    rows = model.rows or (base and base.rows)
    if fault := (_base_fault(model, base, vocabulary) if base else model_fault(model, vocabulary, shown)):
        yield Finding(MODEL, "fail", str(fault)[0].upper() + str(fault)[1:])
    elif rows:
        sizes = f"The tokenizer has {len(vocabulary):,} tokens and the model {rows:,} rows"
        recorded = ", and the weights were adapted to it" if (base or model).record else ""
        yield Finding(MODEL, "ok", f"{sizes}{recorded}.")
    elif model.is_adapter:
        yield Finding(MODEL, "skip", "The adapter's base model is not on this machine, and was not compared.")


def _base_fault(adapter: Checkpoint, base: Checkpoint, vocabulary: Vocabulary) -> str | None:
    """Checks a tokenizer against a peft adapter's own embedding, or else against its base model."""
    name, rows = f"the adapter's base, {base.folder}", adapter.rows or base.rows
    cure = "Put back the tokenizer that the adapter was trained with, or name the right base."
    if rows and rows < len(vocabulary):
        return f"the tokenizer has {len(vocabulary):,} tokens, and {name}, has {rows:,} rows. {cure}"
    try:
        trained_vocabulary(base, vocabulary)
    except Mismatch as mismatch:
        return f"the tokenizer does not suit {name}: {mismatch} {cure}"
    return None
