"""Images that have no labels yet, for drawing the first shots. They are saved as the run's shots.json."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from minictl.atomic import replacing
from minictl.browsing.documents import Exhibit, Shown
from minictl.browsing.gallery import Display, Subject
from minictl.browsing.ledger import Shape
from minictl.data.boxes import Boxes
from minictl.data.coco import read_coco
from minictl.data.coco_writer import write_coco
from minictl.data.dataset import Category, Entry
from minictl.data.folders import inspect_images, list_images
from minictl.data.images import intensity_range
from minictl.mining.recipe import RECIPE
from minictl.review.decisions import Decision

OPENING = b'{"info":{"description":"Shots drawn in the FiftyOne App"},"licenses":[]'


@dataclass
class Drawing(Subject):
    roots: list[Path]

    kind = "shots"
    fields = editable = ("shots",)
    advice = "Open an image, choose Annotate, and draw and name a few tight boxes of each class."

    def __post_init__(self) -> None:
        self.saved_to = self.run.drawn_shots

    def watched(self) -> list[Path]:
        return self.roots

    def display(self) -> Display:
        drawn, images = self._read(), inspect_images(list_images(self.roots)).shuffled(0)
        exhibits = [
            Exhibit(
                image,
                {"shots": [Shown(shape, verdict="accept") for shape in drawn[str(image.path)]]},
                str(image.path),
            )
            for index, image in enumerate(images)
            if index < self.max_images or drawn[str(image.path)]
        ]
        return Display(exhibits, len(images), [], intensity_range(images[: RECIPE.fit_images]))

    def amend(self, withdrawn: list[Decision], made: list[Decision]) -> None:
        drawn = self._read()
        for decision in [*withdrawn, *made]:
            drawn[decision.image] = [
                s for s in drawn[decision.image] if s != Shape(decision.category, decision.box)
            ]
        for decision in (decision for decision in made if decision.verdict == "accept"):
            drawn[decision.image].append(Shape(decision.category, decision.box))
        names = sorted({shape.category for shapes in drawn.values() for shape in shapes})
        entries = [
            Entry(
                id, path, None, Boxes.of([s.box for s in shapes], [names.index(s.category) for s in shapes])
            )
            for id, (path, shapes) in enumerate(drawn.items(), 1)
            if shapes
        ]
        with replacing(self.run.drawn_shots) as (draft,):
            write_coco(draft, [Category(id, name) for id, name in enumerate(names, 1)], entries, OPENING)

    def _read(self) -> dict[str, list[Shape]]:
        """By the image's path."""
        drawn: dict[str, list[Shape]] = defaultdict(list)
        if self.run.drawn_shots.exists():
            dataset = read_coco(self.run.drawn_shots)
            for entry in dataset.entries:
                boxes = zip(entry.boxes.labels.tolist(), entry.boxes.xyxy.round(2).tolist(), strict=True)
                drawn[entry.name] = [Shape(dataset.classes[label].name, tuple(box)) for label, box in boxes]
        return drawn
