"""MINI's online mining: the EMA teacher, and the mingling of its boxes with the offline ones (Eq. 6).

B: images.  N: target boxes.  C: classes.
"""

from dataclasses import replace

import torch
from torch import Tensor, nn

from minictl.models.faster_rcnn import FasterRCNN
from minictl.models.geometry import area, iou, take
from minictl.models.sources import Source
from minictl.models.suppression import NMS_IOU, detections
from minictl.models.targets import Targets
from minictl.training.batches import Batch
from minictl.training.examples import SAME_BOX_IOU
from minictl.training.request import Mingling

MOST_BOXES = 200
TEMPTING, MOST_TEMPTING = 0.2, 24
SURE = 0.8  # a teacher's score, which Eq. 7 keeps under 1


@torch.no_grad()
def update_ema(teacher: nn.Module, student: nn.Module, rate: float) -> None:
    """teacher = rate * teacher + (1 - rate) * student, for all that the student learns."""
    pairs = [
        pair for pair in zip(teacher.parameters(), student.parameters(), strict=True) if pair[1].requires_grad
    ]
    torch._foreach_lerp_([slow for slow, _ in pairs], [fast for _, fast in pairs], 1 - rate)


def mine_online(
    teacher: FasterRCNN,
    batch: Batch,
    novel: Tensor,
    delta: float,
    *,
    weighed: bool,
    mingling: Mingling = "both",
) -> tuple[Targets, Tensor]:
    """The batch's targets with the teacher's boxes of the (C,) `novel` classes mingled in (MINI, Eq. 6).

    The offline boxes enter twice: here as proposals, and in `mingle`; `mingling` can leave either out.
    If they are `weighed`, boxes of both kinds are taught only with the `joint_trust` of teacher and miner,
    half way between where the two put them. Second come the (B, N, 4) boxes that tempt the teacher.
    """
    targets = batch.targets
    offline = targets.sources == Source.OFFLINE
    extra = targets.boxes * offline[..., None] if mingling in ("both", "proposals") else None
    proposed, class_scores = teacher.score(batch.pixels, batch.sizes, extra)
    if mingling not in ("both", "nms"):
        targets = replace(targets, sources=targets.sources.masked_fill(offline, Source.PADDING))
    boxes, labels, scores = detections(proposed, class_scores * novel, delta, MOST_BOXES)
    trust, tempting = (scores > 0).float(), boxes[:, :0]
    if weighed:
        targets = _reconsidered(targets, proposed, class_scores)
        twins = (iou(boxes, targets.boxes) > NMS_IOU) & (labels[..., None] + 1 == targets.labels[:, None])
        twins &= ((targets.sources != Source.REJECTED) & (targets.sources != Source.CROWD))[:, None]
        miner_trust, twin = (twins * batch.targets.trust[:, None]).max(dim=2)
        trust, boxes = joint_trust(scores, miner_trust), boxes.lerp(take(batch.targets.boxes, twin), 0.5)
        tempting = detections(proposed, class_scores, TEMPTING, MOST_TEMPTING)[0]
    sources = torch.where(trust > 0, Source.ONLINE, Source.PADDING)
    return mingle(targets, Targets(boxes, labels + 1, sources, trust, targets.unlabelled)), tempting


def _reconsidered(targets: Targets, proposed: Tensor, class_scores: Tensor) -> Targets:
    """The offline boxes as the teacher has moved and scored them. They were its last N proposals."""
    offline, count = targets.sources == Source.OFFLINE, targets.sources.shape[1]
    own_class = (targets.labels - 1).clamp(min=0)[..., None]
    boxes = proposed[:, -count:].take_along_dim(own_class[..., None], dim=2)[:, :, 0]
    scores = class_scores[:, -count:].take_along_dim(own_class, dim=2)[..., 0]
    return replace(
        targets,
        boxes=boxes.lerp(targets.boxes, 0.5).where((offline & (area(boxes) > 0))[..., None], targets.boxes),
        trust=joint_trust(scores, targets.trust).where(offline, targets.trust),
    )


def joint_trust(teacher_scores: Tensor, miner_trust: Tensor) -> Tensor:
    """The probability to teach for a box. A teacher that is left alone learns its own false alarms.

    It is a geometric mean in which the miner weighs three quarters: Eq. 7 has taken one root already.
    """
    return ((teacher_scores / SURE).sqrt() * miner_trust**0.75).clamp(max=1)


def mingle(targets: Targets, online: Targets) -> Targets:
    """NMS([I, H]) of Eq. 6. The `online` boxes come best first, and a box that loses becomes padding.

    Offline scores are on another scale than the teacher's, so each counts as just under delta: a box that
    the teacher is sure of replaces its offline twin, even under another class. A person's label always stays.
    """
    both = targets.joined(online)
    boxes, labels, sources = both.boxes, both.labels, both.sources
    overlaps, same_class = iou(boxes, boxes), labels[:, :, None] == labels[:, None]
    twins = (overlaps >= SAME_BOX_IOU) | (same_class & (overlaps > NMS_IOU))

    rejected = (overlaps >= SAME_BOX_IOU) & same_class & (sources == Source.REJECTED)[:, None]
    sources = sources.masked_fill((sources == Source.ONLINE) & rejected.any(dim=2), Source.PADDING)
    ranks = sources * sources.shape[1] + torch.arange(sources.shape[1], device=sources.device)
    outranked = (ranks[:, :, None] > ranks[:, None]) & (sources <= Source.OFFLINE)[:, None]
    beaten = (twins & outranked).any(dim=2) & (sources != Source.LABEL) & (sources <= Source.DOUBTFUL)
    return replace(both, sources=sources.masked_fill(beaten, Source.PADDING))
