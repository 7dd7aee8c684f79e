"""The file that AutoTokenizer loads. Written by hf-tokext, and needs no installed copy of it."""

# ruff: noqa: F401
# From a local folder, transformers 4 copies only the files that this one imports directly.
from .glm_calling import CallMixin
from .glm_chat import ChatMixin
from .glm_compat import FastBridges
from .glm_decoding import Decoder
from .glm_engines import open_engine
from .glm_exact import GLMTokenizer
from .glm_fast import GLMTokenizerFast
from .glm_inputs import pad_columns
from .glm_members import SPTokenizer
from .glm_pipeline import load_part
from .glm_saving import save_files
from .glm_settings import Settings
from .glm_splitting import Splitter
from .glm_tokens import TokensMixin

__all__ = ["GLMTokenizer", "GLMTokenizerFast"]
