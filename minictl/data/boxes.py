"""The boxes of one image. Everywhere in minictl a box is (x1, y1, x2, y2) in upright pixels."""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

type Floats = NDArray[np.float64]


@dataclass(frozen=True, slots=True)
class Boxes:
    """N boxes, indexed as one: `boxes[boxes.scores > 0.5]`."""

    xyxy: Floats  # (N, 4)
    labels: NDArray[np.int64]  # (N,) places in the owner's list of classes
    scores: Floats  # (N,) 1 for a box that a person drew
    crowd: NDArray[np.bool_]  # (N,) a region of many objects, or one too hard to count

    @classmethod
    def of(cls, xyxy: ArrayLike = (), labels: ArrayLike = (), scores: ArrayLike | None = None) -> Boxes:
        corners = np.asarray(xyxy, np.float64).reshape(-1, 4)
        return cls(
            corners,
            np.asarray(labels, np.int64),
            np.ones(len(corners)) if scores is None else np.asarray(scores, np.float64),
            np.zeros(len(corners), bool),
        )

    @classmethod
    def join(cls, groups: Iterable[Boxes]) -> Boxes:
        parts = [cls.of(), *groups]
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    def __len__(self) -> int:
        return len(self.xyxy)

    def __getitem__(self, index: slice | NDArray[Any] | np.bool_) -> Boxes:
        return Boxes(self.xyxy[index], self.labels[index], self.scores[index], self.crowd[index])

    @property
    def areas(self) -> Floats:
        return (self.xyxy[:, 2:] - self.xyxy[:, :2]).prod(axis=1)

    @property
    def xywh(self) -> Floats:
        return np.hstack([self.xyxy[:, :2], self.xyxy[:, 2:] - self.xyxy[:, :2]])

    def clipped(self, width: int, height: int) -> Boxes:
        return replace(self, xyxy=self.xyxy.clip(0, [width, height, width, height]))

    def relabelled(self, new_labels: ArrayLike) -> Boxes:
        """The boxes with label i changed to `new_labels[i]`, less those for which that is -1."""
        labels = np.asarray(new_labels, np.int64)[self.labels]
        return replace(self, labels=labels)[labels >= 0]

    def iou(self, other: Boxes) -> Floats:
        """(N, M) intersection over union."""
        low = np.maximum(self.xyxy[:, None, :2], other.xyxy[:, :2])
        high = np.minimum(self.xyxy[:, None, 2:], other.xyxy[:, 2:])
        shared = (high - low).clip(min=0).prod(axis=2)
        return shared / (self.areas[:, None] + other.areas - shared).clip(min=1e-12)

    def repeats(self, other: Boxes, least_iou: float = 0.5) -> NDArray[np.bool_]:
        """(N,) whether `other` has the same object: a box of the same class that overlaps it enough."""
        return np.any(self._same(other, least_iou), axis=1)

    def scores_among(self, other: Boxes, least_iou: float) -> Floats:
        """(N,) the best score that `other` gives each box's object, or 0."""
        return np.max(self._same(other, least_iou) * other.scores, axis=1, initial=0)

    def _same(self, other: Boxes, least_iou: float) -> NDArray[np.bool_]:
        return (self.iou(other) >= least_iou) & (self.labels[:, None] == other.labels)
