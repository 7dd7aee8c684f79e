"""Encodes a corpus into a folder, in shards, so that a failed run can resume."""

import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any, Literal

from ..corpus import Corpus, CorpusLike, as_corpus
from ..corpus.corpus import with_options
from ..corpus.partition import Division
from ..corpus.records import CONVERSATIONS, folded
from ..errors import TokextError
from ..formats.fingerprint import fingerprint
from ..progress import Progress, as_progress, silent
from ..reading.locate import Source
from ..reading.read import read_vocabulary
from ..runtime.tokenizer.json_parts import load_part
from ..summaries import WrittenResult, format_bytes, note_lines, plural
from ..vocabulary import Vocabulary, runtime_settings
from .array_encoder import ArrayEncoder, too_long, without_special_tokens
from .chat_rows import MIXED, ChatEncoder, Tally, chat_or_text
from .id_files import assemble, id_type, parquet_batches, rows_digest
from .long_documents import MAX_WHOLE_BYTES
from .output import FORMAT, EncodeOutput
from .pool import lean_memory, map_in_order, refuse_unguarded_import, usable_cores
from .shards import CorpusChanged, Shard, ShardText, ShardWriter, grouped, hash_text, rejected_engines

MAX_PACK = 1 << 24
#: The counts in a manifest.
TOTALS = ("documents", "rows", "tokens", "dropped_tokens")
_DOCUMENT_ENDS = ("<|endoftext|>", "<|end_of_text|>")
#: The first releases had none of these settings. They encoded chats as text, and chose no separator.
_LATER_SETTINGS = ("chat", "separator", "allow_control_tokens", "chosen")


@dataclass(frozen=True)
class Encoded(WrittenResult):
    """What `encode` wrote.

    Attributes:
        path, files: The output folder, and its files of ids in corpus order.
        documents, rows, tokens: How many were encoded. Rows differ from documents with `pack`, and where
            a chat template needs several rows for one chat.
        pack, dropped: The length of packed rows, and the tokens at the end that were too few for one more.
        engines: The bytes of text that each engine encoded. Empty if the output was finished already.
        notes: What the user should know, such as that shards were kept from an earlier run.
        chats: Whether the documents were chats, so that the files have a `labels` column.
        separator: The token that was put after each document, other than by `eos`.
    """

    path: Path
    files: tuple[Path, ...]
    documents: int
    rows: int
    tokens: int
    dropped: int
    engines: Mapping[str, int]
    notes: tuple[str, ...]
    chats: bool
    separator: str | None
    pack: int | None

    def _summary(self) -> Iterator[str]:
        yield from note_lines(self.notes)
        if used := sorted(self.engines.items(), key=lambda item: -item[1]):
            yield "Encoded with " + ", ".join(f"{name} ({format_bytes(size)})" for name, size in used)
        if self.chats:
            chats = plural(self.documents, "chat")
            yield f"Encoded {chats} with the chat template, and labelled the answers."
        if self.separator:
            yield f"Each document ends with {self.separator}."
        packed = f" of {self.pack:,}; the last {self.dropped:,} did not fill one" if self.pack else ""
        yield f"{self.path} holds {self.tokens:,} tokens in {plural(self.rows, 'row')}{packed}."
        if any(file.suffix == ".bin" for file in self.files):
            yield f"Megatron's --data-path is {self.path / 'tokens'}"
        else:
            files = str(self.path / "*.parquet")
            yield f'Load it with datasets.load_dataset("parquet", data_files={files!r})'


