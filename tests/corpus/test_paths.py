import datasets
import pytest

from hf_tokext import Corpus, TokextError
from hf_tokext.corpus import read_words
from hf_tokext.segmentation.labelled import read_labelled
from hf_tokext.segmentation.loading import read_dictionary


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    return tmp_path


def test_a_tilde_is_the_home_folder_in_every_reader(home):
    (home / "a.txt").write_text("北京\n", "utf-8")
    (home / "gold.txt").write_text("我 爱 北京\n", "utf-8")
    assert list(Corpus("~/a.txt")) == read_words("~/a.txt") == list(read_dictionary("~/a.txt")) == ["北京"]
    assert read_words(read_words("~/a.txt")).local_paths() == [home / "a.txt"]
    assert read_labelled("~/gold.txt")[0].words == ["我", "爱", "北京"]
    with pytest.raises(TokextError, match="no such file"):
        Corpus("~nobody-here/a.txt")
    with pytest.raises(TokextError, match="these name files"):
        Corpus(["~/a.txt"])


def test_local_paths_are_the_files_that_will_be_read(home):
    (home / "texts/deep").mkdir(parents=True)
    files = [home / "a.txt", home / "texts/b.txt", home / "texts/deep/c.jsonl"]
    for file in files:
        file.touch()
    assert Corpus("~/a.txt", "-", "owner/name", ["text"], "~/texts").local_paths() == files
    datasets.DatasetDict(train=datasets.Dataset.from_dict({"text": ["a"]})).save_to_disk(home / "saved")
    saved = {path for path in (home / "saved").rglob("*") if path.is_file()}
    assert set(Corpus("~/saved").local_paths()) == saved
