"""What a batch is taught, and how anchors and proposals are matched to it.

B: images.  N: target boxes, padded.  A: anchors or proposals.  C: classes, numbered from 1.
"""

from dataclasses import dataclass, fields

import torch
from torch import Tensor

from minictl.models.geometry import iou, share_inside, take
from minictl.models.sources import Source

MISPLACED_IOU = 0.2  # a box that overlaps an object this much is a bad box of it, not another object
INSIDE_CROWD = 0.5


@dataclass(frozen=True)
class Targets:
    boxes: Tensor  # (B, N, 4) corners in the batch's pixels
    labels: Tensor  # (B, N)
    sources: Tensor  # (B, N)
    trust: Tensor  # (B, N): the probability to teach for an object's class. The rest goes to background
    unlabelled: Tensor  # (B, C): the classes that an image may hold without a box

    @property
    def objects(self) -> Tensor:
        """(B, N): the boxes that are taught as objects."""
        return self.sources <= Source.OFFLINE

    def to(self, device: torch.device) -> "Targets":
        return Targets(*(getattr(self, field.name).to(device, non_blocking=True) for field in fields(self)))


@dataclass(frozen=True)
class Matches:
    """Each is (B, A)."""

    target: Tensor  # the place of the object that a box overlaps most
    positive: Tensor
    negative: Tensor
    misplaced: Tensor  # on a known object, so background even in an image that is only partly labelled


def match(boxes: Tensor, targets: Targets, *, background: float, foreground: float, rescue: bool) -> Matches:
    """Sort (B, A, 4) boxes by their IoU with the targets. With `rescue` each object gets its best boxes.

    A box that would not be background if an ignore region were an object is neither positive nor negative.
    """

    def one_image(own: Tensor, theirs: Tensor, sources: Tensor) -> tuple[Tensor, ...]:
        overlaps, sources = iou(theirs, own), sources[:, None]
        excused = ((sources == Source.DOUBTFUL) | (sources == Source.REJECTED)) & (overlaps >= background)
        excused |= (sources == Source.CROWD) & (share_inside(own, theirs).T >= INSIDE_CROWD)
        overlaps = overlaps * (sources <= Source.OFFLINE)
        best, target = overlaps.max(dim=0)
        positive = best >= foreground
        if rescue:
            positive |= ((overlaps == overlaps.amax(dim=1, keepdim=True)) & (overlaps > 0)).any(dim=0)
        negative = (best < background) & ~positive & ~excused.any(dim=0)
        return target, positive, negative, best >= MISPLACED_IOU

    # An image at a time: all at once would take gigabytes for the anchors of large images.
    images = map(one_image, boxes, targets.boxes, targets.sources)
    return Matches(*(torch.stack(column) for column in zip(*images, strict=True)))


def sample(positive: Tensor, negative: Tensor, count: int, most_positive: int) -> tuple[Tensor, Tensor]:
    """Draw `count` of each image's boxes, positives first: their (B, count) places, and which are real."""
    keys = torch.rand(positive.shape, device=positive.device)
    count, most_positive = min(count, keys.shape[1]), min(most_positive, keys.shape[1])
    drawn = keys.where(positive, -1).topk(most_positive).indices
    chosen = torch.zeros_like(positive).scatter(1, drawn, take(positive, drawn))
    ranks, places = (keys + 1).where(chosen, keys.where(negative, -1)).topk(count)
    return places, ranks >= 0
