"""Boxes for images that have not been mined, and the `predict` function."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from minictl import defaults
from minictl.atomic import replacing
from minictl.data.boxes import Boxes
from minictl.data.coco_writer import is_ours, write_coco
from minictl.data.dataset import Category, Entry
from minictl.data.folders import inspect_images, list_images, no_readable_image
from minictl.data.given import Given
from minictl.data.images import ImageFile, intensity_range
from minictl.errors import MinictlError
from minictl.mining.job import absolute, folders
from minictl.mining.lesson import read_lesson
from minictl.mining.recipe import RECIPE
from minictl.mining.tiles import Pane
from minictl.model_card import Card, read_card
from minictl.progress import with_progress
from minictl.run import PathLike, Run

LEAST_SCORE = 0.05
MOST_BOXES = 300


@dataclass(frozen=True)
class PredictionSummary:
    detector: str
    images: int
    boxes: dict[str, int]  # by class
    skipped: dict[str, str]
    seconds: float  # of the work on the images, the loading of the networks included
    out: str


class Predictor:
    """The given model, else the run's latest, else its starter. Choosing one loads no network."""

    def __init__(self, run: Run, detector: PathLike | None) -> None:
        self.run = run
        self.broken: dict[str, str] = {}  # by digest: why an image could not be decoded
        self.card: Card | None = None
        self.classes: Sequence[Category]
        self.given: Sequence[Given]
        if detector != defaults.STARTER and (detector or run.retrained.exists()):
            self.file = Path(detector or run.retrained).expanduser()
            self.card = read_card(self.file)
            self.classes, self.given = self.card.classes, self.card.given
        elif run.prototypes.exists():
            self.file, self.lesson = run.prototypes, read_lesson(run.prototypes)
            self.classes = self.lesson.classes
            self.given = [*self.lesson.shots, *(box for box in self.lesson.held_out if box.accepted)]
        else:
            raise MinictlError(
                f"{run.folder} holds no detector. Run `minictl mine`, or give --run or --detector."
            )

    def __call__(self, images: Sequence[ImageFile], device: str | None) -> Iterator[tuple[ImageFile, Boxes]]:
        return self._trained(images, device) if self.card else self._mined(images, device)

    def _trained(self, images: Sequence[ImageFile], device: str | None) -> Iterator[tuple[ImageFile, Boxes]]:
        from minictl.mining.cache import Cache
        from minictl.mining.candidates import in_pixels
        from minictl.mining.trained import TrainedEncoder
        from minictl.mining.views import Viewer
        from minictl.models.device import choose_device
        from minictl.models.faster_rcnn import detections

        encoder = TrainedEncoder(self.file, choose_device(device))
        viewer = Viewer([encoder], Cache(None))
        viewer.intensities = encoder.card.intensities or intensity_range(images[: RECIPE.fit_images])
        self.broken = viewer.broken
        for view in filter(
            None, with_progress(viewer.views(map(Pane.of_all, images)), "Predicting", len(images))
        ):
            boxes = view.outputs["class_boxes"] * max(view.image.size)  # NMS has a least size, in pixels
            boxes, labels, scores = detections(boxes, view.outputs["class_scores"], LEAST_SCORE, MOST_BOXES)
            yield view.image, in_pixels(view.pane, boxes / max(view.image.size), labels, scores)

    def _mined(self, images: Sequence[ImageFile], device: str | None) -> Iterator[tuple[ImageFile, Boxes]]:
        from minictl.mining.miner import Miner

        with self.run.writing() as record:
            miner = Miner(
                self.run, replace(record.settings, detector=None, quality=self.lesson.quality), device
            )
            prototypes = miner.load(self.file, self.lesson)
            miner.viewer.intensities = self.lesson.intensities or intensity_range(images[: RECIPE.fit_images])
            self.broken = miner.viewer.broken
            yield from miner.scan(images, prototypes, self.classes)


def predict(
    images: PathLike | Sequence[PathLike],
    out: PathLike = defaults.PREDICTIONS,
    *,
    detector: PathLike | None = None,
    run: PathLike = defaults.RUN,
    device: str | None = None,
) -> PredictionSummary:
    """Write the boxes that a detector finds in images, with their scores, as COCO JSON.

    Args:
        images: A folder of images, or several.
        out: The file to write. One that minictl did not write is never replaced.
        detector: A model file, or "starter". By default the run's latest model, else its starter.
        run: The run folder. A model file needs none.
        device: As torch names it. By default CUDA, else the CPU.
    """
    folder, target = Run(run), absolute(out)
    if target in map(absolute, (folder.candidates, folder.mined)) or (
        target.exists() and not is_ours(target)
    ):
        raise MinictlError(f"{out} is not a file of predictions, and would be lost. Give another --out.")
    if not (roots := folders(images)):
        raise MinictlError("Give --images, the folder of images to find objects in.")
    predictor, pool = Predictor(folder, detector), inspect_images(list_images(roots))
    with replacing(target) as (draft,):
        draft.touch()  # a folder that cannot be written shows now, not after the work
        began = time.monotonic()
        found = enumerate(predictor(pool.images, device), 1)
        entries = [Entry(id, image.name, image.size, boxes) for id, (image, boxes) in found]
        broken = predictor.broken
        skipped = pool.skipped | {
            image.name: broken[image.digest] for image in pool.images if image.digest in broken
        }
        if not entries:
            raise no_readable_image(skipped)
        write_coco(draft, predictor.classes, lambda: entries)
    counts = Counter(label for entry in entries for label in entry.boxes.labels.tolist())
    boxes = {category.name: counts[label] for label, category in enumerate(predictor.classes)}
    seconds = round(time.monotonic() - began, 2)
    return PredictionSummary(str(predictor.file), len(entries), boxes, skipped, seconds, str(out))
