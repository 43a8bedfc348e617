"""The student's view, after Unbiased Teacher. Nothing moves, so the teacher's boxes fit it as they are.

Each image has its own changes, and all are made at once: one by one, they would keep a GPU waiting.
B: images.  Images are (B, 3, H, W) in 0..255.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import conv2d, pad

from minictl.training.presets import Plan

JITTER, HUE_JITTER = 0.4, 0.1  # of brightness, contrast and saturation; of the colour wheel
LUMA = (0.299, 0.587, 0.114)
MOST_BLUR = 2 / 800  # its deviation, over the image's short side
# How likely each is, the range of its share of the image, and the range of its height over its width.
ERASINGS = ((0.7, (0.05, 0.2), (0.3, 3.3)), (0.5, (0.02, 0.2), (0.1, 6)), (0.3, (0.02, 0.2), (0.05, 8)))


def strong_view(pixels: Tensor, plan: Plan) -> Tensor:
    """Bytes in and out. Our presets blur less and erase nothing: many users' objects are small."""
    images = _recoloured(pixels.float(), plan.vary_colour)
    if plan.additions:
        return _blurred(images, 1).round_().byte()
    return _erased(_blurred(images, max(0.1, MOST_BLUR * plan.scale.short)).round_().byte())


def _recoloured(images: Tensor, vary_colour: bool) -> Tensor:
    """Every change of colour is linear, so together they are one matrix and one offset."""
    shifts = _uniform(images, -1, 1, 4) * _chance(images, 0.8)
    (brightness, contrast, saturation), luma = 1 + JITTER * shifts[:3], images.new_tensor(LUMA)
    mixing = unchanged = torch.eye(3, device=images.device)
    if vary_colour:  # hues turn about the axis of greys
        turn, about_grey = 2 * math.pi * HUE_JITTER * shifts[3], unchanged.roll(1, 0) - unchanged.roll(1, 1)
        mixing = turn.cos() * unchanged + (1 - turn.cos()) / 3 + turn.sin() * about_grey / math.sqrt(3)
        saturation = saturation * ~_chance(images, 0.2)
    mixing = brightness * contrast * (saturation * mixing + (1 - saturation) * luma)
    grey = brightness * (1 - contrast) * (images.mean(dim=(2, 3)) @ luma).view(-1, 1, 1)
    return (mixing @ images.flatten(2)).add_(grey).clamp_(0, 255).view(images.shape)


def _blurred(images: Tensor, most: float) -> Tensor:
    reach = math.ceil(2.5 * most)
    deviations = _uniform(images, 0.1, most)[0].where(_chance(images, 0.5), 0.01)
    offsets = torch.arange(-reach, reach + 1, device=images.device)
    kernels = (-0.5 * (offsets / deviations) ** 2).softmax(dim=-1).repeat_interleave(3, dim=0)[:, None]
    planes = pad(images.flatten(0, 1), (reach,) * 4, "replicate")
    for kernel in (kernels, kernels.mT):
        planes = conv2d(planes, kernel, groups=len(kernel))
    return planes.view(images.shape)


def _erased(images: Tensor) -> Tensor:
    height, width = images.shape[2:]

    def span(length: Tensor, whole: int) -> Tensor:
        places = torch.arange(whole, device=images.device) - _uniform(images, 0, 1)[0] * (whole - length)
        return (places >= 0) & (places < length)

    erased = torch.zeros_like(images[:, 0], dtype=torch.bool)
    for likely, shares, shapes in ERASINGS:
        side = (_uniform(images, *shares)[0] * height * width).sqrt() * _chance(images, likely)
        stretch = (_uniform(images, math.log(shapes[0]), math.log(shapes[1]))[0] / 2).exp()
        erased |= span(side * stretch, height).mT & span(side / stretch, width)
    return torch.randint_like(images, 256).where(erased[:, None], images)


def _uniform(images: Tensor, low: float, high: float, count: int = 1) -> Tensor:
    """(count, B, 1, 1)."""
    return torch.empty(count, len(images), 1, 1, device=images.device).uniform_(low, high)


def _chance(images: Tensor, likely: float) -> Tensor:
    """(B, 1, 1)."""
    return _uniform(images, 0, 1)[0] < likely
