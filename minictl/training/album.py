"""Cut-outs of the objects that teacher and miner were lately sure of, with equal room for each class.

B: images.  N: target boxes.  K: those of an image that are cut out.  C: classes.  S: a cut-out's side.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import grid_sample

from minictl.models.geometry import share_inside, sides, stretched, take
from minictl.models.sources import Source
from minictl.models.targets import Targets

ROOM = 512  # cut-outs, of all classes together
MOST_SIDE, LEAST_OBJECT = 160, 6  # pixels
CONTEXT = 1.6  # a cut-out spans so many times its object's sides
CUT_OUT = 4  # at most, of each image
LEAST_TRUST = 0.6
MOST_BROUGHT = 0.5  # of any other object


@dataclass(frozen=True)
class CutOuts:
    pictures: Tensor  # (B, 3, S, S) bytes
    shapes: Tensor  # (B, 2) the width and height that each object had
    labels: Tensor  # (B,)
    trust: Tensor  # (B,) 0 while the album is empty


class Album(nn.Module):
    """Each class has its own slots, and a new object takes the oldest. The last slot of all is a bin."""

    def __init__(self, classes: int, view_side: int) -> None:
        super().__init__()
        self.slots, self.side = max(2, ROOM // classes), min(view_side // 2, MOST_SIDE)
        room = classes * self.slots + 1
        self.pictures = nn.Buffer(torch.zeros(room, 3, self.side, self.side, dtype=torch.uint8))
        self.shapes = nn.Buffer(torch.zeros(room, 2))
        self.trust = nn.Buffer(torch.zeros(room))
        self.seen = nn.Buffer(torch.zeros(1 + classes, dtype=torch.long))

    def collect(self, pixels: Tensor, sizes: Tensor, targets: Targets) -> None:
        places, sure = self._worth_keeping(sizes, targets)
        boxes = take(targets.boxes, places)
        labels, trust = (take(column, places).flatten() for column in (targets.labels, targets.trust))
        sure = sure.flatten()
        turn = ((labels[:, None] == labels) & sure).tril(-1).sum(dim=1)
        sure &= turn < self.slots
        slots = ((labels - 1) * self.slots + (self.seen[labels] + turn) % self.slots).where(sure, -1)
        self.pictures[slots] = cut_out(pixels.float(), boxes, self.side).flatten(0, 1).round_().byte()
        self.shapes[slots], self.trust[slots] = sides(boxes).flatten(0, 1)[:, :2], trust
        self.seen.index_add_(0, labels, sure.long())

    def drawn(self, count: int) -> CutOuts:
        """Every class is as likely as any other, and within a class the surer objects are likelier."""
        merits = self.trust[:-1].view(-1, self.slots).square()
        chances = merits / merits.sum(dim=1, keepdim=True).clamp(min=1e-6)
        slots = (chances.flatten() + 1e-12).multinomial(count, replacement=True)
        return CutOuts(self.pictures[slots], self.shapes[slots], 1 + slots // self.slots, self.trust[slots])

    def _worth_keeping(self, sizes: Tensor, targets: Targets) -> tuple[Tensor, Tensor]:
        """(B, K) places among the targets, rare classes first, and which of them hold a sure object."""
        boxes, around = targets.boxes, stretched(targets.boxes, CONTEXT)
        sure = targets.objects & (targets.trust > LEAST_TRUST)
        sure &= ((around >= 0) & (around <= sizes.tile(2)[:, None])).all(dim=2)
        sure &= ((sides(boxes) >= LEAST_OBJECT) & (sides(around) <= 2 * self.side)).all(dim=2)
        sure &= covered(boxes, targets, MOST_BROUGHT) == 1  # itself
        merits = sure * torch.rand_like(targets.trust) / (1 + self.seen[targets.labels])
        merits, places = merits.topk(min(CUT_OUT, sure.shape[1]))
        return places, merits > 0


def covered(boxes: Tensor, targets: Targets, share: float) -> Tensor:
    """(B, K): of how many objects and ignore regions each box covers over this share."""
    hidden = share_inside(targets.boxes, boxes) > share
    return (hidden & (targets.sources < Source.WEAK)[..., None]).sum(dim=1)


def cut_out(images: Tensor, boxes: Tensor, side: int) -> Tensor:
    """(B, K, 3, S, S): the (B, K, 4) boxes and their surroundings."""
    around = stretched(boxes, CONTEXT)
    steps = (torch.arange(side, device=boxes.device) + 0.5) / side
    across, down = (
        around[..., axis, None].lerp(around[..., axis + 2, None], steps) / images.shape[-1 - axis]
        for axis in (0, 1)
    )
    return sampled(images, across, down)


def sampled(images: Tensor, across: Tensor, down: Tensor) -> Tensor:
    """(B, K, D, h, w) from (B, D, H, W), at the (B, K, w) columns and (B, K, h) rows, in 0..1."""
    grid = torch.stack(torch.broadcast_tensors(2 * across[:, :, None] - 1, 2 * down[..., None] - 1), dim=-1)
    values = grid_sample(images, grid.flatten(1, 2), padding_mode="border", align_corners=False)
    return values.unflatten(2, grid.shape[1:3]).transpose(1, 2)
