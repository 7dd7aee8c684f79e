import shutil

import pytest

from tests.files.commands import CORPUS, plant, tree
from tests.support.tiny import TEXT, sentencepiece_model


@pytest.fixture(scope="session")
def materials(tiny, tmp_path_factory):
    from tests.adapting.checkpoints import llama, with_pieces

    root = tmp_path_factory.mktemp("materials")
    labelled = ["我们 学习 语言 模型 。", "他人 的 意见 很 好 。"]
    lines = {"corpus": CORPUS, "held_out": CORPUS[5:15], "protect": TEXT[:2], "words": ["星际"]}
    for name, texts in (lines | {"labelled": labelled, "dev": labelled[:1], "tokens": ["<|code|>"]}).items():
        (root / f"{name}.txt").write_text("\n".join(texts) + "\n", "utf-8")
    shutil.copytree(tiny("llama"), root / "base")
    (root / "donor.model").write_bytes(sentencepiece_model(vocab_size=300))
    with_pieces(root / "base", root / "wider", "量")
    llama(root / "model", root / "base", shard_size="50KB")
    for name in ("LICENSE", "train.py"):
        (root / "model" / name).write_text("# the model's\n")
    # The subfolder of a sentence-transformers module.
    (root / "model/modules.json").write_text('[{"path": ""}, {"path": "1_Pooling"}]')
    (root / "model/1_Pooling").mkdir()
    (root / "model/1_Pooling/config.json").write_text("{}")
    return tree(root)


@pytest.fixture
def root(materials, tmp_path, monkeypatch):
    """The current folder, which holds every input that COMMANDS name."""
    monkeypatch.chdir(tmp_path)
    plant(tmp_path, materials)
    return tmp_path
