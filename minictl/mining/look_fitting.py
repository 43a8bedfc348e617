"""Learning a `SecondLook` from the examples and the sample of the pool.

N: boxes.  C: classes.  D: channels.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from minictl.mining.candidates import suppress
from minictl.mining.examples import Evidence, Example, Object, thinned
from minictl.mining.recipe import (
    CUE_BIAS,
    CUE_WEIGHTS,
    RECIPE,
    REVIEWED_BIAS,
    REVIEWED_WEIGHTS,
    WELL_REVIEWED,
)
from minictl.mining.second_look import Glance, SecondLook, image_number, name_match
from minictl.mining.views import View
from minictl.models.regression import softmax_regression
from minictl.models.starter_head import StarterHead


@dataclass(frozen=True)
class Names:
    """The classes' names as the proposer reads them, and how far each finds its own shots."""

    vectors: Tensor
    scaling: Tensor
    level: Tensor
    trust: Tensor

    @classmethod
    def tried(
        cls,
        vectors: Tensor,
        scaling: Tensor,
        head: StarterHead,
        shots: Sequence[Object],
        sample: Sequence[View],
    ) -> Names:
        tokens = torch.stack([shot.token for shot in shots])
        members = _members(shots, len(vectors))
        level = (members * name_match(tokens, head.embed, vectors, scaling).T).sum(dim=1) / members.sum(dim=1)
        usual = torch.cat(
            [name_match(view.outputs["tokens"][::4], head.embed, vectors, scaling) for view in sample]
        )
        deviations = (level - usual.mean(dim=0)) / usual.std(dim=0).clamp(min=1e-6)
        return cls(vectors, scaling, level, ((deviations - 1) / 2).clamp(0, 1))


def fit_look(
    head: StarterHead,
    evidence: Evidence,
    guesses: Sequence[Object],
    background_patches: Tensor,
    glances: Sequence[Glance],
    names: Names,
) -> SecondLook:
    """The shift of its bias, and its stretch, are still to be measured on the shots."""
    classes, vouched = len(names.vectors), evidence.vouched
    members = _members(vouched, classes)
    counts, sizes = members.sum(dim=1), torch.stack([example.size for example in vouched])
    size = members @ sizes / counts
    scatter = (members * (sizes - size[:, None]) ** 2).sum(dim=1)

    objects = evidence.weighed(guesses)
    examples, weights = (
        [example for example, _ in objects],
        sizes.new_tensor([weight for _, weight in objects]),
    )
    tokens = torch.stack([example.descriptor[: len(head.token.mean)] for example in examples])
    reviewed = min(1, len(evidence.accepted) / (WELL_REVIEWED * classes))
    return SecondLook(
        _patch_classifier(objects, background_patches, classes),
        size,
        ((scatter + 2 * RECIPE.usual_size_spread**2) / (counts + 1)).sqrt(),
        normalize(_members(examples, classes) * weights @ tokens),
        names.vectors,
        names.scaling,
        names.level,
        names.trust,
        *_finds(glances, classes),
        weights=sizes.new_tensor(
            [weight + reviewed * REVIEWED_WEIGHTS.get(cue, 0) for cue, weight in CUE_WEIGHTS.items()]
        ),
        bias=sizes.new_full((classes,), CUE_BIAS + reviewed * REVIEWED_BIAS),
        stretch=sizes.new_ones(classes, 2),
    )


def _patch_classifier(objects: Sequence[tuple[Object, float]], background: Tensor, classes: int) -> Tensor:
    rows = torch.eye(1 + classes, dtype=torch.bool, device=background.device)
    groups = [(background, rows[0], RECIPE.background_weight * classes / max(1, len(background)))]
    for example, weight in objects:
        own = thinned(example.patches, RECIPE.most_rows // len(objects))
        groups.append((own, rows[1 + example.label], weight / len(own)))
    return softmax_regression(groups, RECIPE.patch_l2)


def _finds(glances: Sequence[Glance], classes: int) -> tuple[Tensor, Tensor, Tensor]:
    """The descriptors, scores and images of each view's best candidates."""
    descriptors, votes, images = [], [], []
    for glance in glances:
        places, labels, scores = (t[: RECIPE.finds_per_view] for t in suppress(glance.boxes, glance.scores))
        descriptors.append(glance.descriptors[places])
        votes.append(one_hot(labels, classes) * scores[:, None])
        images.append(torch.full_like(places, image_number(glance.view.image.digest)))
    return torch.cat(descriptors), torch.cat(votes), torch.cat(images)


def _members(examples: Sequence[Example], classes: int) -> Tensor:
    """(C, N): 1 where an example is of a class."""
    labels = torch.tensor([example.label for example in examples], device=examples[0].descriptor.device)
    return one_hot(labels, classes).T.float()
