"""What a prototypes file says about itself: its classes, shots and encoders. Reading it needs no torch."""

from collections import Counter
from collections.abc import Container
from contextlib import suppress
from logging import getLogger
from pathlib import Path

from msgspec import Struct

from minictl.data.dataset import Category
from minictl.data.given import Given
from minictl.data.images import BrokenImageError, ImageFile, IntensityRange, inspect_image
from minictl.errors import some
from minictl.mining.recipe import Quality
from minictl.run import FORMAT, Model, read_metadata

log = getLogger(__name__)

METADATA = "minictl.prototypes"
LEAST_FIT = 0.4  # the IoU that some proposal must reach with a shot


class Shot(Given, frozen=True):
    image: str
    path: str
    crop: bytes  # a small JPEG; empty for the later of very many shots
    best_iou: float  # with any proposal
    resembles: int | None  # another class that it looks more like than its own


class HeldOut(Given, frozen=True):
    """A reviewed box that was learnt from."""

    accepted: bool
    score: float  # by a head that was not told of it; 0 if that head has no such candidate


class Lesson(Struct, frozen=True):
    key: str  # a hash of everything that it was learnt from
    classes: list[Category]
    shots: list[Shot]
    alike: list[tuple[int, int]]  # pairs of classes
    models: dict[str, Model]
    intensities: IntensityRange | None
    held_out: list[HeldOut] = []
    format: int = FORMAT
    quality: Quality = "balanced"
    tile: int | None = None  # the side of the finest tiles. An image that is not much larger has none

    @property
    def shot_counts(self) -> list[int]:
        counts = Counter(shot.label for shot in self.shots)
        return [counts[label] for label in range(len(self.classes))]

    def doubt(self, shot: Shot) -> str | None:
        """Why a shot deserves a second look."""
        if shot.best_iou < LEAST_FIT:
            return "no proposed box fits it, so it may be too small or thin"
        if shot.resembles is not None:
            return f"it looks more like {self.classes[shot.resembles].name}"
        return None

    def doubts(self, label: int) -> list[str]:
        """All that a person should check about one class."""
        alike = [self.classes[sum(pair) - label].name for pair in self.alike if label in pair]
        return [f"It looks like {name}: expect some mix-ups." for name in alike] + [
            f"Check the shot at x {shot.box[0]:.0f}, y {shot.box[1]:.0f} in {shot.image}: {doubt}."
            for shot in self.shots
            if shot.label == label and (doubt := self.doubt(shot))
        ]


def read_lesson(path: Path) -> Lesson:
    return read_metadata(path, METADATA, Lesson, "prototypes", "`minictl prototypes`")


def shot_images(lesson: Lesson, skip: Container[str]) -> list[ImageFile]:
    """The shots' own images, less the digests in `skip`. A prototypes file may have left them behind."""
    images, lost = [], []
    for shot in {shot.digest: shot for shot in lesson.shots if shot.digest not in skip}.values():
        with suppress(BrokenImageError):
            if (image := inspect_image(Path(shot.path), shot.image)).digest == shot.digest:
                images.append(image)
                continue
        lost.append(shot.path)
    if lost:
        log.warning(
            f"The shots in {len(lost)} image(s) are left out, as they have moved or changed: {some(lost)}."
        )
    return images
