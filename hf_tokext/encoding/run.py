"""One run of `encode`, or of one cluster task: it encodes the missing shards, and publishes them all."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from ..corpus import Corpus
from ..corpus.corpus import with_options
from ..corpus.partition import Division
from ..corpus.records import CONVERSATIONS, folded
from ..corpus.rows import SKIP_BAD, corpus_option
from ..errors import OVERWRITE, Message, Option, TokextError, with_flags, with_keywords
from ..formats.fingerprint import fingerprint
from ..progress import Progress, silent
from ..vocabulary import Vocabulary, runtime_settings
from .array_encoder import too_long
from .chat_rows import Tally, chat_or_text, refuse_mixture
from .id_files import assemble, id_type, parquet_batches, rows_digest
from .long_documents import MAX_WHOLE_BYTES
from .output import FORMAT, EncodeOutput
from .pool import lean_memory, map_in_order
from .result import Encoded, from_manifest
from .settings import EncodeSettings
from .shards import MARKERS, CorpusChanged, Shard, ShardText, ShardWriter, grouped, hash_text, joined_digest


@dataclass(frozen=True)
class Run:
    vocabulary: Vocabulary
    output: EncodeOutput
    engine: str | None
    workers: int
    progress: Progress = silent
    #: Whether this is one task of a cluster, whose output may be empty.
    is_task: bool = False

    def write(
        self, corpus: Corpus, asked: EncodeSettings, *, overwrite: bool, task: int = 0, tasks: int = 1
    ) -> Encoded:
        """Encodes the corpus, or one task's share of it, and reuses any work that the output holds."""
        vocabulary, output = self.vocabulary, self.output
        with output.locked(), lean_memory():
            earlier = output.earlier_jobs()
            resumed = earlier[0]["settings"] if earlier and not overwrite else None
            settings, stored, old_defaults = asked.resolved(vocabulary, resumed)
            redo = self._spelled(output.start_anew)
            notes = [
                f"An earlier release began this output, so {each}. To redo it, {redo}."
                for each in old_defaults
            ]
            division = divide(corpus, vocabulary, settings, task, tasks)
            self.progress("Loading the engine", 0, None)
            skip_bad = division.row_filter.skip_bad
            writer = ShardWriter(vocabulary, settings, self.engine, output.stage, skip_bad=skip_bad)
            job = {"tokenizer": self._tokenizer(earlier), "settings": stored, "reading": division.identity()}
            if manifest := output.begin(job, overwrite=overwrite):
                self._verify_finished(division, writer, manifest)
                notes.insert(0, "This output was finished already, and is intact.")
                return from_manifest(output.shown, manifest, {}, notes)
            shards, tally = self._encode(division, writer)
            manifest = self._finish(job, settings, shards, tally, division.corpus)
        if reused := sum(shard.reused for shard in shards):
            notes.insert(0, f"{reused:,} of {len(shards):,} shards were kept from an earlier run.")
        engines = sum((Counter(shard.engines) for shard in shards), Counter[str]())
        notes += map(self._spelled, self._notes(corpus, asked, tally))
        return from_manifest(output.shown, manifest, engines, notes)

    def _spelled(self, note: Message) -> str:
        """A task is set up in Python, whereas the result of `encode` prints as the command does."""
        return with_keywords(note) if self.is_task else with_flags(note)

    def _tokenizer(self, earlier: list[dict[str, Any]]) -> dict[str, Any]:
        """Describes the tokenizer, with the same version of its fingerprint as the `earlier` jobs have."""
        vocabulary, rules = self.vocabulary, runtime_settings(self.vocabulary)
        return {
            "sha256": fingerprint(vocabulary, *(job["tokenizer"].get("sha256") for job in earlier)),
            "tokens": len(vocabulary),
            "family": rules.family,
            "template": rules.single,
            "eos_token": vocabulary.conventions.roles.get("eos_token"),
            "pattern": rules.pattern,
        }

    def _encode(self, division: Division, writer: ShardWriter) -> tuple[list[Shard], Tally]:
        writer.refuse_rejected_engine()
        shards, tally, documents, done = [], Tally(), 0, 0
        self.progress("Encoding", 0, division.total)
        try:
            for shard in map_in_order(writer, enumerate(grouped(division)), self.workers):
                shards.append(shard)
                tally.add(shard.tally)
                refuse_mixture(tally.chats, documents := documents + shard.read.documents)
                self.progress("Encoding", done := done + shard.read.size, division.total)
            # If an earlier run finished more shards than there are now, it read a longer stream.
            if any(int(marker.stem) >= len(shards) for marker in self.output.stage.glob(MARKERS)):
                raise CorpusChanged
        except CorpusChanged:
            raise self.output.conflict("an unfinished output of another corpus") from None
        self._count(division, (shard.read for shard in shards))
        return shards, tally

    def _finish(
        self, job: dict[str, Any], settings: EncodeSettings, shards: list[Shard], tally: Tally, corpus: Corpus
    ) -> dict[str, Any]:
        """Makes the final files and publishes them with their manifest, which it returns."""
        self.progress("Finishing the files", 0, None)
        dtype, parts = id_type(len(self.vocabulary)), [shard.file for shard in shards]
        files = assemble(parts, self.output.stage, settings.format, settings.pack, dtype, self.workers)
        encoded, tokens = (sum(file.tokens for file in each) for each in (parts, files.values()))
        if not files and not self.is_task:
            if tally.refused:
                fault = "the template refuses every chat. To see why, run with "
                raise TokextError(fault, OVERWRITE, " and without ", SKIP_BAD, ".")
            fault = f": the corpus has only {encoded:,} tokens. Pass a shorter length, with "
            raise TokextError(Option("pack", settings.pack), fault, OVERWRITE, ".")
        manifest = {
            "format": FORMAT,
            **job,
            "corpus": {"digest": joined_digest(shard.read.digest for shard in shards), **corpus.summary()},
            "id_type": dtype if settings.format == "megatron" else "int32",
            "documents": sum(shard.read.documents for shard in shards) - tally.refused,
            "chats": tally.chats - tally.refused,
            "rows": sum(file.rows for file in files.values()),
            "tokens": tokens,
            "dropped_tokens": encoded - tokens,
            "files": [{"name": name, **file.entry()} for name, file in files.items()],
        }
        self.output.finish(manifest, [file.path for file in files.values()])
        return manifest

    def _verify_finished(self, division: Division, writer: ShardWriter, manifest: Mapping[str, Any]) -> None:
        """Raises unless the finished output is undamaged, and was made from this corpus."""
        self.progress("Checking the finished output", 0, None)
        reads = list(map_in_order(hash_text, zip(grouped(division)), self.workers))
        is_same = joined_digest(read.digest for read in reads) == manifest["corpus"]["digest"]
        if not is_same and not (manifest.get("chats") and division.rereadable):
            raise self.output.conflict("a finished output of another corpus")
        self.output.refuse_damage(manifest)
        if not is_same:
            # Release 0.2.0 hashed chats in another form, so encode them again and compare the rows.
            batches = writer.columns(ShardText(), division, Tally())
            stored = parquet_batches(self.output.path / file["name"] for file in manifest["files"])
            if rows_digest(batches) != rows_digest(stored):
                raise self.output.conflict("chats with other rows, from another corpus or an earlier release")
        self._count(division, reads)

    def _count(self, division: Division, reads: Iterable[ShardText]) -> None:
        counts = (block for read in reads for block in read.counts)
        division.record_counts(counts, may_be_empty=self.is_task)

    def _notes(self, corpus: Corpus, asked: EncodeSettings, tally: Tally) -> Iterator[Message]:
        unread = [name for counts in corpus.counts for name in counts.unread]
        yield from tally.notes(unread)
        if tally.chats:
            return
        if asked.chat and (name := next((n for n in unread if folded(n) in CONVERSATIONS), None)):
            cure = corpus_option("text_column", name)
            yield f"The column {name!r} was not used. To encode chats, pass ", cure, "."
        if asked.allow_control_tokens:
            yield Option("allow_control_tokens"), " had no effect, since it is for chats."
        columns = {folded(name) for counts in corpus.counts for name in counts.columns}
        has_template = self.vocabulary.conventions.config.get("chat_template")
        if asked.chat and not has_template and not columns.isdisjoint(CONVERSATIONS):
            yield (
                "The tokenizer has no chat template, so the chats were encoded as text, with no roles and no "
                "labels. Give it one with hf-tokext edit --chat-template.",
            )


def divide(
    corpus: Corpus, vocabulary: Vocabulary, settings: EncodeSettings, task: int = 0, tasks: int = 1
) -> Division:
    if settings.chat:
        corpus = with_options(corpus, read_record=partial(chat_or_text, chosen=settings.chosen))
    # Only BPE can encode a long document in parts.
    limit = None if vocabulary.model.is_bpe else (MAX_WHOLE_BYTES, too_long(vocabulary))
    return Division(corpus, limit=limit, task=task, tasks=tasks)
