"""Non-maximum suppression for a whole batch at once.

B: images.  G: groups, whose boxes never suppress another group's.  K: boxes.  P: proposals.  C: classes.
"""

import sys

import torch
from torch import Tensor
from torchvision.ops import batched_nms

from minictl.models.geometry import area, shared_area, take

NMS_IOU = 0.5
LIKELY = 0.5  # the score from which a box counts as an object
MOST_PAIRS = 2**27  # compared at once
ROUNDS_A_LOOK = 6  # since each look at the result makes a GPU wait


def survivors(boxes: Tensor, real: Tensor, threshold: float) -> Tensor:
    """(G, K): which of the `real` among (G, K, 4) boxes, best first, pass greedy NMS."""
    if not boxes.is_cpu:
        groups = max(1, MOST_PAIRS // boxes.shape[1] ** 2)
        parts = zip(boxes.split(groups), real.split(groups), strict=True)
        with torch.autocast(boxes.device.type, enabled=False):
            return torch.cat([survivors_in_parallel(*part, threshold) for part in parts])
    group, place = real.nonzero().T
    kept = batched_nms(boxes[real], -place.float(), group, threshold)
    return torch.zeros_like(real).index_put_((group[kept], place[kept]), real.new_ones(()))


def survivors_in_parallel(boxes: Tensor, real: Tensor, threshold: float) -> Tensor:
    """Cluster-NMS (Zheng et al., 2020): drop what a kept, better box overlaps, until nothing changes.

    That is greedy NMS exactly. torchvision's goes through the boxes one by one, also on a GPU.
    """
    shares = area(boxes) * (threshold / (1 + threshold))  # an IoU is over the threshold if it shares more
    beats = shared_area(boxes[:, :, None], boxes[:, None]).sub_(shares[:, None]) > shares[..., None]
    beats, kept = beats.triu_(1).half(), real
    while True:
        for _ in range(ROUNDS_A_LOOK):
            before, kept = kept, real & (kept[:, None].half() @ beats == 0)[:, 0]
        if kept.equal(before):
            return kept


def detections(
    boxes: Tensor, scores: Tensor, floor: float, most: int = sys.maxsize
) -> tuple[Tensor, Tensor, Tensor]:
    """NMS by class on (B, P, C, 4) boxes and (B, P, C) scores.

    Gives (B, N, 4) boxes, (B, N) classes from 0 and (B, N) scores, best first and padded with zeros.
    """
    live = (scores > floor) & (boxes[..., 2:] - boxes[..., :2] >= 1e-2).all(dim=-1)
    count = max(1, int(live.sum(dim=1).max()))
    scores, places = scores.where(live, 0).mT.flatten(0, 1).topk(count)
    boxes = take(boxes.transpose(1, 2).flatten(0, 1), places)
    scores = (scores * survivors(boxes, scores > 0, NMS_IOU)).view(len(live), -1)
    scores, places = scores.topk(min(most, int(scores.count_nonzero(dim=1).max())))
    real = scores > 0
    return take(boxes.view(len(live), -1, 4), places) * real[..., None], places // count * real, scores


def count_objects(boxes: Tensor, scores: Tensor) -> Tensor:
    """(B,): how many likely `detections` each image has."""
    return detections(boxes, scores, LIKELY)[2].count_nonzero(dim=1)
