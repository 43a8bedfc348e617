"""Setting aside the candidates that are no news: the shots, and objects that have a label already."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from minictl.data.boxes import Boxes
from minictl.data.dataset import places
from minictl.data.given import given_by_image
from minictl.data.images import ImageFile
from minictl.data.labels import Labels
from minictl.data.names import name_parts
from minictl.mining.lesson import Lesson
from minictl.mining.recipe import RECIPE


class Known:
    def __init__(self, lesson: Lesson, annotations: Labels, *, across_classes: bool = True) -> None:
        """Only `across_classes` does a label set aside a candidate of another class."""
        self._base_names = [category.name for category in annotations.classes]
        self._as_novel = places(annotations.classes, lesson.classes)
        self._labels = _by_digest([(listed.image.digest, listed.boxes) for listed in annotations.images])
        self._shots = _by_digest(list(given_by_image(lesson.shots).items()))
        self._refines = self._coinciding(lesson, annotations) | (not across_classes)
        self.set_aside: Counter[str] = Counter()

    def labels(self, image: ImageFile) -> Boxes:
        return self._labels[image.digest]

    def boxes(self, image: ImageFile) -> Boxes:
        """The objects of the mined classes that the user has boxed in this image."""
        labels = self._labels[image.digest]
        if not len(labels):
            return self._shots[image.digest]
        return Boxes.join([self._shots[image.digest], labels[~labels.crowd].relabelled(self._as_novel)])

    def news(self, image: ImageFile, candidates: Boxes) -> Boxes:
        """The candidates, less those that are the same box as a shot or a label. Mere overlap is fine."""
        shots, labels = self._shots[image.digest], self._labels[image.digest]
        if len(shots):
            on_a_shot = np.any(candidates.iou(shots) >= RECIPE.same_box_iou, axis=1)
            candidates = candidates[~(candidates.repeats(shots) | on_a_shot)]
        if not len(labels):
            return candidates
        overlaps = candidates.iou(labels)
        same_class = candidates.labels[:, None] == np.take(self._as_novel, labels.labels)
        other_class = ~self._refines[candidates.labels[:, None], labels.labels]
        repeated = np.where(same_class, overlaps >= 0.5, other_class & (overlaps >= RECIPE.same_box_iou))
        aside = repeated.any(axis=1)
        nearest = labels.labels[(overlaps * repeated)[aside].argmax(axis=1)]
        self.set_aside.update(self._base_names[label] for label in nearest)
        return candidates[~aside]

    def _coinciding(self, lesson: Lesson, annotations: Labels) -> np.ndarray:
        """(novel, base): whether the user's own shots sit on such labels, like scooters on `bicycle`."""
        elsewhere = {name_parts(entry.name)[-1:]: entry.boxes for entry in annotations.absent}
        hits = np.zeros((len(lesson.classes), len(annotations.classes)))
        tried = np.zeros((len(lesson.classes), 1))
        for shot in lesson.shots:
            labels = self._labels[shot.digest] or elsewhere.get(name_parts(shot.image)[-1:])
            if labels:
                tried[shot.label] += 1
                hits[shot.label, labels.labels[Boxes.of(shot.box).iou(labels)[0] >= RECIPE.same_box_iou]] += 1
        # One motorbike whose box happens to be its rider's must not make every person fair game.
        return (hits > 0) & (3 * hits >= tried)


def _by_digest(found: Sequence[tuple[str, Boxes]]) -> dict[str, Boxes]:
    nothing = Boxes.of()
    joined: dict[str, Boxes] = defaultdict(lambda: nothing)
    for digest, boxes in found:
        joined[digest] = Boxes.join([joined[digest], boxes]) if digest in joined else boxes
    return joined
