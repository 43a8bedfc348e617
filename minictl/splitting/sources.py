"""Fully labelled datasets: a VOCdevkit, or COCO files."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from minictl.data.boxes import Boxes
from minictl.data.coco import read_coco
from minictl.data.dataset import Category, Dataset, Entry, places
from minictl.data.folders import list_images
from minictl.data.names import find_images
from minictl.errors import MinictlError


@dataclass(frozen=True)
class Picture:
    path: Path
    entry: Entry


@dataclass(frozen=True)
class Labelled:
    classes: Sequence[Category]
    training: Sequence[Picture]
    test: Sequence[Picture] | None  # None where the source has no test set of its own


def from_coco(file: Path, test_file: Path | None, roots: Sequence[Path]) -> Labelled:
    training, listed = read_coco(file), list_images(roots)

    def pictures(dataset: Dataset) -> list[Picture]:
        relabel = places(dataset.classes, training.classes)
        found = (
            (dataset.entries[index], path) for index, path in sorted(find_images(dataset, listed).items())
        )
        return [Picture(path, replace(entry, boxes=entry.boxes.relabelled(relabel))) for entry, path in found]

    return Labelled(
        training.classes, pictures(training), pictures(read_coco(test_file)) if test_file else None
    )


def from_voc(devkit: Path) -> Labelled:
    """The trainval sets of 2007 and, if it is there, of 2012; and the test set of 2007."""
    if (devkit / "Annotations").is_dir():
        years = [devkit]
    elif (devkit / "VOC2007").is_dir():
        years = [folder for year in ("VOC2007", "VOC2012") if (folder := devkit / year).is_dir()]
    else:
        raise MinictlError(f"{devkit} holds no folder VOC2007. Give a VOCdevkit, or a COCO JSON file.")
    sets = [(year, "trainval") for year in years], [(years[0], "test")]
    training, test = ([one for year, name in own for one in _read_set(year, name)] for own in sets)
    names = sorted({name for *_, objects in training for name, _, _ in objects})

    def pictures(records: Sequence[_Record], first_id: int) -> list[Picture]:
        return [
            Picture(
                path, Entry(id, path.name, size, _boxes([one for one in objects if one[0] in names], names))
            )
            for id, (path, size, objects) in enumerate(records, first_id)
        ]

    classes = [Category(id, name) for id, name in enumerate(names, 1)]
    return Labelled(classes, pictures(training, 1), pictures(test, 1 + len(training)))


_Object = tuple[str, list[float], bool]  # its class, its corners, and whether it is `difficult`
_Record = tuple[Path, tuple[int, int], list[_Object]]


def _read_set(year: Path, name: str) -> list[_Record]:
    listing = year / "ImageSets" / "Main" / f"{name}.txt"
    if not listing.is_file():
        raise MinictlError(f"{listing} is missing. Unpack VOC's {name} archive over {year.parent}.")
    return [_read_image(year, stem) for stem in listing.read_text("utf-8-sig").split()]


def _read_image(year: Path, stem: str) -> _Record:
    file, image = year / "Annotations" / f"{stem}.xml", year / "JPEGImages" / f"{stem}.jpg"
    if not image.is_file():
        raise MinictlError(f"{image} is listed in {year / 'ImageSets'}, but missing. Unpack VOC again.")
    try:
        root = ElementTree.parse(file)
        width, height = (int(root.findtext(f"size/{side}", "")) for side in ("width", "height"))
        return image, (width, height), list(map(_read_object, root.findall("object")))
    except (OSError, ElementTree.ParseError, ValueError) as error:
        raise MinictlError(f"{file} is no VOC annotation: {error}. Unpack VOC again.") from None


def _read_object(element: ElementTree.Element) -> _Object:
    """VOC counts pixels from 1 and includes both ends. Our corners are the edges of those pixels."""
    left, top, right, bottom = (
        float(element.findtext(f"bndbox/{edge}", "")) for edge in ("xmin", "ymin", "xmax", "ymax")
    )
    difficult = element.findtext("difficult", "0").strip() == "1"
    return element.findtext("name", "").strip(), [left - 1, top - 1, right, bottom], difficult


def _boxes(objects: Sequence[_Object], names: list[str]) -> Boxes:
    boxes = Boxes.of([corners for _, corners, _ in objects], [names.index(name) for name, _, _ in objects])
    return replace(boxes, crowd=np.array([difficult for *_, difficult in objects], bool))
