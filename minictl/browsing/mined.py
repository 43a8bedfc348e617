"""A mined run, for review."""

from dataclasses import dataclass, replace
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from minictl.browsing.database import fiftyone
from minictl.browsing.documents import Exhibit, Shown, shown
from minictl.browsing.gallery import Display, Subject
from minictl.data.boxes import Boxes
from minictl.data.given import given_by_image
from minictl.mining.lesson import shot_images
from minictl.mining.publishing import current_selection
from minictl.mining.selection import Selection
from minictl.review.decisions import REJECTED_IOU, Decision, amend_review
from minictl.review.priorities import worth_reviewing

JUST_UNDER = 0.7  # of the threshold
MOST_CLASSES_WITH_VIEWS = 50


@dataclass
class MinedRun(Subject):
    kind = "review"
    fields = ("shots", "base", "mined", "candidates", "to_review")
    editable = ("mined", "candidates", "to_review")
    hidden, copies = ("candidates",), ("to_review",)
    advice = 'Open a saved view such as "worth reviewing", select patches, and tag them accept or reject.'

    def __post_init__(self) -> None:
        self.saved_to = self.run.review

    def watched(self) -> list[Path]:
        return [self.run.result, self.run.mined]

    def amend(self, withdrawn: list[Decision], made: list[Decision]) -> None:
        amend_review(self.run, withdrawn, made)

    def display(self) -> Display:
        selection = current_selection(self.run, self.run.record())
        about, images = selection.result.about, selection.result.images
        classes, shots = about.lesson.classes, given_by_image(about.lesson.shots)
        worth = [worth_reviewing(selection, label) for label in range(len(classes))]
        order = np.zeros(len(selection.boxes), int)
        for places in worth:
            order[places] = 1 + np.arange(len(places))
        cuts = np.array([cut or 0 for cut in selection.thresholds])
        near = (selection.boxes.scores >= JUST_UNDER * cuts[selection.boxes.labels]) | (order > 0)
        under = near & selection.open & ~selection.kept

        exhibits, chosen = [], self._subset(selection, worth)
        for index, (mined, its) in enumerate(selection.by_image()):
            if index in chosen:
                own = slice(*selection.starts[index : index + 2])
                ranks = order[own][order[own] > 0].tolist()
                to_review = shown(mined.candidates[order[own] > 0], classes, scores=True)

                def judged(boxes: Boxes, verdict: Any, among: Boxes = mined.candidates) -> list[Shown]:
                    scored = replace(boxes, scores=boxes.scores_among(among, REJECTED_IOU))
                    return [
                        replace(box, score=box.score or None)
                        for box in shown(scored, classes, scores=True, verdict=verdict)
                    ]

                fields = {
                    "shots": shown(shots.get(mined.image.digest, Boxes.of()), classes),
                    "base": shown(mined.labels, about.base_classes),
                    "mined": judged(its.accepted, "accept") + shown(its.kept, classes, scores=True),
                    "candidates": shown(mined.candidates[under[own]], classes, scores=True)
                    + judged(its.rejected, "reject"),
                    "to_review": [
                        replace(box, extra={"index": rank})
                        for box, rank in zip(to_review, ranks, strict=True)
                    ],
                }
                exhibits.append(Exhibit(mined.image, fields, mined.image.digest))
        outside = shot_images(about.lesson, skip={mined.image.digest for mined in images})
        for image in outside:
            fields = {name: [] for name in self.fields} | {"shots": shown(shots[image.digest], classes)}
            exhibits.append(Exhibit(image, fields, image.digest))
        return Display(
            exhibits, len(images) + len(outside), [c.name for c in classes], about.lesson.intensities
        )

    def furnish(self, dataset: Any, display: Display) -> None:
        # Filters come after `to_patches`, so that all the views of a field share one copy of its boxes.
        kinds = {
            "worth reviewing": ("to_review", dataset.to_patches("to_review"), "index", False),
            "best first": ("mined", dataset.to_patches("mined"), "confidence", True),
        }
        slug, taken = fiftyone().core.utils.to_slug, set()
        names = display.classes if len(display.classes) <= MOST_CLASSES_WITH_VIEWS else []
        for number, name in enumerate([*names, *([None] if len(names) != 1 else [])], 1):
            for kind, (field, patches, key, reverse) in kinds.items():
                title = f"{name or 'All classes':.60}: {kind}"
                title += f" ({number})" if slug(title) in taken else ""  # FiftyOne tells views by their ASCII
                taken.add(slug(title))
                view = patches.match({f"{field}.label": name}) if name else patches
                dataset.save_view(title, view.sort_by(f"{field}.{key}", reverse, create_index=False))

    def _subset(self, selection: Selection, worth: list[Any]) -> set[int]:
        """The places of the images to load: in turn, those with each class's most doubtful and best boxes."""
        count = len(selection.result.images)
        if count <= self.max_images:
            return set(range(count))
        queues = [*worth, *(ranked[: 20 * self.max_images] for ranked in selection.ranked)]
        images = [(selection.starts.searchsorted(queue, side="right") - 1).tolist() for queue in queues]
        in_turn = (index for index in chain(*zip_longest(*images), range(count)) if index is not None)
        reviewed = {
            index for index, m in enumerate(selection.result.images) if m.image.digest in selection.review
        }
        return reviewed.union(islice(dict.fromkeys(in_turn), self.max_images))