@dataclass(frozen=True)
class EncodeSettings:
    """All that decides the output, apart from the tokenizer and the corpus."""

    format: str = "parquet"
    pack: int | None = None
    special_tokens: bool = True
    eos: bool = False
    parse_control_tokens: bool = False
    chat: bool = True
    separator: str | None = None
    allow_control_tokens: tuple[str, ...] = ()
    chosen: bool = False

    def __post_init__(self) -> None:
        if self.format not in ("parquet", "megatron"):
            raise TokextError(f"--format {self.format}: choose parquet or megatron.")
        if self.pack is not None and not 1 <= self.pack <= MAX_PACK:
            raise TokextError(f"--pack {self.pack}: pass a length from 1 to {MAX_PACK:,}.")

    def resolved(self, vocabulary: Vocabulary) -> "EncodeSettings":
        """Fills in the defaults that depend on the tokenizer."""
        chat = self.chat and bool(vocabulary.conventions.config.get("chat_template"))
        # Megatron joins the documents when it trains, as `pack` does here.
        joins = self.pack or self.format == "megatron"
        is_open = joins and self.special_tokens and not self.eos and self.separator is None
        # Tokens around each text, such as LLaMA's <s>, separate the documents already.
        if not is_open or _surrounds_texts(vocabulary):
            return replace(self, chat=chat)
        # The eos of a chat model ends a turn. Its documents were separated by the eos of its base model.
        roles, controls = vocabulary.conventions.roles, {t.text for t in vocabulary.added if t.special}
        choices = (*_DOCUMENT_ENDS, roles.get("eos_token"), roles.get("sep_token"), roles.get("bos_token"))
        if not (separator := next((text for text in choices if text in controls), None)):
            raise TokextError(
                "this tokenizer has no eos token to separate documents with. Pass --separator TOKEN, "
                "or --no-special-tokens to run them together."
            )
        return replace(self, chat=chat, separator=separator)

    def conflict_with_chats(self) -> str | None:
        """Says why these settings cannot write chats, or gives None if they can."""
        if self.format == "megatron":
            return "--format megatron cannot hold their labels"
        if self.pack:
            return "--pack would cut answers from their prompts, and cannot hold labels"
        if self.eos or self.separator or not self.special_tokens:
            flag = "--eos" if self.eos else "--separator" if self.separator else "--no-special-tokens"
            return f"their template decides the tokens around them, so {flag} does not apply"
        return None

    def stored(self, vocabulary: Vocabulary) -> dict[str, Any]:
        """Returns the settings as a job holds them. A chat template decides ids, so "chat" has its hash."""
        template = json.dumps(
            [vocabulary.conventions.config.get("chat_template"), vocabulary.conventions.roles], sort_keys=True
        )
        chat = self.chat and sha256(template.encode()).hexdigest()[:16]
        stored = {**vars(self), "chat": chat, "allow_control_tokens": list(self.allow_control_tokens)}
        return {name: value for name, value in stored.items() if name != "chosen" or value}


def _surrounds_texts(vocabulary: Vocabulary) -> bool:
    if processor := vocabulary.model.pipeline.get("post_processor"):
        return bool(load_part("post_processor", processor).num_special_tokens_to_add(False))
    return len(vocabulary.conventions.single) > 1


