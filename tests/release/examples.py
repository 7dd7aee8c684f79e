"""The examples that a release wrote, and the questions that both it and today's code answer about them.

Each release has a folder here, which record.py wrote and which never changes. It is named by the version, and
by the commit too where two releases share one. Its archive holds one example of every stored format, and
`answers.json`.

No example holds a path or a time, so a copy works anywhere:

- The state of `grow`, a cluster's counts and the manifest of `encode` name a tokenizer by its fingerprint.
- The state of `route` names each tokenizer by a hash of its tokens, and by the name that it was given, which
  here is relative to the root of the archive.
- `encode` names a corpus by its size, its first and last bytes and the options of the reader. The note of a
  finished shard has a hash of its text, so the limits of blocks and shards are part of that format.
"""

import json
import tarfile
from dataclasses import asdict
from hashlib import sha256
from pathlib import Path

import numpy as np
import pyarrow.parquet

import hf_tokext

HERE = Path(__file__).parent
RELEASES = sorted(path.parent.name for path in HERE.glob("*/examples.tar.xz"))

TEXTS = [
    "清晨六点，菜市场已经醒了。这座城市沿河而建。",
    "The river runs through the old town, and people cross it at 6:30.",
    " if x:\n\tprint('龘 café 🙂')    # 中文 and English  ",
]
CHAT = [{"role": "user", "content": "你好"}]
TERMS = ["菜市场", "okra"]
CHAT_LINES = [f"{when}{who}去菜市场{why}。" for when in "早晚" for who in "你我他" for why in ("看", "买")]

#: The options of the outputs in `encoded/`, which also has a plain one for each folder.
LAYOUTS = {"megatron": {"format": "megatron", "eos": True}, "packed": {"pack": 16, "special_tokens": False}}
GROWTH = {"max_size": 2000, "min_count": 2, "update_at": 0}
ROUTED = ["folders/tuned", "folders/extended"]


def unpack(release, folder):
    with tarfile.open(HERE / release / "examples.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def answers(release):
    with tarfile.open(HERE / release / "examples.tar.xz") as archive:
        return json.load(archive.extractfile("answers.json"))


def plain(value):
    """As it comes back from JSON."""
    return json.loads(json.dumps(value))


def digest(value):
    return sha256(json.dumps(value).encode()).hexdigest()


def pieces(folder):
    return [entry.piece for entry in hf_tokext.vocab(folder)]


def extend_in_place(folder):
    """The command whose runs are in `killed/`. It names no file, so its journal holds in any folder."""
    return hf_tokext.extend(folder, CHAT_LINES, folder, add=3, overwrite=True)


def shown(folder):
    """What the installed package makes of a folder."""
    results = hf_tokext.show(folder, TEXTS, special_tokens=True)
    return {
        "ids": [result.ids for result in results],
        "decoded": [result.decoded for result in results],
        "pieces": digest(pieces(folder)),
    }


def loaded(folder, loader=None):
    """What a tokenizer class makes of a folder. By default, that is the folder's own class."""
    from transformers import AutoTokenizer

    tokenizer = (loader or AutoTokenizer).from_pretrained(str(folder), trust_remote_code=True)
    result = {
        "size": len(tokenizer),
        "ids": tokenizer(TEXTS)["input_ids"],
        "pair": tokenizer(*TEXTS[:2])["input_ids"],
        "roles": [getattr(tokenizer, f"{role}_token_id") for role in ("bos", "eos", "unk", "pad")],
    }
    if tokenizer.chat_template:
        result["chat"] = tokenizer.apply_chat_template(CHAT, add_generation_prompt=True, return_dict=False)
    return result


def watched(vocabulary):
    """What a DynamicVocabulary remembers."""
    statistics = vocabulary.statistics()
    return {
        "size": len(vocabulary),
        "added": [update.added for update in vocabulary.history],
        "evicted": [update.evicted for update in vocabulary.history],
        "unused": statistics.unused,
        "tokens": [statistics.total.tokens, statistics.recent.tokens],
        "drift": statistics.drift,
        "last": [asdict(vocabulary.token(len(vocabulary) - 1))[name] for name in ("text", "uses", "update")],
        "ids": vocabulary.encode(TEXTS),
    }


def written(output):
    """A digest of the rows of an output of `encode`, as a trainer would read them."""
    ids, lengths = [], []
    for path in sorted(Path(output).glob("*.parquet")):
        column = pyarrow.parquet.read_table(path)["input_ids"].combine_chunks()
        ids.append(column.flatten().to_numpy())
        lengths.append(column.value_lengths().to_numpy())
    if ids:
        data = [np.concatenate(arrays).astype("<i4").tobytes() for arrays in (ids, lengths)]
    else:
        data = [
            path.read_bytes()
            for suffix in ("bin", "idx")
            for path in sorted(Path(output).glob(f"*.{suffix}"))
        ]
    assert data, f"{output} holds no ids"
    return sha256(b"".join(data)).hexdigest()


def labelled(output):
    """The ids and the labels of an output of `encode`."""
    return pyarrow.parquet.read_table(sorted(Path(output).glob("*.parquet"))).to_pydict()
