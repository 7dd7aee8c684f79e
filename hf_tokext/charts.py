"""Charts from matplotlib, as SVG that takes its font and its text colour from the page that shows it."""

import io
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, NullLocator

#: The palette follows Okabe and Ito's, which colour-blind readers can tell apart on white and on black.
COLOURS = ("#3b8fd0", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#8c7ae6", "#8a9a2b", "#7f8c99")
# matplotlib draws text in this placeholder colour, which the SVG then replaces with `currentColor`.
_INK = "#010203"
_SIZE_TICKS = (1e2, 3e2, 1e3, 2e3, 4e3, 8e3, 16e3, 32e3, 64e3, 128e3, 256e3)
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "hf-tokext",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    **dict.fromkeys(("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"), _INK),
}


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def _label(name: str) -> str:
    name = "".join(filter(str.isprintable, name))
    return name if len(name) <= 32 else f"…{name[-31:]}"


@contextmanager
def _axes(width: float, height: float) -> Iterator[Any]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        # The viewer's fonts draw the text, so matplotlib's own need not have Chinese.
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        yield Figure((width, height), layout="constrained").subplots()


def _svg(axes: Any, *, transparent: bool = True) -> str:
    file = io.StringIO()
    blank = dict.fromkeys(("Date", "Creator", "Format", "Type"))
    axes.figure.savefig(file, format="svg", transparent=transparent, metadata=blank)
    svg = file.getvalue()
    svg = re.sub(r"font-family: [^;\"]*", "font-family: system-ui, sans-serif", svg[svg.index("<svg") :])
    return svg.replace(_INK, "currentColor")


def bars(names: Sequence[str], values: Sequence[float], form: str) -> str:
    with _axes(3.4, 0.1 + 0.5 * len(names)) as axes:
        drawn = axes.barh(range(len(names)), values, 0.36, color=list(map(colour, range(len(names)))))
        axes.bar_label(drawn, [format(value, form) for value in values], padding=4)
        for index, name in enumerate(names):
            axes.text(0, index - 0.27, _label(name))
        axes.set(xlim=(0, max(values) * 1.3 or 1), ylim=(len(names) - 0.7, -0.65))
        axes.set_axis_off()
        return _svg(axes)


def lines(
    series: Mapping[str, Sequence[tuple[float, float]]],
    x: str,
    y: str,
    *,
    chosen: tuple[float, float] | None = None,
    rule_of_thumb: float | None = None,
) -> str:
    """Draws a line chart as SVG. Without `chosen` it is small and transparent, for use in a page.

    `chosen` is a point to circle. That chart stands alone: larger, on white, with a legend and a logarithmic
    x axis.
    """
    with _axes(*((6.4, 4.0) if chosen else (3.4, 1.9))) as axes:
        for index, points in enumerate(series.values()):
            axes.plot(*zip(*points, strict=True), color=colour(index), marker="o" if chosen else None)
        axes.set(xlabel=x, ylabel=y)
        if chosen:
            axes.figure.legend(axes.lines[:], list(series), loc="outside lower left", ncols=5)
            axes.set_xscale("log")
            low, high = axes.get_xlim()
            axes.set_xticks([tick for tick in _SIZE_TICKS if low <= tick <= high])
            axes.xaxis.set_minor_locator(NullLocator())
            axes.plot(*chosen, marker="o", markersize=13, markerfacecolor="none", color=_INK)
            axes.annotate("chosen", chosen, (0, 11), textcoords="offset points", ha="center")
        if rule_of_thumb:
            axes.axvline(rule_of_thumb, color=_INK, linestyle=":", linewidth=1)
            transform = axes.get_xaxis_transform()
            axes.text(rule_of_thumb, 1, "rule of thumb\xa0", transform=transform, ha="right", va="top")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        return _svg(axes, transparent=not chosen)


def training_curves(losses: Sequence[float], scores: Sequence[float]) -> str:
    """Draws each epoch's loss and F1, on white."""
    epochs = range(1, len(losses) + 1)
    with _axes(6.4, 4.0) as axes:
        right = axes.twinx()
        for index, (side, values, name) in enumerate(
            ((axes, losses, "training loss"), (right, scores, "F1"))
        ):
            side.plot(epochs, values, color=colour(index), marker="o")
            side.set_ylabel(name, color=colour(index))
        best = max(zip(scores, epochs, strict=True))
        right.annotate("kept", best[::-1], (0, -14), textcoords="offset points", ha="center")
        axes.set_xlabel("epoch")
        axes.locator_params("x", integer=True)
        return _svg(axes, transparent=False)
