"""Which boxes are most worth a person's time."""

import numpy as np
from numpy.typing import NDArray

from minictl.mining.selection import Selection

TELLING = 30  # boxes that come first
SURE_FROM = 1.9  # times the threshold
LEAST_SPAN = 60
SPAN = 1.5  # times the number of kept boxes
MOST = 100


def worth_reviewing(selection: Selection, label: int) -> NDArray[np.int64]:
    """Places among the selection's boxes, the most useful first.

    The first are kept boxes that the starter is not sure of. Under the threshold most would be rejected,
    which teaches little. The rest go from the best box to well under the threshold, for `--precision`.
    """
    ranked = selection.ranked[label]
    kept = int(selection.kept[ranked].sum())
    sure = int((selection.boxes.scores[ranked] >= SURE_FROM * (selection.thresholds[label] or 0)).sum())
    end = max(kept, TELLING)
    telling = _evenly(ranked[min(sure, end - TELLING) : end])[:TELLING]
    rest = _evenly(ranked[: max(LEAST_SPAN, round(SPAN * kept))])
    return np.array([*dict.fromkeys(telling + rest)][:MOST], np.int64)


def _evenly(places: NDArray[np.int64]) -> list[int]:
    """In such an order that, wherever a person stops, those so far are spread over all."""
    # 0, 1/2, 1/4, 3/4, 1/8, 5/8 and so on: each halves a widest gap.
    shares = np.array([int(f"{number:08b}"[::-1], 2) / 256 for number in range(256)])
    return [*dict.fromkeys(places[(shares * len(places)).astype(int)].tolist())] if len(places) else []
