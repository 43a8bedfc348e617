"""Which classes are novel, and which of their boxes are the shots."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import xxhash

from minictl.data.boxes import Boxes
from minictl.data.coco import read_coco
from minictl.data.dataset import Category, places
from minictl.data.names import name_parts
from minictl.errors import MinictlError, some
from minictl.splitting.sources import Picture

SPLITS = {
    "voc1": "bird,bus,cow,motorbike,sofa",
    "voc2": "aeroplane,bottle,cow,horse,sofa",
    "voc3": "boat,cat,motorbike,sheep,sofa",
    "coco": "airplane,bicycle,bird,boat,bottle,bus,car,cat,chair,couch,cow,dining table,dog,horse,motorcycle,"
    "person,potted plant,sheep,train,tv",
}


def named_classes(words: Sequence[str], classes: Sequence[Category], option: str) -> list[int]:
    """The places of the classes. A word is a class, a published split, or classes with commas between."""
    known = {category.name: label for label, category in enumerate(classes)}
    names = [
        name.strip()
        for word in words
        for name in ([word] if word in known else SPLITS.get(word, word).split(","))
    ]
    if unknown := [name for name in names if name not in known]:
        raise MinictlError(
            f"{option} names {some(unknown, 8)}, but the dataset's classes are {some(known, 20)}."
        )
    return sorted({known[name] for name in names})


def chance(seed: int, *subject: object) -> int:
    """A random number of the subject alone, so that the shots of a smaller K are among a larger one's."""
    return xxhash.xxh3_64_intdigest(repr(subject).encode(), seed)


def draw_shots(
    pictures: Sequence[Picture],
    classes: Sequence[Category],
    novel: Sequence[int],
    k: int,
    seed: int,
    lists: Path | None,
) -> list[Picture]:
    """The pictures that hold a shot, with their shots alone."""
    drawn: dict[int, list[Boxes]] = {}
    for label in novel:
        listed = _listed(lists, classes, label, k) if lists else None
        choices = []
        for place, picture in enumerate(pictures):
            boxes = picture.entry.boxes
            own = boxes[(boxes.labels == label) & (boxes.areas > 0)]
            if listed is None:
                own = own[~own.crowd]
            elif picture.path.name not in listed:
                continue
            elif (wanted := listed[picture.path.name]) is not None:
                own = own[own.repeats(wanted, 0.99)]
            choices += [
                (chance(seed, picture.entry.name, label, n), place, own[n : n + 1]) for n in range(len(own))
            ]
        if len(choices) < k:
            where = f" among the images that {lists} lists" if lists else ""
            raise MinictlError(
                f"{classes[label].name} has only {len(choices)} box(es){where}, and --k is {k}."
            )
        for _, place, box in sorted(choices, key=lambda choice: choice[0])[:k]:
            drawn.setdefault(place, []).append(
                replace(box, crowd=np.zeros(1, bool))
            )  # TFA takes difficult ones too
    return [
        replace(pictures[place], entry=replace(pictures[place].entry, boxes=Boxes.join(drawn[place])))
        for place in sorted(drawn)
    ]


def _listed(folder: Path, classes: Sequence[Category], label: int, k: int) -> dict[str, Boxes | None]:
    """TFA's choice for one class, by image. Its lists for COCO give the boxes, and those for VOC do not."""
    name = classes[label].name
    voc, coco = folder / f"box_{k}shot_{name}_train.txt", folder / f"full_box_{k}shot_{name}_trainval.json"
    if voc.is_file():
        return {name_parts(line)[-1]: None for line in voc.read_text("utf-8-sig").split()}
    if not coco.is_file():
        raise MinictlError(f"{folder} holds neither {voc.name} nor {coco.name}. Give the folder of one seed.")
    dataset = read_coco(coco)
    relabel = places(dataset.classes, classes)
    return {name_parts(entry.name)[-1]: entry.boxes.relabelled(relabel) for entry in dataset.entries}
