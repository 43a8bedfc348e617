"""torchvision's region proposal network, on padded batches and with ignore regions.

B: images.  A: anchors.  P: proposals.  Geometry is fp32 whatever the features are.
"""

from dataclasses import dataclass
from itertools import accumulate

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, linear, pad
from torchvision.models.detection._utils import BoxCoder
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.rpn import RPNHead, concat_box_prediction_layers

from minictl.models.architecture import Architecture
from minictl.models.geometry import clip, take
from minictl.models.losses import regression_loss
from minictl.models.pyramid import Pyramid
from minictl.models.suppression import survivors
from minictl.models.targets import Targets, match, sample

SHAPES = (0.5, 1.0, 2.0)
LEVELS = 5
NMS_IOU = 0.7


@dataclass(frozen=True)
class Anchors:
    """The anchors of a batch, and what the network makes of them, without gradients."""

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

    @torch.no_grad()
    def forward(self, pixels: Tensor, pyramid: Pyramid) -> Anchors:
        logits, deltas = ([level.float() for level in output] for output in self.head(pyramid.maps))
        (boxes,) = self.anchor_generator(ImageList(pixels, [pixels.shape[-2:]]), logits)
        per_level = [level[0].numel() for level in logits]
        flat_logits, flat_deltas = concat_box_prediction_layers(logits, deltas)
        return Anchors(
            boxes, per_level, flat_logits.view(len(pixels), -1), flat_deltas.view(len(pixels), -1, 4)
        )

    @torch.no_grad()
    def propose(self, anchors: Anchors, sizes: Tensor, count: int) -> Tensor:
        """(B, count, 4), best first, padded with boxes of no area."""
        most = min(count, max(anchors.per_level))
        levels = anchors.logits.split(anchors.per_level, dim=1)
        tops = [
            pad(level, (0, max(0, most - level.shape[1])), value=-torch.inf).topk(most) for level in levels
        ]
        starts = accumulate(anchors.per_level, initial=0)
        logits = torch.cat([top.values for top in tops], dim=1)
        places = torch.cat([top.indices + start for top, start in zip(tops, starts, strict=False)], dim=1)
        places = places.where(logits.isfinite(), 0)
        moved = self.coder.decode_single(
            take(anchors.deltas, places).flatten(0, 1), anchors.boxes[places].flatten(0, 1)
        )
        boxes = clip(moved.view(*places.shape, 4), sizes)
        real = logits.isfinite() & (boxes[..., 2:] - boxes[..., :2] >= 1e-3).all(dim=-1)
        kept = survivors(boxes.view(-1, most, 4), real.view(-1, most), NMS_IOU).view_as(real)
        best = logits.where(kept, -torch.inf).topk(min(count, kept.shape[1])).indices
        return pad(take(boxes.where(kept[..., None], 0), best), (0, 0, 0, count - best.shape[1]))

    def losses(self, pyramid: Pyramid, anchors: Tensor, targets: Targets) -> dict[str, Tensor]:
        places, real, positive, wanted = self.lessons(anchors, targets)
        logits, deltas = self._predict_at(pyramid, places)
        objectness = binary_cross_entropy_with_logits(logits, positive.float(), real.float(), reduction="sum")
        moves = regression_loss(self.coder, deltas, anchors[places], wanted, positive)
        count = real.sum().clamp(min=1)
        return {"objectness": objectness / count, "proposal box": moves / count}

    def lessons(self, anchors: Tensor, targets: Targets) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """A (B, K) sample of anchors: their places, which are real, which are objects, and their targets."""
        boxes = anchors.expand(len(targets.boxes), -1, -1)
        matches = match(boxes, targets, background=0.3, foreground=self.anchor_iou, rescue=True)
        # This network knows no classes: where any class is unlabelled, any anchor may be an object.
        negative = matches.negative & (matches.misplaced | ~targets.unlabelled.any(dim=1, keepdim=True))
        places, real = sample(matches.positive, negative, self.anchors_taught, self.anchors_taught // 2)
        wanted = take(targets.boxes, take(matches.target, places))
        return places, real, take(matches.positive, places) & real, wanted

    def _predict_at(self, pyramid: Pyramid, places: Tensor) -> tuple[Tensor, Tensor]:
        """The head once more, at these anchors alone, so that the backward pass need not cover the maps."""

        def convolve(layer: nn.Conv2d, cells: Tensor) -> Tensor:
            return linear(cells, layer.weight.permute(0, 2, 3, 1).flatten(1), layer.bias)

        hidden = convolve(self.head.conv[0][0], pyramid.around(places // len(SHAPES)).flatten(2)).relu()
        shapes = (places % len(SHAPES))[..., None, None]
        logits, deltas = (
            convolve(layer, hidden)
            .float()
            .unflatten(2, (len(SHAPES), -1))
            .take_along_dim(shapes, dim=2)[:, :, 0]
            for layer in (self.head.cls_logits, self.head.bbox_pred)
        )
        return logits[..., 0], deltas
