"""A segmenter as one file: a zip of plain arrays, one of which is a JSON header. Nothing in it is pickled."""

from __future__ import annotations

import io
import json
import zipfile
import zlib

import numpy as np

from ..tokenizer.engines import package
from .bilstm import Neural
from .lexicon import Lexicon
from .segmenter import Dict, Jieba, Rule, Segmenter
from .tagging import CRF, HMM

SEGMENTER_FORMAT = 1
METHODS: dict[str, type[Segmenter]] = {kind.method: kind for kind in (Rule, Dict, HMM, Jieba, CRF, Neural)}
DAMAGE = (OSError, EOFError, LookupError, TypeError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error)


def segmenter_bytes(segmenter: Segmenter) -> bytes:
    header = {
        "format": SEGMENTER_FORMAT,
        "method": segmenter.method,
        "settings": segmenter.settings,
        "words": dict(segmenter.lexicon.counts),
        "dictionary": dict(segmenter.dictionary.counts),
    }
    file = io.BytesIO()
    spelled = np.frombuffer(json.dumps(header, ensure_ascii=False).encode(), np.uint8)
    np.savez_compressed(file, header=spelled, **segmenter.arrays)  # type: ignore[arg-type]
    return file.getvalue()


def parse_segmenter(data: bytes) -> Segmenter:
    """Loads a segmenter and runs it once, so that a damaged file or a missing package raises here."""
    try:
        arrays = dict(np.lib.npyio.NpzFile(io.BytesIO(data), allow_pickle=False))
        header = json.loads(arrays.pop("header").tobytes())
        if header["format"] == SEGMENTER_FORMAT:
            segmenter = METHODS[header["method"]](header["words"], arrays, header["settings"])
            segmenter.dictionary = Lexicon(header["dictionary"])
            for name in segmenter.packages:
                package(name)
            segmenter("试")
            return segmenter
    except DAMAGE:
        raise ValueError("the segmenter's file is damaged. Copy it again, or train it anew.") from None
    raise ValueError(
        f"the segmenter has format {header['format']}, and this code reads {SEGMENTER_FORMAT}. "
        "Upgrade hf-tokext."
    )
