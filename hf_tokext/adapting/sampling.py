"""Chooses the next token of each row from its logits."""

from typing import NamedTuple

import torch

#: Only so many of the likeliest tokens are considered, since sorting a whole vocabulary is slow.
_CANDIDATES = 2000


class Sampling(NamedTuple):
    temperature: float
    top_p: float

    def choose(self, logits: torch.Tensor, random: torch.Generator) -> torch.Tensor:
        probabilities = (logits / self.temperature).softmax(1)
        best, tokens = (each.cpu() for each in probabilities.topk(min(_CANDIDATES, logits.shape[1])))
        best[best.cumsum(1) - best >= self.top_p] = 0
        return tokens.gather(1, torch.multinomial(best, 1, generator=random))[:, 0].to(logits.device)
