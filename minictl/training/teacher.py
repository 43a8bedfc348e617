"""MINI's online mining: the EMA teacher, and the mingling of its boxes with the offline ones (Eq. 6).

B: images.  N: target boxes.  C: classes.
"""

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from minictl.models.faster_rcnn import NMS_IOU, FasterRCNN, detections
from minictl.models.geometry import iou
from minictl.models.sources import Source
from minictl.models.targets import Targets
from minictl.training.batches import Batch
from minictl.training.examples import SAME_BOX_IOU

MOST_BOXES = 200


@torch.no_grad()
def update_ema(teacher: nn.Module, student: nn.Module, rate: float) -> None:
    """teacher = rate * teacher + (1 - rate) * student, for all that the student learns."""
    pairs = [
        pair for pair in zip(teacher.parameters(), student.parameters(), strict=True) if pair[1].requires_grad
    ]
    torch._foreach_lerp_([slow for slow, _ in pairs], [fast for _, fast in pairs], 1 - rate)


def mine_online(teacher: FasterRCNN, batch: Batch, novel: Tensor, delta: float, *, seconded: bool) -> Targets:
    """The batch's targets with the teacher's boxes of the (C,) `novel` classes mingled in (MINI, Eq. 6).

    The offline boxes enter twice: here as proposals, and in `mingle`. If its boxes must be `seconded`, the
    teacher adds only what the miner also saw, however faintly. Alone, it learns its own false alarms.
    """
    targets = batch.targets
    offline = targets.boxes * (targets.sources == Source.OFFLINE)[..., None]
    boxes, scores = teacher.score(batch.pixels, batch.sizes, offline)
    found = [detections(*image, delta, MOST_BOXES) for image in zip(boxes, scores * novel, strict=True)]
    boxes, labels, scores = (
        pad_sequence(list(column), batch_first=True) for column in zip(*found, strict=True)
    )
    real = scores > 0
    if seconded:
        same_class = labels[..., None] + 1 == targets.labels[:, None]
        real &= ((iou(boxes, targets.boxes) > NMS_IOU) & same_class).any(dim=2)
    sources = torch.where(real, Source.ONLINE, Source.PADDING)
    return mingle(targets, Targets(boxes, labels + 1, sources, real.float(), targets.unlabelled))


def mingle(targets: Targets, online: Targets) -> Targets:
    """NMS([I, H]) of Eq. 6. The `online` boxes come best first, and a box that loses becomes padding.

    Offline scores are on another scale than the teacher's, so each counts as just under delta: a box that
    the teacher is sure of replaces its offline twin, even under another class. A person's label always stays.
    """
    boxes, labels, sources, trust = (
        torch.cat([getattr(part, name) for part in (targets, online)], dim=1)
        for name in ("boxes", "labels", "sources", "trust")
    )
    overlaps, same_class = iou(boxes, boxes), labels[:, :, None] == labels[:, None]
    twins = (overlaps >= SAME_BOX_IOU) | (same_class & (overlaps > NMS_IOU))

    rejected = (overlaps >= SAME_BOX_IOU) & same_class & (sources == Source.REJECTED)[:, None]
    sources = sources.masked_fill((sources == Source.ONLINE) & rejected.any(dim=2), Source.PADDING)
    ranks = sources * sources.shape[1] + torch.arange(sources.shape[1], device=sources.device)
    outranked = (ranks[:, :, None] > ranks[:, None]) & (sources <= Source.OFFLINE)[:, None]
    beaten = (twins & outranked).any(dim=2) & (sources != Source.LABEL) & (sources <= Source.DOUBTFUL)
    return Targets(boxes, labels, sources.masked_fill(beaten, Source.PADDING), trust, targets.unlabelled)
