"""Showing the student its surest objects in other surroundings, the rarest classes first.

B: images.  N: target boxes.  K: those of an image that are pasted.
"""

import torch
from torch import Tensor

from minictl.models.geometry import share_inside, take
from minictl.models.sources import Source
from minictl.models.targets import Targets

PASTED = 3  # at most, into each image
LEAST_TRUST = 0.5
FADE = 0.3  # of its side: the margin in which a pasted object's ground fades out
MOST_HIDDEN, MOST_BROUGHT = 0.1, 0.5  # of any other object, in the new image and in the old one


def pasted(pixels: Tensor, sizes: Tensor, targets: Targets) -> tuple[Tensor, Targets]:
    """Each of (B, 3, H, W) images gets objects of the one before it, at the same place, where it has room."""
    places, sure = _worth_pasting(targets)
    boxes, labels, trust = (take(column, places) for column in (targets.boxes, targets.labels, targets.trust))
    sure &= _covered(boxes, targets, MOST_BROUGHT) == 1  # itself
    boxes, labels, trust, sure = (column.roll(1, 0) for column in (boxes, labels, trust, sure))
    fits = sure & (_covered(boxes, targets, MOST_HIDDEN) == 0) & (boxes[..., 2:] <= sizes[:, None]).all(dim=2)

    images = pixels.float()
    light = images.mean(dim=(1, 2, 3), keepdim=True)  # not by channel: colour may tell classes apart
    mixed = images.lerp((images - light).roll(1, 0) + light, _opacity(boxes, fits, images))
    sources = torch.where(fits, Source.ONLINE, Source.PADDING)
    return mixed.clamp_(0, 255).round_().byte(), targets.joined(
        Targets(boxes, labels, sources, trust, targets.unlabelled)
    )


def _worth_pasting(targets: Targets) -> tuple[Tensor, Tensor]:
    """(B, K) places among the targets, and which of them hold a sure object."""
    counts = targets.trust.new_ones(1 + targets.unlabelled.shape[1])
    counts.index_add_(0, targets.labels.flatten(), targets.objects.flatten().float())
    sure = targets.objects & (targets.trust > LEAST_TRUST)
    merits, places = (sure * targets.trust / counts[targets.labels]).topk(min(PASTED, sure.shape[1]))
    return places, merits > 0


def _covered(boxes: Tensor, targets: Targets, share: float) -> Tensor:
    """(B, K): of how many objects and ignore regions each box covers over this share."""
    covered = share_inside(targets.boxes, boxes) > share
    return (covered & (targets.sources < Source.WEAK)[..., None]).sum(dim=1)


def _opacity(boxes: Tensor, chosen: Tensor, images: Tensor) -> Tensor:
    """(B, 1, H, W): 1 in the chosen boxes, and falling to 0 around them."""

    def along(axis: int) -> Tensor:
        start, end = boxes[..., axis, None], boxes[..., axis + 2, None]
        centres = torch.arange(images.shape[-1 - axis], device=images.device) + 0.5
        outside = (start - centres).maximum(centres - end)
        return (1 - outside / (FADE * (end - start).clamp(min=1))).clamp(0, 1) * chosen[..., None]

    return (along(1)[..., None] * along(0)[:, :, None]).amax(dim=1, keepdim=True)
