"""The PASCAL VOC 2007 metric, which the few-shot detection papers report."""

from collections.abc import Sequence

import numpy as np

from minictl.data.boxes import Boxes, Floats

HIT, FALSE_ALARM, IGNORED = 1, 0, -1


def voc07_ap50(truth: Sequence[Boxes], predicted: Sequence[Boxes], classes: int) -> Floats:
    """(classes,) 11-point AP in 0..1, or -1 for a class with no true box. A crowd box is `difficult`.

    The devkit adds 1 to each width because its corners are whole pixels, both included. Our corners
    are the edges of those pixels, so the plain IoU is already the devkit's.
    """
    ranked = [boxes[np.argsort(-boxes.scores, kind="stable")] for boxes in predicted]
    outcomes = np.concatenate([_outcomes(*pair) for pair in zip(truth, ranked, strict=True)])
    everything = Boxes.join(ranked)
    order = np.argsort(-everything.scores, kind="stable")
    outcomes, labels = outcomes[order], everything.labels[order]
    true = Boxes.join(truth)
    counts = np.bincount(true.labels[~true.crowd], minlength=classes)
    return np.array(
        [
            _eleven_point(outcomes[(labels == label) & (outcomes != IGNORED)], count) if count else -1
            for label, count in enumerate(counts.tolist())
        ]
    )


def _outcomes(truth: Boxes, ranked: Boxes) -> Floats:
    """Each box takes the true box that it overlaps most. Unlike in COCO, it gets no second choice."""
    outcomes = np.full(len(ranked), FALSE_ALARM, np.float64)
    if len(truth):
        overlaps = ranked.iou(truth) * (ranked.labels[:, None] == truth.labels)
        near = np.flatnonzero(overlaps.max(axis=1) > 0.5)
        taken = overlaps[near].argmax(axis=1)
        outcomes[near[np.unique(taken, return_index=True)[1]]] = HIT
        outcomes[near[truth.crowd[taken]]] = IGNORED
    return outcomes


def _eleven_point(outcomes: Floats, true_count: int) -> float:
    hits = outcomes.cumsum()
    precision = hits / np.arange(1, len(hits) + 1)
    return float(
        np.mean([precision[10 * hits >= tenths * true_count].max(initial=0) for tenths in range(11)])
    )
