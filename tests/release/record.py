"""Has a release write one small example of every stored format, and records its answers and its API.

Run it once for each release, from the project's root, with a checkout of that release first on the path:

    PYTHONPATH=CHECKOUT:. python tests/release/record.py NAME

It writes tests/release/NAME/, and needs the converter that scripts/install_llama_cpp.sh installs. All text
comes from the shipped, model-written samples.
"""

import io
import json
import lzma
import os
import shutil
import sys
import tarfile
import tempfile
from base64 import b64encode
from contextlib import suppress
from pathlib import Path
from unittest import mock

import sentencepiece
import torch
import transformers
from tiktoken._educational import bpe_train

import hf_tokext
from hf_tokext.cluster import CountStep, EncodeStep, GatherStep
from tests.release import examples, surface
from tests.release.examples import GROWTH, LAYOUTS, ROUTED, TEXTS
from tests.support.stacks import HOME

SAMPLES = Path(hf_tokext.__file__).resolve().parents[1] / "tokenizer_configs" / "samples"
CHINESE, ENGLISH = (list(hf_tokext.Corpus(SAMPLES / f"{name}.txt")) for name in ("zh", "en"))
BASE = CHINESE[:2] + ENGLISH[:4]
CONVERTER = HOME.resolve() / "llama-cpp" / "source"
LLAMA = "folders/sentencepiece-bpe"
#: One folder for each kind of model that can be given more pieces.
EXTENDABLE = ["sentencepiece-bpe", "byte-bpe", "unigram", "chatglm3-6b", "glm-4-9b-chat"]


