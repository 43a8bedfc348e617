"""From a detector's proposals to the candidates of one image: MINI's Eq. 1, with Eq. 4 before NMS.

P: proposals.  C: classes.  Boxes are corners in 0..1 until `find_candidates` returns them.
"""

from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import batched_nms, box_area

from minictl.data.boxes import Boxes
from minictl.mining.comining import box_features, calibrate, cosine_similarity
from minictl.mining.prototypes import Prototypes
from minictl.mining.recipe import RECIPE
from minictl.mining.views import View


class Detector(Protocol):
    """The seam: mining takes any few-shot detector that can give boxes and class scores before NMS."""

    def __call__(self, view: View, /) -> tuple[Tensor, Tensor]:
        """(P, 4) boxes and (P, C) scores."""


def find_candidates(view: View, detector: Detector, prototypes: Prototypes) -> Boxes:
    """The candidates Y of one image, best first, in its pixels (MINI, Eq. 1). Eq. 5 then cuts them."""
    boxes, scores = detector(view)
    places, labels, scores = co_mine(view, boxes, scores, prototypes)
    xyxy = boxes[places].cpu().numpy().astype(np.float64) * (view.image.size * 2)
    # Rounded here, so that a threshold acts on the very numbers that the JSON files show.
    found = Boxes.of(xyxy.round(2), labels.cpu().numpy(), scores.cpu().numpy().astype(np.float64).round(5))
    return found[(found.areas > 0) & (found.scores > 0)]


def co_mine(
    view: View, boxes: Tensor, scores: Tensor, prototypes: Prototypes
) -> tuple[Tensor, Tensor, Tensor]:
    """Calibrate the detector's scores with the discriminator, then `suppress`."""
    features = prototypes.head.patch(box_features(view.outputs["patches"], boxes))
    cosines = cosine_similarity(features, prototypes.vectors)
    cosines = RECIPE.least_cosine + (1 - RECIPE.least_cosine) * cosines
    # The floor is on the detector's score: Eq. 4's root would lift the background over it.
    return suppress(boxes, calibrate(scores, cosines) * (scores >= RECIPE.score_floor))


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


def share_inside(boxes: Tensor, others: Tensor) -> Tensor:
    """(N, M): the share of each box's area that lies inside each of the others."""
    low, high = (
        torch.maximum(boxes[:, None, :2], others[:, :2]),
        torch.minimum(boxes[:, None, 2:], others[:, 2:]),
    )
    shares: Tensor = (high - low).clamp(min=0).prod(dim=2) / box_area(boxes)[:, None].clamp(min=1e-12)
    return shares
