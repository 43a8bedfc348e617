"""Boxes for images that have not been mined, and the `predict` function."""

import shutil
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from minictl import defaults, ranks
from minictl.atomic import replacing
from minictl.data.coco_writer import is_ours, write_coco
from minictl.data.dataset import Category, Entry
from minictl.data.folders import inspect_images, list_images, no_readable_image
from minictl.data.given import Given
from minictl.data.images import ImageFile, intensity_range
from minictl.errors import MinictlError
from minictl.mining.job import absolute, folders
from minictl.mining.lesson import read_lesson
from minictl.mining.recipe import RECIPE
from minictl.mining.scanning import Scanned, scan_images
from minictl.model_card import Card, read_card
from minictl.run import PathLike, Run


@dataclass(frozen=True)
class PredictionSummary:
    detector: str
    images: int
    boxes: dict[str, int]  # by class
    skipped: dict[str, str]
    seconds: float  # of the work on the images, the loading of the networks included
    out: str


class Predictor:
    """The given model, else the run's latest, else what it mined with. Choosing one loads no network."""

    def __init__(self, run: Run, detector: PathLike | None) -> None:
        self.run = run
        self.card: Card | None = None
        self.classes: Sequence[Category]
        self.given: Sequence[Given]
        if detector != defaults.STARTER and (model := detector or run.latest_model() or _borrowed_model(run)):
            self.file = Path(model).expanduser()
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

    def __call__(self, images: Sequence[ImageFile], device: str | None, store: Path) -> Scanned:
        """The boxes so far are kept in the `store` folder, from which a stopped call goes on."""
        from minictl.evaluation.model_scanner import ModelScanner
        from minictl.mining.miner import Miner, Search

        intensities = (self.card or self.lesson).intensities or intensity_range(images[: RECIPE.fit_images])
        if self.card:
            return scan_images(ModelScanner(self.file, device, intensities), images, store)
        with self.run.writing() as record:
            miner = Miner(
                self.run,
                replace(record.settings, detector=None, calibrate="before-nms", quality=self.lesson.quality),
                device,
            )
            search = Search(miner, self.lesson, miner.read(self.file, self.lesson), intensities)
            return scan_images(search, images, store)


def _borrowed_model(run: Run) -> str | None:
    """The model that a run mined with, if that left it no starter."""
    has_starter = run.prototypes.exists() and "proposer" in read_lesson(run.prototypes).models
    return None if has_starter else run.record().settings.detector


@ranks.led
def predict(
    images: PathLike | Sequence[PathLike],
    out: PathLike = defaults.PREDICTIONS,
    *,
    detector: PathLike | None = None,
    run: PathLike = defaults.RUN,
    device: str | None = None,
) -> PredictionSummary:
    """Write the boxes that a detector finds in images, with their scores, as COCO JSON.

    After a stop, the same call goes on from the boxes that it had saved beside `out`.

    Args:
        images: A folder of images, or several.
        out: The file to write. One that minictl did not write is never replaced.
        detector: A model file, or "starter". By default the run's latest model, else what it mined with.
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
    began, store = time.monotonic(), target.with_name(f".{target.name}.parts")
    scanned = predictor(pool.images, device, store)
    readable = (image for image in pool.images if image.digest in scanned.found)
    entries = [
        Entry(id, image.name, image.size, scanned.found[image.digest]) for id, image in enumerate(readable, 1)
    ]
    skipped = pool.skipped | {
        image.name: scanned.broken[image.digest] for image in pool.images if image.digest not in scanned.found
    }
    if entries:
        with replacing(target) as (draft,):
            write_coco(draft, predictor.classes, entries)
    shutil.rmtree(store)
    if not entries:
        raise no_readable_image(skipped)
    counts = Counter(label for entry in entries for label in entry.boxes.labels.tolist())
    boxes = {category.name: counts[label] for label, category in enumerate(predictor.classes)}
    seconds = round(time.monotonic() - began, 2)
    return PredictionSummary(str(predictor.file), len(entries), boxes, skipped, seconds, str(out))
