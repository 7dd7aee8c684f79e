"""What the summary of `adapt` says about a fit: a plain verdict, and the figures behind it."""

from collections.abc import Iterator

from ..summaries import format_bytes, table_lines
from .fit.fitting import Fit, FittedTensors
from .generation_metrics import wastes_new_tokens
from .layout import Scope

#: The verdict's thresholds, for the largest rise in bits per byte.
_NEEDS_NOTHING, _NEEDS_TUNING = 0.02, 0.15
#: On less held-out text than this, the second decimal of bits per byte is chance, and so is a small loss.
_ENOUGH_BYTES = 5000


def _change(loss: float, decimals: int = 0) -> str:
    percent = round(100 * loss, decimals)
    return f"{abs(percent):.{decimals}f}% {'worse' if percent > 0 else 'better'}" if percent else "as before"


def verdict_lines(fit: Fit) -> Iterator[str]:
    loss, margin = fit.result / fit.base - 1, 2 * fit.error
    yield f"The model writes {fit.speedup:.1f} times as much text in a step as its base. It predicts"
    yield f"  text like the corpus: {_change(loss)}, give or take {max(margin, 0.01):.0%}"
    harms = {name: harm for name, harm in (("English", fit.english), ("its own chats", fit.chats)) if harm}
    for name, harm in harms.items():
        cause = "" if harm.guarded else ", where the new tokenizer itself cuts the text differently"
        yield f"  {name}: {_change(harm.loss, 1)}{cause}"
    worst = max(loss, *(harm.loss for harm in harms.values()), 0)
    if worst > _NEEDS_TUNING:
        yield "Fine-tune it before use. More --minutes narrow a gap of this size, but will not close it."
    elif worst > _NEEDS_NOTHING:
        yield "More --minutes will narrow the gap, and a fine-tune is the way to close it."
    elif loss + margin > _NEEDS_NOTHING or fit.held_out_bytes < _ENOUGH_BYTES:
        yield "Too little text was scored to rule out a loss. More --minutes or a larger corpus score more."
    else:
        yield "By these measures it needs neither more --minutes nor a fine-tune."
    if fit.chats and fit.chats.guarded:
        yield "Its answers in the corpus's language were not scored. Read some before you serve it."
    yield ""


def figure_lines(fit: Fit) -> Iterator[str]:
    yield f"Fitted the new rows, reading {fit.tokens:,} tokens ({fit.device})."
    if fit.untied or fit.changed_rows:
        head = "Untied the head, and changed" if fit.untied else "Changed"
        yield f"{head} the output rows of {fit.changed_rows:,} old tokens. The layers are as they were."
    yield f"Bits per byte on {format_bytes(fit.held_out_bytes)} of held-out text:"
    decimals = 2 if fit.held_out_bytes >= _ENOUGH_BYTES else 1
    for name, bits in (("base", fit.base), ("start", fit.start), ("result", fit.result)):
        yield f"  {name:<8}{bits:.{decimals}f}"
    models = {"base": fit.base_writing, "result": fit.writing}
    yield f"Writing, where the tokenizer packs {fit.tokenizer_gain:.2f} times the text into a token:"
    rows = [
        [name, f"{w.bytes_per_step:.2f}", f"{w.steps_per_token:.2f}", f"{w.broken:.1%}", f"{w.repeated:.1%}"]
        for name, w in models.items()
    ]
    yield from table_lines([["Model", "Bytes a step", "Steps a token", "Broken UTF-8", "Repeated"], *rows])
    yield f"After {fit.writing.prompt!r}:"
    for name, writing in models.items():
        yield f"  {name:<8}{writing.sample!r}"


def fit_notes(fitted: FittedTensors, scope: Scope) -> Iterator[str]:
    if not (fit := fitted.fit):
        return
    if not fitted.whole_corpus:
        yield "There was time to read only the start of the corpus. Shuffle it if it is sorted."
    if fit.discarded:
        yield "The fit did not beat its start, which was kept. Give it more text or more --minutes."
    if fit.taken_back:
        yield "Part of the fit was taken back, since it harmed English or the base's chats."
    if wastes_new_tokens(fit.base_writing, fit.writing, fit.tokenizer_gain):
        cure = "Leave out --train rows." if scope is Scope.ROWS else "Give it more --minutes, or fine-tune."
        yield f"The model makes little use of its new tokens. {cure}"
