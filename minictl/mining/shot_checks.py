"""Noticing shots that look mislabelled, and classes that look alike."""

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

MISLABEL_MARGIN = 0.1
ALIKE = 0.85


def compare_shots(descriptors: Tensor, labels: Tensor) -> tuple[list[int | None], list[tuple[int, int]]]:
    """For each shot, another class that it is closer to than its own; and the pairs of alike classes.

    Closeness to a class is the mean cosine with its shots, the shot itself left out.
    """
    unit, members = normalize(descriptors), one_hot(labels).to(descriptors.dtype)
    others = members.sum(dim=0) - members
    closeness = (unit @ (unit.T @ members) - members) / others  # (shots, classes)
    closeness = closeness.where(others > 0, torch.nan)  # a lone shot has nothing to be compared with

    own = closeness.gather(1, labels[:, None])[:, 0]
    best, rival = closeness.nan_to_num(-1).max(dim=1)
    odd = best > own + MISLABEL_MARGIN
    resembles = [
        label if is_odd else None for label, is_odd in zip(rival.tolist(), odd.tolist(), strict=True)
    ]

    between = members.T @ closeness.nan_to_num(1) / members.sum(dim=0)[:, None]
    within = between.diag().clamp(min=0.2)
    alike = (between > ALIKE * (within[:, None] * within).sqrt()).triu(1)
    return resembles, [(first, second) for first, second in alike.nonzero().tolist()]
