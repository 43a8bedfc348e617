"""The student's view, after Unbiased Teacher. Nothing moves, so the teacher's boxes fit it as they are."""

import math

import torch
from torch import Tensor
from torchvision.transforms import v2

from minictl.training.presets import Plan

MOST_BLUR = 2 / 800  # its deviation, over the image's short side
ERASINGS = ((0.7, (0.05, 0.2), (0.3, 3.3)), (0.5, (0.02, 0.2), (0.1, 6)), (0.3, (0.02, 0.2), (0.05, 8)))


class StrongView:
    """Our presets blur less and erase nothing: their views are small, and so are many users' objects."""

    def __init__(self, plan: Plan) -> None:
        gentle = plan.additions
        changes = [v2.RandomApply([v2.ColorJitter(0.4, 0.4, 0.4, 0.1 if plan.vary_colour else None)], 0.8)]
        if plan.vary_colour:
            changes.append(v2.RandomGrayscale(0.2))
        most = 1 if gentle else max(0.1, MOST_BLUR * plan.scale.short)
        kernel = 5 if gentle else 1 + 2 * math.ceil(3 * most)
        changes.append(v2.RandomApply([v2.GaussianBlur(kernel, (0.1, most))], 0.5))
        if not gentle:
            changes += [v2.RandomErasing(*erasing, value="random") for erasing in ERASINGS]
        self._change = v2.Compose(changes)

    def __call__(self, pixels: Tensor) -> Tensor:
        """(B, 3, H, W) bytes in and out."""
        return torch.stack([self._change(image) for image in pixels])
