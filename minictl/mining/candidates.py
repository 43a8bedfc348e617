"""From a detector's proposals to the candidates of one image: MINI's Eq. 1, with Eq. 4 before NMS.

P: proposals.  C: classes.  Boxes are corners in 0..1 until `find_candidates` returns them.
"""

from typing import Protocol

import numpy as np
from torch import Tensor
from torchvision.ops import batched_nms

from minictl.data.boxes import Boxes
from minictl.data.images import ImageFile
from minictl.mining.comining import box_features, calibrate, cosine_similarity
from minictl.mining.prototypes import Prototypes
from minictl.mining.recipe import RECIPE
from minictl.mining.views import View
from minictl.models.geometry import share_inside


class Detector(Protocol):
    """The seam: mining takes any few-shot detector that can give boxes and class scores before NMS."""

    def __call__(self, view: View, /) -> tuple[Tensor, Tensor]:
        """(P, 4) boxes and (P, C) scores."""


def find_candidates(view: View, detector: Detector, prototypes: Prototypes | None) -> Boxes:
    """The candidates Y of one image, best first, in its pixels (MINI, Eq. 1). Eq. 5 then cuts them."""
    boxes, scores = detector(view)
    places, labels, scores = co_mine(view, boxes, scores, prototypes)
    return in_pixels(view.image, boxes[places], labels, scores)


def in_pixels(image: ImageFile, boxes: Tensor, labels: Tensor, scores: Tensor) -> Boxes:
    """Rounded, so that a threshold acts on the very numbers that the JSON files show."""
    xyxy = boxes.cpu().numpy().astype(np.float64) * (image.size * 2)
    found = Boxes.of(xyxy.round(2), labels.cpu().numpy(), scores.cpu().numpy().astype(np.float64).round(5))
    return found[(found.areas > 0) & (found.scores > 0)]


def co_mine(
    view: View, boxes: Tensor, scores: Tensor, prototypes: Prototypes | None
) -> tuple[Tensor, Tensor, Tensor]:
    """Calibrate the detector's scores with the discriminator, if there are prototypes, then `suppress`."""
    # The floor is on the detector's score: Eq. 4's root would lift the background over it.
    scores = scores * (scores >= RECIPE.score_floor)
    if prototypes:
        live = scores.any(dim=1)
        features = prototypes.whitening(box_features(view.outputs["patches"], boxes[live]))
        cosines = cosine_similarity(features, prototypes.vectors)
        scores[live] = calibrate(scores[live], RECIPE.least_cosine + (1 - RECIPE.least_cosine) * cosines)
    return suppress(boxes, scores)


def suppress(boxes: Tensor, scores: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """NMS by class on the scores above 0. Gives each survivor's place, class and score, best first.

    A box inside a better one of its class is likely a part of that object, and loses score.
    """
    places, labels = scores.nonzero().T
    kept = batched_nms(boxes[places], scores[places, labels], labels, RECIPE.nms_iou)
    places, labels = places[kept], labels[kept]
    scores = scores[places, labels]
    for label in labels.unique():
        own = (labels == label).nonzero()[:, 0]
        inside = share_inside(boxes[places[own]], boxes[places[own]]).tril(-1).amax(dim=1)
        scores[own] *= (1 - inside).clamp(min=0) ** RECIPE.part_penalty
    order = scores.argsort(descending=True, stable=True)
    return places[order], labels[order], scores[order]
