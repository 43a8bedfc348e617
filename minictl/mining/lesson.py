"""What a prototypes file says about itself: its classes, shots and encoders. Reading it needs no torch."""

from collections import Counter
from pathlib import Path

import msgspec
from msgspec import Struct
from safetensors import SafetensorError, safe_open

from minictl.data.dataset import Category
from minictl.data.images import IntensityRange
from minictl.errors import MinictlError
from minictl.run import FORMAT, Model, refuse_newer

LEAST_FIT = 0.4  # the IoU that some proposal must reach with a shot


class Shot(Struct, frozen=True):
    label: int
    image: str
    digest: str
    box: tuple[float, float, float, float]
    crop: bytes  # a small JPEG
    best_iou: float  # with any proposal
    resembles: int | None  # another class that it looks more like than its own


class Lesson(Struct, frozen=True):
    key: str  # a hash of everything that it was learnt from
    classes: list[Category]
    shots: list[Shot]
    alike: list[tuple[int, int]]  # pairs of classes
    models: dict[str, Model]
    intensities: IntensityRange | None
    format: int = FORMAT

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
    try:
        with safe_open(path, "numpy") as file:
            text = (file.metadata() or {})["minictl.prototypes"].encode()
        refuse_newer(path, text)
        return msgspec.json.decode(text, type=Lesson)
    except (OSError, SafetensorError, KeyError, msgspec.DecodeError):
        problem = "is not a whole prototypes file" if path.exists() else "does not exist"
        raise MinictlError(f"{path} {problem}. Make one with `minictl prototypes`.") from None
