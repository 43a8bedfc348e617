"""COCO's AP, and hits among kept boxes. hotcoco computes them, and the tests hold it to pycocotools."""

from collections.abc import Sequence

import numpy as np
from hotcoco import COCO, COCOeval

from minictl.data.boxes import Boxes, Floats

COUNTED = 100  # of a class's boxes in an image, the best so many count towards AP


def coco_ap(truth: Sequence[Boxes], predicted: Sequence[Boxes], classes: int) -> Floats:
    """(classes, 3): AP, AP50 and AP75 in 0..1. A class with no true box has -1."""
    evaluation = _evaluation(truth, predicted, classes)
    evaluation.params.max_dets = [COUNTED]
    evaluation.evaluate()
    evaluation.accumulate()
    assert evaluation.eval
    by_iou = evaluation.eval["precision"][..., 0, 0].mean(axis=1)  # (IoU 0.50 to 0.95, classes)
    return np.stack([by_iou.mean(axis=0), by_iou[0], by_iou[5]], axis=1)


def hits_and_false_alarms(truth: Sequence[Boxes], kept: Sequence[Boxes], classes: int) -> Floats:
    """(classes, 2) counts at IoU 0.5, however many boxes an image has. A box on a crowd is neither."""
    evaluation = _evaluation(truth, kept, classes)
    evaluation.params.iou_thrs = [0.5]
    evaluation.params.max_dets = [max(1, *map(len, kept))]
    evaluation.evaluate()
    counts = np.zeros((classes, 2))
    for image in filter(None, evaluation.eval_imgs):
        hit = np.array(image["dtMatches"][0])[~np.array(image["dtIgnore"][0], bool)] > 0
        counts[image["category_id"]] += hit.sum(), (~hit).sum()
    return counts


def _evaluation(truth: Sequence[Boxes], predicted: Sequence[Boxes], classes: int) -> COCOeval:
    """All is numbered afresh, so that the ids in the user's files cannot matter."""
    true, found = Boxes.join(truth), Boxes.join(predicted)
    true_images, found_images = (
        np.repeat(np.arange(len(images)), list(map(len, images))) for images in (truth, predicted)
    )
    dataset = COCO.from_arrays(
        [{"id": index, "width": 0, "height": 0} for index in range(len(truth))],
        [{"id": label, "name": str(label)} for label in range(classes)],
        true_images,
        true.labels,
        true.xywh.round(9),
        iscrowd=true.crowd,
    )
    results = dataset.load_res(
        np.column_stack([found_images, found.xywh.round(9), found.scores, found.labels])
    )
    evaluation = COCOeval(dataset, results, "bbox")
    # The ranges small, medium and large would take three quarters of the time, and are not reported.
    evaluation.params.area_rng, evaluation.params.area_rng_lbl = [[0, float("inf")]], ["all"]
    return evaluation
