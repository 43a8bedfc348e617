"""What one pass teaches the student."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from minictl.models.faster_rcnn import FasterRCNN
from minictl.models.geometry import clip
from minictl.models.sources import Source
from minictl.models.targets import Targets
from minictl.training.batches import Batch
from minictl.training.loop import Figures
from minictl.training.presets import Plan
from minictl.training.request import Mingling
from minictl.training.strong_view import StrongView
from minictl.training.teacher import mine_online

COPIES = 8
SHAKE = 0.3  # the most that an edge moves, as a share of its side
COUNTED = {"labels": Source.LABEL, "offline": Source.OFFLINE, "online": Source.ONLINE}


@dataclass(frozen=True)
class DetectorStep:
    student: nn.Module  # a `FasterRCNN`, perhaps shared among ranks
    teacher: FasterRCNN | None  # None for an offline step
    novel: Tensor  # (C,)
    plan: Plan
    mingling: Mingling = "both"

    def __call__(self, batch: Batch) -> tuple[Figures, Figures]:
        targets, pixels = batch.targets, batch.pixels
        if self.teacher:
            targets = mine_online(
                self.teacher,
                batch,
                self.novel,
                self.plan.delta,
                weighed=self.plan.additions,
                mingling=self.mingling,
            )
        if self.teacher or self.plan.additions:  # the paper has the strong view in its online stage only
            pixels = StrongView(self.plan)(pixels)
        counts = {name: (targets.sources == source).sum() / len(pixels) for name, source in COUNTED.items()}
        extra = clip(shaken(targets), batch.sizes) if self.plan.additions else None
        return self.student(pixels, batch.sizes, targets, extra), counts


def shaken(targets: Targets) -> Tensor:
    """(B, COPIES * N, 4) boxes near the objects, so that the heads need not wait for the RPN to find them."""
    boxes = (targets.boxes * targets.objects[..., None]).repeat(1, COPIES, 1)
    sides = (boxes[..., 2:] - boxes[..., :2]).repeat(1, 1, 2)
    return boxes + SHAKE * sides * (2 * torch.rand_like(boxes) - 1)
