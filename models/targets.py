"""What a batch is taught, and how anchors and proposals are matched to it.

B: images.  N: target boxes, padded.  A: anchors or proposals.  C: classes, numbered from 1.
"""

from dataclasses import dataclass, fields, replace

import torch
from torch import Tensor

from minictl.models.geometry import area, shared_area, take
from minictl.models.sources import Source

MISPLACED_IOU = 0.2  # a box that overlaps an object this much is a bad box of it, not another object
INSIDE_CROWD = 0.5
CPU_PAIRS, GPU_PAIRS = 2**20, 2**26  # matched at once: all the anchors of large images would take gigabytes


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

    def joined(self, more: Targets) -> Targets:
        """With more boxes of the same images after its own."""
        names = ("boxes", "labels", "sources", "trust")
        return replace(self, **{n: torch.cat([getattr(self, n), getattr(more, n)], dim=1) for n in names})

    def to(self, device: torch.device) -> Targets:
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

    def some_images(own: Tensor, theirs: Tensor, sources: Tensor) -> tuple[Tensor, ...]:
        own = own.mT.contiguous().mT  # each coordinate in a row, for the CPU's vector units
        shared, areas = shared_area(theirs[:, :, None], own[:, None]), area(own)[:, None]  # (B, N, A)
        overlaps, sources = (
            shared / (area(theirs)[..., None] + areas - shared).clamp(min=1e-12),
            sources[..., None],
        )
        excused = ((sources == Source.DOUBTFUL) | (sources == Source.REJECTED)) & (overlaps >= background)
        excused |= (sources == Source.CROWD) & (shared >= INSIDE_CROWD * areas.clamp(min=1e-12))
        overlaps *= sources <= Source.OFFLINE
        best, target = overlaps.max(dim=1)
        positive = best >= foreground
        if rescue:
            positive |= (overlaps >= overlaps.amax(dim=2, keepdim=True).clamp(min=1e-12)).any(dim=1)
        negative = (best < background) & ~positive & ~excused.any(dim=1)
        return target, positive, negative, best >= MISPLACED_IOU

    images = max(1, (CPU_PAIRS if boxes.is_cpu else GPU_PAIRS) // (boxes.shape[1] * targets.boxes.shape[1]))
    groups = map(
        some_images,
        *(column.split(images) for column in (boxes, targets.boxes, targets.sources)),
        strict=True,
    )
    return Matches(*(torch.cat(column) for column in zip(*groups, strict=True)))


def sample(positive: Tensor, negative: Tensor, count: int, most_positive: int) -> tuple[Tensor, Tensor]:
    """Draw `count` of each image's boxes, positives first: their (B, count) places, and which are real."""
    keys = torch.rand(positive.shape, device=positive.device)
    count, most_positive = min(count, keys.shape[1]), min(most_positive, keys.shape[1])
    drawn = keys.where(positive, -1).topk(most_positive).indices
    chosen = torch.zeros_like(positive).scatter(1, drawn, take(positive, drawn))
    ranks, places = (keys + 1).where(chosen, keys.where(negative, -1)).topk(count)
    return places, ranks >= 0
