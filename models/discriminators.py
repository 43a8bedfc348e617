"""MINI's offline discriminator: a frozen network whose map of features can be pooled in any box."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from minictl.errors import MinictlError
from minictl.models.device import in_precision
from minictl.models.encoders import Encoder, Transformer
from minictl.models.resnet import (
    DEVIATION,
    MEAN,
    frozen_resnet,
    load_whole,
    normalised,
    resnet_state,
    which_resnet,
)
from minictl.models.weights import Weights, find_file, read_checkpoint


def find_discriminator(name: str, device: torch.device, detail: float = 1) -> Encoder:
    """A transformers model is a DINOv2. A timm model or a lone checkpoint is a ResNet."""
    weights = find_file(name, "--discriminator")
    is_transformer = str(weights.file) != name and "model_type" in weights.config
    return Dinov2(weights, device, detail) if is_transformer else ResNet(weights, device, detail)


def _same_area(width: int, height: int, grid: float, cell: int) -> tuple[int, int]:
    """A size of the image's shape with as many cells as a square of `grid` by `grid`."""
    stretch = min(max((width / height) ** 0.5, 1 / 8), 8)
    return round(grid * stretch) * cell, round(grid / stretch) * cell


class Dinov2(Transformer):
    role, model_type, loader = "discriminator", "dinov2", "Dinov2Model"
    mean, deviation = MEAN, DEVIATION

    def input_size(self, width: int, height: int) -> tuple[int, int]:
        return _same_area(width, height, 32 * self.detail, self.config["patch_size"])

    def encode(self, pixels: Tensor) -> dict[str, Tensor]:
        """`patches` (B, h, w, D)."""
        states = self.network(self._normalised(pixels)).last_hidden_state[:, 1:]
        return {"patches": states.unflatten(1, (pixels.shape[1] // self.config["patch_size"], -1)).float()}


class ResNet(Encoder):
    """The last stage of an ImageNet classifier or, as in the paper, of MoCo v2."""

    role = "discriminator"

    def __init__(self, weights: Weights, device: torch.device, detail: float = 1) -> None:
        super().__init__(weights, device, detail)
        self.network  # noqa: B018 - a wrong file is refused before any work

    def input_size(self, width: int, height: int) -> tuple[int, int]:
        return _same_area(width, height, 20 * self.detail, 32)

    def encode(self, pixels: Tensor) -> dict[str, Tensor]:
        """`patches` (B, h, w, D)."""
        with in_precision(self.device, self.dtype):
            features = self.network(normalised(pixels.to(self.device).permute(0, 3, 1, 2)))
        return {"patches": features.permute(0, 2, 3, 1).float()}

    @cached_property
    def network(self) -> Any:
        state = resnet_state(read_checkpoint(self.weights.file))
        if not (name := which_resnet(state)):
            raise MinictlError(
                f"{self.weights.name} holds no ResNet. Give --discriminator a DINOv2 model, an ImageNet "
                "ResNet under torchvision's names, or a MoCo v2 file."
            )
        resnet = frozen_resnet(name)
        load_whole(resnet, state, self.weights.name, f"a {name}")
        return nn.Sequential(*resnet.children()).requires_grad_(False).to(self.device)
