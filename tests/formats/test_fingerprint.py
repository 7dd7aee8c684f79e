import pytest

from hf_tokext.formats.fingerprint import fingerprint
from hf_tokext.reading.read import read_vocabulary
from tests.release.examples import unpack

# Versions 1 and 2 of the hash, for folders of release 0.1.0. Users store these, so never update them.
HASHES = {
    "byte-bpe": (
        "17bd18f506d2f8d16cc2b6a52124b2ea0fd912131a04160ac316cb1935f1fc1c",
        "88d96bc5da8d541fcb98191f9b30c33474c8ae1bf2fd2415c21becb9dc46d004",
    ),
    "char": (
        "a59f83dca69bd6d97cba0bc6c7fe3a92c5cd7a635601c75064f19b46eb8aacb5",
        "9e0a4862280ef1d3b8ff44bcac6799f40bf6848c8c5aced7c5a87ed2c7d2292b",
    ),
    "chatglm-6b-early": (
        "d96eccfae280629cd0b4348fce22f428083dac6d4f00d91c747babb4231f2f20",
        "b6e62efcf6331b1859984cba7624bef4f169d5a26ba52954a3b94f2a8e5d1992",
    ),
    "chatglm3-6b": (
        "4fb7f75925d3255b83da5a558cd7dfcd99c613870f1bece8ff8b599f61989493",
        "30dd4cb9209792840dd23fec21ee32878267fb7825f3fa0b821bf06ad4b10409",
    ),
    "extended": (
        "a0776e3fad1fc96a52ed006dc6a832bc21c068ef61ead27da4d3ee9e19ab5fd0",
        "b5f2a76446d660b1b62d0861da9465dcb741a4f3841a36cab365cfc1c4e826d8",
    ),
    "glm-4-9b-chat": (
        "a6c0a5d9bffe643ae18e3c779a3c4d3318c173502fd94853b31b2f04843b6df3",
        "a6977dcac41a48cb3b5d7ed9a39f9c2877e8895f5971b18fb48f116e736f4dec",
    ),
    "pruned": (
        "50fcc743ac4e93f8a0f563ac8ae115c67e27028bd77ed5d0eafe409263e58676",
        "022e2af41650cda70a24d430097378924ccf201c604f6a190b0681118bc7a6dc",
    ),
    "unigram": (
        "fb6158d6c4f23635dcfdba9394a4f09646b25744abee572124793bbed7ed0e13",
        "d1a4c00cceafd5743126500470042a4789e5202b5f84f3716071a4d0ef86bd4e",
    ),
    "word": (
        "6bdc2834ec50d17b6d9d7e30718a00fe25da700021f4aca3aaf383210ec0a69e",
        "5b8eaaa09b21655b9456e222dc04621ca2449c493c666661abe5eb8f711efe07",
    ),
    "wordpiece": (
        "bf66f5455470874d6b5f9684b9a0b0615cd824e09ac046804731da463d10e5ff",
        "1caea00fa2a36ba2169913794cf52f1d8d6525c435ecaad199b810f2bf24bb1e",
    ),
}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return unpack("0.1.0", tmp_path_factory.mktemp("release")) / "folders"


@pytest.mark.parametrize("name", HASHES)
def test_no_version_of_the_hash_changes(name, folders):
    vocabulary = read_vocabulary(folders / name, words=True)
    first, second = HASHES[name]
    assert fingerprint(vocabulary) == second
    assert fingerprint(vocabulary, first) == first
    assert fingerprint(vocabulary, None, "another hash") == second
