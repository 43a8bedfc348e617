"""The Faster R-CNN with FPN. Its state dict has torchvision's names, so that checkpoints go both ways.

B: images.  P: proposals.  C: classes.  Images are (B, 3, H, W) bytes, padded at the right and the bottom,
and `sizes` is the (B, 2) width and height before padding.
"""

from collections.abc import Sequence
from contextlib import ExitStack

import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from torchvision.models.detection.backbone_utils import BackboneWithFPN

from minictl.models.architecture import Architecture
from minictl.models.device import fast_dtype, in_precision, keep_freed_memory
from minictl.models.pyramid import Pyramid
from minictl.models.resnet import frozen_resnet, normalised
from minictl.models.roi_heads import RoIHeads
from minictl.models.rpn import Anchors, ProposalNetwork
from minictl.models.suppression import count_objects
from minictl.models.targets import Targets
from minictl.models.winograd import Convolution

STRIDE = 32
SPREAD = 0.7  # the deviation of a new pyramid's features
PROPOSALS_AN_OBJECT, MOST_PROPOSALS = 6, 10_000


class FasterRCNN(nn.Module):
    def __init__(self, architecture: Architecture, classes: int) -> None:
        super().__init__()
        self.architecture = architecture
        resnet = frozen_resnet(architecture.backbone)
        stages = {f"layer{level + 1}": str(level) for level in range(4)}
        widths = [resnet.inplanes >> shift for shift in (3, 2, 1, 0)]
        self.backbone = BackboneWithFPN(resnet, stages, widths, architecture.channels)
        self.rpn = ProposalNetwork(architecture)
        self.roi_heads = RoIHeads(architecture, classes)
        self.precision = torch.float32
        for block in (*self.backbone.fpn.layer_blocks, *self.rpn.head.conv):
            block[0].__class__ = Convolution

    def placed(self, device: torch.device) -> FasterRCNN:
        """On a device, in the layout and precision that are fastest there. The weights stay fp32."""
        keep_freed_memory()
        self.precision = fast_dtype(device)
        return self.to(device).to(memory_format=torch.channels_last)

    @property
    def output_layers(self) -> list[nn.Module]:
        return [self.rpn.head.cls_logits, self.rpn.head.bbox_pred, *self.roi_heads.output_layers]

    def learning_only(self, layers: str) -> FasterRCNN:
        """Freeze all but the output layers ("outputs") or the RoI head ("head"), or nothing more ("all")."""
        heads = self.roi_heads
        if layers != "all":
            self.requires_grad_(False)
            nn.ModuleList([heads] if layers == "head" else heads.output_layers).requires_grad_(True)
        return self

    def forward(
        self, pixels: Tensor, sizes: Tensor, targets: Targets, extra: Tensor | None = None
    ) -> dict[str, Tensor]:
        """The losses of a batch. `extra` (B, N, 4) join the proposals."""
        with in_precision(pixels.device, self.precision):
            pyramid, anchors = self._look(pixels, sizes)
            proposals = self.rpn.propose(anchors, sizes, 2 * self.architecture.proposals)
            proposals = proposals if extra is None else torch.cat([proposals, extra], dim=1)
            return self.rpn.losses(pyramid, anchors.boxes, targets) | self.roi_heads.losses(
                pyramid, proposals, targets
            )

    @torch.no_grad()
    def score(self, pixels: Tensor, sizes: Tensor, extra: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """(B, P, C, 4) boxes and (B, P, C) scores before NMS. `extra` (B, N, 4) follow the proposals."""
        with in_precision(pixels.device, self.precision):
            pyramid, anchors = self._look(pixels, sizes)
            proposals = self.rpn.propose(anchors, sizes, self.architecture.proposals)
            proposals = proposals if extra is None else torch.cat([proposals, extra], dim=1)
            scored: tuple[Tensor, Tensor] = self.roi_heads(pyramid, proposals, sizes)
            return scored

    @torch.no_grad()
    def search(self, pixels: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
        """`score`, where an image that is too crowded for its proposals gets four times as many, or more."""
        with in_precision(pixels.device, self.precision):
            (pyramid, anchors), count = self._look(pixels, sizes), self.architecture.proposals
            boxes, scores = self.roi_heads(pyramid, self.rpn.propose(anchors, sizes, count), sizes)
            while count < MOST_PROPOSALS:
                roomy = PROPOSALS_AN_OBJECT * count_objects(boxes, scores) <= count
                if roomy.all():
                    break
                more = min(3 * count, MOST_PROPOSALS - count)
                count += more
                anew = self.roi_heads(pyramid, self.rpn.propose(anchors, sizes, count), sizes)
                boxes = pad(boxes, (0, 0, 0, 0, 0, more)).where(roomy.view(-1, 1, 1, 1), anew[0])
                scores = pad(scores, (0, 0, 0, more)).where(roomy.view(-1, 1, 1), anew[1])
            return boxes, scores

    @torch.no_grad()
    def describe(self, pixels: Tensor, boxes: list[Tensor]) -> Tensor:
        """(N, D): what the classifier sees of the boxes of one image."""
        with in_precision(pixels.device, self.precision):
            pyramid = Pyramid(list(self.backbone(normalised(pixels)).values()))
            hidden: Tensor = self.roi_heads.box_head(pyramid.pool(boxes[0][None], self.roi_heads.samples)[0])
            return hidden.float()

    @torch.no_grad()
    def fit_new_pyramid(self, pixels: Tensor) -> None:
        """Shift and scale each new convolution of the FPN, to standard outputs on these images.

        The images of one dataset have most of their features in common. Heads that are fed this common part
        spend a short schedule on cancelling it.
        """

        def standardise(convolution: nn.Conv2d, _: object, outputs: Tensor) -> Tensor:
            deviation, mean = torch.std_mean(outputs, dim=(0, 2, 3))
            scale = SPREAD / deviation.clamp(min=1e-3)
            assert convolution.bias is not None
            convolution.weight *= scale.view(-1, 1, 1, 1)
            convolution.bias.sub_(mean).mul_(scale)
            return (outputs - mean.view(-1, 1, 1)) * scale.view(-1, 1, 1)

        with ExitStack() as hooks:
            for layer in self.backbone.fpn.modules():
                if isinstance(layer, nn.Conv2d):
                    hooks.enter_context(layer.register_forward_hook(standardise))
            self.backbone(normalised(pixels))

    def _look(self, pixels: Tensor, sizes: Tensor) -> tuple[Pyramid, Anchors]:
        rows, columns = (torch.arange(side, device=pixels.device) for side in pixels.shape[2:])
        inside = (rows[:, None] < sizes[:, 1, None, None]) & (columns < sizes[:, 0, None, None])
        pyramid = Pyramid(list(self.backbone(normalised(pixels, inside[:, None])).values()))
        return pyramid, self.rpn(pixels, pyramid)


def padded(images: Sequence[Tensor], multiple: int = STRIDE) -> tuple[Tensor, Tensor]:
    """(3, h, w) images as one batch, and their sizes."""
    height, width = (-(-max(image.shape[axis] for image in images) // multiple) * multiple for axis in (1, 2))
    pixels = [pad(image, (0, width - image.shape[2], 0, height - image.shape[1])) for image in images]
    return torch.stack(pixels), images[0].new_tensor(
        [image.shape[:0:-1] for image in images], dtype=torch.float32
    )
