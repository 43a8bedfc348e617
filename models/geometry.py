"""Overlaps of corner boxes, with any leading batch dimensions. A box of no area overlaps nothing."""

import torch
from torch import Tensor


def area(boxes: Tensor) -> Tensor:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def sides(boxes: Tensor) -> Tensor:
    """(..., 4): width, height, width, height."""
    return (boxes[..., 2:] - boxes[..., :2]).tile(2)


def shared_area(boxes: Tensor, others: Tensor) -> Tensor:
    """Of each box with its partner. The two broadcast against each other."""
    width = boxes[..., 2].minimum(others[..., 2]).sub_(boxes[..., 0].maximum(others[..., 0]))
    height = boxes[..., 3].minimum(others[..., 3]).sub_(boxes[..., 1].maximum(others[..., 1]))
    return width.relu_().mul_(height.relu_())


def paired_iou(boxes: Tensor, others: Tensor) -> Tensor:
    shared = shared_area(boxes, others)
    return shared / (area(boxes) + area(others) - shared).clamp(min=1e-12)


def iou(boxes: Tensor, others: Tensor) -> Tensor:
    """(..., N, M) from (..., N, 4) and (..., M, 4)."""
    return paired_iou(boxes[..., :, None, :], others[..., None, :, :])


def share_inside(boxes: Tensor, others: Tensor) -> Tensor:
    """(..., N, M): the share of each box's area that lies inside each of the others."""
    boxes = boxes[..., :, None, :]
    return shared_area(boxes, others[..., None, :, :]) / area(boxes).clamp(min=1e-12)


def stretched(boxes: Tensor, factor: float) -> Tensor:
    """About their centres."""
    centres, halves = (boxes[..., 2:] + boxes[..., :2]) / 2, (boxes[..., 2:] - boxes[..., :2]) / 2
    return torch.cat([centres - factor * halves, centres + factor * halves], dim=-1)


def clip(boxes: Tensor, sizes: Tensor) -> Tensor:
    """(B, ..., 4) boxes, cut to their images' (B, 2) width and height."""
    limits = sizes.repeat(1, 2).view(-1, *[1] * (boxes.ndim - 2), 4)
    return boxes.clamp(min=0).minimum(limits)


def take(values: Tensor, places: Tensor) -> Tensor:
    """(B, K, ...) from (B, N, ...): for each image, the rows at its own (B, K) places."""
    return values[torch.arange(len(values), device=places.device)[:, None], places]


def likeliest(boxes: Tensor, scores: Tensor) -> Tensor:
    """(..., P, 4): each proposal's box as its likeliest class, from (..., P, C, 4) and (..., P, C)."""
    return boxes.take_along_dim(scores.argmax(dim=-1)[..., None, None], dim=-2).squeeze(-2)
