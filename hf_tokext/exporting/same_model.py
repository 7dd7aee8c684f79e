"""Checks that a base GGUF file holds the same layers and settings as a model's folder."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

import gguf
import numpy as np

from ..checkpoints.files import PROVENANCE_FILE
from ..checkpoints.model import Checkpoint, settings_digests
from ..checkpoints.weights import FLOATS, Weight, layers_digest, text_section
from ..errors import TokextError
from ..files.reading import peek_json
from ..progress import Progress
from .gguf_file import LLAMA_CPP, Header, StoredTensor, size_in_bytes, unknown_to_gguf
from .quantisation import dequantise, rounded_rows
from .tokenizer_metadata import model_facts

#: The total number of weights to compare. Training changes every row of a tensor, so a sample is enough.
_COMPARED_WEIGHTS = 1 << 24
#: How many weights of each tensor's sample are also checked for their order, which is slower.
_ORDERED_WEIGHTS = 1 << 16
_EXPERT = re.compile(r"(?<=experts)\.(\d+)")
_LAYER = re.compile(r"blk\.\d+\.")
# Some converters rearrange or recompute these tensors, so a mismatch there does not prove another model.
_RECOMPUTED = re.compile(r"attn_(q|k|qkv|kv_b)\.|ssm_|time_mix|position_embd")
KNOWN_ARCHITECTURES = {name: architecture for architecture, name in gguf.MODEL_ARCH_NAMES.items()}

#: The folder's weights by their GGUF tensor name, then by expert number. An ordinary tensor has the key None.
Counterparts = Mapping[str, Mapping[int | None, Weight]]


def wrong_base(reason: str) -> TokextError:
    cure = "Pass the GGUF of the very model that was adapted, or convert the folder's own weights with "
    return TokextError(f"{reason}. {cure}", LLAMA_CPP, ".")


def counterparts(header: Header, model: Checkpoint) -> Counterparts:
    """Names the folder's floating-point weights as a GGUF file of this architecture does."""
    architecture = KNOWN_ARCHITECTURES[header.architecture]
    names = gguf.get_tensor_name_map(architecture, header.get("{arch}.block_count", 0))
    # gguf's name map omits the output head for some architectures that can have one, so use LLaMA's too.
    heads = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 0)
    found: dict[str, dict[int | None, Weight]] = defaultdict(dict)
    for name, weight in model.weights.items():
        expert = _EXPERT.search(name)
        plain = _EXPERT.sub("", name).replace("language_model.", "")
        # Some checkpoints prefix their tensor names with "model." or "transformer.", and others do not.
        spellings = (plain, plain.partition(".")[2], f"model.{plain}", f"transformer.{plain}")
        mapped = (
            table.get_name(each, (".weight", ".bias")) for table in (names, heads) for each in spellings
        )
        if (target := next(filter(None, mapped), None)) and weight.dtype in FLOATS and weight.shape:
            found[target].setdefault(int(expert[1]) if expert else None, weight)
    return dict(found)


def require_same_model(
    base: Header, tensors: list[StoredTensor], found: Counterparts, model: Checkpoint, progress: Progress
) -> list[str]:
    """Raises unless the base's `tensors` and settings match `model`. Returns the tensors that it skipped."""
    layers = text_section(model.config).get("num_hidden_layers")
    if isinstance(layers, int) and layers > (blocks := base.get("{arch}.block_count", layers)):
        raise wrong_base(f"{base.path} is another model: it has {blocks} layers, not {layers}")
    skipped = _require_same_weights(base, tensors, found, progress)
    recorded = model.record.get("layers_sha256")
    is_exact = not skipped and all(tensor.type.name in FLOATS for tensor in tensors)
    if recorded and not is_exact and recorded != layers_digest(model.weights):
        raise TokextError(
            f"adapt or a fine-tune has changed its layers, and {base.path} is too coarse to show whether "
            "it has that change. Pass ",
            LLAMA_CPP,
            " instead.",
        )
    for change in _changed_settings(base, model):
        raise wrong_base(f"{change}, and the file would keep the value of {base.path}")
    return skipped


def _changed_settings(base: Header, model: Checkpoint) -> Iterator[str]:
    """Yields the settings that differ from those in the base file, or from those that `adapt` recorded."""
    config = text_section(model.config)
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    # Gemma 3 has rope parameters for each kind of layer.
    rope = rope.get("full_attention") or rope
    settings = {**config, **rope, "rope_type": rope.get("rope_type") or rope.get("type") or "default"}
    for name, key in model_facts()["settings"].items():
        ours, theirs = settings.get(name, ""), base.get(f"{{arch}}.{key}")
        are_numbers = isinstance(ours, int | float) and isinstance(theirs, int | float)
        if are_numbers and not math.isclose(ours, theirs, rel_tol=1e-5):
            yield f"its {name} is {ours:g}, not {theirs:g}"
    # A GGUF file names only linear and YaRN scaling. It stores the other kinds as tensors.
    ours, theirs = settings["rope_type"], base.get("{arch}.rope.scaling.type", "none")
    if ours != theirs and {"linear", "yarn"} & {ours, theirs}:
        yield f"its rope scaling is {ours}, not {theirs}"
    recorded = peek_json(model.folder / PROVENANCE_FILE).get("settings", {}).get("config", {})
    for name, digest in settings_digests(model.config).items():
        if recorded.get(name, digest) != digest:
            yield f"its {name} has changed since adapt wrote it"


