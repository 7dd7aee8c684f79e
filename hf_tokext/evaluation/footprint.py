"""Measures the time and memory that a tokenizer's engine takes to load, in a fresh process."""

import json
import subprocess
import sys
import time
from importlib import import_module
from typing import TYPE_CHECKING

import psutil

from ..runtime.tokenizer.engines import open_engine
from ..runtime.tokenizer.settings import ClassSettings

if TYPE_CHECKING:
    from .loading import LoadedTokenizer


def footprint(tokenizer: "LoadedTokenizer") -> dict[str, float | None]:
    # Imported here, since the measuring process runs this file too and must import as little as possible.
    from ..vocabulary import runtime_settings

    if tokenizer.vocabulary:
        settings, model = runtime_settings(tokenizer.vocabulary), tokenizer.vocabulary.model_bytes()
    elif tokenizer.hf.is_fast:
        settings, model = ClassSettings(engine="tokenizers"), tokenizer.hf.backend_tokenizer.to_str().encode()
    else:
        return {}
    command = [sys.executable, "-m", __name__, json.dumps(settings.stored())]
    return json.loads(subprocess.run(command, input=model, capture_output=True, check=True).stdout)


def _measure(settings: ClassSettings, model: bytes) -> dict[str, float]:
    # The library is imported before the clock starts.
    module, load = {
        "tokenizers": ("tokenizers", lambda library: library.Tokenizer.from_buffer(model)),
        "words": ("..runtime.segmenters.word_engine", lambda library: library.WordEngine(model)),
    }.get(settings.engine, (settings.engine, lambda _: open_engine(model, settings)))
    library = import_module(module, __package__)
    process = psutil.Process()
    memory, start = process.memory_info().rss, time.process_time()
    _loaded = load(library)  # The variable keeps the tokenizer alive while its memory is measured.
    seconds = time.process_time() - start
    return {"load_seconds": seconds, "memory_mb": (process.memory_info().rss - memory) / 1e6}


if __name__ == "__main__":
    json.dump(_measure(ClassSettings.read(json.loads(sys.argv[1])), sys.stdin.buffer.read()), sys.stdout)