def write_corpora():
    corpora = {
        "texts": TEXTS,
        "first": CHINESE[2:5] * 2,
        "second": CHINESE[5:8] * 8,
        "third": CHINESE[8:11] * 24,
    }
    # Just over one shard. It repeats itself, so it takes no room in the archive.
    text = ENGLISH[0] + CHINESE[0]
    corpora["long"] = [text] * (3_300_000 // len(text.encode()))
    for name, texts in corpora.items():
        lines = (json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in texts)
        Path(f"{name}.jsonl").write_text("".join(lines), "utf-8")
    words = hf_tokext.load_segmenter("jieba").cut(CHINESE[0].replace("。", "。\n").split())
    Path("labelled.txt").write_text("".join(" ".join(row) + "\n" for row in words), "utf-8")


def write_segmenters():
    def train(name, method, **options):
        hf_tokext.train_segmenter("labelled.txt", f"segmenters/{name}", method=method, **options)

    train("dict", "dict", matching="probable")
    train("hmm", "hmm", dictionary=["沿河而建"])
    train("crf", "crf")
    train("crf-no-jieba", "crf", jieba=False)
    # The file states its own sizes, and the usual ones would double the archive.
    with mock.patch.multiple("hf_tokext.segmentation.neural", _WIDTH=8, _HIDDEN=8):
        train("neural", "neural", dev="labelled.txt", epochs=40)
    return {
        path.name: hf_tokext.load_segmenter(path).cut(TEXTS) for path in sorted(Path("segmenters").iterdir())
    }


def write_families(scratch):
    """Converts tiny checkpoints that have the shape of each GLM family's."""

    def convert(family, model, file="tokenizer.model"):
        (scratch / family).mkdir()
        (scratch / family / file).write_bytes(model)
        kind = "ChatGLM4Tokenizer" if family.startswith("glm-4") else "ChatGLMTokenizer"
        (scratch / family / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": kind}))
        rows = 680 + 20_000 * family.endswith("early")
        (scratch / family / "config.json").write_text(
            json.dumps({"model_type": "chatglm", "vocab_size": rows})
        )
        hf_tokext.convert(scratch / family, f"folders/{family}", family=family)

    # ChatGLM-6B folds characters. Two rules stand in for NFKC's, which would double the archive.
    Path("rules.tsv").write_text("FF0C\t2C\nFF1A\t3A\n")
    for family, controls in {"chatglm-6b": ["[MASK]", "[gMASK]", "<sop>"], "chatglm-6b-early": []}.items():
        unigram = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(BASE),
            model_writer=unigram,
            vocab_size=300,
            hard_vocab_limit=False,
            normalization_rule_tsv="rules.tsv",
            pad_id=3,
            control_symbols=controls,
            user_defined_symbols=["<n>"],
            minloglevel=2,
        )
        convert(family, unigram.getvalue(), "ice_text.model")
    for family in ("chatglm2-6b", "chatglm3-6b"):
        convert(family, Path(LLAMA, "tokenizer.model").read_bytes())
    ranks = bpe_train(" ".join(BASE), 400, r" ?\p{L}+| ?[^\s\p{L}]+", visualise=None)
    convert("glm-4-9b-chat", b"".join(b"%s %d\n" % (b64encode(token), rank) for token, rank in ranks.items()))


def write_folders(scratch):
    def train(name, vocab_size=600, **options):
        hf_tokext.train(BASE, f"folders/{name}", vocab_size=vocab_size, evidence=False, **options)

    train("sentencepiece-bpe", add_bos=True)
    train("byte-bpe", 450, algorithm="byte-bpe", special_tokens=["<|end|>"])
    train("wordpiece", 450, algorithm="wordpiece")
    train("unigram", 520, algorithm="unigram")
    train("char", 200, algorithm="char")
    train("glm", 700, preset="glm")
    train("word", algorithm="word", segmenter="segmenters/hmm")
    train("word-jieba", algorithm="word")
    write_families(scratch)
    hf_tokext.convert("folders/byte-bpe", "folders/byte-bpe-fast", auto_class="fast")
    # A class that gives only the start of a text its leading space needs format 2 of our settings.
    shutil.copytree(LLAMA, scratch / "llama", ignore=shutil.ignore_patterns("*.json"))
    config = {"tokenizer_class": "LlamaTokenizer", "legacy": False, "add_bos_token": True}
    (scratch / "llama/tokenizer_config.json").write_text(json.dumps(config))
    hf_tokext.convert(scratch / "llama", "folders/prefix-first", auto_class="fast")
    hf_tokext.extend(LLAMA, CHINESE[:4] * 2, "folders/extended", add=150, words=["菜市场"], evidence=False)
    hf_tokext.merge(LLAMA, "folders/glm", "folders/merged", classic=True)
    hf_tokext.prune("folders/extended", BASE, "folders/pruned", remove=40)
    hf_tokext.tune(ENGLISH, "folders/tuned", algorithms=["bpe"], sizes=[700, 800], evidence=False)

    tokenizer = transformers.AutoTokenizer.from_pretrained("folders/chatglm3-6b", trust_remote_code=True)
    tokenizer.add_tokens(["<tool>"])
    tokenizer.save_pretrained("folders/saved-again")

    torch.manual_seed(0)
    sizes = {"hidden_size": 4, "intermediate_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.LlamaConfig(vocab_size=640, tie_word_embeddings=True, **sizes)
    transformers.LlamaForCausalLM(config).bfloat16().save_pretrained(scratch / "model")
    shutil.copytree(LLAMA, scratch / "model", dirs_exist_ok=True)
    hf_tokext.adapt(scratch / "model", "folders/extended", "folders/adapted", for_training=True)
    assert "hf_tokext" in json.loads(Path("folders/adapted/config.json").read_bytes())

    answers = {}
    for path in sorted(Path("folders").iterdir()):
        assert hf_tokext.check(path).ok, path
        answers[path.name] = {"shown": examples.shown(path), "loaded": examples.loaded(path)}
    return answers


def write_growth():
    """Two updates, of which one state's second evicts, and then some text that is only watched."""
    answers = {}
    bases = {name: name for name in EXTENDABLE} | {"evicting": "sentencepiece-bpe", "phrases": "byte-bpe"}
    for name, base in bases.items():
        base, state = f"folders/{base}", f"grown/{name}.json"
        options = GROWTH | ({"boundaries": "phrases"} if name == "phrases" else {})
        size = hf_tokext.grow(
            base, "first.jsonl", f"grown/{name}", state=state, evidence=False, **options
        ).folder.size
        options |= {"max_size": size, "evict": True} if name == "evicting" else {}
        hf_tokext.grow(
            base, "second.jsonl", f"grown/{name}", state=state, overwrite=True, evidence=False, **options
        )
        vocabulary = hf_tokext.DynamicVocabulary(base, state=state, evidence=False, **options)
        vocabulary.encode(TEXTS)
        vocabulary.save()
        assert len(vocabulary.history) == 2 and bool(vocabulary.history[1].evicted) == (name == "evicting")
        answers[name] = {"base": base, "options": options, "watched": examples.watched(vocabulary)}
    return answers


def write_router():
    list(hf_tokext.route(ROUTED, [*TEXTS, CHINESE[2], ENGLISH[0]], state="router.json"))
    routed = hf_tokext.Router.load("router.json").encode_batch(TEXTS)
    assert {each.tokenizer for each in routed} == set(ROUTED)
    return routed


def write_counts():
    for name in EXTENDABLE:
        for task in range(2):
            CountStep(f"folders/{name}", f"counts/{name}", corpus="first.jsonl").run(None, task, 2)
    return EXTENDABLE


def write_encoded():
    jobs = {path.name: (path.as_posix(), {}) for path in sorted(Path("folders").iterdir())}
    jobs |= {name: (LLAMA, options) for name, options in LAYOUTS.items()}
    answers = {}
    for name, (folder, options) in jobs.items():
        result = hf_tokext.encode(folder, "texts.jsonl", f"encoded/{name}", workers=1, **options)
        rows = examples.written(result.path)
        answers[name] = {"folder": folder, "options": options, "tokens": result.tokens, "rows": rows}
    return answers


def write_unfinished(scratch):
    """Stops runs as Ctrl-C would. The answers are those of unbroken runs."""

    def after_one_shard(stage, done, total):
        if stage == "Encoding" and done:
            raise KeyboardInterrupt

    def before_the_manifest(old, new, replace=Path.replace):
        if Path(new).parts[-2:] == ("moving", "manifest.json"):
            raise KeyboardInterrupt
        return replace(old, new)

    def stop(name, corpus, format, **options):
        with suppress(KeyboardInterrupt):
            hf_tokext.encode(LLAMA, corpus, f"unfinished/{name}", format=format, workers=1, **options)
        assert not Path("unfinished", name, "manifest.json").exists()
        whole = hf_tokext.encode(LLAMA, corpus, scratch / f"whole-{name}", format=format, workers=1)
        return {"corpus": corpus, "format": format, "rows": examples.written(whole.path)}

    answers = {
        name: stop(name, "long.jsonl", name, progress=after_one_shard) for name in ("parquet", "megatron")
    }
    with mock.patch.object(Path, "replace", before_the_manifest):
        answers["moving"] = stop("moving", "texts.jsonl", "megatron")
    return answers


def write_tasks(scratch):
    """One of a cluster's two tasks has finished."""
    EncodeStep(LLAMA, "tasks", corpus="first.jsonl").run(None, 0, 2)
    for task in range(2):
        EncodeStep(LLAMA, scratch / "tasks", corpus="first.jsonl").run(None, task, 2)
    GatherStep(scratch / "tasks").run()
    return examples.written(scratch / "tasks")


def write_models(scratch):
    """A model with spare rows, and a copy of it whose tokenizer was extended in place."""
    for name in ("base", "extended"):
        shutil.copytree(scratch / "model", f"models/{name}")
    hf_tokext.extend(
        "models/extended", CHINESE[:4] * 2, "models/extended", add=20, overwrite=True, evidence=False
    )


def write_terms():
    """Terms that became pieces, which the folder lists so that `prune` keeps them."""
    hf_tokext.extend(LLAMA, None, "terms", words=examples.TERMS)
    return json.loads(Path("terms/tokenizer_config.json").read_bytes())["term_pieces"]


def write_family_file(scratch):
    """A user's description of tiktoken ranks that no shipped family has."""
    Path("family").mkdir()
    shutil.copy(scratch / "glm-4-9b-chat/tokenizer.model", "family/ranks.tiktoken")
    family = {
        "pattern": r" ?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+|\s+",
        "controls": ["<|begin|>", "<|end|>", ["<|reserved_{}|>", 0, 4]],
        "roles": {"bos_token": "<|begin|>", "eos_token": "<|end|>"},
        "single": ["<|begin|>", "$A"],
        "pair": ["<|begin|>", "$A", "<|end|>", "$B"],
        "nfc": True,
        "config": {"chat_template": "{% for m in messages %}{{ m.content }}<|end|>{% endfor %}"},
    }
    Path("family/mine.json").write_text(json.dumps(family))
    folder = hf_tokext.convert("family/ranks.tiktoken", scratch / "family", family="family/mine.json").path
    return {"shown": examples.shown(folder), "loaded": examples.loaded(folder)}


def write_labelled():
    """Chats, whose shards have labels."""
    chats = ([*examples.CHAT, {"role": "assistant", "content": text}] for text in TEXTS[:2])
    Path("chats.jsonl").write_text("".join(json.dumps({"messages": chat}) + "\n" for chat in chats))
    hf_tokext.encode("folders/chatglm3-6b", "chats.jsonl", "labelled", workers=1)
    return examples.labelled("labelled")


def write_exports():
    Path("exports").mkdir()
    hf_tokext.export(LLAMA, "exports/vocabulary.gguf")
    hf_tokext.export("models/base", "exports/model.gguf", llama_cpp=CONVERTER)


def write_killed():
    """What a kill leaves of an extension in place: among its renames, and just before its lock goes."""
    moments = {"moving": ("os.rename", "/tokenizer_config.json"), "finished": ("os.remove", ".lock")}
    for name, (event, ending) in moments.items():
        shutil.copytree(LLAMA, f"killed/{name}/folder")
        Path(f"killed/{name}/folder/notes.txt").write_text("mine")

        def kill(seen, arguments, event=event, ending=ending):
            paths = arguments[1 if event == "os.rename" else 0 :][:1]
            if seen == event and str(*paths).endswith(ending) and "/old/" not in str(*paths):
                os._exit(9)

        if not (child := os.fork()):
            sys.addaudithook(kill)
            examples.extend_in_place(f"killed/{name}/folder")
            os._exit(0)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 9
    return list(moments)


def pack(archive, forbidden):
    # Files of one name stand together, where the compressor finds what they share.
    files = sorted((path for path in Path().rglob("*") if path.is_file()), key=lambda path: (path.name, path))
    with tarfile.open(archive, "w:xz", preset=7 | lzma.PRESET_EXTREME) as tar:
        for path in files:
            data = path.read_bytes()
            assert not any(os.fsencode(place) in data for place in forbidden), f"{path} holds a local path"
            entry = tarfile.TarInfo(path.as_posix())
            entry.size = len(data)
            tar.addfile(entry, io.BytesIO(data))


def write_api(path):
    [metrics] = hf_tokext.evaluate(LLAMA, TEXTS)
    groups = {"python": surface.python_api(), "commands": surface.command_line()}
    groups["metrics"] = {key: {} for key in metrics}
    # One entry on each line.
    parts = []
    for group, entries in groups.items():
        lines = ",\n".join(f"  {json.dumps(name)}: {json.dumps(entry)}" for name, entry in entries.items())
        parts.append(f'"{group}": {{\n{lines}\n}}')
    path.write_text("{\n" + ",\n".join(parts) + "\n}\n")


def main():
    target = examples.HERE.resolve() / sys.argv[1]
    if target.exists():
        raise SystemExit(f"{target}: this release is recorded already, and its record must not change.")
    with tempfile.TemporaryDirectory() as temporary:
        root, scratch, record = (Path(temporary, name) for name in ("examples", "scratch", "record"))
        for folder in (root, scratch, record):
            folder.mkdir()
        os.chdir(root)
        write_corpora()
        answers = {
            "segmenters": write_segmenters(),
            "folders": write_folders(scratch),
            "grown": write_growth(),
            "routed": write_router(),
            "counts": write_counts(),
            "encoded": write_encoded(),
            "unfinished": write_unfinished(scratch),
            "tasks": write_tasks(scratch),
            "killed": write_killed(),
            "terms": write_terms(),
            "family": write_family_file(scratch),
            "labelled": write_labelled(),
        }
        write_models(scratch)
        write_exports()
        Path("answers.json").write_text(json.dumps(answers))
        write_api(record / "api.json")
        pack(record / "examples.tar.xz", [temporary, SAMPLES.parents[1], target.parents[2], Path.home()])
        shutil.copytree(record, target)
    print(f"Recorded {Path(hf_tokext.__file__).parent} in {target}")


if __name__ == "__main__":
    main()