def _require_same_weights(
    base: Header, tensors: list[StoredTensor], found: Counterparts, progress: Progress
) -> list[str]:
    another = f"{base.path} is another model"
    similarity: dict[str, float | None] = {}
    for done, tensor in enumerate(tensors):
        progress("Comparing the weights", done, len(tensors))
        parts = found.get(tensor.name, {})
        for expert, weight in parts.items():
            part = tensor if expert is None else _expert(tensor, expert)
            if part is None or math.prod(part.shape) != math.prod(weight.shape):
                raise wrong_base(f"{another}: its {tensor.name} has another shape than {weight.name}")
            result = _similarity(base, part, weight, _COMPARED_WEIGHTS // len(tensors) // len(parts))
            if similarity.get(tensor.name) is None:
                similarity[tensor.name] = result

    unrelated = {name for name, cosine in similarity.items() if cosine is not None and cosine < 0.9}
    related_kinds = {_LAYER.sub("", name) for name in similarity.keys() - unrelated}
    recomputed = {n for n in unrelated if _RECOMPUTED.search(n) and _LAYER.sub("", n) not in related_kinds}
    matrices = [t.name for t in tensors if len(t.shape) > 1 and t.name in similarity]
    if not matrices or 2 * len(unrelated.intersection(matrices) - recomputed) > len(matrices):
        raise wrong_base(f"{another}: its weights are not the folder's")
    if differing := [n for n, cosine in similarity.items() if cosine is not None and n not in recomputed]:
        raise wrong_base(
            f"its weights differ from those of {base.path} in {len(differing):,} of {len(similarity):,} "
            f"tensors, such as {differing[0]}, as after a fine-tune"
        )
    layers_found = {match[0] for name in similarity if (match := _LAYER.match(name))}
    for tensor in tensors:
        if (match := _LAYER.match(tensor.name)) and match[0] not in layers_found:
            raise wrong_base(f"{another}: the folder has no layer for its {tensor.name}")
    # The converter computes the rotary tables from the config.
    names = (tensor.name for tensor in tensors if not tensor.name.startswith("rope_"))
    return [name for name in names if name not in similarity or name in recomputed]


def _expert(tensor: StoredTensor, number: int) -> StoredTensor | None:
    count, *shape = tensor.shape
    offset = tensor.offset + number * size_in_bytes(shape, tensor.type)
    return replace(tensor, offset=offset, shape=tuple(shape)) if number < count else None


def _similarity(base: Header, tensor: StoredTensor, weight: Weight, budget: int) -> float | None:
    """Returns None if sampled rows of `tensor` are `weight`'s, quantised. Otherwise returns their cosine."""
    width = tensor.shape[-1]
    count = math.prod(tensor.shape) // width
    rows = np.unique(np.linspace(0, count - 1, min(max(budget // width, 4), count)).astype(int))
    try:
        stored = dequantise(tensor.rows(count, sampled=True)[rows], tensor.type).reshape(1, -1)
    except NotImplementedError:
        raise unknown_to_gguf(base.path, f"the type {tensor.type.name}") from None
    best = -1.0
    for view in _as_converted(base, tensor, weight, rows):
        exact = view.reshape(1, -1)
        if rounded_rows(stored, tensor.type, exact, weight.dtype, _ORDERED_WEIGHTS)[0]:
            return None
        lengths = float(np.linalg.norm(stored) * np.linalg.norm(exact))
        best = max(best, float(np.vdot(stored, exact)) / lengths if lengths else 0.0)
    return best


def _as_converted(
    base: Header, tensor: StoredTensor, weight: Weight, rows: np.ndarray
) -> Iterator[np.ndarray]:
    """Yields the folder's `rows` in each of the forms in which converters commonly store a tensor."""
    matrix = weight.stored(sampled=True).reshape(-1, tensor.shape[-1])
    yield weight.floats(matrix[rows])
    if "norm" in tensor.name:
        # Gemma's checkpoints store a norm's weight minus one, and the converter adds the one.
        yield weight.floats(matrix[rows]) + 1
    if kind := re.search(r"attn_([qk])\.", tensor.name):
        # LLaMA interleaves the two halves of each head, for its rotary embedding.
        heads = base.get("{arch}.attention.head_count", 1)
        heads = base.get("{arch}.attention.head_count_kv", heads) if kind[1] == "k" else heads
        if isinstance(heads, int) and heads and weight.shape[0] % (2 * heads) == 0:
            order = np.arange(weight.shape[0]).reshape(heads, 2, -1).swapaxes(1, 2).ravel()
            yield weight.floats(matrix[order[rows]] if len(weight.shape) > 1 else matrix[:, order])
    if len(weight.shape) == 2 and weight.shape[::-1] == tensor.shape:
        # GPT-2 stores its matrices transposed.
        yield weight.floats(weight.stored().T[rows])
