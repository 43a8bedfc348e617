"""Which boxes are most worth a person's time."""

import numpy as np
from numpy.typing import NDArray

from minictl.mining.selection import Selection

LEAST_SPAN = 60
SPAN = 1.5  # times the number of kept boxes
MOST = 100


def worth_reviewing(selection: Selection, label: int) -> NDArray[np.int64]:
    """Places among the selection's boxes, the most useful first.

    Wherever a person stops, the boxes so far lie evenly from the best one to well under the threshold.
    Those about the threshold teach the head most, and `--precision` needs the whole range.
    """
    ranked = selection.ranked[label]
    span = min(len(ranked), max(LEAST_SPAN, round(SPAN * selection.kept[ranked].sum())))
    # 1/2, 1/4, 3/4, 1/8, 5/8 and so on: each halves a widest gap.
    shares = np.array([int(f"{number:08b}"[::-1], 2) / 256 for number in range(1, 256)])
    ranks = dict.fromkeys((shares * span).astype(int).tolist()) if span else {}
    return ranked[list(ranks)[:MOST]]
