"""The errors for a size that the corpus cannot give. Each names a size that it can."""

from ..errors import TokextError
from .settings import SENTENCEPIECE, TrainingSettings


class TooLarge(TokextError):
    """`most` is the largest size that the corpus can fill."""

    most: int


def too_small(
    settings: TrainingSettings, enough: int, characters: int, given: int, minimum: int = 0
) -> TokextError:
    """`given` counts the fixed tokens. `minimum` is the smallest size that works through byte fallback."""
    floor = 0.98 if settings.algorithm in SENTENCEPIECE else 0.5
    other = ""
    if minimum:
        other = f" (from {minimum} it works, but spells more characters in bytes)" if minimum < enough else ""
    elif settings.algorithm != "byte-bpe" and (settings.character_coverage or 1) > floor:
        other = ", or a lower --character-coverage"
    unit = "bytes" if settings.algorithm == "byte-bpe" else "characters"
    return TokextError(
        f"--vocab-size {settings.vocab_size} is too small for {characters} {unit} and {given} other tokens. "
        f"Pass --vocab-size {enough} or more{other}."
    )


def too_large(settings: TrainingSettings, most: int) -> TooLarge:
    other = "a lower --min-frequency" if settings.min_frequency > 1 else "more text"
    error = TooLarge(
        f"--vocab-size {settings.vocab_size} is more than this corpus can fill. "
        f"Pass --vocab-size {most} or less, or {other}."
    )
    error.most = most
    return error
