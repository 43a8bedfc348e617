"""What one pass teaches the correction network.

B: images.  P: the detector's boxes.  K: those that are cropped.  C: classes.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot, pad

from minictl.models.faster_rcnn import FasterRCNN
from minictl.models.geometry import area, clip, likeliest, take
from minictl.models.losses import class_errors, may_be_unlabelled
from minictl.models.targets import Targets, match
from minictl.training.batches import Batch
from minictl.training.loop import Figures
from minictl.training.presets import Plan
from minictl.training.steps import boxes_an_image, shaken
from minictl.training.strong_view import strong_view

RIGHT, WRONG, BACKGROUND = 2, 2, 4  # the most crops of an image, by what the detector made of them


@dataclass(frozen=True)
class CorrectionStep:
    student: nn.Module  # a `CorrectionNetwork`, perhaps shared among ranks
    detector: FasterRCNN
    detected: Tensor  # the number, from 1, of each of the detector's classes
    taught: Tensor  # (1 + C,) the rows that take part
    uom: bool
    plan: Plan

    def __call__(self, batch: Batch) -> tuple[Figures, Figures]:
        boxes, labels, real = self._samples(batch)
        right = right_answers(boxes, labels, batch.targets, uom=self.uom)[real]
        crops = [own[its] for own, its in zip(boxes, real, strict=True)]
        logits = self.student(strong_view(batch.pixels, self.plan), crops)
        errors = class_errors(logits[:, self.taught], right[:, self.taught])
        return {"correction": errors.sum() / max(1, len(errors))}, boxes_an_image(batch.targets)

    def _samples(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """(B, K, 4) boxes, their true classes, and which are real. Those that score high are drawn most."""
        targets = batch.targets
        # The detector may miss a shot altogether, and the correction network must still learn it.
        known = clip(shaken(targets.boxes * targets.objects[..., None], 0.15), batch.sizes)
        boxes, scores = self.detector.score(batch.pixels, batch.sizes, known)
        boxes, (scores, guesses) = likeliest(boxes, scores), scores.max(dim=2)
        matches = match(boxes, targets, background=0.5, foreground=0.5, rescue=False)
        labels = take(targets.labels, matches.target) * matches.positive
        agreed, seen = self.detected[guesses] == labels, (scores > 0) & (area(boxes) > 0)
        keys = scores / torch.empty_like(scores).exponential_()
        kinds = (RIGHT, agreed), (WRONG, matches.positive & ~agreed), (BACKGROUND, matches.negative)
        drawn = [keys.where(kind & seen, -1).topk(most) for most, kind in kinds]
        keys, places = (torch.cat(column, dim=1) for column in zip(*drawn, strict=True))
        return take(boxes, places), take(labels, places), keys >= 0


def right_answers(boxes: Tensor, labels: Tensor, targets: Targets, *, uom: bool) -> Tensor:
    """(B, K, 1 + C): the classes whose summed probability a box is taught to raise.

    For a background box they include those that its image may hold unlabelled, which makes `class_errors`
    the distractor utilization loss. With `uom`, and beside a shot, that holds only off the labelled objects.
    """
    free = may_be_unlabelled(boxes, targets.boxes * targets.objects[..., None])
    if not uom:
        free |= ~targets.unlabelled.all(dim=1, keepdim=True)
    hidden = (free & (labels == 0))[..., None] & targets.unlabelled[:, None]
    return one_hot(labels, 1 + hidden.shape[2]).bool() | pad(hidden, (1, 0))
