"""What trimming a multilingual model saves, and what it changes.

    python scripts/benchmarks/shrink.py ../shared/corpus sentences
    python scripts/benchmarks/shrink.py ../shared/corpus models

`sentences` trims MiniLM on a language's `train` and English's, beside the usual method of keeping the most
frequent tokens, and scores sentences of `test` with sentence-transformers. `models` runs trimmed masked,
translation and speech models beside their originals.
"""

import argparse
import random
import re
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from sentence_transformers import SentenceTransformer

import hf_tokext
from hf_tokext.pruning.removal import count_uses, without
from hf_tokext.reading.locate import locate
from hf_tokext.reading.read import read_vocabulary
from hf_tokext.writing.write import TokenizerOutput

MINILM = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_SENTENCE_END = re.compile(r"(?<=[。！？।\n])|(?<=[.!?؟])\s")


def sentences(file: Path, count: int) -> list[str]:
    """A seeded sample of a corpus's sentences of 15 to 200 characters."""
    found = [part.strip() for text in hf_tokext.Corpus(file) for part in _SENTENCE_END.split(text)]
    fitting = [sentence for sentence in found if 15 <= len(sentence) <= 200]
    return random.Random(0).sample(fitting, min(count, len(fitting)))


def training_text(corpora: Path, *languages: str) -> hf_tokext.Corpus:
    return hf_tokext.Corpus(*(corpora / language / "train.jsonl" for language in languages))


def trim(model: str, corpus: hf_tokext.Corpus, size: int, scratch: Path) -> hf_tokext.Adaptation:
    pruned = hf_tokext.prune(model, corpus, scratch / "tokenizer", to=size, overwrite=True)
    return hf_tokext.adapt(model, pruned.folder.path, scratch / "model", overwrite=True)


def trim_by_frequency(model: str, corpus: hf_tokext.Corpus, size: int, scratch: Path) -> hf_tokext.Adaptation:
    """Control tokens and the most frequent ones stay. Ties and spare room go to the lowest ids."""
    base = read_vocabulary(model)
    uses, controls = count_uses(base, corpus), {token.id for token in base.added}
    order = sorted(range(len(base)), key=lambda index: (index not in controls, -uses[index]))
    with TokenizerOutput(scratch / "tokenizer", "prune", overwrite=False) as target:
        folder = target.write(without(base, order[size:]))
    return hf_tokext.adapt(model, folder.path, scratch / "model")


class Embedder:
    """A sentence-transformers model. Text that it cuts as `original` does gets the original's vector.

    That saves most of the work, and `difference` shows that the vectors are indeed the same.
    """

    def __init__(self, source: str | Path, original: "Embedder | None" = None) -> None:
        began = time.process_time()
        self.model, self._original = SentenceTransformer(str(source), device="cpu"), original
        self.load_seconds = time.process_time() - began
        self._vectors: dict[str, Any] = {}

    def _cut(self, text: str) -> list[str]:
        return self.model.tokenizer.convert_ids_to_tokens(self.model.tokenizer(text)["input_ids"])

    def is_unchanged(self, text: str) -> bool:
        return self._original is not None and self._cut(text) == self._original._cut(text)

    def _run(self, texts: list[str]) -> Any:
        return self.model.encode(texts, normalize_embeddings=True, batch_size=16)

    def vectors(self, texts: list[str]) -> Any:
        same = [text for text in texts if self.is_unchanged(text)]
        if self._original and same:
            self._vectors.update(zip(same, self._original.vectors(same), strict=True))
        if missing := [text for text in texts if text not in self._vectors]:
            self._vectors.update(zip(missing, self._run(missing), strict=True))
        return np.array([self._vectors[text] for text in texts])

    def mean_cosine(self, texts: list[str]) -> float:
        changed = [text for text in texts if not self.is_unchanged(text)]
        if not (changed and self._original):
            return 1.0
        return 1 - float((1 - (self.vectors(changed) * self._original.vectors(changed)).sum(1)).sum()) / len(
            texts
        )

    def difference(self, texts: list[str]) -> float:
        """The largest, when some unchanged texts are really run."""
        same = [text for text in texts if self.is_unchanged(text)][:10]
        return float(np.abs(self._run(same) - self.vectors(same)).max())

    def retrieval(self, texts: list[str], translations: list[str]) -> float:
        """How often the nearest sentence of the other language is the translation, in both directions."""
        similarity = self.vectors(texts) @ self.vectors(translations).T
        return float(np.mean([similarity.argmax(axis) == np.arange(len(texts)) for axis in (0, 1)]))


