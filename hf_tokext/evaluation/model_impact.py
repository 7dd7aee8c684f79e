"""Trains the same small language model on the same bytes with each tokenizer."""

import math
import statistics
from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import torch
from torch import nn

from ..errors import Option, TokextError
from ..formats.encoder import flat
from ..progress import Progress
from .loading import LoadedTokenizer, lost_bytes

MIN_BYTES = 20_000
_WIDTH, _LAYERS, _HEADS = 64, 2, 2
_BATCH = 8
_CHECKPOINTS = 10
_HELD_OUT_SHARE = 0.05
_RATE = 4e-3
# The cutoffs of the adaptive softmax, in ranks by frequency. A full softmax would take most of the time.
_CLUSTERS = (512, 4096, 16384)


class _SmallModel(nn.Module):
    def __init__(self, size: int, seen: int, length: int) -> None:
        super().__init__()
        # Tokens that the training text lacks would stay untrained anyway, so they share one embedding.
        self.tokens, self.positions = nn.Embedding(seen + 2, _WIDTH), nn.Embedding(length, _WIDTH)
        for table in (self.tokens, self.positions):
            nn.init.normal_(table.weight, std=0.05)
        layer = nn.TransformerEncoderLayer(_WIDTH, _HEADS, 4 * _WIDTH, 0.0, batch_first=True, norm_first=True)
        self.body = nn.TransformerEncoder(layer, _LAYERS, nn.LayerNorm(_WIDTH), enable_nested_tensor=False)
        cutoffs = [cutoff for cutoff in _CLUSTERS if cutoff < size] or [size - 1]
        self.head = nn.AdaptiveLogSoftmaxWithLoss(_WIDTH, size, cutoffs, div_value=2.0, head_bias=True)
        self.seen = seen

    def forward(self, rows: Sequence[torch.Tensor]) -> torch.Tensor:
        """Returns the total negative log-likelihood of the rows in bits. Each row follows a start token."""
        targets = nn.utils.rnn.pad_sequence(list(rows), batch_first=True, padding_value=-1)
        inputs = nn.functional.pad(targets[:, :-1].clamp(0, self.seen), (1, 0), value=self.seen + 1)
        length = inputs.shape[1]
        mask = nn.Transformer.generate_square_subsequent_mask(length, device=inputs.device)
        hidden = self.body(self.tokens(inputs) + self.positions.weight[:length], mask, is_causal=True)
        real = targets >= 0
        return -self.head(hidden[real], targets[real]).output.sum() / math.log(2)


def _size(texts: Sequence[str]) -> int:
    return len("".join(texts).encode())


def _batches(texts: Sequence[str], rng: np.random.Generator) -> list[list[int]]:
    """Groups passages of similar size in bytes, to save padding. Every tokenizer gets the same batches."""
    order = sorted(rng.permutation(len(texts)).tolist(), key=lambda row: len(texts[row].encode()) // 16)
    batches = [order[start : start + _BATCH] for start in range(0, len(order), _BATCH)]
    return [batches[place] for place in rng.permutation(len(batches))]


class ImpactExperiment:
    """Trains small language models on the first `megabytes` of the shuffled `passages`, with 5% held out."""

    def __init__(self, corpus: str, passages: Sequence[str], megabytes: float) -> None:
        sizes = accumulate(len(text.encode()) for text in passages)
        self.texts = [text for text, size in zip(passages, sizes, strict=True) if size <= megabytes * 1e6]
        if _size(self.texts) < MIN_BYTES:
            raise TokextError(
                f"{corpus}: model impact needs {MIN_BYTES:,} bytes of text, and got {_size(self.texts):,}. "
                "Pass more text, or a larger ",
                Option("impact_mb"),
                ".",
            )
        self.held = math.ceil(len(self.texts) * _HELD_OUT_SHARE)

    def run(
        self, tokenizer: LoadedTokenizer, seeds: int, progress: Progress
    ) -> tuple[dict[str, float | None], list[tuple[int, float]]]:
        """Returns the metrics, and the learning curve: (bytes trained on, held-out bits per byte) pairs."""
        encoded = tokenizer.encode(self.texts)
        counts = np.bincount(flat(encoded[self.held :]), minlength=tokenizer.size)
        ranks = np.argsort(np.argsort(-counts, kind="stable"))
        device = "cuda" if torch.cuda.is_available() else "cpu"
        rows = [torch.tensor(ranks[ids], device=device) for ids in encoded]
        # The model never has to predict text that the tokenizer loses, so that is charged at 8 bits a byte.
        lost = 8 * sum(map(lost_bytes, self.texts, tokenizer.decode(encoded[: self.held])))
        runs = []
        for seed in range(seeds):
            progress(f"Training with {tokenizer.name}", seed, seeds)
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(seed)
                model = _SmallModel(tokenizer.size, int((counts > 0).sum()), max(map(len, rows))).to(device)
            runs.append(self._train(model, rows, lost, seed))
        metrics: dict[str, float | None] = {}
        for name in runs[0][0]:
            values = [figures[name] for figures, _ in runs]
            metrics[name] = statistics.fmean(values)
            metrics[f"{name}_sd"] = statistics.stdev(values) if seeds > 1 else None
        curve = np.mean([curve for _, curve in runs], axis=0)
        return metrics, [(int(size), float(bits)) for size, bits in curve]

    def _train(
        self, model: _SmallModel, rows: list[torch.Tensor], lost: int, seed: int
    ) -> tuple[dict[str, float], list[tuple[int, float]]]:
        held, texts = [row for row in rows[: self.held] if len(row)], self.texts[self.held :]
        held.sort(key=len)
        batches = _batches(texts, np.random.default_rng(seed))
        optimizer = torch.optim.AdamW(model.parameters(), _RATE, weight_decay=0.01, fused=True)
        steps = len(batches)
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: min((step + 1) / (0.05 * steps), 1.05 - step / steps, 1)
        )
        checkpoints = {math.ceil(steps * (point + 1) / _CHECKPOINTS) for point in range(_CHECKPOINTS)}
        curve, norms, seen = [], [], 0
        for step, batch in enumerate(batches, start=1):
            size = _size([texts[row] for row in batch])
            if inputs := [rows[self.held + row] for row in batch if len(rows[self.held + row])]:
                optimizer.zero_grad()
                (model(inputs) / size).backward()
                norms.append(float(nn.utils.clip_grad_norm_(model.parameters(), 1.0)))
                optimizer.step()
            schedule.step()
            seen += size
            if step in checkpoints:
                with torch.no_grad():
                    bits = sum(float(model(held[start : start + 64])) for start in range(0, len(held), 64))
                curve.append((seen, (bits + lost) / _size(self.texts[: self.held])))
        late = norms[len(norms) // 2 :]
        figures = {
            "bits_per_byte": curve[-1][1],
            "convergence": _reached(curve, curve[-1][1] * 1.02) / seen,
            "gradient_variation": statistics.pstdev(late) / statistics.fmean(late),
        }
        return figures, curve


def _reached(curve: list[tuple[int, float]], level: float) -> float:
    """Returns the bytes at which the curve first comes down to `level`, interpolated between checkpoints."""
    place = next(place for place, (_, bits) in enumerate(curve) if bits <= level)
    if place == 0:
        return curve[0][0]
    (early, high), (late, low) = curve[place - 1 : place + 1]
    return early + (late - early) * (high - level) / (high - low)