@dataclass(frozen=True)
class Run:
    vocabulary: Vocabulary
    settings: EncodeSettings
    engine: str | None
    workers: int
    progress: Progress = silent
    #: Whether this is one task of many, whose output may be empty.
    partial: bool = False

    def write(
        self, corpus: Corpus, output: EncodeOutput, *, overwrite: bool, task: int = 0, tasks: int = 1
    ) -> Encoded:
        """Encodes the corpus, or one task's share of it, and goes on from any work that `output` holds."""
        with output.locked(), lean_memory():
            earlier = [] if overwrite else output.earlier_jobs()
            settings, stored, notes = self._settings(earlier, output)
            division = self._divide(corpus, settings, task, tasks)
            self.progress("Loading the engines", 0, None)
            writer = self._writer(settings, output.stage, skip_bad=division.row_filter.skip_bad)
            job = {
                "tokenizer": self._tokenizer(output.earlier_jobs()),
                "settings": stored,
                "reading": division.identity(),
            }
            if manifest := output.begin(job, overwrite=overwrite):
                self._verify_finished(division, output, writer, manifest)
                return result(
                    output, manifest, {}, ["This output was finished already, and is intact.", *notes]
                )
            shards, shard_notes = self._shards(division, output, writer)
            tally = Tally()
            for shard in shards:
                tally.add(shard.tally)
            manifest = self._finish(job, shards, tally, division, output)
        engines = sum((Counter(shard.engines) for shard in shards), Counter[str]())
        return result(output, manifest, engines, [*shard_notes, *notes, *self._text_notes(corpus, tally)])

    def _settings(
        self, earlier: list[dict[str, Any]], output: EncodeOutput
    ) -> tuple[EncodeSettings, dict[str, Any], list[str]]:
        """Returns the settings to run with, those to store, and any note on them.

        Work that an earlier release began keeps that release's defaults, so that it can be finished.
        """
        asked, began = self.settings, earlier[0]["settings"] if earlier else None

        def note(consequence: str) -> str:
            return f"An earlier release began this output, so {consequence}. To redo it, {output.start_anew}."

        if (
            began
            and began.keys().isdisjoint(_LATER_SETTINGS)
            and not (asked.separator or asked.allow_control_tokens or asked.chosen)
        ):
            joins = asked.pack or asked.format == "megatron"
            differs = joins or (asked.chat and self.vocabulary.conventions.config.get("chat_template"))
            stored = {name: value for name, value in vars(asked).items() if name not in _LATER_SETTINGS}
            notes = [note("chats in it are plain text, and no separator was added")]
            return replace(asked, chat=False), stored, notes if differs else []
        settings, notes = asked.resolved(self.vocabulary), []
        unseparated = replace(settings, separator=asked.separator)
        if settings != unseparated and began == unseparated.stored(self.vocabulary):
            settings, notes = unseparated, [note("nothing separates its documents")]
        return settings, settings.stored(self.vocabulary), notes

    def _divide(self, corpus: Corpus, settings: EncodeSettings, task: int, tasks: int) -> Division:
        whole = not self.vocabulary.model.is_bpe
        limit = (MAX_WHOLE_BYTES, too_long(self.vocabulary)) if whole else None
        corpus = (
            with_options(corpus, read_record=partial(chat_or_text, chosen=settings.chosen))
            if settings.chat
            else corpus
        )
        return Division(corpus, limit=limit, task=task, tasks=tasks)

    def _tokenizer(self, earlier: list[dict[str, Any]]) -> dict[str, Any]:
        """Describes the tokenizer, with the version of its hash that the `earlier` jobs hold."""
        vocabulary, rules = self.vocabulary, runtime_settings(self.vocabulary)
        return {
            "sha256": fingerprint(vocabulary, *(job["tokenizer"].get("sha256") for job in earlier)),
            "tokens": len(vocabulary),
            "family": rules.family,
            "template": rules.single,
            "eos_token": vocabulary.conventions.roles.get("eos_token"),
            "pattern": rules.pattern,
        }

    def _writer(self, settings: EncodeSettings, stage: Path, *, skip_bad: bool) -> ShardWriter:
        vocabulary, parses = self.vocabulary, settings.parse_control_tokens
        encoder = ArrayEncoder(
            vocabulary,
            special_tokens=settings.special_tokens,
            eos=settings.eos,
            separator=settings.separator,
            parse_control_tokens=parses,
            engine=self.engine,
        )
        allowed = ["*"] if parses else settings.allow_control_tokens
        chats = ChatEncoder(
            vocabulary,
            without_special_tokens(encoder),
            allowed,
            settings.conflict_with_chats(),
            skip_bad=skip_bad,
        )
        kept_as_text = [token.text for token in vocabulary.added if token.special and not parses]
        raw_type = id_type(len(vocabulary)) if settings.format == "megatron" or settings.pack else None
        return ShardWriter(encoder, chats if settings.chat else None, kept_as_text, stage, raw_type)

    def _finish(
        self, job: dict[str, Any], shards: list[Shard], tally: Tally, division: Division, output: EncodeOutput
    ) -> dict[str, Any]:
        """Makes the final files and publishes them with their manifest, which it returns."""
        self.progress("Finishing the files", 0, None)
        format, pack, dtype = self.settings.format, self.settings.pack, id_type(len(self.vocabulary))
        parts = [(shard.path, shard.written) for shard in shards]
        files = assemble(parts, output.stage, format, pack, dtype, self.workers)
        encoded = sum(shard.written.tokens for shard in shards)
        if not files and tally.refused and not self.partial:
            raise TokextError(
                "the template refuses every chat. Run with --overwrite and no --skip-bad to see why."
            )
        if not files and not self.partial:
            raise TokextError(
                f"--pack {pack}: the corpus has only {encoded:,} tokens. "
                "Pass a shorter length, with --overwrite."
            )
        tokens = sum(written.tokens for *_, written in files)
        digest = joined_digest(shard.read.digest for shard in shards)
        manifest = {
            "format": FORMAT,
            **job,
            "corpus": {"digest": digest, **division.corpus.summary()},
            "id_type": dtype if format == "megatron" else "int32",
            "documents": sum(shard.read.documents for shard in shards) - tally.refused,
            "chats": tally.chats - tally.refused,
            "rows": sum(written.rows for *_, written in files),
            "tokens": tokens,
            "dropped_tokens": encoded - tokens,
            "files": [{"name": name, **written._asdict()} for name, _, written in files],
        }
        output.finish(manifest, [path for _, path, _ in files])
        return manifest

    def _text_notes(self, corpus: Corpus, tally: Tally) -> Iterator[str]:
        unread = [name for counts in corpus.counts for name in counts.unread]
        yield from tally.notes(unread)
        if (
            self.settings.chat
            and (name := next((n for n in unread if folded(n) in CONVERSATIONS), None))
            and not tally.chats
        ):
            yield f"The column {name!r} was not used. To encode chats, pass --text-column {name}."
        if self.settings.allow_control_tokens and not tally.chats:
            yield "--allow-control-token had no effect, since it is for chats."
        columns = {folded(name) for counts in corpus.counts for name in counts.columns}
        has_template = self.vocabulary.conventions.config.get("chat_template")
        if self.settings.chat and not has_template and not columns.isdisjoint(CONVERSATIONS):
            yield (
                "The tokenizer has no chat template, so the chats were encoded as text, with no roles and no "
                "labels. Give it one with hf-tokext edit --chat-template."
            )

    def _shards(
        self, division: Division, output: EncodeOutput, writer: ShardWriter
    ) -> tuple[list[Shard], list[str]]:
        notes = []
        shards = self._encode_all(division, output, writer)
        if reused := sum(shard.reused for shard in shards):
            notes.append(f"{reused:,} of {len(shards):,} shards were kept from an earlier run.")
        while rejected := rejected_engines(output.stage):
            suspect = sum(not rejected.isdisjoint(shard.engines) for shard in shards)
            if suspect and division.rereadable:
                shards = self._encode_all(division, output, writer)
                continue
            dropped = f"{', '.join(sorted(rejected))} differed from the exact class, and was dropped"
            if suspect:
                raise TokextError(
                    f"{dropped}. It had encoded {plural(suspect, 'shard')} of a stream, which cannot be read "
                    "twice. Run the same command again, and another engine will encode those."
                )
            notes.append(f"{dropped}. None of its ids were kept.")
            break
        return shards, notes

    def _encode_all(self, division: Division, output: EncodeOutput, writer: ShardWriter) -> list[Shard]:
        shards, done, kinds = [], 0, set()
        self.progress("Encoding", 0, division.total)
        try:
            for shard in map_in_order(writer, enumerate(grouped(division, division.size)), self.workers):
                shards.append(shard)
                kinds |= {bool(shard.tally.chats)} if shard.read.documents else set()
                if len(kinds) > 1:
                    raise TokextError(MIXED)
                self.progress("Encoding", done := done + shard.read.size, division.total)
            # An earlier run finished more shards than there are now, so its stream was longer.
            if any(int(note.stem) >= len(shards) for note in output.stage.glob("[0-9]*.json")):
                raise CorpusChanged
        except CorpusChanged:
            raise output.conflict("an unfinished output of another corpus") from None
        self._count(division, (shard.read for shard in shards))
        return shards

    def _verify_finished(
        self, division: Division, output: EncodeOutput, writer: ShardWriter, manifest: Mapping[str, Any]
    ) -> None:
        self.progress("Checking the finished output", 0, None)
        reads = list(map_in_order(hash_text, zip(grouped(division, division.size)), self.workers))
        is_same = joined_digest(read.digest for read in reads) == manifest["corpus"]["digest"]
        if not is_same and not (manifest.get("chats") and division.rereadable):
            raise output.conflict("a finished output of another corpus")
        output.refuse_damage(manifest)
        if not is_same:
            # Chats that an earlier release read have another hash, so their rows decide.
            shards = grouped(division, division.size)
            batches = (batch for blocks in shards for batch in writer.columns(ShardText(), blocks, Tally()))
            stored = parquet_batches(output.path / file["name"] for file in manifest["files"])
            if rows_digest(batches) != rows_digest(stored):
                raise output.conflict("chats with other rows, from another corpus or an earlier release")
        self._count(division, reads)

    def _count(self, division: Division, reads: Iterable[ShardText]) -> None:
        for read in reads:
            for counts in read.counts:
                division.add(*counts)
        division.close(may_be_empty=self.partial)


