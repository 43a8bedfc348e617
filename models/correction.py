"""Li et al.'s correction network (FSCN), which classifies the detector's boxes again from their pixels.

B: images.  P: proposals.  N: boxes.  C: classes.  D: channels.  Background is row 0 of the classifier.
"""

import torch
from torch import Tensor, nn
from torchvision.ops import nms, roi_align

from minictl.models.architecture import Correction
from minictl.models.device import fast_dtype, in_precision
from minictl.models.geometry import iou, likeliest, stretched
from minictl.models.resnet import frozen_resnet, normalised
from minictl.models.roi_heads import CosineClassifier
from minictl.models.suppression import LIKELY

CONTEXT = 1.2  # a crop's side over its box's
LEAST_SCORE = 0.03
SAME_CROP_IOU = 0.7
USUAL_CROPS = 300  # at most, unless an image has more likely boxes


class NonLocalBlock(nn.Module):
    """CGNL (Yue et al., 2018) with the dot product: each group of channels and cells is one vector."""

    def __init__(self, channels: int, groups: int = 8) -> None:
        super().__init__()
        self.theta, self.phi, self.g = (nn.Conv2d(channels, channels // 2, 1, bias=False) for _ in range(3))
        self.widen = nn.Conv2d(channels // 2, channels, 1, groups=groups, bias=False)
        self.norm = nn.GroupNorm(groups, channels)
        nn.init.zeros_(self.norm.weight)  # so that a pretrained network begins unchanged

    def forward(self, features: Tensor) -> Tensor:
        theta, phi, g = (
            layer(features).unflatten(1, (self.norm.num_groups, -1))
            for layer in (self.theta, self.phi, self.g)
        )
        related = theta * (phi * g).sum(dim=(2, 3, 4), keepdim=True)
        change: Tensor = self.norm(self.widen(related.flatten(1, 2)))
        return features + change.to(features.dtype)


class CorrectionNetwork(nn.Module):
    def __init__(self, correction: Correction, classes: int) -> None:
        super().__init__()
        self.side, self.precision = correction.side, torch.float32
        self.body = frozen_resnet(correction.backbone)
        self.non_local = NonLocalBlock(self.body.inplanes // 2) if correction.cgnl else nn.Identity()
        self.classifier = CosineClassifier(self.body.inplanes, 1 + classes, bias=False)

    def placed(self, device: torch.device) -> CorrectionNetwork:
        self.precision = fast_dtype(device)
        return self.to(device).to(memory_format=torch.channels_last)

    def forward(self, pixels: Tensor, boxes: list[Tensor]) -> Tensor:
        """(N, 1 + C) logits, from (B, 3, H, W) bytes and each image's boxes."""
        logits: Tensor = self.classifier(self.describe(pixels, boxes))
        return logits

    def describe(self, pixels: Tensor, boxes: list[Tensor]) -> Tensor:
        """(N, D): what the classifier sees."""
        regions = [stretched(own, CONTEXT) for own in boxes]
        features = normalised(roi_align(pixels.float(), regions, self.side, aligned=True))
        *stem, third, fourth = self.body.children()
        with in_precision(pixels.device, self.precision):
            for layer in (*stem, *third[:-1], self.non_local, third[-1], fourth):
                features = layer(features)
        return features.float().mean(dim=(2, 3))

    @torch.no_grad()
    def corrected(self, pixels: Tensor, boxes: Tensor, scores: Tensor) -> Tensor:
        """A detector's (B, P, C) scores of its (B, P, C, 4) boxes, times this network's, under a root.

        The root changes no ranking, and keeps the scale that thresholds expect. Proposals that are nearly
        the same box share a crop, and those that the detector thinks nothing of get none, and score 0.
        """
        factors = torch.zeros_like(scores)
        for image, (own, its) in enumerate(zip(likeliest(boxes, scores), scores.amax(dim=2), strict=True)):
            live = (its >= LEAST_SCORE).nonzero()[:, 0]
            kept = live[nms(own[live], its[live], SAME_CROP_IOU)]
            leaders = own[kept[: max(USUAL_CROPS, int((its[kept] > LIKELY).sum()))]]
            if len(leaders):
                logits = torch.cat([self(pixels[image, None], [part]) for part in leaders.split(USUAL_CROPS)])
                overlap, leader = iou(own, leaders).max(dim=1)
                factors[image] = logits.softmax(dim=1)[leader, 1:] * (overlap >= SAME_CROP_IOU)[:, None]
        return (scores * factors * (scores >= LEAST_SCORE)).sqrt()
