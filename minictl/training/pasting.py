"""Showing the student the album's objects in other surroundings.

B: images.  T: places that are tried for an object.  S: a cut-out's side.
"""

import torch
from torch import Tensor

from minictl.models.geometry import share_inside, sides, stretched, take
from minictl.models.sources import Source
from minictl.models.targets import Targets
from minictl.training.album import CONTEXT, Album, covered, cut_out, sampled

PASTED, TRIES = 4, 3  # into each image, at most
ZOOM, SKEW = 0.3, 0.15  # in octaves, either way
MOST_HIDDEN, MOST_INSIDE = 0.1, 0.3  # of any other object, and of the pasted one inside it
MOST_TINT = 24  # of 255. A larger change of hue could turn one class into another


def pasted(pixels: Tensor, sizes: Tensor, targets: Targets, album: Album) -> tuple[Tensor, Targets]:
    """Each of (B, 3, H, W) images gets objects of the album, where it has room for them."""
    images = pixels.float()
    for _ in range(PASTED):
        drawn = album.drawn(len(images))
        boxes, fits = _placed(_zoomed(drawn.shapes), sizes, targets)
        labels, trust = drawn.labels[:, None], drawn.trust[:, None] * fits
        images = _blended(images, _some_mirrored(drawn.pictures).float(), boxes, trust > 0)
        sources = torch.where(trust > 0, Source.ONLINE, Source.PADDING)
        targets = targets.joined(Targets(boxes, labels, sources, trust, targets.unlabelled))
    return images.clamp_(0, 255).round_().byte(), targets


def _zoomed(shapes: Tensor) -> Tensor:
    zoom, skew = (torch.empty_like(shapes[:, 0]).uniform_(-most, most) for most in (ZOOM, SKEW))
    return shapes.clamp(min=1) * 2 ** torch.stack([zoom - skew, zoom + skew], dim=1)


def _some_mirrored(pictures: Tensor) -> Tensor:
    return pictures.where(torch.rand(len(pictures), 1, 1, 1, device=pictures.device) < 0.5, pictures.flip(3))


def _placed(shapes: Tensor, sizes: Tensor, targets: Targets) -> tuple[Tensor, Tensor]:
    """(B, 1, 4) boxes of these (B, 2) shapes at random places, and (B, 1) whether each is free."""
    shapes, slack = shapes[:, None], (sizes - CONTEXT * shapes)[:, None]
    centres = CONTEXT * shapes / 2 + slack * torch.rand_like(slack.repeat(1, TRIES, 1))
    boxes = torch.cat([centres - shapes / 2, centres + shapes / 2], dim=2)
    inside = (share_inside(boxes, targets.boxes) > MOST_INSIDE) & (targets.sources < Source.WEAK)[:, None]
    free = (slack >= 0).all(dim=2) & (covered(boxes, targets, MOST_HIDDEN) == 0) & ~inside.any(dim=2)
    fits, first = free.max(dim=1, keepdim=True)
    return take(boxes, first), fits


def _blended(images: Tensor, pictures: Tensor, boxes: Tensor, chosen: Tensor) -> Tensor:
    """The (B, 3, S, S) pictures fade in around their boxes, in about the light of the ground there."""
    side = pictures.shape[-1]
    steps = (torch.arange(side, device=images.device) + 0.5) / side
    margin = 1 - _fade(steps)[:, None] * _fade(steps)
    ground = cut_out(images, boxes, side)[:, 0]
    shift = ((ground - pictures) * margin).sum(dim=(2, 3), keepdim=True) / margin.sum()
    light = shift.mean(dim=1, keepdim=True)
    pictures = pictures + light + (shift - light).clamp(-MOST_TINT, MOST_TINT)

    around = stretched(boxes, CONTEXT)
    across, down = (
        (torch.arange(images.shape[-1 - axis], device=images.device) + 0.5 - around[..., axis, None])
        / sides(around)[..., axis, None]
        for axis in (0, 1)
    )
    opacity = _fade(down)[..., None] * (_fade(across) * chosen[..., None])[:, :, None]
    return images.lerp(sampled(pictures, across, down)[:, 0], opacity)


def _fade(places: Tensor) -> Tensor:
    """For places in 0..1 of a cut-out: 1 on its object, and falling to 0 at its edge."""
    return ((1 - (2 * places - 1).abs()) / (1 - 1 / CONTEXT)).clamp(0, 1)
