"""Putting the boxes of a COCO file on real images: the shots, and labels that the pool already has."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from logging import getLogger
from pathlib import Path
from typing import Literal

import numpy as np

from minictl.data.boxes import Boxes
from minictl.data.coco import read_coco
from minictl.data.dataset import Category, Dataset, Entry, Id, places
from minictl.data.images import ImageFile, inspect_image, read_image
from minictl.data.names import locate, match_files
from minictl.errors import MinictlError, some
from minictl.progress import in_workers

log = getLogger(__name__)

BoxFrame = Literal["upright", "stored"]  # whether boxes were drawn after EXIF rotation, or before

MAX_SHOTS = 10_000
MAX_CLASSES = 2000


@dataclass(frozen=True, slots=True)
class Labelled:
    id: Id  # the image's, in the COCO file
    image: ImageFile
    boxes: Boxes


@dataclass(frozen=True)
class Labels:
    classes: Sequence[Category] = ()
    images: Sequence[Labelled] = ()
    absent: Sequence[Entry] = ()  # what the file lists and the pool lacks


def load_shots(path: Path, listed: dict[Path, str], frame: BoxFrame | None = None) -> Labels:
    """The example boxes, with the classes that have one. Their images must all be found and sound."""
    dataset = read_coco(path)
    drawn = [replace(entry, boxes=entry.boxes[~entry.boxes.crowd]) for entry in dataset.entries]
    crowds = sum(int(entry.boxes.crowd.sum()) for entry in dataset.entries)
    if crowds:
        log.warning(f"{path}: {crowds} crowd region(s) are not used as shots.")
    dataset = replace(dataset, entries=[entry for entry in drawn if len(entry.boxes)])
    if bare := len(drawn) - len(dataset.entries):
        log.info(f"{path}: {bare} listed image(s) have no shot, and are passed over.")
    if not dataset.entries:
        raise MinictlError(
            f"{path} holds no example box. Draw at least one for each class, and export again."
        )
    if (count := sum(len(entry.boxes) for entry in dataset.entries)) > MAX_SHOTS:
        raise MinictlError(
            f"{path} has {count:,} boxes, over the limit of {MAX_SHOTS:,} shots. A few of each class are "
            "enough. If these are the labels that the images already have, give them with --annotations."
        )
    used = sorted({int(label) for entry in dataset.entries for label in entry.boxes.labels})
    if len(used) > MAX_CLASSES:
        raise MinictlError(
            f"{path} has {len(used)} classes, over the limit of {MAX_CLASSES}. Mine them in groups."
        )

    def open_shot(found: tuple[Entry, Path | None]) -> ImageFile:
        entry, file = found
        if file is None:
            raise MinictlError(
                f'{path}: the image "{entry.name}" (id {entry.id}) is neither beside this file nor under '
                "--images. Copy it to one of them, or correct its file_name."
            )
        image = inspect_image(file, listed.get(file, file.name))
        read_image(image, shrink=8)
        return image

    images = list(in_workers(open_shot, zip(dataset.entries, locate(dataset, listed), strict=True)))
    shots = [shot for shot in _place_all(dataset, images, frame) if len(shot.boxes)]
    if lost := set(used) - {int(label) for shot in shots for label in shot.boxes.labels}:
        raise MinictlError(
            f"{path}: no usable shot is left for {some(dataset.classes[label].name for label in lost)}: "
            "each of its boxes is empty or outside its image. Draw them again."
        )
    classes = [dataset.classes[label] for label in used]
    relabel = places(dataset.classes, classes)
    return Labels(classes, [replace(shot, boxes=shot.boxes.relabelled(relabel)) for shot in shots])


def load_annotations(path: Path, pool: Sequence[ImageFile], frame: BoxFrame | None = None) -> Labels:
    """The labels of those images of the pool that a COCO file lists. The others are unlabelled."""
    dataset = read_coco(path)
    matches = match_files(dataset, [(str(image.path), image.name) for image in pool])
    if not matches:
        raise MinictlError(
            f"{path} lists none of the images: it has {some(e.name for e in dataset.entries) or 'none'}, "
            f"and --images has {some(image.name for image in pool)}. Give the annotations of these images."
        )
    absent = [entry for index, entry in enumerate(dataset.entries) if index not in matches]
    if absent:
        log.warning(
            f"{path}: {len(absent)} listed image(s) are not under --images: {some(e.name for e in absent)}."
        )
    present = replace(dataset, entries=[dataset.entries[index] for index in matches])
    labelled = _place_all(present, [pool[place] for place in matches.values()], frame)
    return Labels(dataset.classes, labelled, absent)


def upright_boxes(
    source: Path, entry: Entry, size: tuple[int, int], orientation: int, frame: BoxFrame | None
) -> Boxes:
    """An entry's boxes in the upright pixels of an image of this `size`, once its declared size fits."""
    stored = size[::-1] if orientation >= 5 else size
    if entry.size not in (None, size, stored):
        raise MinictlError(
            f'{source}: the image "{entry.name}" is declared as {entry.size[0]} x {entry.size[1]} but is '
            f"{size[0]} x {size[1]}. Use the image that the boxes were drawn on, or scale them and "
            "correct the size."
        )
    if entry.size == stored != size and frame is None and len(entry.boxes):
        raise MinictlError(
            f'{source}: the image "{entry.name}" is declared as {stored[0]} x {stored[1]}, its size before '
            f"EXIF rotation; upright it is {size[0]} x {size[1]}. Tools disagree on where the boxes then "
            "lie. Give --box-frame stored if your tool showed the image on its side, or --box-frame "
            "upright if not."
        )
    if frame != "stored" or entry.size == size != stored:
        return entry.boxes
    xyxy = entry.boxes.xyxy[:, [1, 0, 3, 2]] if orientation >= 5 else entry.boxes.xyxy.copy()
    if orientation in (2, 3, 6, 7):
        xyxy[:, [0, 2]] = size[0] - xyxy[:, [2, 0]]
    if orientation in (3, 4, 7, 8):
        xyxy[:, [1, 3]] = size[1] - xyxy[:, [3, 1]]
    return replace(entry.boxes, xyxy=xyxy)


