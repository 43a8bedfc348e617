"""What an export holds, whatever its format."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from minictl.data.boxes import Boxes
from minictl.data.coco_writer import complete_ids, join_classes
from minictl.data.dataset import Category, Id, places
from minictl.data.folders import refuse_changed
from minictl.data.given import given_by_image
from minictl.data.images import ImageFile, IntensityRange, is_plain, read_image
from minictl.mining.lesson import shot_images
from minictl.mining.selection import Selection
from minictl.progress import in_workers, with_progress


@dataclass(frozen=True)
class Item:
    id: Id
    image: ImageFile
    name: str
    boxes: dict[str, Boxes]  # by source: "base", "shot", "accepted" and "mined"


@dataclass(frozen=True)
class Contents:
    classes: Sequence[Category]
    items: Sequence[Item]
    intensities: IntensityRange | None
    notes: list[str]


def gather(selection: Selection, only_mined: bool) -> Contents:
    about = selection.result.about
    lesson, base = about.lesson, [] if only_mined else about.base_classes
    # CVAT wants numbers, and takes a category id of 0 for "no class".
    classes = join_classes(
        base, lesson.classes, avoid=[0, *(c.id for c in lesson.classes if isinstance(c.id, str))]
    )
    novel, shots = places(lesson.classes, classes), {} if only_mined else given_by_image(lesson.shots)
    notes = [
        f"The class {old.name} has the id {classes[place].id}, not {old.id}."
        for old, place in zip(lesson.classes, novel, strict=True)
        if classes[place].id != old.id
    ]
    items = []
    for mined, its in selection.by_image():
        labels = Boxes.of() if only_mined else mined.labels
        own = shots.get(mined.image.digest, Boxes.of()).relabelled(novel)
        boxes = {
            "base": labels,
            "shot": own[~own.repeats(labels)],
            "accepted": its.accepted.relabelled(novel),
            "mined": its.kept.relabelled(novel),
        }
        items.append(Item(mined.id, mined.image, mined.image.name, boxes))
    refuse_changed([item.image for item in items])

    outside = [] if only_mined else shot_images(lesson, skip={item.image.digest for item in items})
    ids = complete_ids([None] * len(outside), [item.id for item in items])
    for id, image in zip(ids, outside, strict=True):
        items.append(Item(id, image, f"shots/{image.name}", {"shot": shots[image.digest].relabelled(novel)}))
    if outside:
        notes.append(
            f"{len(outside)} image(s) of the shots were not mined: other objects in them have no box. "
            "Their names begin with 'shots'."
        )
    if len(selection.result.images) < about.pool_size:
        notes.append(
            f"The run has mined only {len(selection.result.images):,} of {about.pool_size:,} images."
        )
    return Contents(classes, items, lesson.intensities, notes)


def distinct(names: Sequence[str]) -> list[str]:
    """Number the later of names that are equal, or differ only in letter case."""
    taken, result = set(), []
    for name in names:
        path, number = Path(name), 1
        while name.casefold() in taken:
            number += 1
            name = path.with_stem(f"{path.stem}-{number}").as_posix()
        taken.add(name.casefold())
        result.append(name)
    return result


def write_images(contents: Contents, paths: Sequence[Path]) -> None:
    """Copies, not links, to keep the originals safe. Tools disagree on an odd image: it gets our pixels."""

    def write(pair: tuple[Item, Path]) -> None:
        image, path = pair[0].image, pair[1]
        path.parent.mkdir(parents=True, exist_ok=True)
        if is_plain(image):
            shutil.copyfile(image.path, path)
        else:
            kind = (
                None
                if path.suffix.lower() in (".jpg", ".jpeg", ".jfif", ".tif", ".tiff", ".webp", ".bmp")
                else "PNG"
            )
            picture = read_image(image, contents.intensities)
            picture.info = {}  # with its EXIF rotation
            picture.save(
                path, kind, **({"quality": 95} if path.suffix.lower().startswith((".j", ".w")) else {})
            )

    for _ in with_progress(in_workers(write, zip(contents.items, paths, strict=True)), "Copying", len(paths)):
        pass
