"""The public tokenizer classes. They extend those in runtime/ so that they also load unconverted models."""

import tempfile
from pathlib import Path
from typing import Any

from ..errors import TokextError
from ..files.reading import read_json
from ..formats.word_model import segmenter_faults
from ..reading.locate import Source, locate, source_name
from ..reading.read import read_vocabulary
from ..runtime import tokenization_word
from ..runtime.tokenizer import exact, fast
from ..runtime.tokenizer.settings import CONFIG_FILE, CONFIG_KEY, JSON_FILE, WORDS_FILE
from ..vocabulary import Vocabulary
from .code import code_files
from .layout import folder_files
from .plan import Plan

_HUB_OPTIONS = ("revision", "token", "cache_dir", "force_download", "local_files_only")


class _AnySource:
    def _code(self: Any) -> dict[str, bytes]:
        return code_files(self._settings.engine)

    @classmethod
    def from_pretrained(
        cls: Any, pretrained_model_name_or_path: Source, *, family: str | None = None, **options: Any
    ) -> Any:
        """Load a tokenizer, converted or not. The source's code is never run.

        Args:
            pretrained_model_name_or_path: A folder, a model file or a Hub id.
            family: A name from tokenizer_configs/families, where the files do not tell which it is.
            options: As for transformers' `from_pretrained`.
        """
        source = pretrained_model_name_or_path
        options.pop("trust_remote_code", None)
        options.pop("use_fast", None)
        hub_options = {name: options.pop(name) for name in _HUB_OPTIONS if name in options}
        subfolder = options.pop("subfolder", None)
        path = locate(f"{source}/{subfolder}" if subfolder else source, **hub_options)
        converted = path.is_dir() and CONFIG_KEY in read_json(path / CONFIG_FILE)
        converted = converted and not (path / WORDS_FILE).exists()
        if converted and not family and (cls._kind == "exact" or (path / JSON_FILE).exists()):
            tokenizer = cls._from_folder(path, **options)
        else:
            tokenizer = cls._from_vocabulary(read_vocabulary(path, family=family), **options)
        tokenizer.name_or_path = source_name(source)
        return tokenizer

    @classmethod
    def _from_folder(cls, folder: Path, **options: Any) -> Any:
        return super().from_pretrained(str(folder), **options)  # type: ignore[misc]

    @classmethod
    def _from_vocabulary(cls: Any, vocabulary: Vocabulary, **options: Any) -> Any:
        if cls._kind not in vocabulary.model.classes:
            raise TokextError(f"this vocabulary is only a {JSON_FILE}. Load it with GLMTokenizerFast.")
        with tempfile.TemporaryDirectory() as folder:
            files = folder_files(vocabulary, Plan(cls._kind), with_json=cls._kind == "fast")
            for name, content in files.items():
                Path(folder, name).write_bytes(content)
            return cls._from_folder(Path(folder), **options)


class GLMTokenizer(_AnySource, exact.GLMTokenizer):
    """Gives the ids that the model was trained on, through SentencePiece or tiktoken.

    Args:
        vocab_file: The model file. `from_pretrained` is the usual way to make one.

    Example:
        >>> ids = hf_tokext.GLMTokenizer.from_pretrained("base").encode("Hello")
    """

    _kind = "exact"


class GLMTokenizerFast(_AnySource, fast.GLMTokenizerFast):
    """Adds offsets and word ids. `hf-tokext check` says whether it is exact for a vocabulary.

    Args:
        vocab_file, tokenizer_file: The model file and tokenizer.json. `from_pretrained` finds both.

    Example:
        >>> tokenizer = hf_tokext.GLMTokenizerFast.from_pretrained("base")
        >>> offsets = tokenizer("Hello", return_offsets_mapping=True)["offset_mapping"]
    """

    _kind = "fast"


class WordTokenizer(_AnySource, tokenization_word.WordTokenizer):
    _kind = "word"


CLASSES: dict[str, Any] = {"exact": GLMTokenizer, "fast": GLMTokenizerFast, "word": WordTokenizer}


def exact_tokenizer(vocabulary: Vocabulary) -> Any:
    with segmenter_faults(vocabulary.model.file_name):
        return CLASSES[vocabulary.model.classes[0]]._from_vocabulary(vocabulary)
