"""What a model file says about itself. Reading it needs no torch."""

from pathlib import Path

from msgspec import Struct

from minictl.data.dataset import Category
from minictl.data.given import Given
from minictl.data.images import IntensityRange
from minictl.models.architecture import Architecture, Correction, Scale
from minictl.run import FORMAT, read_metadata

METADATA = "minictl.model"


class Card(Struct, frozen=True):
    key: str  # a hash of everything that it was trained from
    architecture: Architecture
    scale: Scale
    intensities: IntensityRange | None
    classes: list[Category]
    novel: list[str]
    learnt_from: list[str]  # the digests of its images
    given: list[Given]  # shots and accepted boxes
    correction: Correction | None = None
    format: int = FORMAT


def read_card(path: Path) -> Card:
    return read_metadata(path, METADATA, Card, "model", "`minictl retrain` or `minictl train`")
