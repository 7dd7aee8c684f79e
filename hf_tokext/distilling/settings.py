"""Every setting of a fit. `scripts/benchmarks/adapt.py` switches the parts off one by one."""

import math
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Settings:
    seed: int = 0

    #: The kinds of text that the steps take in turn, with learned pieces and with terms.
    piece_turns: tuple[str, ...] = (*("repeats", "answers") * 3, "corpus", "english")
    term_turns: tuple[str, ...] = ("terms",) * 7 + ("english",)
    #: The tokens in a batch on a CPU and on a GPU, and the tokens in one training sequence from the corpus.
    cpu_tokens: int = 192
    accelerator_tokens: int = 1536
    row_tokens: int = 64
    #: Logits are made for about so many positions at a time.
    most_logits: int = 256
    #: A row about a term has about so many tokens, after those that its whole batch shares.
    term_row_tokens: int = 16
    #: The bytes that the base writes in English, about a topic and about a term.
    english_bytes: int = 180
    answer_bytes: int = 90
    term_bytes: int = 48
    #: How often a text is trained on. An answer is used once, since a few that recur are learned by heart.
    term_uses: int = 2
    english_uses: int = 3
    #: Tokens are sampled by this power of their frequency, so that rare ones get their turn.
    frequency_power: float = 0.3
    #: Many pieces share the probability of one old token, so in greedy search an English word can beat each
    #: of them. The first token of an answer is therefore taught at this temperature, nearly as the base's
    #: choice (Kim and Rush, "Sequence-Level Knowledge Distillation"). Doing so for later tokens adds loops.
    answer_temperature: float = 0.25
    #: This share of the repeated lines are random tokens, which nothing but copying can predict.
    random_lines: float = 0.5

    #: The new input rows first learn to be read: so many in a step, for so many passes, at this rate.
    reading_rows: int = 64
    reading_passes: int = 24
    reading_rate: float = 0.125
    reading_betas: tuple[float, float] = (0.8, 0.9)
    #: An untied row starts near its goal, and moves by at most this share of its length.
    reading_reach: float = 0.5
    #: A term is read after a sentence, and after each of these requests in a chat. A row that learns one
    #: context alone can be unreadable in another. A piece is read after so many tokens of the corpus.
    lead_in: str = "Here is a short note on one of the words in the text:"
    lead_in_requests: tuple[str, ...] = ("Tell me about", "")
    lead_in_tokens: int = 3
    #: They learn to give the base's states after these shares of the layers. Terms alone go deeper.
    piece_depths: tuple[float, ...] = (0.2, 0.3, 0.4, 0.5)
    term_depths: tuple[float, ...] = (0.1, 0.2, 0.35, 0.5, 0.65)
    #: The state at a word's last old token has its meaning, and the mean over all has its spelling, which
    #: gets this weight. A term needs more of it, since the model writes a term in old tokens.
    piece_spelling: float = 0.1
    term_spelling: float = 0.7

    #: In an untied model, a new input row starts as the base's hidden state after this share of the layers,
    #: times `start_length`. With 0, it starts as the mean of the old rows that spell it.
    start_depth: float = 0.2
    start_length: float = 2.0
    #: A term is written in old tokens. So its logit starts this much lower, and counts this much higher in
    #: the loss, which keeps it out of sampled text too.
    term_silence: float = 6.0
    term_margin: float = 4.0
    #: A new output row starts with this share of the row of the last old token in its spelling.
    start_last: float = 0.5
    #: A tied piece starts with this share of its first old token's row, at which the base chooses it.
    start_first: float = 0.4

    #: The shares of the layers after which states are compared, and the weight of their distance.
    depths: tuple[float, ...] = (0.3, 0.6)
    state_weight: float = 1.5

    #: Adam's learning rates. An input or tied row moves by this share of its length for each batch that
    #: holds it, and an output row by so many logits in each step.
    inputs_rate: float = 0.05
    tied_rate: float = 0.032
    outputs_rate: float = 0.012
    #: At 0.0007, English gets worse by more than the comparison allows.
    lora_rate: float = 0.0003
    #: With terms alone, these replace the input rows' rate and the settings of the same names.
    term_rate: float = 0.1
    term_momentum: float = 0.6
    term_state_weight: float = 4.0
    momentum: float = 0.8
    square_momentum: float = 0.99
    #: The result is an average of about the last tenth of the steps (Shamir and Zhang's polynomial decay).
    average_power: int = 8
    #: The rates rise over the first steps, and then fall with the root of the steps, by 30% after `decay`.
    warm_up: int = 5
    decay: int = 200
    rank: int = 32
    #: How many principal directions of its inputs are damped in the updates of the head, and of a LoRA.
    damped: int = 64
    lora_damped: int = 128
    #: A LoRA's directions are those of so many English texts by the base, which it must leave as they are.
    english_texts: int = 88
    #: In the regression that ends a round, English counts so many times as much as the taught text.
    english_weight: float = 1.5
    #: That regression gets a ridge of this share of its inputs' usual variance.
    ridge: float = 0.1

    #: A fit should take `term_visits` rows for each term, and `piece_tokens` × √n tokens for n pieces.
    term_visits: int = 10
    piece_tokens: int = 4000
    #: With learned pieces, the first round has this share of the expected steps.
    first_share: float = 0.02
    #: A later round has this share of the expected steps, or of the steps so far, within these bounds.
    later_share: float = 0.2
    least_round: int = 16
    longest_round: int = 2000
    #: The fit has stopped gaining when a round lowers the loss on so many held-out batches by less than this.
    held_out_steps: int = 4
    least_gain: float = 0.02
    #: A kill loses at most so many seconds of training.
    save_seconds: float = 300

    def term_rows(self, size: int, terms: int) -> int:
        """Returns the rows in a batch of `size` tokens. A term is two tokens, with a space and without."""
        return max(min(size // self.term_row_tokens, 2 * terms), 2)

    def scaled(self, size: int, pieces: int, terms: int) -> "Settings":
        """Returns the settings for training so many new tokens, in batches of `size` tokens.

        Adam moves a row that is in a share p of the batches by about its rate over √p each time.
        """
        share = size / pieces if pieces else self.term_rows(size, terms) / (2 * terms or 1)
        root = math.sqrt(min(max(share, 0.01), 1))
        if pieces:
            return replace(self, tied_rate=self.tied_rate * root, inputs_rate=self.inputs_rate * root)
        rate = self.term_rate * root
        own = replace(self, momentum=self.term_momentum, warm_up=1, state_weight=self.term_state_weight)
        return replace(own, tied_rate=rate, inputs_rate=rate)
