"""Finds the checkpoint tensors that have a row for each token, and decides what `adapt` may train.

Tensors are found by their shape, and the name then tells whether one is an embedding, a head or a bias. A
tensor with an unknown name is refused, since a model that keeps it at the old size would not load.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any, Literal, NamedTuple

import torch

from ..checkpoints.files import MODEL_CONFIG_FILE
from ..checkpoints.weights import EMBEDDING, declared_rows, embedding_name, sections
from ..errors import Option, TokextError
from ..files.reading import CONFIGS, read_json
from .model_config import is_causal
from .weight_files import WeightFiles

#: Further tables that are looked up by token id, such as Gemma 3n's embed_tokens_per_layer.
_OTHER_INPUT = re.compile(r"(.*\.)?(embed_tokens_\w+|value_embeds\.\d+)\.weight")
_HEAD = re.compile(
    r"(.*\.)?(\w*lm_head(\.\w+)?|output_layer|embed_out|proj_out|output_projection|vocab_projector|decoder"
    r"|lm_loss|pred_layer\.proj|head|lm_predictions\.\w+)\.weight|output\.weight"
)
_BIAS = re.compile(r"(.*\.)?(predictions\.bias|embedding_decoder\.bias|final_logits_bias)")
_BY_POSITION = re.compile(r"position|pos_emb|wpe|attn\.bias")
_WIDTH_KEY = re.compile(
    r"hidden|intermediate|ffn|^d_|dim|width|channels|n_embd|n_inner|embedding_size|experts"
)
_QUANTISED = re.compile(r".*\.(qweight|qzeros|weight_scale|weight_scale_inv|weight_packed|SCB|absmax)")
_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


class Table(NamedTuple):
    """A tensor with an entry for each token along `axis`, and `extra` entries beyond vocab_size."""

    name: str
    role: Literal["input", "head", "bias"]
    axis: int
    extra: int


@dataclass(frozen=True)
class Layout:
    #: The number of rows that the config declares.
    rows: int
    #: The names under which the checkpoint stores the input embedding matrix.
    inputs: tuple[str, ...]
    #: The name of the output head. None if it is tied to the embedding, or if the model has none.
    output: str | None
    bias: str | None
    tied: bool
    #: Every tensor with an entry for each token: the embedding, the head, the bias and any other.
    tables: tuple[Table, ...]
    #: Whether the model predicts the next token. False for masked models, other encoders and
    #: encoder-decoders.
    causal: bool

    @property
    def input_rows(self) -> int:
        """The number of embedding rows. In Mllama it is slightly higher than the number of head rows."""
        return self.rows + max(table.extra for table in self.tables)

    def with_own_head(self, name: str) -> "Layout":
        """Returns this tied model's layout after untying, with the tensor `name` as its head."""
        tables = (*(table for table in self.tables if table.name != name), Table(name, "head", 0, 0))
        inputs = tuple(each for each in self.inputs if each != name)
        return replace(self, inputs=inputs, output=name, tied=False, tables=tables)

    @property
    def further(self) -> list[Table]:
        return [table for table in self.tables if table.name not in (*self.inputs, self.output, self.bias)]


def find_layout(checkpoint: WeightFiles, config: Mapping[str, Any], tokens: int) -> Layout:
    """Finds the tensors that depend on the vocabulary. `tokens` is the size of the model's tokenizer."""
    shapes = checkpoint.shapes
    if (
        config.get("quantization_config")
        or config.get("quantization_bit")
        or any(map(_QUANTISED.fullmatch, shapes))
    ):
        raise _quantised(checkpoint)
    embedding, rows = _embedding(checkpoint, config)
    tables = tuple(_tables(checkpoint, config, {rows, shapes[embedding][0], tokens}, rows))
    if any(checkpoint.tensor(table.name).dtype not in _FLOATS for table in tables):
        raise _quantised(checkpoint)
    matrix = checkpoint.tensor(embedding)

    def copies(role: str) -> list[str]:
        names = (table.name for table in tables if table.role == role and table.name != embedding)
        return [name for name in names if torch.equal(checkpoint.tensor(name), matrix)]

    heads = [table.name for table in tables if table.role == "head"]
    biases = [table.name for table in tables if table.role == "bias" and len(shapes[table.name]) == 1]
    causal = is_causal(config)
    has_head = bool(causal or heads or biases or config.get("is_encoder_decoder"))
    # ChatGLM-6B and most .bin files store a tied head a second time.
    tied = has_head and config.get("tie_word_embeddings") is not False and copies("head") == heads
    inputs = (embedding, *copies("input"), *(heads if tied else ()))
    output = None if tied else min(heads, key=len, default=None)
    return Layout(rows, inputs, output, min(biases, key=len, default=None), tied, tables, causal)


def _quantised(checkpoint: WeightFiles) -> TokextError:
    return TokextError(
        f"{checkpoint.shown}: the model is quantised. Adapt the full-precision one, and quantise the result."
    )