def sentence_table(arguments: argparse.Namespace, scratch: Path) -> None:
    corpora = arguments.corpora
    original = Embedder(MINILM)
    # The first load also pays for imports and for asking the Hub.
    print(f"The original loads in {Embedder(locate(MINILM)).load_seconds:.2f} s.")
    english = sentences(corpora / "en/test.jsonl", arguments.english)
    print(
        "| Language | Method | MB | Load, s | Cut as before | Cosine | Cosine, en | Retrieval | Difference |"
    )
    print("|---|---|---|---|---|---|---|---|---|")
    methods: dict[str, Callable[..., hf_tokext.Adaptation]] = {"ours": trim, "frequent": trim_by_frequency}
    for language in arguments.languages:
        texts = sentences(corpora / language / "test.jsonl", arguments.sentences)
        files = [corpora / "parallel" / f"{name}.txt" for name in (language, "en")]
        pairs = [file.read_text("utf-8").splitlines()[: arguments.pairs] for file in files if file.exists()]
        for name, method in methods.items():
            with tempfile.TemporaryDirectory(dir=scratch) as folder:
                result = method(MINILM, training_text(corpora, language, "en"), 30_000, Path(folder))
                model = Embedder(result.folder.path, original)
                found = "-"
                if len(pairs) == 2:
                    found = f"{model.retrieval(*pairs):.1%} (original {original.retrieval(*pairs):.1%})"
                print(
                    f"| {language} ({len(texts)}) | {name} "
                    f"| {result.bytes / 1e6:.0f} of {result.old_bytes / 1e6:.0f} "
                    f"| {model.load_seconds:.2f} | {np.mean([*map(model.is_unchanged, texts)]):.1%} "
                    f"| {model.mean_cosine(texts):.4f} | {model.mean_cosine(english):.4f} | {found} "
                    f"| {model.difference(texts):.0e} |",
                    flush=True,
                )


def describe(name: str, result: hf_tokext.Adaptation) -> None:
    sizes = f"{result.old_bytes / 1e6:.0f} MB to {result.bytes / 1e6:.0f} MB"
    print(f"\n{name}: {result.old_rows:,} rows to {result.rows:,}, {sizes}", flush=True)


@torch.no_grad()
def masked(name: str, size: int, corpora: Path, scratch: Path) -> None:
    result = trim(name, training_text(corpora, "zh", "en"), size, scratch)
    describe(name, result)
    fillers = [transformers.pipeline("fill-mask", str(source)) for source in (name, result.folder.path)]
    for text in ("Paris is the {} of France.", "北京是中国的首{}。"):
        answers = [fill(text.format(fill.tokenizer.mask_token))[0]["token_str"] for fill in fillers]
        print(f"  {text}: {answers[0]!r}, trimmed {answers[1]!r}")
    old, new = (fill.tokenizer for fill in fillers)
    columns = old.convert_tokens_to_ids(new.convert_ids_to_tokens(range(len(new))))
    texts = [text for language in ("zh", "en") for text in sentences(corpora / language / "test.jsonl", 12)]
    same = [text for text in texts if old.tokenize(text) == new.tokenize(text)]
    largest = 0.0
    for text in same:
        before, after = (
            fill.model(**fill.tokenizer(text, return_tensors="pt")).logits[0] for fill in fillers
        )
        largest = max(largest, float((before[:, columns] - after[:, : len(columns)]).abs().max()))
    print(
        f"  {len(same)} of {len(texts)} sentences are cut as before; logits differ by at most {largest:.0e}"
    )


def translation(corpora: Path, scratch: Path) -> None:
    name = "google-t5/t5-small"
    texts = ["The house is wonderful.", "The weather is good today.", "My brother reads a book every week."]
    prompts = [f"translate English to German: {text}" for text in texts]
    # There is no German corpus, so the model writes one from other sentences.
    others = [f"translate English to German: {text}" for text in sentences(corpora / "en/train.jsonl", 24)]

    def translate(source: str | Path, *batches: list[str]) -> list[list[str]]:
        tokenizer = transformers.AutoTokenizer.from_pretrained(source)
        model = transformers.AutoModelForSeq2SeqLM.from_pretrained(source)
        inputs = (tokenizer(batch, return_tensors="pt", padding=True) for batch in batches)
        outputs = (model.generate(**each, max_new_tokens=40) for each in inputs)
        return [tokenizer.batch_decode(ids, skip_special_tokens=True) for ids in outputs]

    expected, german = translate(name, prompts, others)
    result = trim(name, hf_tokext.Corpus(corpora / "en/train.jsonl", german), 24_000, scratch)
    describe(name, result)
    for before, after in zip(expected, *translate(result.folder.path, prompts), strict=True):
        print(f"  {before!r}, trimmed {after!r}")


def speech(corpora: Path, scratch: Path, recording: Path | None) -> None:
    name = "openai/whisper-tiny"
    result = trim(name, training_text(corpora, "en"), 25_000, scratch)
    describe(name, result)
    sound = np.load(recording) if recording else np.zeros(16_000, np.float32)
    for source in (name, result.folder.path):
        listen = transformers.pipeline("automatic-speech-recognition", str(source))
        print(f"  {listen(sound, return_timestamps=True)['chunks']}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("corpora", type=Path)
    parser.add_argument("part", choices=["sentences", "models"])
    parser.add_argument("--languages", nargs="+", default=["zh", "ar", "tr", "hi"])
    parser.add_argument("--sentences", type=int, default=1000, help="How many of each language.")
    parser.add_argument("--english", type=int, default=300, help="How many English sentences.")
    parser.add_argument("--pairs", type=int, default=200, help="How many translations to retrieve among.")
    parser.add_argument("--recording", type=Path, help="English speech at 16 kHz as .npy. Default: silence.")
    arguments = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        if arguments.part == "sentences":
            sentence_table(arguments, scratch)
        else:
            speech(arguments.corpora, scratch, arguments.recording)
            translation(arguments.corpora, scratch)
            masked("google-bert/bert-base-multilingual-cased", 20_000, arguments.corpora, scratch)
            masked("FacebookAI/xlm-roberta-base", 30_000, arguments.corpora, scratch)


if __name__ == "__main__":
    main()
