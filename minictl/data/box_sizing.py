"""Measuring how much larger or smaller than a detector the user draws the boxes of each class."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from minictl.data.boxes import Boxes, Floats

SHOTS_A_CLASS = 10
SAME_OBJECT_IOU = 0.3
USUAL_ERROR = 0.15  # in the logarithm of a side. It stands in for the spread of a few shots


def enough[Place](shots: Iterable[tuple[Place, Boxes]]) -> Iterator[tuple[Place, Boxes]]:
    """The first images' shots, until every class has enough to be measured by."""
    seen = Counter[int]()
    for place, boxes in shots:
        if any(seen[label] < SHOTS_A_CLASS for label in boxes.labels.tolist()):
            seen.update(boxes.labels.tolist())
            yield place, boxes


def size_errors(shots_and_found: Iterable[tuple[Boxes, Boxes]], classes: int) -> Floats:
    """(C, 2): the logarithm of what widths and heights must be multiplied by. The found come best first."""
    errors = defaultdict(list)
    for shots, found in shots_and_found:
        for shot in (shots[index : index + 1] for index in range(len(shots))):
            if best := found[found.repeats(shot, SAME_OBJECT_IOU)][:1]:
                errors[int(shot.labels[0])].append(np.log(_sides(shot) / _sides(best)))
    return np.array(
        [certain_part(errors[label]) if errors[label] else (0, 0) for label in range(classes)], float
    )


def certain_part(errors: Sequence[Floats]) -> Floats:
    """The mean error less its standard error, so that chance among a few shots moves nothing."""
    mean, count = np.mean(errors, axis=0), len(errors)
    standard_error = np.sqrt(count * np.var(errors, axis=0) + USUAL_ERROR**2) / count
    return np.sign(mean) * np.maximum(0, np.abs(mean) - standard_error)


def _sides(box: Boxes) -> Floats:
    return box.xyxy[0, 2:] - box.xyxy[0, :2]
