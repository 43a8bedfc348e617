"""torchvision's ResNets with frozen BatchNorm, and their pretrained weights."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import torch
import torchvision
from torch import Tensor, nn
from torchvision.ops import FrozenBatchNorm2d

from minictl.errors import MinictlError, some
from minictl.models.architecture import Backbone
from minictl.models.winograd import Convolution

MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
MOCO_PREFIX = "module.encoder_q."


class _FoldedNorm(FrozenBatchNorm2d):
    """Holds its numbers under their usual names. The convolution before it applies them."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels)
        self.scale = nn.Buffer(torch.ones(channels, 1, 1, 1), persistent=False)
        self.shift = nn.Buffer(torch.zeros(channels), persistent=False)
        self.register_load_state_dict_post_hook(_FoldedNorm._fold)

    def _fold(self, _: object) -> None:
        scale = self.weight * (self.running_var + self.eps).rsqrt()
        self.scale.copy_(scale.view_as(self.scale))
        self.shift.copy_(self.bias - self.running_mean * scale)

    def forward(self, features: Tensor) -> Tensor:
        return features


class _FoldedConvolution(Convolution):
    """Scaling the kernel saves two passes over the feature map, and keeps bf16 from being promoted."""

    norms: list[_FoldedNorm]  # in a list, so that the state dict names it once

    def forward(self, features: Tensor) -> Tensor:
        return self._conv_forward(features, self.weight * self.norms[0].scale, self.norms[0].shift)


def frozen_resnet(name: Backbone) -> Any:
    """A ResNet that awaits its weights. The stem and the first stage do not learn."""
    resnet = getattr(torchvision.models, name)(norm_layer=_FoldedNorm, num_classes=1)
    for convolution, norm in pairwise(resnet.modules()):
        if isinstance(norm, _FoldedNorm):
            convolution.__class__, convolution.norms = _FoldedConvolution, [norm]
    resnet.conv1.requires_grad_(False)
    resnet.layer1.requires_grad_(False)
    del resnet.avgpool, resnet.fc
    return resnet


def resnet_state(checkpoint: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The trunk of an ImageNet classifier, or of MoCo v2's query encoder."""
    prefix = MOCO_PREFIX if any(name.startswith(MOCO_PREFIX) for name in checkpoint) else ""
    state = {name.removeprefix(prefix): checkpoint[name] for name in checkpoint if name.startswith(prefix)}
    return {name: tensor for name, tensor in state.items() if not name.startswith("fc.")}


def which_resnet(state: Mapping[str, Tensor], prefix: str = "") -> Backbone | None:
    """Told by the third stage: its number of blocks, and whether they are bottlenecks."""
    blocks = sum(f"{prefix}layer3.{block}.conv1.weight" in state for block in range(64))
    known: dict[tuple[int, bool], Backbone] = {
        (2, False): "resnet18",
        (6, True): "resnet50",
        (23, True): "resnet101",
    }
    return known.get((blocks, f"{prefix}layer3.0.conv3.weight" in state))


def load_whole(module: nn.Module, state: Mapping[str, Tensor], source: object, what: str) -> None:
    """Load every tensor or none: one left at random would spoil a model silently."""
    try:
        missing, unexpected = module.load_state_dict(state, strict=False)
    except RuntimeError as error:
        raise MinictlError(f"{source} is not {what}: {str(error).splitlines()[-1].strip()}") from None
    if missing or unexpected:
        problem = f"it lacks {some(missing)}" if missing else f"it also has {some(unexpected)}"
        raise MinictlError(f"{source} is not {what}: {problem}.")


def normalised(pixels: Tensor, inside: Tensor | int = 1) -> Tensor:
    """(B, 3, H, W) bytes as ImageNet's networks expect them, and 0 where they are not `inside` an image."""
    values = pixels.contiguous() / 255
    mean, deviation = (values.new_tensor(numbers).view(3, 1, 1) for numbers in (MEAN, DEVIATION))
    return values.sub_(mean).div_(deviation).mul_(inside).contiguous(memory_format=torch.channels_last)
