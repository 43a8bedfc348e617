"""A trained Faster R-CNN among the frozen networks, and in the detector's seam: the paper's path."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from minictl.mining.candidates import co_mined, suppress
from minictl.mining.comining import box_features
from minictl.mining.prototypes import Prototypes
from minictl.mining.recipe import Recipe
from minictl.mining.views import View
from minictl.model_card import read_card
from minictl.model_file import Model, load_model
from minictl.models.encoders import Encoder
from minictl.models.faster_rcnn import padded
from minictl.models.geometry import likeliest
from minictl.models.weights import Weights


class TrainedEncoder(Encoder):
    role, gpu_batch = "detector", 8

    def __init__(self, path: Path, device: torch.device) -> None:
        super().__init__(Weights(path.name, path, None), device)
        self.card = read_card(path)

    def input_size(self, width: int, height: int) -> tuple[int, int]:
        return self.card.scale.resized((width, height))

    def encode(self, pixels: Tensor) -> dict[str, Tensor]:
        """`class_boxes` (B, P, C, 4) as corners in 0..1, and `class_scores` (B, P, C)."""
        batch, sizes = padded(pixels.to(self.device).permute(0, 3, 1, 2).unbind())
        boxes, scores = self.model.detector.search(batch, sizes)
        if self.model.correction:
            scores = self.model.correction.corrected(batch, boxes, scores)
        return {"class_boxes": boxes / sizes[0].repeat(2), "class_scores": scores}

    @cached_property
    def model(self) -> Model:
        model = load_model(self.weights.file)
        model.detector.placed(self.device)
        if model.correction:
            model.correction.placed(self.device)
        return model


@dataclass(frozen=True)
class TrainedDetector:
    columns: Sequence[int]  # where the mined classes stand among the model's
    prototypes: Prototypes | None  # for Eq. 4
    recipe: Recipe
    after_nms: bool  # as PCB calibrates (MINI, Appendix E)

    def __call__(self, view: View) -> tuple[Tensor, Tensor]:
        """Each class has its own box for a proposal, so each pair of the two gets a row."""
        boxes, scores = (view.outputs[name][:, self.columns] for name in ("class_boxes", "class_scores"))
        places, labels = (scores >= self.recipe.score_floor).nonzero().T
        boxes, scores = (
            boxes[places, labels],
            one_hot(labels, len(self.columns)) * scores[places, labels, None],
        )
        if self.after_nms:
            survivors = suppress(boxes, scores, self.recipe)[0]
            boxes, scores = boxes[survivors], scores[survivors]
        if self.prototypes:
            features = self.prototypes.whitening(box_features(view.outputs["patches"], boxes))
            scores = co_mined(scores, features, self.prototypes, self.recipe)
        return boxes, scores


def best_boxes(view: View) -> Tensor:
    """(P, 4): each proposal's box as its likeliest class, the most object-like first."""
    boxes, scores = view.outputs["class_boxes"], view.outputs["class_scores"]
    return likeliest(boxes, scores)[scores.amax(dim=1) > 0]
