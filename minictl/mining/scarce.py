"""More examples for a class that has very few shots: their mirror images, and what its name finds.

Either could be wrong. An arrow's mirror image points the other way, and a name may mean something else to
OWL-ViT. So each counts only if it is more like a shot of its own class than like any other.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import Tensor
from torchvision.ops import batched_nms

from minictl.mining.examples import Object, object_at
from minictl.mining.look_fitting import Names
from minictl.mining.second_look import name_match
from minictl.mining.views import View
from minictl.models.starter_head import StarterHead

ENOUGH_SHOTS = 5
MORE_ROUNDS = 2  # of guessing, since the first guesses are poorer
LEAST_MATCH = -2.0  # OWL-ViT's own logit, which a name such as `class_1` does not reach
NAMED = 5  # for a class: those most like its shots, of twice as many best matches
NAMED_IN_A_VIEW = 3
LEAST_LIKENESS = 0.9  # a named proposal is more like the shots than this share of all proposals


def scarce_classes(labels: Iterable[int]) -> set[int]:
    return {label for label, count in Counter(labels).items() if count < ENOUGH_SHOTS}


def agreeing(mirrored: Sequence[Object], shots: Sequence[Object]) -> list[Object]:
    return [one for one in mirrored if _nearest_class(one.descriptor, shots) == one.label]


def named_objects(
    views: Sequence[View],
    descriptors: Tensor,
    head: StarterHead,
    names: Names,
    shots: Sequence[Object],
    wanted: set[int],
) -> list[Object]:
    """Of the `wanted` classes, among the views with their (views, P, D) descriptors."""
    matches = sorted(_matches(views, head, names), reverse=True) if wanted else []
    objects = []
    for label in sorted(wanted):
        likeness = descriptors @ torch.stack([shot.descriptor for shot in shots if shot.label == label]).mean(
            dim=0
        )
        least = likeness.quantile(LEAST_LIKENESS)
        own = [
            (index, place)
            for _, named, index, place in matches
            if named == label
            and likeness[index, place] >= least
            and _nearest_class(descriptors[index, place], shots) == label
        ]
        for index, place in sorted(own[: 2 * NAMED], key=lambda at: -likeness[at].item())[:NAMED]:
            boxes = views[index].outputs["boxes"]
            objects.append(
                object_at(
                    views[index],
                    head,
                    label,
                    boxes[place],
                    place,
                    boxes.new_ones(len(boxes), dtype=torch.bool),
                )
            )
    return objects


def _matches(views: Sequence[View], head: StarterHead, names: Names) -> Iterator[tuple[float, int, int, int]]:
    """The logit, class, view and place of each view's best matches with a name."""
    for index, view in enumerate(views):
        logits, labels = name_match(view.outputs["tokens"], head.embed, names.vectors, names.scaling).max(
            dim=1
        )
        places = (logits > LEAST_MATCH).nonzero()[:, 0]
        kept = batched_nms(view.outputs["boxes"][places], logits[places], labels[places], 0.3)
        for place in places[kept[:NAMED_IN_A_VIEW]].tolist():
            yield logits[place].item(), int(labels[place]), index, place


def _nearest_class(descriptor: Tensor, shots: Sequence[Object]) -> int:
    return shots[int((torch.stack([shot.descriptor for shot in shots]) @ descriptor).argmax())].label
