"""Imprinting (Qi et al., 2018): a new class's row of a classifier begins as the mean of its shots."""

from collections.abc import Callable
from itertools import islice

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from minictl.models.architecture import Scale
from minictl.models.faster_rcnn import FasterRCNN
from minictl.models.geometry import iou, likeliest
from minictl.training.batches import plain_view
from minictl.training.examples import TrainingSet

BACKGROUND_IMAGES = 32
BACKGROUND_BOXES = 16  # an image
BACKGROUND_IOU = 0.3


@torch.no_grad()
def imprint(classifier: nn.Linear, features: Tensor, rows: Tensor) -> None:
    """Each of the (N,) `rows` becomes the mean direction of its (N, D) features, less what all those share.

    Features after a ReLU are all alike, so plain means would outscore every trained row. The background's
    row turns only half way. Each gets the mean length of the other rows, and so learns as fast as they do.
    """
    weight, new = classifier.weight, rows.unique()
    kept = ~torch.isin(torch.arange(len(weight), device=rows.device), new)
    means = torch.stack([normalize(features[rows == row]).mean(dim=0) for row in new])
    directions = normalize(means - means.sum(dim=0) / max(2, len(means)))
    directions[new == 0] += normalize(weight[:1])
    weight[new] = normalize(directions) * weight[kept].norm(dim=1).mean()


@torch.no_grad()
def imprint_shots(
    classifier: nn.Linear,
    describe: Callable[[Tensor, list[Tensor]], Tensor],
    detector: FasterRCNN,
    data: TrainingSet,
    scale: Scale,
) -> None:
    """The novel rows from the shots, and the background's from the detector's boxes in base images."""
    device, features, rows = classifier.weight.device, [], []
    for image, shots in data.shots:
        pixels, _, boxes = plain_view(image, shots, data, scale, device)
        features.append(describe(pixels, [boxes]))
        rows += (shots.labels + 1).tolist()
    base = (example for example in data.examples if not data.novel[example.boxes.labels].any())
    for example in islice((example for example in base if len(example.boxes)), BACKGROUND_IMAGES):
        pixels, sizes, labelled = plain_view(example.image, example.boxes, data, scale, device)
        boxes, scores = (batch[0] for batch in detector.score(pixels, sizes))
        boxes = likeliest(boxes, scores)[scores.any(dim=1)]
        boxes = boxes[iou(boxes, labelled).amax(dim=1) < BACKGROUND_IOU]
        features.append(describe(pixels, [boxes[:: 1 + len(boxes) // BACKGROUND_BOXES]]))
        rows += [0] * len(features[-1])
    imprint(classifier, torch.cat(features), torch.tensor(rows, device=device))
