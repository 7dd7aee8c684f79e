"""Writes a tokenizer, alone or with its model, as a GGUF file that gives the same ids in llama.cpp."""

import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..checkpoints.model import Checkpoint
from ..corpus import CorpusLike, as_corpus
from ..errors import TokextError, require
from ..formats.encoder import Encoder
from ..progress import Progress, as_progress, silent
from ..reading.locate import Source, locate, source_name
from ..reading.read import blamed_on, read_vocabulary
from ..summaries import WrittenResult, format_bytes, note_lines, plural
from ..vocabulary import Vocabulary
from ..writing.weights import model_fault
from .algorithms import choose_algorithm
from .ranks_file import RanksExport, export_ranks

_CHARACTERS_IN_A_RUN = 4 << 20


@dataclass(frozen=True)
class Export(WrittenResult):
    """The result of `export`."""

    path: Path
    #: The tokens in the file, with a placeholder for each spare row of the model.
    size: int
    #: llama.cpp's names for the algorithm, such as "gpt2", and for the split pattern, such as "qwen2".
    algorithm: str
    pre_tokenizer: str
    #: The number of tensors in the file, and the names of those that replace or join a base file's.
    tensors: int
    replaced: tuple[str, ...]
    #: The texts and tokens on which llama-tokenize matched the folder. Both are 0 if it is not on the path.
    compared_texts: int
    compared_tokens: int
    notes: tuple[str, ...]
    #: The size of the file.
    bytes: int
    #: The places in the corpus where two terms overlap, and llama.cpp takes the other one.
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
        raise TokextError("--base-gguf and --llama-cpp are two sources for the same weights. Pass one.")
    if converter_flags and llama_cpp is None:
        raise TokextError("--converter-flag is for the converter of --llama-cpp. Pass that too, or neither.")
    texts = None if corpus is None else as_corpus(corpus)
    if (ending := Path(output).suffix.lower()) == ".tiktoken":
        if base_gguf or llama_cpp:
            raise TokextError(f"{output}: holds no weights. Leave out --base-gguf and --llama-cpp.")
        vocabulary = read_vocabulary(path := locate(folder), family=family, words=True)
        with blamed_on(source_name(folder)):
            batches = texts.batches(_CHARACTERS_IN_A_RUN, progress) if texts else ()
            return export_ranks(vocabulary, output, batches, [[*path.glob("*.json")] or path, texts])
    if ending not in (".gguf", ""):
        raise TokextError(f"{output}: export writes .gguf and .tiktoken files. Name one of those with -o.")
    require("gguf", extra="gguf", purpose="export")
    from .base_model import read_base
    from .comparison import PROGRAM, LlamaComparison
    from .routes import GgufOutput, find_converter, write_by_converter, write_from_base, write_vocabulary

    converter = None if llama_cpp is None else find_converter(llama_cpp)
    path = locate(folder)
    # An earlier export may lie in the folder.
    files = [file for file in path.glob("*") if file.is_file() and file.suffix != ".gguf"]
    target = GgufOutput(output, overwrite, [files or path, base_gguf, texts])
    with target, target.staging() as stage:
        base = None if base_gguf is None else read_base(Path(os.path.expanduser(base_gguf)))
        vocabulary = read_vocabulary(path, family=family, words=True)
        with blamed_on(source_name(folder)):
            _require_own_weights(Checkpoint(path), vocabulary, source_name(folder), bool(base or converter))
            algorithm, encoder = choose_algorithm(vocabulary), Encoder(vocabulary, controls=True)
            if base:
                written = write_from_base(stage, path, encoder, algorithm, base, progress)
            elif converter:
                written = write_by_converter(
                    stage, path, encoder, algorithm, (converter, converter_flags), progress
                )
            else:
                written = write_vocabulary(stage, path, encoder, algorithm)
        target.complete_mark()

        notes, compared = [*written.tokenizer.notes, *written.notes], (0, 0)
        uncomposed = overlaps = 0
        if program := shutil.which(PROGRAM):
            progress("Comparing the ids", 0, None)
            comparison = LlamaComparison(program, stage, encoder, written.tokenizer, algorithm)
            comparison.compare_probes()
            for batch in texts.batches(_CHARACTERS_IN_A_RUN, progress) if texts else ():
                comparison.compare(batch)
            uncomposed, overlaps = comparison.uncomposed, comparison.overlaps
            compared = comparison.texts - uncomposed - comparison.misread, comparison.tokens
            if count := comparison.misread:
                symbols = " or ".join(algorithm.reserved)
                notes.append(f"{symbols} gives other ids in {count:,} of the corpus's documents.")
        else:
            notes.append(f"The file was not compared with the folder: {PROGRAM} is not on the path.")
        if algorithm.needs_nfc:
            notes.append(_about_nfc(uncomposed))
        target.publish()
    get = written.tokenizer.get
    names = get("model"), get("pre")
    return Export(
        target.shown,
        len(get("tokens")),
        *names,
        written.tensors,
        written.replaced,
        *compared,
        tuple(notes),
        bytes=target.shown.stat().st_size,
        overlaps=overlaps,
    )


def _require_own_weights(model: Checkpoint, vocabulary: Vocabulary, shown: str, with_weights: bool) -> None:
    """Raises if a model's rows do not fit its tokens. A vocabulary alone may still await its rows."""
    trained = model.trained_for(vocabulary) if model.has_weights else vocabulary
    controls = {token.id for token in vocabulary.added if token.special and token.id >= (model.rows or 0)}
    only_controls = len(trained) < len(vocabulary) and controls.issuperset(
        range(len(trained), len(vocabulary))
    )
    if with_weights and not only_controls and (fault := model_fault(model, vocabulary, shown)):
        raise TokextError(fault)


def _about_nfc(uncomposed: int) -> str:
    note = "The folder composes text to Unicode's NFC, and llama.cpp does not, for the base model either."
    found = f" The corpus gets other ids there in {uncomposed:,} of its documents."
    return f"{note}{found if uncomposed else ''} Compose prompts before you send them."
