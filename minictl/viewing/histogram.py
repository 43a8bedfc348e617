"""The plot of one class's scores."""

import io

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from minictl.data.boxes import Floats

KEPT, LEFT_OUT = "#1a7f4b", "#b9bec7"


def histogram_svg(kept: Floats, left_out: Floats, threshold: float | None) -> bytes:
    """Counts are on a log scale, or the many weak candidates would flatten the few good ones."""
    edges = np.linspace(0, 1, 41)
    above = np.histogram(kept, edges)[0]
    total = above + np.histogram(left_out, edges)[0]
    figure = Figure(figsize=(4.2, 2.3))
    axes = figure.add_axes((0.15, 0.2, 0.82, 0.76))
    axes.stairs(total, edges, fill=True, color=LEFT_OUT, label="left out")
    axes.stairs(above, edges, fill=True, color=KEPT, label="kept")
    if threshold is not None:
        axes.axvline(
            threshold, color="black", linestyle="--", linewidth=1, label=f"threshold {threshold:.2f}"
        )
    top = 4 * max(3, total.max())
    axes.set(xlim=(0, 1), ylim=(0.6, top), yscale="log", xlabel="score", ylabel="candidates")
    ticks = 10 ** np.arange(int(np.log10(top)) + 1)
    axes.set_yticks(ticks, [f"{tick:,}" for tick in ticks])
    axes.yaxis.set_minor_locator(NullLocator())
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, fontsize=9, loc="upper right")
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    return buffer.getvalue()