def result(
    output: EncodeOutput, manifest: Mapping[str, Any], engines: Mapping[str, int], notes: list[str]
) -> Encoded:
    path = output.shown
    files = tuple(path / file["name"] for file in manifest["files"])
    documents, rows, tokens, dropped = (manifest[name] for name in TOTALS)
    chats, separator = bool(manifest.get("chats")), manifest["settings"].get("separator")
    return Encoded(
        path,
        files,
        documents,
        rows,
        tokens,
        dropped,
        dict(engines),
        tuple(notes),
        chats,
        separator,
        manifest["settings"].get("pack"),
    )


def joined_digest(digests: Iterable[str]) -> str:
    return sha256("".join(digests).encode()).hexdigest()


def encode(
    tokenizer: Source,
    corpus: CorpusLike,
    output: str | os.PathLike[str],
    *,
    format: Literal["parquet", "megatron"] = "parquet",
    workers: int | None = None,
    pack: int | None = None,
    special_tokens: bool = True,
    eos: bool = False,
    parse_control_tokens: bool = False,
    chat: bool = True,
    separator: str | None = None,
    allow_control_tokens: Sequence[str] = (),
    chosen: bool = False,
    engine: str | None = None,
    family: str | None = None,
    overwrite: bool = False,
    progress: Progress | bool = silent,
) -> Encoded:
    """Tokenize a whole corpus into shards, with exact ids. Run it again to resume after a failure.

    Where the tokenizer has a chat template, chats get its ids and a `labels` column, as from `ChatCollator`.

    Args:
        corpus: The documents to encode, which keep their order.
        output: The folder for the files of ids and `manifest.json`.
        format: "parquet" shards with an `input_ids` column, or a "megatron" pair of .bin and .idx.
        workers: How many cores to use. The default is all of them.
        pack (LENGTH): Join the documents, and cut them into rows of this many tokens.
        separator (TOKEN): The token to end each document with. With `pack` or "megatron", the default is the
            tokenizer's own end of a document, unless it puts tokens around each text already.
        chat: Encode a chat with the template and labels. Otherwise only its messages' text is encoded.
        allow_control_tokens (TOKEN): A control token that messages may hold, where * stands for any text.
        chosen: Train on the chosen side of preference data, which is otherwise refused.
        special_tokens, eos, parse_control_tokens, engine: As for `ArrayEncoder`.
        overwrite: Discard what an earlier run left in `output`, and start anew.

    Example:
        >>> encoded = hf_tokext.encode("base", "en.txt", "out", eos=True, workers=1)
        >>> encoded.files[0].name
        'part-00000-of-00001.parquet'
    """
    progress = as_progress(progress)
    if workers is not None and workers < 1:
        raise TokextError(f"--workers {workers}: pass 1 or more.")
    settings = EncodeSettings(
        format,
        pack,
        special_tokens,
        eos,
        parse_control_tokens,
        chat,
        separator,
        tuple(allow_control_tokens),
        chosen,
    )
    refuse_unguarded_import()
    corpus = as_corpus(corpus)
    folder = EncodeOutput(output, [corpus])
    vocabulary = read_vocabulary(tokenizer, family=family, words=True)
    run = Run(vocabulary, settings, engine, workers or usable_cores(), progress)
    return run.write(corpus, folder, overwrite=overwrite)
