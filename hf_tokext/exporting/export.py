"""Writes a tokenizer, alone or with its model, as a GGUF file that gives the same ids in llama.cpp."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..checkpoints.files import ADAPTER_FILE
from ..checkpoints.model import Checkpoint
from ..corpus import CorpusLike, as_corpus
from ..errors import OUTPUT, Option, TokextError, require
from ..formats.readers import blamed_on
from ..progress import Progress, as_progress, silent
from ..reading.locate import Source, locate, source_name
from ..reading.read import read_vocabulary
from ..summaries import WrittenResult, format_bytes, note_lines, plural
from ..vocabulary import Vocabulary
from ..writing.weights import model_fault
from .output import GgufOutput
from .ranks_file import RanksExport, export_ranks

_CHARACTERS_IN_A_RUN = 4 << 20
_BASE, _CONVERTER = Option("base_gguf"), Option("llama_cpp")


@dataclass(frozen=True)
class Export(WrittenResult):
    """The result of `export`."""

    path: Path
    #: The tokens in the file, with a placeholder for each spare row of the model.
    size: int
    #: llama.cpp's names for the algorithm, such as "gpt2", and for the split pattern, such as "qwen2".
    algorithm: str
    pre_tokenizer: str
    #: The number of tensors in the file, and the names of those that were rebuilt, not copied from the base.
    tensors: int
    replaced: tuple[str, ...]
    #: The texts and tokens on which llama-tokenize matched the folder. Both are 0 if it is not on the path.
    compared_texts: int
    compared_tokens: int
    notes: tuple[str, ...]
    #: The size of the file.
    bytes: int
    #: The number of places in the corpus where two added terms overlap, and llama.cpp matches the other one.
    overlaps: int = 0

    def _summary(self) -> Iterator[str]:
        if not self.tensors:
            yield (
                "This file has no weights, and cannot run. For a model that does, pass --base-gguf FILE, the "
                "GGUF of the model that was adapted, or --llama-cpp DIR, a checkout whose converter writes "
                "the weights."
            )
        if self.replaced:
            copied = plural(self.tensors - len(self.replaced), "other tensor")
            yield f"Rebuilt {' and '.join(self.replaced)}, and copied the base's {copied}."
        if self.compared_texts:
            compared = f"{plural(self.compared_texts, 'text')} of {plural(self.compared_tokens, 'token')}"
            but = f", but for {plural(self.overlaps, 'place')} where terms overlap" if self.overlaps else ""
            yield f"llama-tokenize gives the folder's ids on {compared}{but}."
        yield from note_lines(self.notes)
        content = plural(self.tensors, "tensor") if self.tensors else "no weights"
        kind = f"{self.algorithm}, pre-tokenizer {self.pre_tokenizer}"
        yield f"Wrote {self.path}: {format_bytes(self.bytes)}, {self.size:,} tokens ({kind}), {content}."


def export(
    folder: Source,
    output: str | os.PathLike[str],
    *,
    base_gguf: str | os.PathLike[str] | None = None,
    llama_cpp: str | os.PathLike[str] | None = None,
    converter_flags: Sequence[str] = (),
    corpus: CorpusLike | None = None,
    family: str | None = None,
    overwrite: bool = False,
    progress: Progress | bool = silent,
) -> Export | RanksExport:
    """Write a GGUF file for llama.cpp, with or without weights, or tiktoken's ranks.

    Without `base_gguf` or `llama_cpp`, the file holds the vocabulary alone. Where llama-tokenize is on the
    path, the file is written only if it gives the folder's ids there.

    Args:
        folder: A model's folder, such as `adapt` writes. For the vocabulary alone, any tokenizer.
        output (FILE): The .gguf or .tiktoken file to write.
        base_gguf: The GGUF file of the model that was adapted, quantised or not. Its vocabulary and its
            tensors with a row for each token are replaced, and the others are copied.
        llama_cpp (DIR): A checkout of llama.cpp, whose converter is run for the weights. For fine-tuned
            models.
        converter_flags (FLAG): A flag to pass on to that converter, such as "--no-mtp".
        corpus: More text on which to compare the ids.
        overwrite: Replace a file that an earlier export wrote.

    Example:
        >>> hf_tokext.export("model", "vocabulary.gguf").tensors
        0
    """
    progress = as_progress(progress)
    if base_gguf is not None and llama_cpp is not None:
        raise TokextError(_BASE, " and ", _CONVERTER, " are two sources for the same weights. Pass one.")
    if converter_flags and llama_cpp is None:
        raise TokextError(Option("converter_flags"), " needs ", _CONVERTER, ". Pass that too, or neither.")
    if (ending := Path(output).suffix.lower()) not in (".gguf", ".tiktoken", ""):
        raise TokextError(f"{output}: export writes .gguf and .tiktoken files. Name one with ", OUTPUT, ".")
    texts = None if corpus is None else as_corpus(corpus)
    batches = texts.batches(_CHARACTERS_IN_A_RUN, progress) if texts else ()
    if ending == ".tiktoken":
        if base_gguf or llama_cpp:
            raise TokextError(f"{output}: holds no weights. Leave out ", _BASE, " and ", _CONVERTER, ".")
        vocabulary = read_vocabulary(path := locate(folder), family=family, words=True)
        with blamed_on(source_name(folder)):
            return export_ranks(vocabulary, output, batches, [[*path.glob("*.json")] or path, texts])
    require("gguf", extra="gguf", purpose="export")
    from .base_model import read_base, write_from_base
    from .comparison import LlamaComparison
    from .converter import find_converter, write_by_converter
    from .tokenizer_metadata import write_vocabulary

    script = None if llama_cpp is None else find_converter(Path(llama_cpp))
    path = locate(folder)
    # An earlier export may lie in the folder. It is not an input, so it may be overwritten.
    files = [file for file in path.glob("*") if file.is_file() and file.suffix != ".gguf"]
    target = GgufOutput(output, overwrite, [files or path, base_gguf, texts])
    with target, target.staging() as stage:
        base = None if base_gguf is None else read_base(Path(os.path.expanduser(base_gguf)))
        vocabulary = read_vocabulary(path, family=family, words=True)
        with blamed_on(source_name(folder)):
            model = Checkpoint(path)
            _require_own_weights(model, vocabulary, source_name(folder), bool(base or script))
            if base:
                written = write_from_base(stage, model, vocabulary, base, progress)
            elif script:
                progress("Running the converter", 0, None)
                written = write_by_converter(stage, model, vocabulary, script, converter_flags)
            else:
                written = write_vocabulary(stage, path, vocabulary)
        target.complete_mark()
        tokenizer = written.tokenizer
        comparison = LlamaComparison(stage, tokenizer)
        notes = (*tokenizer.notes, *written.notes, *comparison.run(batches, progress))
        target.publish()
    return Export(
        path=target.shown,
        size=len(tokenizer.get("tokens")),
        algorithm=tokenizer.get("model"),
        pre_tokenizer=tokenizer.get("pre"),
        tensors=written.tensors,
        replaced=written.replaced,
        compared_texts=comparison.texts,
        compared_tokens=comparison.tokens,
        notes=notes,
        bytes=target.shown.stat().st_size,
        overlaps=comparison.overlaps,
    )


def _require_own_weights(model: Checkpoint, vocabulary: Vocabulary, shown: str, with_weights: bool) -> None:
    """Raises if the model was not trained for these tokens. A vocabulary-only export allows appended ones."""
    trained = model.trained_for(vocabulary) if model.has_weights else vocabulary
    if not with_weights:
        return
    # Control tokens past the model's last row, as Gemma 3 has, are left out of the file.
    controls = {token.id for token in vocabulary.added if token.special and token.id >= (model.rows or 0)}
    untrained = range(len(trained), len(vocabulary))
    only_controls = untrained and controls.issuperset(untrained)
    if not only_controls and (fault := model_fault(model, vocabulary, shown)):
        raise TokextError(str(fault))
    if (model.folder / ADAPTER_FILE).exists():
        cure = "Merge it with merge_and_unload(), save the result to a new folder, and export that with "
        raise TokextError(f"holds a peft adapter, which the file would lack. {cure}", _CONVERTER, ".")
