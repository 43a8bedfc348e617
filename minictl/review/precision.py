"""Setting a class's threshold from the review.

The reviewed boxes are no random sample, so the share of them that was accepted says little. They were chosen
by score, though, so they do tell the chance that a box of a given score is right. That curve, a logistic one,
is then averaged over the boxes that nobody has reviewed.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from minictl.data.boxes import Floats
from minictl.mining.store import Result
from minictl.review.decisions import REJECTED_IOU, Reviewed

LEAST_DECISIONS = 10
LEAST_KEPT = 3
INTERVAL = (0.05, 0.95)

type Judged = tuple[float, bool]  # a score, and whether its box was accepted


@dataclass(frozen=True)
class Estimate:
    """The precision of the unreviewed boxes from `cut` on. With no cut, that of the best few."""

    decisions: int
    cut: float | None = None
    expected: float | None = None
    interval: tuple[float, float] | None = None  # 90% credible

    def __str__(self) -> str:
        if self.expected is None or self.interval is None:
            return (
                f"Too few decisions to tell ({self.decisions}; {LEAST_DECISIONS} or more are needed)."
                if self.decisions < LEAST_DECISIONS
                else "Too few unreviewed boxes are left to cut."
            )
        low, high = self.interval
        figure = f"{self.expected:.2f} ({low:.2f} to {high:.2f}), by {self.decisions} decisions"
        return (
            f"Precision {figure}."
            if self.cut is not None
            else f"No cut reaches it: the best boxes have {figure}."
        )


def judged_scores(result: Result, review: dict[str, Reviewed]) -> dict[int, list[Judged]]:
    """By class. A box that the head has learnt from counts with its out-of-fold score."""
    held_out = {(one.digest, one.label, one.box): one.score for one in result.about.lesson.held_out}
    judged = defaultdict(list)
    for digest, mined in {m.image.digest: m for m in result.images if m.image.digest in review}.items():
        reviewed = review[digest]
        for accepted, boxes in ((True, reviewed.accepted), (False, reviewed.rejected)):
            scores = boxes.scores_among(mined.candidates, REJECTED_IOU).tolist()
            for label, box, own in zip(boxes.labels.tolist(), boxes.xyxy.tolist(), scores, strict=True):
                if score := held_out.get((digest, label, tuple(box)), own):
                    judged[label].append((score, accepted))
    return judged


def cut_for_precision(target: float, judged: Sequence[Judged], unreviewed: Floats) -> Estimate:
    """The lowest cut of the `unreviewed` scores, best first, at which the expected precision is `target`."""
    if len(judged) < LEAST_DECISIONS or len(unreviewed) < LEAST_KEPT:
        return Estimate(len(judged))
    slopes, middles, belief = _curves(judged)
    # Scores in bins, so that millions of candidates cost no more than a few.
    levels, counts = (
        column[::-1] for column in np.unique(np.floor(unreviewed * 200) / 200, return_counts=True)
    )
    chances = _logistic(slopes[:, None] * (levels + 1 / 400 - middles[:, None]))
    precisions = (chances * counts).cumsum(axis=1) / counts.cumsum()  # (curves, levels)

    # Under the lowest reviewed score the curve is a guess.
    usable = (counts.cumsum() >= LEAST_KEPT) & (levels >= min(score for score, _ in judged) - 1 / 200)
    reached = np.flatnonzero(usable & (belief @ precisions >= target))
    level = reached[-1] if len(reached) else np.argmax(counts.cumsum() >= LEAST_KEPT)
    low, high = np.quantile(precisions[:, level], INTERVAL, weights=belief, method="inverted_cdf").tolist()
    cut = float(levels[level]) if len(reached) else None
    return Estimate(len(judged), cut, float(belief @ precisions[:, level]), (low, high))


def _curves(judged: Sequence[Judged]) -> tuple[Floats, Floats, Floats]:
    """A grid of logistic curves: slope, the score at which each gives one half, and its posterior."""
    slopes, middles = (
        axis.ravel() for axis in np.meshgrid(np.geomspace(1, 60, 40), np.linspace(-0.5, 1.5, 161))
    )
    # Before any decision: a higher score is likelier right, by a slope within a few times of 10.
    log_belief = -0.5 * (np.log(slopes / 10) / 0.7) ** 2 - 0.5 * ((middles - 0.4) / 0.3) ** 2
    for score, accepted in judged:
        log_belief -= np.logaddexp(0, (-1 if accepted else 1) * slopes * (score - middles))
    belief = np.exp(log_belief - log_belief.max())
    return slopes, middles, belief / belief.sum()


def _logistic(values: Floats) -> Floats:
    return 1 / (1 + np.exp(-values))
