"""Every setting of a fit. `scripts/benchmarks/adapt.py` switches the parts off one by one."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    seed: int = 0

    #: The kinds of text that the steps take in turn, with learned pieces and with terms.
    piece_turns: tuple[str, ...] = (
        "repeats",
        "answers",
        "repeats",
        "corpus",
        "answers",
        "repeats",
        "english",
    )
    term_turns: tuple[str, ...] = ("terms",) * 7 + ("english",)
    #: The tokens in a batch on a CPU and on a GPU, and the tokens in one training sequence from the corpus.
    cpu_tokens: int = 192
    accelerator_tokens: int = 1536
    row_tokens: int = 64
    #: The bytes that the base writes for each prompt, and how often each such text is used.
    answer_bytes: int = 90
    uses: int = 2
    #: The share of a term's later occurrences that are given in shorter tokens, as the model may write them.
    spelled_share: float = 0.5
    #: Tokens are sampled by this power of their frequency, so that rare ones get their turn.
    frequency_power: float = 0.7

    #: The first steps are cheap: they match hidden states partway through the layers, on snippets around
    #: a new token. These are a snippet's length, and the snippets for each term and for each tied piece.
    snippet_tokens: int = 6
    term_visits: int = 90
    piece_visits: int = 8
    #: The share of the snippet steps that stop at the first of `depths`, and their learning rate.
    shallow_share: float = 0.6
    snippet_rate: float = 0.04

    #: In an untied model, a new input row starts as the base's hidden state after this share of the layers,
    #: times `start_length`. With 0, it starts as the mean of the old rows that spell it.
    start_depth: float = 0.2
    start_length: float = 2.0
    #: A new output row starts with this share of the row of the last old token in its spelling.
    start_last: float = 0.5

    #: The shares of the layers after which states are compared, and the weight of their distance.
    depths: tuple[float, ...] = (0.3, 0.6)
    state_weight: float = 2.0

    #: Adam's learning rates: a share of the row's length for input and tied rows, and logits for output rows.
    inputs_rate: float = 0.03
    tied_rate: float = 0.02
    outputs_rate: float = 0.015
    #: The learning rate of the linear map from a token's input row and last old token to its output row.
    map_rate: float = 0.07
    lora_rate: float = 0.0003
    #: The rates rise over the first steps, and then fall with the root of the steps, by 30% after `decay`.
    warm_up: int = 5
    decay: int = 200
    rank: int = 32
    #: How many principal directions of a matrix's inputs are damped in its updates.
    damped: int = 64
    #: After each step, an untied head takes extra steps on recent hidden states, from a buffer of this size.
    replays: int = 4
    replay_memory: int = 20_000_000

    #: A fit is expected to read `term_tokens` for each term, and `piece_tokens` × √n for n learned pieces.
    term_tokens: int = 650
    piece_tokens: int = 4000
    #: The share of the expected tokens that the first round reads, for terms and for learned pieces.
    first_term_share: float = 0.25
    first_piece_share: float = 0.02
    #: A later round has this share of the expected steps, or of the steps so far, within these bounds.
    later_share: float = 0.2
    least_round: int = 20
    longest_round: int = 2000
    #: The fit has stopped gaining when a round lowers the loss on so many held-out batches by less than this.
    held_out_steps: int = 4
    least_gain: float = 0.02
