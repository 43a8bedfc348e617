"""What a trained detector needs from the shots and the review: the prototypes of Eq. 2 alone."""

from collections.abc import Iterable, Sequence
from itertools import starmap

import torch
from torch import Tensor

from minictl.data.boxes import Boxes
from minictl.mining.comining import box_features, class_prototypes
from minictl.mining.examples import in_unit_square
from minictl.mining.prototypes import Prototypes
from minictl.mining.recipe import RECIPE
from minictl.mining.trained import best_boxes
from minictl.mining.views import View
from minictl.models.geometry import iou
from minictl.models.starter_head import Whitening


def for_a_model(
    sample: Sequence[View],
    shots: Iterable[tuple[View, Boxes]],
    accepted: Iterable[tuple[View, Boxes]],
    classes: int,
    *,
    whitened: bool,
) -> tuple[Prototypes, Tensor, list[float]]:
    """The prototypes, each shot's feature, and its best IoU with a box of the model."""
    pooled = torch.cat([box_features(view.outputs["patches"], best_boxes(view)[:150]) for view in sample])
    whitening = Whitening(pooled.shape[1]).to(pooled.device)
    if whitened:
        whitening.fit(pooled, RECIPE.ridge)

    def measured(view: View, boxes: Boxes) -> tuple[Tensor, Tensor, Tensor]:
        corners, labels = in_unit_square(view, boxes), torch.from_numpy(boxes.labels).to(pooled.device)
        features = whitening(box_features(view.outputs["patches"], corners))
        return features, labels, iou(corners, best_boxes(view)).amax(dim=1)

    given = list(starmap(measured, shots))
    features, labels, fits = map(torch.cat, zip(*given, *starmap(measured, accepted), strict=True))
    count = sum(len(own) for own, _, _ in given)
    prototypes = Prototypes(class_prototypes(features, labels, classes), whitening, None)
    return prototypes, features[:count], fits[:count].tolist()
