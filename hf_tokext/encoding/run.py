"""One run of a job: the shards, then the files, then the manifest."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

from ..corpus import Corpus
from ..corpus.partition import Division
from ..errors import TokextError
from ..formats.fingerprint import fingerprint
from ..formats.serialise import runtime_settings
from ..progress import Progress, silent
from ..vocabulary import Vocabulary
from .array_encoder import ArrayEncoder, too_long
from .final_files import assemble
from .id_files import id_type
from .long_documents import MAX_WHOLE_BYTES
from .output import FORMAT, Output
from .pool import lean_memory, map_in_order
from .shards import CorpusChanged, Shard, ShardText, ShardWriter, grouped, hash_text, rejected_engines

MAX_PACK = 1 << 24
#: The counts in a manifest.
TOTALS = ("documents", "rows", "tokens", "dropped_tokens")


@dataclass(frozen=True)
class Encoded:
    """What `encode` wrote.

    Attributes:
        path, files: The output folder, and its files of ids in corpus order.
        documents, rows, tokens: How many were encoded. Rows differ from documents only with `pack`.
        dropped: With `pack`, the tokens at the end that were too few for one more row.
        engines: The bytes of text that each engine encoded. Empty if the output was finished already.
        notes: What the user should know, such as that shards were kept from an earlier run.
    """

    path: Path
    files: tuple[Path, ...]
    documents: int
    rows: int
    tokens: int
    dropped: int
    engines: Mapping[str, int]
    notes: tuple[str, ...]


@dataclass(frozen=True)
class EncodeSettings:
    """All that decides the output, apart from the tokenizer and the corpus."""

    format: str = "parquet"
    pack: int | None = None
    special_tokens: bool = True
    eos: bool = False
    parse_control_tokens: bool = False

    def __post_init__(self) -> None:
        if self.format not in ("parquet", "megatron"):
            raise TokextError(f"--format {self.format}: choose parquet or megatron.")
        if self.pack is not None and not 1 <= self.pack <= MAX_PACK:
            raise TokextError(f"--pack {self.pack}: pass a length from 1 to {MAX_PACK:,}.")


@dataclass(frozen=True)
class Run:
    vocabulary: Vocabulary
    settings: EncodeSettings
    engine: str | None
    workers: int
    progress: Progress = silent
    #: Whether this is one task of many, whose output may be empty.
    partial: bool = False

    def divide(self, corpus: Corpus, task: int = 0, tasks: int = 1) -> Division:
        whole = self.vocabulary.model.algorithm != "bpe"
        limit = (MAX_WHOLE_BYTES, too_long(self.vocabulary)) if whole else None
        return Division(corpus, limit=limit, task=task, tasks=tasks)

    def job(self, reading: Mapping[str, Any], output: Output) -> dict[str, Any]:
        vocabulary, rules = self.vocabulary, runtime_settings(self.vocabulary)
        tokenizer = {
            "sha256": fingerprint(vocabulary, *output.stored_fingerprints()),
            "tokens": len(vocabulary),
            "family": rules.family,
            "template": rules.single,
            "eos_token": vocabulary.conventions.roles.get("eos_token"),
            "pattern": rules.pattern,
        }
        return {"tokenizer": tokenizer, "settings": dict(vars(self.settings)), "reading": dict(reading)}

    def write(self, division: Division, output: Output, *, overwrite: bool) -> Encoded:
        settings, dtype = self.settings, id_type(len(self.vocabulary))
        self.progress("Loading the engines", 0, None)
        encoder = ArrayEncoder(
            self.vocabulary,
            special_tokens=settings.special_tokens,
            eos=settings.eos,
            parse_control_tokens=settings.parse_control_tokens,
            engine=self.engine,
        )
        with output.locked(), lean_memory():
            job = self.job({**division.identity(), "skip_bad": division.rules.skip_bad}, output)
            if manifest := output.begin(job, overwrite=overwrite):
                self._verify_finished(division, output, manifest)
                return result(output, manifest, {}, ["This output was finished already, and is intact."])
            raw_type = dtype if settings.format == "megatron" or settings.pack else None
            shards, notes = self._shards(division, output, ShardWriter(encoder, output.stage, raw_type))
            self.progress("Finishing the files", 0, None)
            files = assemble(shards, output.stage, settings.format, settings.pack, dtype, self.workers)
            encoded = sum(shard.written.tokens for shard in shards)
            if not files and not self.partial:
                raise TokextError(
                    f"--pack {settings.pack}: the corpus has only {encoded:,} tokens. "
                    "Pass a shorter length, with --overwrite."
                )
            tokens = sum(written.tokens for *_, written in files)
            digest = joined_digest(shard.read.digest for shard in shards)
            manifest = {
                "format": FORMAT,
                **job,
                "corpus": {"digest": digest, **division.corpus.summary()},
                "id_type": dtype if settings.format == "megatron" else "int32",
                "documents": sum(shard.written.rows for shard in shards),
                "rows": sum(written.rows for *_, written in files),
                "tokens": tokens,
                "dropped_tokens": encoded - tokens,
                "files": [{"name": name, **written._asdict()} for name, _, written in files],
            }
            output.finish(manifest, [path for _, path, _ in files])
        return result(output, manifest, sum((Counter(shard.engines) for shard in shards), Counter()), notes)

    def _shards(
        self, division: Division, output: Output, writer: ShardWriter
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
            outcome = "None of its ids were kept."
            if suspect:
                outcome = (
                    f"It had encoded {suspect:,} shards of a stream. To be sure of those, encode a file."
                )
            notes.append(
                f"{', '.join(sorted(rejected))} differed from the exact class, and was dropped. {outcome}"
            )
            break
        return shards, notes

    def _encode_all(self, division: Division, output: Output, writer: ShardWriter) -> list[Shard]:
        shards, done = [], 0
        self.progress("Encoding", 0, division.total)
        try:
            for shard in map_in_order(writer, enumerate(grouped(division, division.size)), self.workers):
                shards.append(shard)
                self.progress("Encoding", done := done + shard.read.size, division.total)
            # An earlier run finished more shards than there are now, so its stream was longer.
            if any(int(note.stem) >= len(shards) for note in output.stage.glob("[0-9]*.json")):
                raise CorpusChanged
        except CorpusChanged:
            raise output.conflict("an unfinished output of another corpus") from None
        self._count(division, (shard.read for shard in shards))
        return shards

    def _verify_finished(self, division: Division, output: Output, manifest: Mapping[str, Any]) -> None:
        self.progress("Checking the finished output", 0, None)
        reads = list(map_in_order(hash_text, zip(grouped(division, division.size)), self.workers))
        if joined_digest(read.digest for read in reads) != manifest["corpus"]["digest"]:
            raise output.conflict("a finished output of another corpus")
        self._count(division, reads)
        output.refuse_damage(manifest)

    def _count(self, division: Division, reads: Iterable[ShardText]) -> None:
        for read in reads:
            for counts in read.counts:
                division.add(*counts)
        division.close(may_be_empty=self.partial)


def result(
    output: Output, manifest: Mapping[str, Any], engines: Mapping[str, int], notes: list[str]
) -> Encoded:
    path = output.shown
    files = tuple(path / file["name"] for file in manifest["files"])
    documents, rows, tokens, dropped = (manifest[name] for name in TOTALS)
    return Encoded(path, files, documents, rows, tokens, dropped, dict(engines), tuple(notes))


def joined_digest(digests: Iterable[str]) -> str:
    return sha256("".join(digests).encode()).hexdigest()
