"""torchvision's R-CNN head on padded batches, with MINI's IoU branch (Eq. 7 and 8).

B: images.  P: proposals.  C: classes.  Background is row 0 of the classifier.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, normalize, pad
from torchvision.models.detection._utils import BoxCoder
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead

from minictl.models.architecture import Architecture
from minictl.models.geometry import area, clip, paired_iou, take
from minictl.models.losses import class_errors, regression_loss
from minictl.models.pyramid import CELLS, Pyramid
from minictl.models.targets import Targets, match, sample

BETA = 0.5
COSINE_SCALE = 20


def iou_corrected(scores: Tensor, ious: Tensor) -> Tensor:
    """The geometric mean of a class score and the predicted IoU (MINI, Eq. 7)."""
    return (scores * ious).sqrt()


class CosineClassifier(nn.Linear):
    """TFA's classifier: the lengths of a feature and of a class's row do not count."""

    def forward(self, features: Tensor) -> Tensor:
        return COSINE_SCALE * linear(normalize(features, dim=-1), normalize(self.weight))


class BoxHead(TwoMLPHead):
    def forward(self, pooled: Tensor) -> Tensor:
        """(N, 7, 7, D) in. torchvision's weights want the channels first, and are less to reorder."""
        weight = self.fc6.weight.unflatten(1, (-1, CELLS**2)).mT.flatten(1)
        hidden: Tensor = self.fc7(linear(pooled.flatten(1), weight, self.fc6.bias).relu())
        return hidden.relu()


class RoIHeads(nn.Module):
    def __init__(self, architecture: Architecture, classes: int) -> None:
        super().__init__()
        pooled_width, width = architecture.channels * CELLS**2, architecture.head_width
        self.regions, self.samples = architecture.regions, architecture.samples
        self.coder = BoxCoder((10.0, 10.0, 5.0, 5.0))
        self.box_head = BoxHead(pooled_width, width)
        self.box_predictor = FastRCNNPredictor(width, 1 + classes)
        if architecture.classifier == "cosine":
            self.box_predictor.cls_score = CosineClassifier(width, 1 + classes, bias=False)
        nn.init.normal_(self.box_predictor.cls_score.weight, std=0.01)
        nn.init.normal_(self.box_predictor.bbox_pred.weight, std=0.001)
        nn.init.zeros_(self.box_predictor.bbox_pred.bias)
        self.iou_head: nn.Sequential | None = None
        if architecture.iou_branch:
            hidden, predictor = BoxHead(pooled_width, width), nn.Linear(width, 1)
            # From random weights its sigmoid can saturate in the first steps, and MSE does not bring it back.
            nn.init.zeros_(predictor.weight)
            nn.init.constant_(predictor.bias, 0.7)
            self.iou_head = nn.Sequential(hidden, predictor)

    @property
    def output_layers(self) -> list[nn.Module]:
        return [self.box_predictor, *(self.iou_head[1:] if self.iou_head else ())]

    def forward(self, pyramid: Pyramid, proposals: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
        """(B, P, C, 4) boxes and (B, P, C) scores, before NMS. Padding scores 0."""
        pooled = pyramid.pool(proposals, self.samples)
        logits, deltas = self._predict(pooled)
        scores = logits.softmax(dim=-1)[..., 1:]
        if self.iou_head:
            scores = iou_corrected(scores, self._predict_iou(pooled)[..., None])
        boxes = self._decode(deltas[:, :, 1:], proposals)
        return clip(boxes, sizes), scores * (area(proposals) > 0)[..., None]

    def losses(self, pyramid: Pyramid, proposals: Tensor, targets: Targets) -> dict[str, Tensor]:
        """The terms of L_cls + L_reg + beta * L_IoU (MINI, Eq. 8)."""
        proposals = torch.cat([proposals, targets.boxes * targets.objects[..., None]], dim=1)
        matches = match(proposals, targets, background=0.5, foreground=0.5, rescue=False)
        # Where every class is unlabelled, a box away from the known objects teaches nothing.
        useful = matches.misplaced | ~targets.unlabelled.all(dim=1, keepdim=True)
        negative = matches.negative & useful & (area(proposals) > 0)
        most_positive = self.regions // 4
        places, real = sample(matches.positive, negative, self.regions, most_positive)
        boxes, positive = take(proposals, places), take(matches.positive, places) & real
        target = take(matches.target, places)
        labels, wanted = take(targets.labels, target) * positive, take(targets.boxes, target)

        pooled = pyramid.pool(boxes, self.samples)  # once, for both branches
        logits, deltas = self._predict(pooled)
        unsure = ~(positive | take(matches.misplaced, places))
        background = pad(unsure[..., None] & targets.unlabelled[:, None], (1, 0), value=True)
        errors = class_errors(logits, background).lerp(
            class_errors(logits, labels[..., None] == torch.arange(logits.shape[-1], device=labels.device)),
            take(targets.trust, target) * positive,
        )
        own_deltas = deltas.take_along_dim(labels[..., None, None], dim=2)
        count = real.sum().clamp(min=1)
        losses = {
            "class": (errors * real).sum() / count,
            "box": regression_loss(self.coder, own_deltas[:, :, 0], boxes, wanted, positive) / count,
        }
        if self.iou_head:
            front = (slice(None), slice(most_positive))  # the positives come first
            reached = paired_iou(self._decode(own_deltas.detach(), boxes)[:, :, 0], wanted)
            misses = (self._predict_iou(pooled[front]) - reached[front]).square() * positive[front]
            losses["IoU"] = BETA * misses.sum() / positive.sum().clamp(min=1)
        return losses

    @torch.no_grad()
    def stretch(self, label: int, across: float, down: float) -> None:
        """Add to the logarithms of the width and the height of a class's boxes. Classes count from 0."""
        bias = self.box_predictor.bbox_pred.bias.view(-1, 4)[1 + label]
        bias += bias.new_tensor([0, 0, across, down]) * bias.new_tensor(self.coder.weights)

    def _predict(self, pooled: Tensor) -> tuple[Tensor, Tensor]:
        """(B, P, 1 + C) logits and (B, P, 1 + C, 4) deltas."""
        hidden = self.box_head(pooled.flatten(0, 1))
        with torch.autocast(hidden.device.type, enabled=False):
            logits, deltas = self.box_predictor(hidden.float())
        return logits.view(*pooled.shape[:2], -1), deltas.view(*pooled.shape[:2], -1, 4)

    def _predict_iou(self, pooled: Tensor) -> Tensor:
        assert self.iou_head
        ious: Tensor = self.iou_head(pooled.flatten(0, 1)).float().sigmoid()
        return ious.view(pooled.shape[:2])

    def _decode(self, deltas: Tensor, boxes: Tensor) -> Tensor:
        moved: Tensor = self.coder.decode_single(deltas.flatten(0, 1).flatten(1), boxes.flatten(0, 1))
        return moved.view_as(deltas)
