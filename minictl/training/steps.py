"""What one pass of retraining teaches the student."""

from dataclasses import dataclass

from torch import Tensor

from minictl.models.faster_rcnn import FasterRCNN
from minictl.models.sources import Source
from minictl.training.batches import Batch
from minictl.training.loop import Figures
from minictl.training.presets import Plan
from minictl.training.strong_view import StrongView
from minictl.training.teacher import mine_online

COUNTED = {"labels": Source.LABEL, "offline": Source.OFFLINE, "online": Source.ONLINE}


@dataclass(frozen=True)
class RetrainingStep:
    student: FasterRCNN
    teacher: FasterRCNN | None  # None for an offline step
    novel: Tensor  # (C,)
    plan: Plan

    def __call__(self, batch: Batch) -> tuple[Figures, Figures]:
        targets, pixels = batch.targets, batch.pixels
        if self.teacher:
            targets = mine_online(
                self.teacher, batch, self.novel, self.plan.delta, seconded=self.plan.additions
            )
        if self.teacher or self.plan.additions:  # the paper has the strong view in its online stage only
            pixels = StrongView(self.plan)(pixels)
        counts = {name: (targets.sources == source).sum() / len(pixels) for name, source in COUNTED.items()}
        return self.student(pixels, batch.sizes, targets), counts