def _embedding(checkpoint: WeightFiles, config: Mapping[str, Any]) -> tuple[str, int]:
    """Returns the name of the embedding matrix, and the rows that the config declares or implies."""
    shapes, shown = checkpoint.shapes, checkpoint.shown
    name = embedding_name(shapes, declared_rows(config))
    if name is None:
        raise TokextError(
            f"{shown}: no embeddings among its {len(shapes):,} tensors. adapt looks for a matrix with a name "
            "such as embed_tokens.weight, word_embeddings.weight or wte.weight. Pass a language model."
        )
    # Gemma 3's configs leave the size to a default of their class.
    found = shapes[name][0]
    rows = declared_rows(config) or found
    if found == rows or (found > rows and any(_HEAD.fullmatch(n) and shapes[n][0] == rows for n in shapes)):
        return name, rows
    raise TokextError(
        f"{shown}: {name} has {found:,} rows, but {MODEL_CONFIG_FILE} declares {rows}. Mend its vocab_size."
    )


def _tables(
    checkpoint: WeightFiles, config: Mapping[str, Any], sizes: set[int], rows: int
) -> Iterator[Table]:
    """Yields each tensor with a vocabulary-sized dimension, unless that size is also a layer's width."""
    widths = _widths(config)
    for name, shape in checkpoint.shapes.items():
        role = _role(name, shape)
        axis = len(shape) - 1 if role == "bias" else 0
        if role and (shape[axis] in sizes or _OTHER_INPUT.fullmatch(name)):
            yield Table(name, role, axis, max(shape[axis] - rows, 0))
        elif not _BY_POSITION.search(name) and sizes.intersection(shape) - widths:
            raise TokextError(
                f"{checkpoint.shown}: {name}, of shape {list(shape)}, also has an entry for each token, and "
                "adapt cannot tell what it is for. Resize this model with its own code."
            )


def table_role(name: str) -> Literal["input", "head", "bias"] | None:
    """Classifies a vocabulary-sized matrix by its name, as an input embedding, a head or a bias."""
    return _role(name, (1, 1))


def _role(name: str, shape: tuple[int, ...]) -> Literal["input", "head", "bias"] | None:
    if len(shape) == 2 and (EMBEDDING.fullmatch(name) or _OTHER_INPUT.fullmatch(name)):
        return "input"
    if len(shape) == 2 and _HEAD.fullmatch(name):
        return "head"
    is_bias = _BIAS.fullmatch(name) or (name.endswith(".bias") and _HEAD.fullmatch(name[:-4] + "weight"))
    return "bias" if is_bias and shape and set(shape[:-1]) <= {1} else None


def _widths(config: Mapping[str, Any]) -> set[int]:
    """Returns the sizes of the layers, alone or fused, which may equal the vocabulary's by chance."""
    widths = {len(config.get("id2label") or ())}
    for section in sections(config):
        numbers = {key: value for key, value in section.items() if isinstance(value, int)}
        plain = [value for key, value in numbers.items() if _WIDTH_KEY.search(key) and "vocab" not in key]
        widths.update(width * fused for width in plain for fused in (1, 2, 3, 4))
        if heads := numbers.get("num_attention_heads"):
            size = numbers.get("head_dim") or numbers.get("hidden_size", 0) // heads
            shared = numbers.get("num_key_value_heads", heads)
            widths.update(size * count for count in (heads, shared, heads + 2 * shared))
    return widths


#: The advice that ends each error about a model that `adapt` cannot train.
FOR_TRAINING = (
    " For a start for your own training, which does not run the model, pass ",
    Option("for_training", True),
    " and no ",
    Option("corpus"),
    ".",
)


class Scope(str, Enum):
    """Which weights `adapt` may train besides the rows of new tokens."""

    #: No other weights.
    ROWS = "rows"
    #: The layers, and the head's rows for old tokens. A tied head is untied first.
    MODEL = "model"
    #: The layers, and the rows of old tokens in the one matrix of a model that stays tied.
    TIED = "tied"


def choose_scope(train: str, config: dict[str, Any], layout: Layout, shown: str, has_pieces: bool) -> Scope:
    """Returns the widest safe set of weights that `train` allows. Raises if the model cannot be trained.

    If only listed terms were added (not `has_pieces`), a tied head stays tied, since the terms' old
    tokenizations remain in use.
    """
    if not layout.causal:
        raise TokextError(
            f"{shown}: a fit needs a model that predicts the next token, and this is a masked model, an "
            "encoder or an encoder-decoder. Leave out ",
            Option("corpus"),
            ", and fine-tune the result on its own task.",
        )
    if layout.input_rows > layout.rows:
        raise TokextError(
            f"{shown}: a fit needs an output row for each input row, and this model has fewer.", *FOR_TRAINING
        )
    if further := [table.name for table in layout.further]:
        cause = (
            f"a fit trains one embedding matrix and one head, and {further[0]} has a row for each token too"
        )
        raise TokextError(f"{shown}: {cause}.", *FOR_TRAINING)
    if not (layout.tied or layout.output):
        raise TokextError(f"{shown}: has no head to predict tokens with.", *FOR_TRAINING)
    if train == "rows":
        return Scope.ROWS
    known = read_json(CONFIGS / "untied_heads.json")
    stock = known["embedding"] in layout.inputs and not config.get("auto_map")
    may_untie = stock and config.get("model_type") in known["model_types"]
    if not layout.tied or (may_untie and (has_pieces or train == "model")):
        return Scope.MODEL
    if train == "model":
        raise TokextError(
            f"{shown}: transformers, llama.cpp, vLLM or SGLang may drop the untied head of this kind of "
            "model. Leave out ",
            Option("train"),
            ", and it stays tied.",
        )
    return Scope.TIED
