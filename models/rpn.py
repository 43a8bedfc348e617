"""torchvision's region proposal network, on padded batches and with ignore regions.

B: images.  A: anchors.  P: proposals.  Geometry is fp32 whatever the features are.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, pad
from torchvision.models.detection._utils import BoxCoder
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.rpn import RPNHead, concat_box_prediction_layers
from torchvision.ops import batched_nms

from minictl.models.architecture import Architecture
from minictl.models.geometry import clip, take
from minictl.models.losses import regression_loss
from minictl.models.targets import Targets, match, sample

SHAPES = (0.5, 1.0, 2.0)
LEVELS = 5
NMS_IOU = 0.7


@dataclass(frozen=True)
class Anchors:
    """The anchors of a batch, and what the network makes of them."""

    boxes: Tensor  # (A, 4)
    per_level: list[int]
    logits: Tensor  # (B, A)
    deltas: Tensor  # (B, A, 4)


class ProposalNetwork(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        sizes = tuple((architecture.smallest_anchor << level,) for level in range(LEVELS))
        self.anchor_generator = AnchorGenerator(sizes, (SHAPES,) * LEVELS)
        self.head = RPNHead(architecture.channels, len(SHAPES))
        self.coder = BoxCoder((1.0, 1.0, 1.0, 1.0))
        self.anchors_taught, self.anchor_iou = 256, architecture.anchor_iou

    def forward(self, pixels: Tensor, features: Sequence[Tensor]) -> Anchors:
        logits, deltas = ([level.float() for level in output] for output in self.head(features))
        (boxes,) = self.anchor_generator(ImageList(pixels, [pixels.shape[-2:]]), logits)
        per_level = [level[0].numel() for level in logits]
        flat_logits, flat_deltas = concat_box_prediction_layers(logits, deltas)
        return Anchors(
            boxes, per_level, flat_logits.view(len(pixels), -1), flat_deltas.view(len(pixels), -1, 4)
        )

    @torch.no_grad()
    def propose(self, anchors: Anchors, sizes: Tensor, count: int) -> Tensor:
        """(B, count, 4), best first, padded with boxes of no area."""
        tops, start = [], 0
        for logits in anchors.logits.split(anchors.per_level, dim=1):
            tops.append(start + logits.topk(min(count, logits.shape[1])).indices)
            start += logits.shape[1]
        levels = torch.cat([torch.full_like(top[0], level) for level, top in enumerate(tops)])
        places = torch.cat(tops, dim=1)
        moved = self.coder.decode_single(
            take(anchors.deltas, places).flatten(0, 1), anchors.boxes[places].flatten(0, 1)
        )
        proposals = []
        for boxes, scores in zip(
            clip(moved.view(*places.shape, 4), sizes), take(anchors.logits, places).sigmoid(), strict=True
        ):
            real = (boxes[:, 2:] - boxes[:, :2] >= 1e-3).all(dim=1).nonzero()[:, 0]
            kept = real[batched_nms(boxes[real], scores[real], levels[real], NMS_IOU)[:count]]
            proposals.append(pad(boxes[kept], (0, 0, 0, count - len(kept))))
        return torch.stack(proposals)

    def losses(self, anchors: Anchors, targets: Targets) -> dict[str, Tensor]:
        boxes = anchors.boxes.expand(len(anchors.logits), -1, -1)
        matches = match(boxes, targets, background=0.3, foreground=self.anchor_iou, rescue=True)
        # This network knows no classes: where any class is unlabelled, any anchor may be an object.
        negative = matches.negative & (matches.misplaced | ~targets.unlabelled.any(dim=1, keepdim=True))
        places, real = sample(matches.positive, negative, self.anchors_taught, self.anchors_taught // 2)
        positive = take(matches.positive, places) & real
        objectness = binary_cross_entropy_with_logits(
            take(anchors.logits, places), positive.float(), real.float(), reduction="sum"
        )
        wanted = take(targets.boxes, take(matches.target, places))
        moves = regression_loss(
            self.coder, take(anchors.deltas, places), anchors.boxes[places], wanted, positive
        )
        count = real.sum().clamp(min=1)
        return {"objectness": objectness / count, "proposal box": moves / count}
