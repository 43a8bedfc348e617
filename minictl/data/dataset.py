"""What a COCO file says, in minictl's own terms."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from minictl.data.boxes import Boxes

type Id = int | str


@dataclass(frozen=True, slots=True)
class Category:
    id: Id  # the user's own, kept only to be written back
    name: str


@dataclass(frozen=True, slots=True)
class Entry:
    """One image as a COCO file lists it, with its boxes."""

    id: Id
    name: str
    size: tuple[int, int] | None  # (width, height), where the file declares it
    boxes: Boxes


@dataclass(frozen=True)
class Dataset:
    source: Path
    classes: Sequence[Category]
    entries: Sequence[Entry]


def places(classes: Sequence[Category], among: Sequence[Category]) -> list[int]:
    """Where each class stands in another list, or -1. Classes of two files join by name, never by id."""
    place = {category.name: index for index, category in enumerate(among)}
    return [place.get(category.name, -1) for category in classes]
