"""The HTML pages: self-contained, with no script, so that they open offline and can be sent on."""

import base64
import shlex
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from logging import getLogger
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from numpy.typing import NDArray
from PIL import Image

from minictl import defaults
from minictl.data import crops
from minictl.data.boxes import Boxes
from minictl.data.images import BrokenImageError, ImageFile, is_unchanged, read_image
from minictl.mining.lesson import Lesson
from minictl.mining.selection import Selection
from minictl.mining.summary import MiningSummary
from minictl.progress import in_workers
from minictl.training.summary import Training

log = getLogger(__name__)

ROW = 8  # crops in a row; fewer when there are many classes
SCENES = 6
SCENE_SIDE = 640


@dataclass(frozen=True)
class Crop:
    jpeg: bytes | None  # None when the image has gone or changed
    image: str
    score: float


@dataclass(frozen=True)
class Scene:
    jpeg: bytes
    image: ImageFile
    kept: Boxes
    known: Boxes


def shots_report(lesson: Lesson) -> str:
    return _render("prototypes.html", lesson=lesson)


def mining_report(selection: Selection, summary: MiningSummary, training: Training | None) -> str:
    from minictl.viewing.plots import curves_svg, histogram_svg

    size = max(3, min(ROW, 120 // len(summary.classes)))
    rows, histograms = [], []
    for label, threshold in enumerate(selection.thresholds):
        ranked = selection.ranked[label]
        kept, left_out = ranked[selection.kept[ranked]], ranked[~selection.kept[ranked]]
        rows.append(_rows(kept, left_out, size))
        histograms.append(
            histogram_svg(selection.boxes.scores[kept], selection.boxes.scores[left_out], threshold)
        )
    shown = [place for row in rows for places in row.values() for place in places.tolist()]
    cropped = _crops(selection, shown)
    if lost := {crop.image for crop in cropped.values() if crop.jpeg is None}:
        log.warning(f"{len(lost)} image(s) in the report have moved or changed. Run `minictl mine` again.")

    folder = Path(summary.report).parent
    return _render(
        "report.html",
        summary=summary,
        lesson=selection.result.about.lesson,
        roots=[Path(root).name for root in selection.result.about.roots],
        rows=[
            {name: [cropped[place] for place in places.tolist()] for name, places in row.items()}
            for row in rows
        ],
        histograms=histograms,
        scenes=_scenes(selection),
        training=training,
        curves=training and curves_svg(training.history),
        outdated=training and training.mined_with != selection.key,
        run_option="" if folder == Path(defaults.RUN) else f" --run {shlex.quote(str(folder))}",
    )


def _rows(kept: NDArray[np.int64], left_out: NDArray[np.int64], size: int) -> dict[str, NDArray[np.int64]]:
    """The candidates to show of one class. None is shown twice."""
    best, rest = kept[:size], kept[size:]
    middle, weakest = rest[:-size], rest[-size:]
    return {
        "best": best,
        "middle": middle[_spread(len(middle), size)],
        "weakest": weakest,
        "next": left_out[:size],
    }


def _spread(count: int, most: int) -> NDArray[np.int64]:
    """Up to `most` places among `count`, evenly apart: a fair sample, and the same each time."""
    taken = min(count, most)
    return (np.arange(taken) * 2 + 1) * count // (2 * max(1, taken))


def _crops(selection: Selection, places: Sequence[int]) -> dict[int, Crop]:
    by_image = defaultdict(list)
    for place in places:
        by_image[int(selection.starts.searchsorted(place, side="right")) - 1].append(place)

    def cut(index: int) -> dict[int, Crop]:
        image, own = selection.result.images[index].image, by_image[index]
        xyxy = selection.boxes.xyxy[own]
        smallest = (xyxy[:, 2:] - xyxy[:, :2]).max(axis=1).min()
        picture = _picture(selection, image, shrink=smallest * crops.CONTEXT / crops.SIDE)
        return {
            place: Crop(
                crops.crop_jpeg(picture, box * picture.width / image.size[0]) if picture else None,
                image.name,
                selection.boxes.scores[place],
            )
            for place, box in zip(own, xyxy, strict=True)
        }

    return {place: crop for cropped in in_workers(cut, by_image) for place, crop in cropped.items()}


def _scenes(selection: Selection) -> list[Scene]:
    """A few whole images, the only place where a missed object shows."""
    images = list(zip(selection.result.images, selection.mined, strict=True))
    images = [(mined, kept) for mined, kept in images if len(kept)] or images
    scenes = []
    for mined, kept in (images[index] for index in _spread(len(images), SCENES)):
        if picture := _picture(selection, mined.image, shrink=max(mined.image.size) / SCENE_SIDE):
            picture.thumbnail((SCENE_SIDE, SCENE_SIDE))
            scenes.append(Scene(crops.as_jpeg(picture), mined.image, kept, mined.known))
    return scenes


def _picture(selection: Selection, image: ImageFile, shrink: float) -> Image.Image | None:
    """The pixels that were mined, or None: a box must never be drawn on another picture."""
    try:
        if is_unchanged(image):
            return read_image(image, selection.result.about.lesson.intensities, max(1, shrink))
    except BrokenImageError:
        pass
    return None


def _render(template: str, **values: Any) -> str:
    environment = Environment(
        loader=PackageLoader("minictl.viewing", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "base64": lambda content: base64.b64encode(content).decode(),
        "shell": shlex.quote,
    }
    return environment.get_template(template).render(values)
