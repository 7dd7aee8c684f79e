"""What a row of the vocabulary and a token of text cost a model of a given shape."""

import math
from typing import Literal, NamedTuple

Architecture = Literal["transformer", "rnn", "cnn"]

# The text behind one unknown token would take about this many tokens if it were spelled in bytes.
_TOKENS_PER_UNKNOWN = 10


class Weights(NamedTuple):
    """The cost is `alpha` * vocabulary size + `beta` * mean length + `gamma` * unknown rate."""

    alpha: float
    beta: float
    gamma: float

    def cost(self, size: int, mean_length: float, unk_rate: float) -> float:
        """The cost of a tokenizer.

        Args:
            size, mean_length, unk_rate: Its vocabulary size, tokens per document and share of unknown tokens.
        """
        return self.alpha * size + self.beta * mean_length + self.gamma * unk_rate


def rule_of_thumb(hidden_size: int) -> int:
    return round(30_000 * math.sqrt(hidden_size / 768))


def derived_weights(architecture: Architecture, hidden_size: int, size: int, mean_length: float) -> Weights:
    """The derivatives of a document's computation, length * (body + hidden_size * size), at this point.

    The unit is one token, so beta is 1.
    """
    # A power law fitted to GPT-2 (12 layers at width 768) and LLaMA (32 at 4096).
    layers = max(12 * (hidden_size / 768) ** 0.6, 1)
    # Parameters over hidden_size**2: attention and feed-forward; two LSTM layers; gated width-3 convolutions.
    squares = {"transformer": 12 * layers, "rnn": 2 * 8, "cnn": 6 * layers}[architecture]
    token = squares * hidden_size**2 + hidden_size * size
    return Weights(hidden_size * mean_length / token, 1.0, _TOKENS_PER_UNKNOWN * mean_length)
