"""Losses that more than one head uses."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn.functional import smooth_l1_loss

from minictl.models.geometry import share_inside

if TYPE_CHECKING:
    from torchvision.models.detection._utils import BoxCoder


MOST_INSIDE = 0.4


def may_be_unlabelled(boxes: Tensor, labelled: Tensor) -> Tensor:
    """(..., K): the boxes that are no part of any (..., N, 4) labelled object (Li et al.'s UOM)."""
    return (share_inside(boxes, labelled) < MOST_INSIDE).all(dim=-1)


def class_errors(logits: Tensor, right: Tensor) -> Tensor:
    """Cross-entropy where several classes may be right: -log of the summed probability of the masked ones.

    A box with no label, in an image whose dogs nobody boxed, is background or a dog. A box that was
    rejected as a cat is anything but a cat.
    """
    return logits.logsumexp(dim=-1) - logits.where(right, -torch.inf).logsumexp(dim=-1)


def regression_loss(
    coder: BoxCoder, deltas: Tensor, boxes: Tensor, wanted: Tensor, positive: Tensor
) -> Tensor:
    """Summed over the `positive` of (B, K) boxes. The others may be padding, which has no logarithm."""
    ideal = coder.encode_single(wanted.flatten(0, 1), boxes.flatten(0, 1)).view_as(deltas)
    return smooth_l1_loss(
        deltas, ideal.where(positive[..., None], deltas.detach()), reduction="sum", beta=1 / 9
    )
