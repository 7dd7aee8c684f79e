import random
from functools import cache

import pytest

from hf_tokext.segmentation.train import train_segmenter

# Model-written, as are all the labels in these tests.
SLOTS = [
    ["我们", "他", "学生", "研究生", "老师"],
    ["今天", "也", "经常", "已经"],
    ["研究", "喜欢", "学习", "看"],
    ["他人 的", "生命 的", "新", "3 个"],
    ["意见", "起源", "计算机", "书"],
    ["。", "！"],
]


def _sentences(count, seed):
    choose = random.Random(seed).choice
    return [" ".join(map(choose, SLOTS)) for _ in range(count)]


@pytest.fixture(scope="session")
def labelled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("labelled")
    for name, count, seed in (("train.txt", 200, 0), ("dev.txt", 30, 1)):
        (folder / name).write_text("\n".join(_sentences(count, seed)) + "\n", "utf-8")
    return folder


@pytest.fixture(scope="session")
def raw(labelled):
    return (labelled / "train.txt").read_text("utf-8").replace(" ", "").splitlines()


@pytest.fixture(scope="session")
def trained(labelled, tmp_path_factory):
    def train(method):
        options = {"epochs": 6} if method == "neural" else {}
        output = tmp_path_factory.mktemp(method)
        return train_segmenter(
            labelled / "train.txt", output, method=method, dev=labelled / "dev.txt", **options
        )

    return cache(train)


@pytest.fixture(params=["rule", "dict", "hmm", "jieba", "crf", "neural"])
def source(request, trained):
    return request.param if request.param in ("rule", "jieba") else trained(request.param).path
