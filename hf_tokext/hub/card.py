"""The model card of a new repo: how to load the tokenizer, and facts measured on it."""

import re
from pathlib import Path

from ..files.reading import CONFIGS, read_json
from ..formats.encoder import Encoder
from ..reading.provenance import read_provenance
from ..reading.read import read_vocabulary
from ..reading.source_classes import needs_trust
from ..runtime.tokenizer.settings import CONFIG_FILE

_SAMPLES = {"Chinese": "zh.txt", "English": "en.txt"}
_LISTED = 20


def model_card(folder: Path, repo: str) -> str:
    vocabulary = read_vocabulary(folder, words=True)
    trust = ", trust_remote_code=True" if needs_trust(read_json(folder / CONFIG_FILE)) else ""
    controls = [_code(token.text) for token in vocabulary.added if token.special]
    more = f" and {len(controls) - _LISTED:,} more" if len(controls) > _LISTED else ""
    facts = {
        "Tokens": f"{len(vocabulary):,}",
        "Algorithm": ("byte-level " if vocabulary.byte_level else "") + vocabulary.model.algorithm,
        "Control tokens": " ".join(controls[:_LISTED]) + more or "none",
    }
    if vocabulary.conventions.family:
        facts["Family"] = _code(vocabulary.conventions.family)
    if needed := vocabulary.conventions.behaviour.get("requires"):
        facts["Needs"] = _code(f"pip install {' '.join(needed)}")
    if record := read_provenance(folder):
        facts["Made by"] = _code(f"hf-tokext {record['command']}") + f", version {_code(record['version'])}"
        corpus = record.get("corpus")
        if isinstance(corpus, dict) and all(
            isinstance(corpus.get(key), int) for key in ("documents", "bytes")
        ):
            facts["Corpus"] = f"{corpus['documents']:,} documents, {corpus['bytes']:,} bytes"

    encoder, measured = Encoder(vocabulary), []
    for language, name in _SAMPLES.items():
        lines = (CONFIGS / "samples" / name).read_text("utf-8").splitlines()
        characters, tokens = sum(map(len, lines)), sum(map(len, encoder.encode(lines)))
        measured.append(f"| {language} | {characters:,} | {tokens:,} | {characters / max(tokens, 1):.2f} |")
    return "\n".join(
        [
            "---\nlibrary_name: transformers\ntags:\n- tokenizer\n- hf-tokext\n---\n",
            f"# {repo}\n",
            "```python\nfrom transformers import AutoTokenizer\n",
            f'tokenizer = AutoTokenizer.from_pretrained("{repo}"{trust})',
            'ids = tokenizer("你好, world")["input_ids"]\n```\n',
            "| | |\n|---|---|",
            *(f"| {name} | {value} |" for name, value in facts.items()),
            "\n## Measured\n",
            "On the short, model-written samples that ship with hf-tokext, with no special tokens added.\n",
            "| Sample | Characters | Tokens | Characters per token |\n|---|--:|--:|--:|",
            *measured,
            "",
        ]
    )


def _code(text: object) -> str:
    """Shows text as code. Escaping keeps a token such as <s> or <|user|> from being read as markup."""
    return "<code>" + re.sub(r"[^\w .-]|_", lambda match: f"&#{ord(match[0])};", str(text)) + "</code>"
