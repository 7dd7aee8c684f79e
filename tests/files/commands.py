"""Every command that writes, as a small call in a folder of its own."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import hf_tokext as tokext
from tests.support.tiny import TEXT

CORPUS = [*TEXT[:8], *(f"量子纠缠与星际航行{'，深海探测' * (n % 3)}，第{n}号基因编辑。" for n in range(60))]


def tree(root):
    """Every file's bytes and every folder, hidden ones included."""
    paths = sorted(root.rglob("*"))
    return {str(path.relative_to(root)): None if path.is_dir() else path.read_bytes() for path in paths}


def plant(root, files):
    for path in root.iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).mkdir() if content is None else (root / name).write_bytes(content)


class Command(NamedTuple):
    """`call` takes the paths of its inputs by name, and writes to `out` and perhaps to `state`."""

    call: Callable
    inputs: tuple[str, ...] = ("corpus",)
    takes_overwrite: bool = True

    def __call__(self, overwrite=False, **paths):
        given = {name: Path(f"{name}.txt") for name in self.inputs} | paths
        return self.call(**given, **({"overwrite": overwrite} if self.takes_overwrite else {}))


def _cluster_encode(corpus):
    from hf_tokext.cluster import EncodeStep, GatherStep

    # As datatrove does, a rerun skips the tasks that have finished.
    for task in range(2):
        if not os.path.exists(f"task-{task}-done"):
            EncodeStep("base", "out", corpus=corpus).run(None, task, 2)
            Path(f"task-{task}-done").touch()
    GatherStep("out").run()


def _cluster_count(corpus):
    from hf_tokext.cluster import CountStep

    CountStep("base", "out", corpus=corpus).run()


def _extend(corpus, words, protect, held_out, base="base", **options):
    return tokext.extend(
        base,
        corpus,
        "out",
        add=20,
        words=words,
        protect=protect,
        eval_corpus=held_out,
        evidence=False,
        **options,
    )


def _segmenter(labelled, dev, words, method="hmm", **options):
    return tokext.train_segmenter(labelled, "out", method=method, dev=dev, dictionary=words, **options)


def _tune(corpus, base="base", **options):
    return tokext.tune(corpus, "out", base=base, sizes=[5, 10], evidence=False, **options)


COMMANDS = {
    "convert": Command(lambda base="base", **o: tokext.convert(base, "out", auto_class="exact", **o), ()),
    "edit": Command(
        lambda tokens, base="base", **o: tokext.edit(
            base, "out", special_tokens=["pad=<|pad|>"], token_file=tokens, **o
        ),
        ("tokens",),
    ),
    "extend": Command(_extend, ("corpus", "words", "protect", "held_out")),
    "merge": Command(
        lambda protect, base="base", **o: tokext.merge(base, "donor.model", "out", protect=protect, **o),
        ("protect",),
    ),
    "prune": Command(lambda corpus, base="base", **o: tokext.prune(base, corpus, "out", remove=9, **o)),
    "prune-to": Command(
        lambda corpus, **o: tokext.prune("base", corpus, "out", to=len(tokext.vocab("base")) - 9, **o)
    ),
    "prune-unused": Command(lambda corpus, **o: tokext.prune("base", corpus, "out", unused=True, **o)),
    "grow": Command(
        lambda corpus, base="base", **o: tokext.grow(
            base, corpus, "out", state="state", max_size=9999, evidence=False, **o
        )
    ),
    "tune": Command(_tune),
    "train": Command(
        lambda corpus, words, **o: tokext.train(
            corpus, "out", vocab_size=520, words=words, evidence=False, **o
        ),
        ("corpus", "words"),
    ),
    "train-segmenter": Command(_segmenter, ("labelled", "dev", "words")),
    "adapt": Command(lambda **o: tokext.adapt("model", "wider", "out", for_training=True, **o), ()),
    "encode": Command(lambda corpus, **o: tokext.encode("base", corpus, "out", workers=1, **o)),
    "megatron": Command(
        lambda corpus, **o: tokext.encode("base", corpus, "out", format="megatron", workers=1, **o)
    ),
    "export": Command(lambda corpus, **o: tokext.export("model", "out", corpus=corpus, **o)),
    "evaluate": Command(
        lambda corpus, labelled: tokext.evaluate("base", corpus, gold=labelled, html="out"),
        ("corpus", "labelled"),
        takes_overwrite=False,
    ),
    "route": Command(
        lambda corpus, held_out: [
            *tokext.route(["base", "wider"], corpus, sample=held_out, state="state", output="out")
        ],
        ("corpus", "held_out"),
        takes_overwrite=False,
    ),
    "route-state": Command(
        lambda corpus: [*tokext.route(["base", "wider"], corpus, state="out")], takes_overwrite=False
    ),
    "cluster-encode": Command(_cluster_encode, takes_overwrite=False),
    "cluster-count": Command(_cluster_count, takes_overwrite=False),
}
