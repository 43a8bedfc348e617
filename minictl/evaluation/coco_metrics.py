"""COCO's AP, and hits among kept boxes, both computed by pycocotools."""

import io
from collections.abc import Sequence
from contextlib import redirect_stdout
from itertools import count

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from minictl.data.boxes import Boxes, Floats
from minictl.data.coco_writer import annotations
from minictl.data.dataset import Category, Entry


def coco_ap(truth: Sequence[Boxes], predicted: Sequence[Boxes], classes: int) -> Floats:
    """(classes, 3): AP, AP50 and AP75 in 0..1. A class with no true box has -1."""
    evaluation = _evaluation(truth, predicted, classes)
    evaluation.params.maxDets = [100]
    with redirect_stdout(io.StringIO()):
        evaluation.evaluate()
        evaluation.accumulate()
    by_iou = evaluation.eval["precision"][..., 0, 0].mean(axis=1)  # (IoU 0.50 to 0.95, classes)
    return np.stack([by_iou.mean(axis=0), by_iou[0], by_iou[5]], axis=1)


def hits_and_false_alarms(truth: Sequence[Boxes], kept: Sequence[Boxes], classes: int) -> Floats:
    """(classes, 2) counts at IoU 0.5, however many boxes an image has. A box on a crowd is neither."""
    evaluation = _evaluation(truth, kept, classes)
    evaluation.params.iouThrs = np.array([0.5])
    evaluation.params.maxDets = [max(map(len, kept), default=0)]
    with redirect_stdout(io.StringIO()):
        evaluation.evaluate()
    counts = np.zeros((classes, 2))
    for image in filter(None, evaluation.evalImgs):
        hit = image["dtMatches"][0][image["dtIgnore"][0] == 0] > 0
        counts[image["category_id"]] += hit.sum(), (~hit).sum()
    return counts


def _evaluation(truth: Sequence[Boxes], predicted: Sequence[Boxes], classes: int) -> COCOeval:
    evaluation = COCOeval(_as_coco(truth, classes), _as_coco(predicted, classes), "bbox")
    # The ranges small, medium and large would take three quarters of the time, and are not reported.
    evaluation.params.areaRng, evaluation.params.areaRngLbl = [[0, float("inf")]], ["all"]
    return evaluation


def _as_coco(images: Sequence[Boxes], classes: int) -> COCO:
    """Numbered afresh: pycocotools silently miscounts an annotation id of 0, and repeated ids."""
    categories, ids = [Category(label, "") for label in range(classes)], count(1)
    entries = [Entry(index, "", None, boxes) for index, boxes in enumerate(images)]
    coco = COCO()
    coco.dataset = {
        "images": [{"id": entry.id} for entry in entries],
        "categories": [{"id": category.id} for category in categories],
        "annotations": [
            record for entry in entries for record in annotations(entry, categories, ids, digits=9)
        ],
    }
    with redirect_stdout(io.StringIO()):
        coco.createIndex()
    return coco
