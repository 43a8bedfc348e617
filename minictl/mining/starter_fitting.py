"""Fitting the starter, in seconds, to the evidence and a sample of the pool. Boxes are corners in 0..1."""

import copy
from collections import Counter, defaultdict
from collections.abc import Container, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from minictl.data.boxes import Boxes
from minictl.mining.candidates import suppress
from minictl.mining.comining import box_features, cell_shares, class_prototypes
from minictl.mining.examples import Evidence, describe, in_unit_square, object_at, thinned
from minictl.mining.look_fitting import Names, fit_look
from minictl.mining.prototypes import Prototypes
from minictl.mining.recipe import RECIPE
from minictl.mining.scarce import MORE_ROUNDS, named_objects, scarce_classes
from minictl.mining.second_look import Glance
from minictl.mining.starter import StarterDetector
from minictl.mining.views import View
from minictl.models.geometry import iou
from minictl.models.regression import softmax_regression
from minictl.models.starter_head import StarterHead
from minictl.review.decisions import UNREVIEWED, Reviewed


class Sample:
    """Views of the pool. They give the whitening, the background and the guesses."""

    def __init__(
        self, views: Sequence[View], class_embedding: dict[str, Tensor], classes: int, seed: int
    ) -> None:
        self.views, self.classes, self.seed = views, classes, seed
        outputs = [view.outputs for view in views]
        stride = 1 + 3 * len(views) // (RECIPE.fit_images + 1)  # neighbouring proposals say much the same
        tokens = torch.cat([output["tokens"][::stride] for output in outputs])
        pooled = torch.cat([box_features(output["patches"], output["boxes"][::stride]) for output in outputs])
        embedding_width, token_width = class_embedding["weight"].shape
        self.head = StarterHead(  # its classifier is still to be fitted
            token_width=token_width,
            embedding_width=embedding_width,
            patch_width=pooled.shape[1],
            classes=classes,
        )
        self.head.embed.load_state_dict(class_embedding)
        self.head.to(tokens.device).fit_whitening(tokens, pooled, RECIPE.ridge)
        self.descriptors = torch.stack([describe(view, self.head) for view in views])

        random, each = torch.Generator().manual_seed(seed), RECIPE.background_boxes // len(views)
        order = torch.randperm(self.descriptors.shape[:2].numel(), generator=random)
        self.drawn = order[: RECIPE.background_boxes].to(tokens.device)
        self._drawn_patches = [
            torch.randperm(output["patches"].shape[:2].numel(), generator=random)[:each].to(tokens.device)
            for output in outputs
        ]

    def background(self, taken: Tensor) -> Tensor:
        """The descriptors of random proposals, less those in the (views, P) mask."""
        return self.descriptors.flatten(0, 1)[self.drawn[~taken.flatten()[self.drawn]]]

    def background_patches(self, taken: Tensor) -> Tensor:
        """Random whitened patches, less those under the proposals in the (views, P) mask."""
        rows = []
        for view, drawn, own in zip(self.views, self._drawn_patches, taken, strict=True):
            patches = view.outputs["patches"]
            shares = cell_shares(view.outputs["boxes"][own], *patches.shape[:2])
            covered = (shares > 0.3 * shares.amax(dim=1, keepdim=True)).any(dim=0)
            rows.append(patches.flatten(0, 1)[drawn[~covered[drawn]]])
        whitened: Tensor = self.head.patch(torch.cat(rows))
        return whitened