def refuse_misplaced(source: Path, placed: Sequence[tuple[Boxes, tuple[int, int]]]) -> None:
    """Stop at boxes in another format, which show by lying outside their images of (width, height)."""
    xyxy = Boxes.join(boxes for boxes, _ in placed).xyxy
    sizes = np.repeat(
        np.reshape([size for _, size in placed], (-1, 2)), [len(boxes) for boxes, _ in placed], axis=0
    )
    start, sides = xyxy[:, :2], xyxy[:, 2:] - xyxy[:, :2]
    visible = (xyxy[:, 2:].clip(0, sizes) - start.clip(0, sizes)).prod(axis=1)
    fits_as_corners = len(xyxy) >= 3 and np.all((start < sides) & (sides <= sizes + 1))
    least, most_boxes = (0.9, 1 / 4) if fits_as_corners else (0.5, 1 / 2)
    outside = int(np.sum(visible < least * sides.prod(axis=1)))
    if outside > most_boxes * len(xyxy):
        raise MinictlError(
            f"{source}: {outside} of {len(xyxy)} boxes reach far outside their images. They may be corners "
            "[x1, y1, x2, y2], or drawn at another size. COCO boxes are [x, y, width, height] in pixels."
        )


def _place_all(dataset: Dataset, images: Sequence[ImageFile], frame: BoxFrame | None) -> list[Labelled]:
    placed = [
        (upright_boxes(dataset.source, entry, image.size, image.orientation, frame), image.size)
        for entry, image in zip(dataset.entries, images, strict=True)
    ]
    refuse_misplaced(dataset.source, placed)
    clipped = [boxes.clipped(*size) for boxes, size in placed]
    if empty := sum(int(np.sum(boxes.areas <= 0)) for boxes in clipped):
        log.warning(f"{dataset.source}: dropped {empty} box(es) with no area inside the image.")
    return [
        Labelled(entry.id, image, boxes[boxes.areas > 0])
        for entry, image, boxes in zip(dataset.entries, images, clipped, strict=True)
    ]
