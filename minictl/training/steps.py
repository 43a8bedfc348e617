"""What one pass teaches the student."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from minictl.models.faster_rcnn import FasterRCNN
from minictl.models.geometry import clip, sides
from minictl.models.sources import Source
from minictl.models.targets import Targets
from minictl.training.album import Album
from minictl.training.batches import Batch
from minictl.training.loop import Figures
from minictl.training.pasting import pasted
from minictl.training.presets import Plan
from minictl.training.request import Mingling
from minictl.training.strong_view import strong_view
from minictl.training.teacher import mine_online

COPIES = 8
COUNTED = {"labels": Source.LABEL, "offline": Source.OFFLINE, "online": Source.ONLINE}


@dataclass(frozen=True)
class DetectorStep:
    student: nn.Module  # a `FasterRCNN`, perhaps shared among ranks
    teacher: FasterRCNN | None  # None for an offline step
    novel: Tensor  # (C,)
    plan: Plan
    mingling: Mingling = "both"
    album: Album | None = None

    def __call__(self, batch: Batch) -> tuple[Figures, Figures]:
        targets, pixels, additions = batch.targets, batch.pixels, self.plan.additions
        tempting = targets.boxes[:, :0]
        if self.teacher:
            targets, tempting = mine_online(
                self.teacher, batch, self.novel, self.plan.delta, weighed=additions, mingling=self.mingling
            )
        if self.teacher or additions:  # the paper has the strong view in its online stage only
            pixels = strong_view(pixels, self.plan)
        counts, extra = boxes_an_image(targets), None
        if self.teacher and self.album:
            self.album.collect(pixels, batch.sizes, targets)
            pixels, targets = pasted(pixels, batch.sizes, targets, self.album)
        if additions:
            # The heads need not wait for the RPN to find the objects, and see their own false alarms often.
            near = shaken(targets.boxes * targets.objects[..., None], 0.3), shaken(tempting, 0.1)
            extra = clip(torch.cat(near, dim=1), batch.sizes)
        return self.student(pixels, batch.sizes, targets, extra), counts


def boxes_an_image(targets: Targets) -> Figures:
    return {
        name: (targets.sources == source).sum() / len(targets.sources) for name, source in COUNTED.items()
    }


def shaken(boxes: Tensor, share: float) -> Tensor:
    """(B, COPIES * N, 4) copies of (B, N, 4) boxes, each edge moved by up to this share of its side."""
    boxes = boxes.repeat(1, COPIES, 1)
    return boxes + share * sides(boxes) * (2 * torch.rand_like(boxes) - 1)