class Fit:
    """Fit the head to the evidence against random proposals, then again and again with its own guesses."""

    def __init__(
        self, sample: Sample, evidence: Evidence, names: Names, decided: dict[str, Reviewed]
    ) -> None:
        self._sample, self._evidence, self._names = sample, evidence, names
        scarce = scarce_classes(one.label for one in (*evidence.shots, *evidence.accepted))
        unreviewed = scarce - {
            one.label for one in evidence.rejected
        }  # or it could bring a rejected box back
        self._guesses = named_objects(
            sample.views, sample.descriptors, sample.head, names, evidence.shots, unreviewed
        )
        self._decided = [decided.get(view.image.digest, UNREVIEWED) for view in sample.views]
        # A rejected box may be a loose one, or of another class: what lies under it is no background either.
        self._reviewed = torch.stack(
            [
                _on(view, Boxes.join([own.accepted, own.rejected])).any(dim=1)
                for view, own in zip(sample.views, self._decided, strict=True)
            ]
        )
        self._set_background(self._reviewed, torch.zeros_like(self._reviewed))
        for _ in range(RECIPE.guess_rounds + MORE_ROUNDS * bool(scarce)):
            self._guess(*self._learnt(evidence))

    def prototypes(self, unreviewed: Container[str] = ()) -> Prototypes:
        """All that is learnt, had the `unreviewed` images not been reviewed."""
        return self._learnt(self._evidence.without(unreviewed))[0]

    def _set_background(self, on_an_object: Tensor, guessed: Tensor) -> None:
        self._background = self._sample.background(on_an_object)
        self._background_patches = self._sample.background_patches(guessed)

    def _learnt(self, evidence: Evidence) -> tuple[Prototypes, list[Glance]]:
        sample, first = self._sample, self._fitted(evidence)
        glances = list(map(StarterDetector(first).glance, sample.views, sample.descriptors, strict=True))
        look = fit_look(sample.head, evidence, self._guesses, self._background_patches, glances, self._names)
        return replace(first, look=look), glances

    def _fitted(self, evidence: Evidence) -> Prototypes:
        device, classes = self._background.device, self._sample.classes
        rows = torch.eye(1 + classes, dtype=torch.bool, device=device)
        each = RECIPE.background_weight * classes / len(self._sample.drawn)
        objects = evidence.weighed(self._guesses)
        groups = [(self._background, rows[0], each)]
        for example, weight in objects:
            own = thinned(example.parts, RECIPE.most_rows // len(objects))
            groups.append((example.descriptor[None], rows[1 + example.label], weight))
            groups.append((own, rows[0], weight / max(1, len(own))))
        groups += [
            (no.descriptor[None], ~rows[1 + no.label], RECIPE.rejected_weight) for no in evidence.rejected
        ]

        # The L2 grows more slowly than the weight of the review, so more decisions are followed more closely.
        total = 2 * sum(weight for _, weight in objects) + len(self._background) * each
        unreviewed = total - 2 * RECIPE.accepted_weight * len(evidence.accepted)
        head = copy.deepcopy(self._sample.head)
        head.set_classifier(softmax_regression(groups, RECIPE.l2 / classes * (unreviewed * total) ** 0.5))

        vouched = evidence.vouched
        labels = torch.tensor([example.label for example in vouched], device=device)
        vectors = class_prototypes(torch.stack([example.feature for example in vouched]), labels, classes)
        return Prototypes(vectors, head.patch, head)

    def _guess(self, prototypes: Prototypes, glances: Sequence[Glance]) -> None:
        """Note the sample's surest objects, and take all likely ones out of the background."""
        found: dict[int, list[tuple[float, int, int]]] = defaultdict(list)
        for index, (glance, decided) in enumerate(zip(glances, self._decided, strict=True)):
            kept, labels, scores = suppress(glance.boxes, StarterDetector(prototypes).scores(glance))
            places = glance.places[kept]
            as_this = labels[:, None] == labels.new_tensor(decided.rejected.labels)
            fit = glance.probabilities[kept].argmax(dim=1) == labels
            fit &= ~_on(glance.view, decided.accepted)[places].any(dim=1)
            fit &= ~(_on(glance.view, decided.rejected)[places] & as_this).any(dim=1)
            for place, label, score in zip(*(t[fit].tolist() for t in (places, labels, scores)), strict=True):
                found[label].append((score, index, place))

        shots = Counter(shot.label for shot in self._evidence.shots)
        self._guesses, on_an_object, guessed = [], self._reviewed.clone(), torch.zeros_like(self._reviewed)
        for label in sorted(found):
            ranked = sorted(found[label], reverse=True)
            floor = RECIPE.guess_floor * (1 - RECIPE.guess_floor_relief / shots[label])
            floor = max(floor, RECIPE.guess_share_of_best * ranked[0][0])
            for score, index, place in ranked:
                if score >= min(floor, RECIPE.likely_object):
                    boxes = self._sample.views[index].outputs["boxes"]
                    on_an_object[index] |= iou(boxes[place, None], boxes)[0] > 0.5
            for score, index, place in ranked[: RECIPE.guesses_per_class]:
                if score >= floor:
                    view, guessed[index, place] = self._sample.views[index], True
                    box, free = view.outputs["boxes"][place], ~on_an_object[index]
                    self._guesses.append(object_at(view, self._sample.head, label, box, place, free))
        self._set_background(on_an_object, guessed)


def _on(view: View, boxes: Boxes) -> Tensor:
    """(P, N): whether each proposal lies on each box."""
    return iou(view.outputs["boxes"], in_unit_square(view, boxes)) > 0.5
