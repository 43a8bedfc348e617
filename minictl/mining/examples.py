"""What a drawn, accepted or rejected box teaches the starter. Tensors of boxes are corners in 0..1."""

from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from minictl.data.boxes import Boxes
from minictl.mining.comining import box_features, cell_shares
from minictl.mining.recipe import RECIPE
from minictl.mining.second_look import log_size
from minictl.mining.views import View
from minictl.models.geometry import iou, share_inside, stretched
from minictl.models.starter_head import StarterHead
from minictl.review.decisions import REJECTED_IOU


@dataclass(frozen=True)
class Example:
    """One box, as the head sees it."""

    label: int
    descriptor: Tensor  # (D,) of the proposal that stands for it
    image: str  # its digest


@dataclass(frozen=True)
class Object(Example):
    """A box that holds an object of its class."""

    parts: Tensor  # (N, D) of proposals that are a part of it, or far too wide: it is none of those
    patches: Tensor  # (N, D) of the discriminator, whitened, from well inside it
    token: Tensor  # (D,) the proposer's
    size: Tensor  # of its proposal, by `log_size`
    feature: Tensor  # (D,) the discriminator's, of the very box that was given
    best_iou: float  # of any proposal with that box


@dataclass
class Evidence:
    shots: list[Object]
    mirrored: list[Object]  # of some of the shots, whose weight they share
    accepted: list[Object] = field(default_factory=list)
    rejected: list[Example] = field(default_factory=list)  # each is anything but its label

    @property
    def vouched(self) -> list[Object]:
        return [*self.shots, *self.mirrored, *self.accepted]

    def without(self, images: Container[str]) -> Evidence:
        """As it would be, had these images not been reviewed."""
        return Evidence(
            self.shots,
            self.mirrored,
            [example for example in self.accepted if example.image not in images],
            [example for example in self.rejected if example.image not in images],
        )

    def weighed(self, guesses: Sequence[Object]) -> list[tuple[Object, float]]:
        """Every object with its weight. A class's shots weigh 1 in all."""
        shots = [*self.shots, *self.mirrored]
        counts = Counter(shot.label for shot in shots)
        return [
            *((shot, 1 / counts[shot.label]) for shot in shots),
            *((guess, 1 / RECIPE.guesses_per_class) for guess in guesses),
            *((example, RECIPE.accepted_weight) for example in self.accepted),
        ]


def describe(view: View, head: StarterHead, places: Tensor | slice = slice(None)) -> Tensor:
    """(P, D) for a view's proposals, or for some of them."""
    outputs = view.outputs
    return head.describe(
        outputs["tokens"][places], box_features(outputs["patches"], outputs["boxes"][places])
    )


def in_unit_square(view: View, boxes: Boxes) -> Tensor:
    return view.outputs["patches"].new_tensor(view.pane.from_pixels(boxes.xyxy))


def given_objects(view: View, given: Boxes, head: StarterHead) -> list[Object]:
    """The objects of one view. The rest of it is not background: people box one object of many."""
    boxes = in_unit_square(view, given)
    overlaps = iou(boxes, view.outputs["boxes"])
    near_best = overlaps >= RECIPE.near_best_iou * overlaps.amax(dim=1, keepdim=True)
    chosen = view.outputs["objectness"].where(near_best, -torch.inf).argmax(dim=1)
    # A proposal that stands for one shot is no background to another: a helmet is a part of its wearer.
    free = ~near_best.any(dim=0)
    return [
        object_at(view, head, label, box, place, free)
        for label, box, place in zip(given.labels.tolist(), boxes, chosen.tolist(), strict=True)
    ]


def object_at(view: View, head: StarterHead, label: int, box: Tensor, place: int, free: Tensor) -> Object:
    """`place` is the proposal that stands for the box. Only the `free` ones may count as its parts."""
    proposals, patches = view.outputs["boxes"], view.outputs["patches"]
    overlaps = iou(box[None], proposals)[0]
    inside = share_inside(proposals, box[None])[:, 0] > RECIPE.part_inside
    around = share_inside(box[None], proposals)[0] > RECIPE.surrounding_covers
    parts = (free & (overlaps < RECIPE.part_iou) & (inside | around)).nonzero()[:, 0]
    rows = describe(
        view, head, torch.cat([parts.new_tensor([place]), thinned(parts, RECIPE.parts_per_object)])
    )
    shares = cell_shares(stretched(box[None], 0.85), *patches.shape[:2])[0]
    covered = patches.flatten(0, 1)[shares >= 0.6 * shares.max()]
    return Object(
        label,
        rows[0],
        view.image.digest,
        parts=rows[1:],
        patches=head.patch(thinned(covered, RECIPE.patches_per_object)),
        token=view.outputs["tokens"][place].clone(),
        size=log_size(view, proposals[place][None])[0],
        feature=head.patch(box_features(patches, box[None]))[0],
        best_iou=overlaps.max().item(),
    )


def rejections(view: View, rejected: Boxes, head: StarterHead) -> list[Example]:
    """The proposals that were rejected."""
    overlaps, places = iou(in_unit_square(view, rejected), view.outputs["boxes"]).max(dim=1)
    return [
        Example(label, descriptor, view.image.digest)
        for label, descriptor, overlap in zip(
            rejected.labels.tolist(), describe(view, head, places), overlaps.tolist(), strict=True
        )
        if overlap >= REJECTED_IOU
    ]


def thinned(rows: Tensor, most: int) -> Tensor:
    """Evenly spread rows: no more than `most`, but at least one if there is any."""
    return rows[:: 1 + len(rows) // (max(1, most) + 1)]
