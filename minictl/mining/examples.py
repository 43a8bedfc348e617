"""What a drawn, accepted or rejected box teaches the starter's head. Tensors of boxes are corners in 0..1."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from minictl.data.boxes import Boxes
from minictl.mining.comining import box_features
from minictl.mining.recipe import RECIPE
from minictl.mining.views import View
from minictl.models.geometry import iou, share_inside
from minictl.models.starter_head import StarterHead
from minictl.review.decisions import REJECTED_IOU, Reviewed


@dataclass(frozen=True)
class Example:
    """One box, as the head sees it."""

    label: int
    descriptor: Tensor  # (D,) of the proposal that stands for it
    parts: Tensor  # (N, D) of proposals that are a part of it, or far too wide: it is none of those
    image: str  # its digest


@dataclass(frozen=True)
class BoxExample(Example):
    """An object that a person vouches for."""

    feature: Tensor  # the discriminator's, of the very box that was given
    best_iou: float  # of any proposal with that box


@dataclass
class Evidence:
    shots: list[BoxExample]
    accepted: list[BoxExample] = field(default_factory=list)
    rejected: list[Example] = field(default_factory=list)  # each is anything but its label


def describe(view: View, head: StarterHead, places: Tensor | slice = slice(None)) -> Tensor:
    """(P, D) for a view's proposals, or for some of them."""
    outputs = view.outputs
    return head.describe(
        outputs["tokens"][places], box_features(outputs["patches"], outputs["boxes"][places])
    )


def in_unit_square(view: View, boxes: Boxes) -> Tensor:
    return view.outputs["patches"].new_tensor(boxes.xyxy / (view.image.size * 2))


def box_examples(view: View, given: Boxes, head: StarterHead) -> list[BoxExample]:
    """The objects of one image. The rest of it is not background: people box one object of many."""
    boxes, proposals = in_unit_square(view, given), view.outputs["boxes"]
    features = head.patch(box_features(view.outputs["patches"], boxes))
    overlaps = iou(boxes, proposals)
    best = overlaps.amax(dim=1)
    near_best = overlaps >= RECIPE.near_best_iou * best[:, None]
    chosen = view.outputs["objectness"].where(near_best, -torch.inf).argmax(dim=1)
    # A proposal that stands for one shot is no background to another: a helmet is a part of its wearer.
    free = ~near_best.any(dim=0)
    return [
        BoxExample(
            label,
            descriptor,
            describe(view, head, parts(box, proposals, free)),
            view.image.digest,
            feature,
            fit,
        )
        for box, label, descriptor, feature, fit in zip(
            boxes, given.labels.tolist(), describe(view, head, chosen), features, best.tolist(), strict=True
        )
    ]


def rejections(view: View, reviewed: Reviewed, head: StarterHead) -> list[Example]:
    """The rejected proposals. A duplicate of an accepted box shows a true object, and teaches nothing."""
    boxes = reviewed.rejected[~reviewed.rejected.repeats(reviewed.accepted)]
    overlaps, places = iou(in_unit_square(view, boxes), view.outputs["boxes"]).max(dim=1)
    descriptors = describe(view, head, places)
    return [
        Example(label, descriptor, descriptors[:0], view.image.digest)
        for label, descriptor, overlap in zip(
            boxes.labels.tolist(), descriptors, overlaps.tolist(), strict=True
        )
        if overlap >= REJECTED_IOU
    ]


def parts(box: Tensor, proposals: Tensor, free: Tensor) -> Tensor:
    """The places of the `free` proposals that are a part of the box, or its surroundings."""
    inside = share_inside(proposals, box[None])[:, 0] > RECIPE.part_inside
    around = share_inside(box[None], proposals)[0] > RECIPE.surrounding_covers
    apart = iou(box[None], proposals)[0] < RECIPE.part_iou
    places: Tensor = (free & apart & (inside | around)).nonzero()[:, 0]
    return places[:: 1 + len(places) // (RECIPE.parts_per_object + 1)]
