import pytest
import tiktoken
from tiktoken.load import load_tiktoken_bpe
from transformers import AutoTokenizer

from hf_tokext import TokextError, edit, export, train
from hf_tokext.files.reading import CONFIGS

TEXT = "The river, 2,027 km long.<|end|>  黄河\n\tcafé's"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    root = tmp_path_factory.mktemp("ranks")
    train(CONFIGS / "samples/en.txt", root / "new", algorithm="byte-bpe", vocab_size=500, evidence=False)
    return edit(root / "new", root / "edited", special_tokens=["<|end|>"]).path


@pytest.mark.parametrize("name", ["trained", "glm-4-9b-chat"])
def test_tiktoken_gives_the_folders_ids_from_the_file_and_what_is_printed(
    trained, converted, tmp_path, cli, monkeypatch, name
):
    folder = trained if name == "trained" else converted(name)
    run = cli("export", folder, "-o", file := tmp_path / "t.tiktoken")
    printed = {}
    exec("\n".join(run.out.splitlines()[:2]), {}, printed)
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", "")
    engine = tiktoken.Encoding("t", mergeable_ranks=load_tiktoken_bpe(str(file)), **printed)
    tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=True)
    assert engine.encode(TEXT, allowed_special="all") == tokenizer.encode(TEXT, add_special_tokens=False)
    assert export(folder, file).size == len(file.read_bytes().splitlines())


def test_what_tiktoken_cannot_hold_and_other_endings_are_refused(trained, tiny, tmp_path):
    with pytest.raises(TokextError, match="byte-level BPE"):
        export(tiny("llama"), tmp_path / "t.tiktoken")
    with pytest.raises(TokextError, match=r"\.gguf and \.tiktoken"):
        export(trained, tmp_path / "t.onnx")
    assert not [*tmp_path.iterdir()]
    (tmp_path / "t.tiktoken").write_text("QQ== 0\n")
    with pytest.raises(TokextError, match="never replaced"):
        export(trained, tmp_path / "t.tiktoken", overwrite=True)
