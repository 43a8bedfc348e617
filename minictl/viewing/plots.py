"""The report's plots, as SVG."""

import io
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from minictl.data.boxes import Floats
from minictl.training.history import Window

KEPT, LEFT_OUT = "#1a7f4b", "#b9bec7"


def histogram_svg(kept: Floats, left_out: Floats, threshold: float | None) -> bytes:
    """Counts are on a log scale, or the many weak candidates would flatten the few good ones."""
    edges = np.linspace(0, 1, 41)
    above = np.histogram(kept, edges)[0]
    total = above + np.histogram(left_out, edges)[0]
    figure = Figure(figsize=(4.2, 2.3))
    axes = figure.add_axes((0.19, 0.2, 0.78, 0.76))
    axes.stairs(total, edges, fill=True, color=LEFT_OUT, label="left out")
    axes.stairs(above, edges, fill=True, color=KEPT, label="kept")
    if threshold is not None:
        axes.axvline(
            threshold, color="black", linestyle="--", linewidth=1, label=f"threshold {threshold:.2f}"
        )
    top = 4 * max(3, int(total.max()))
    axes.set(xlim=(0, 1), ylim=(0.6, top), yscale="log", xlabel="score", ylabel="candidates")
    ticks = 10 ** np.arange(int(np.log10(top)) + 1)
    axes.set_yticks(ticks, [f"{tick:,}" for tick in ticks])
    axes.yaxis.set_minor_locator(NullLocator())
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, fontsize=9, loc="upper right")
    return _svg(figure)


def curves_svg(history: Sequence[Window]) -> bytes:
    """The losses, and where the mined boxes that the student saw came from (the paper's Fig. 6)."""
    figure = Figure(figsize=(11, 2.8), layout="constrained")
    losses, boxes = figure.subplots(1, 2)
    steps, marker = [window.step for window in history], "o" if len(history) < 3 else None
    for name in history[0].losses:
        losses.plot(steps, [window.losses[name] for window in history], label=name, marker=marker)
    for name, colour in (("offline", LEFT_OUT), ("online", KEPT)):
        boxes.plot(steps, [window.boxes[name] for window in history], label=name, color=colour, marker=marker)
    for axes, name in ((losses, "loss"), (boxes, "mined boxes in a view")):
        axes.set(xlabel="step", ylabel=name, xlim=(0, None), ylim=(0, None))
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False, fontsize=9)
    return _svg(figure)


def _svg(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    return buffer.getvalue()
