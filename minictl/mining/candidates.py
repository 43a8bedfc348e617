"""From a detector's proposals to the candidates of one image: MINI's Eq. 1, with Eq. 4 before NMS.

P: proposals.  C: classes.  Boxes are corners in 0..1 of a view until they are `in_pixels`.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import batched_nms

from minictl.data.boxes import Boxes
from minictl.mining.comining import calibrate, cosine_similarity
from minictl.mining.prototypes import Prototypes
from minictl.mining.recipe import RECIPE, Recipe
from minictl.mining.tiles import Pane
from minictl.mining.views import View
from minictl.mining.voting import against_rivals, voted
from minictl.models.geometry import share_inside


class Detector(Protocol):
    """The seam: mining takes any few-shot detector that can give boxes and class scores before NMS."""

    def __call__(self, view: View, /) -> tuple[Tensor, Tensor]:
        """(P, 4) boxes and (P, C) scores, `co_mined` if the run asks for it, and 0 where there is nothing."""


def co_mined(scores: Tensor, features: Tensor, prototypes: Prototypes, recipe: Recipe = RECIPE) -> Tensor:
    """(P, C) scores, calibrated by the discriminator's (P, D) whitened features."""
    cosines = cosine_similarity(features, prototypes.vectors)
    return calibrate(scores, recipe.least_cosine + (1 - recipe.least_cosine) * cosines)


def find_candidates(pane: Pane, boxes: Tensor, scores: Tensor, recipe: Recipe = RECIPE) -> Boxes:
    """The candidates Y of one view, best first, in its image's pixels (MINI, Eq. 1). Eq. 5 then cuts them."""
    if not pane.whole:  # what a seam cuts is whole in another pane
        uncut = boxes.new_tensor(pane.clearance(boxes.cpu().numpy())) > RECIPE.seam_margin
        boxes, scores = boxes[uncut], scores[uncut]
    places, labels, kept = suppress(boxes, scores, recipe)
    if not recipe.vote_power:
        return in_pixels(pane, boxes[places], labels, kept)
    kept, order = against_rivals(boxes[places], kept).sort(descending=True, stable=True)
    places, labels = places[order], labels[order]
    return in_pixels(pane, voted(boxes[places], boxes, scores.T[labels]), labels, kept)


def in_pixels(pane: Pane, boxes: Tensor, labels: Tensor, scores: Tensor) -> Boxes:
    """Rounded, so that a threshold acts on the very numbers that the JSON files show."""
    xyxy = pane.to_pixels(boxes.cpu().numpy().astype(np.float64))
    found = Boxes.of(xyxy.round(2), labels.cpu().numpy(), scores.cpu().numpy().astype(np.float64).round(5))
    return found[(found.areas > 0) & (found.scores > 0)]


def merged(of_views: Sequence[Boxes]) -> Boxes:
    """An image's candidates, best first. Of an object that several views show, the best box stays."""
    if len(of_views) == 1:
        return of_views[0]
    found = Boxes.join(of_views)
    kept = batched_nms(*map(torch.from_numpy, (found.xyxy, found.scores, found.labels)), RECIPE.nms_iou)
    return found[kept.numpy()]


def resized(boxes: Boxes, factors: Tensor, size: tuple[int, int]) -> Boxes:
    """Each box stretched about its centre by its class's (C, 2) factors, within an image of this size."""
    centres, halves = (boxes.xyxy[:, 2:] + boxes.xyxy[:, :2]) / 2, (boxes.xyxy[:, 2:] - boxes.xyxy[:, :2]) / 2
    halves *= factors.cpu().numpy()[boxes.labels]
    xyxy = np.concatenate([centres - halves, centres + halves], axis=1)
    # An edge on the image's border is where the image ends, not where the object does.
    on_border = np.abs(boxes.xyxy - (0, 0, *size)) < RECIPE.seam_margin * np.array(size * 2)
    return replace(boxes, xyxy=np.where(on_border, boxes.xyxy, xyxy).round(2)).clipped(*size)


def suppress(boxes: Tensor, scores: Tensor, recipe: Recipe = RECIPE) -> tuple[Tensor, Tensor, Tensor]:
    """NMS by class on the scores above 0. Gives each survivor's place, class and score, best first.

    A box inside a better one of its class, or around it, is likely a bad box of that object, and loses score.
    """
    places, labels = scores.nonzero().T
    kept = batched_nms(boxes[places], scores[places, labels], labels, recipe.nms_iou)
    places, labels = places[kept], labels[kept]
    scores = scores[places, labels]
    for label in labels.unique():
        own = (labels == label).nonzero()[:, 0]
        inside = share_inside(boxes[places[own]], boxes[places[own]]).clamp(max=recipe.most_nesting)
        for nested in (inside, inside.T):
            scores[own] *= (1 - nested.tril(-1).amax(dim=1)) ** recipe.nesting_penalty
    order = scores.argsort(descending=True, stable=True)
    return places[order], labels[order], scores[order]
