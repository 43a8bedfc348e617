"""Where mining goes wrong: what became of each true object, and what each false box of mined.json is."""

from collections import Counter
from pathlib import Path

import numpy as np

from minictl.data.boxes import Boxes, Floats
from minictl.data.coco import read_coco
from minictl.data.dataset import Category, places

SIZES = {"small": 1 / 16, "medium": 1 / 5, "large": np.inf}  # a side under this share of the image's
FATES = ("found", "under the cut", "only loose boxes", "no candidate")
FAULTS = ("loose or twice", "wrong class", "background")
NEAR = 0.1  # the IoU from which a box is of an object at all


def by_name(file: Path, classes: list[Category]) -> dict[str, Boxes]:
    dataset = read_coco(file)
    return {entry.name: entry.boxes.relabelled(places(dataset.classes, classes)) for entry in dataset.entries}


def breakdown(run: Path, truth_file: Path) -> Counter[tuple[str, str]]:
    """By size, and by fate or fault."""
    mined, counts = read_coco(run / "mined.json"), Counter[tuple[str, str]]()
    truth, candidates = (by_name(file, list(mined.classes)) for file in (truth_file, run / "candidates.json"))
    for entry in mined.entries:
        true, kept, proposed = truth[entry.name], entry.boxes, candidates[entry.name]
        true, kept = true[~true.crowd], kept[~kept.repeats(true[true.crowd])]
        fates = np.select(
            [true.repeats(kept), true.repeats(proposed), true.repeats(proposed, NEAR)], FATES[:3], FATES[3]
        )
        false = kept[~_hits(kept, true)]
        faults = np.select(
            [false.repeats(true, NEAR), (false.iou(true) >= 0.5).any(axis=1)], FAULTS[:2], FAULTS[2]
        )
        assert entry.size
        for boxes, kinds in ((true, fates), (false, faults)):
            counts.update(zip(_sizes(boxes.areas / np.prod(entry.size)), kinds.tolist(), strict=True))
    return counts


def _hits(kept: Boxes, true: Boxes) -> np.ndarray:
    """(N,) whether each box is the best scored on some true object."""
    scores = (kept.iou(true) >= 0.5) * (kept.labels[:, None] == true.labels) * kept.scores[:, None]
    return ((scores > 0) & (scores == scores.max(axis=0, initial=0))).any(axis=1)


def _sizes(areas: Floats) -> list[str]:
    return [list(SIZES)[place] for place in np.searchsorted(list(SIZES.values()), np.sqrt(areas))]
