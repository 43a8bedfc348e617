"""Boxes back into COCO JSON."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from minictl.data.dataset import Category, Entry, Id

Record = dict[str, Any]

OPENING = b'{"info":{"description":"Model-labelled by minictl"},"licenses":[]'


def write_coco(
    path: Path, classes: Sequence[Category], entries: Callable[[], Iterable[Entry]], opening: bytes = OPENING
) -> None:
    """Stream a COCO file with scores. `entries` is called twice, so they need never all be in memory."""
    ids = count(1)
    sections: dict[str, Iterable[list[Record]]] = {
        "categories": [[{"id": category.id, "name": category.name} for category in classes]],
        "images": ([_image(entry)] for entry in entries()),
        "annotations": (annotations(entry, classes, ids) for entry in entries()),
    }
    with path.open("wb") as file:
        file.write(opening)
        for section, groups in sections.items():
            file.write(f',\n"{section}":['.encode())
            for index, records in enumerate(filter(None, groups)):
                file.write((b",\n" if index else b"\n") + msgspec.json.encode(records)[1:-1])
            file.write(b"]")
        file.write(b"}\n")


def is_ours(path: Path) -> bool:
    """Whether `write_coco` wrote a file, which may then be replaced."""
    with path.open("rb") as file:
        return file.read(len(OPENING)) == OPENING


def annotations(
    entry: Entry, classes: Sequence[Category], ids: Iterator[int], digits: int = 2
) -> list[Record]:
    """The COCO records of an entry's boxes, numbered from `ids`."""
    boxes = entry.boxes
    xywh = np.hstack([boxes.xyxy[:, :2], boxes.xyxy[:, 2:] - boxes.xyxy[:, :2]]).round(digits)
    return [
        {
            "id": next(ids),
            "image_id": entry.id,
            "category_id": classes[label].id,
            "bbox": bbox,
            "area": round(bbox[2] * bbox[3], digits),
            "iscrowd": int(crowd),
            "score": score,
        }
        for bbox, label, score, crowd in zip(
            xywh.tolist(), boxes.labels.tolist(), boxes.scores.tolist(), boxes.crowd.tolist(), strict=True
        )
    ]


def complete_ids(given: Sequence[Id | None], reserved: Iterable[Id] = ()) -> list[Id]:
    """Keep the ids that the user gave, and fill the gaps with new ones of the same type."""
    theirs = [id for id in (*given, *reserved) if id is not None]
    taken = {str(id) for id in theirs}
    kind: Callable[[int], Id] = str if any(isinstance(id, str) for id in theirs) else int
    free = (kind(number) for number in count(1) if str(number) not in taken)
    return [next(free) if id is None else id for id in given]


def join_classes(
    base: Sequence[Category], novel: Sequence[Category], avoid: Sequence[Id] = ()
) -> list[Category]:
    """The base classes, then the new ones among the novel, with another id where theirs is taken."""
    names, ids = {category.name for category in base}, [category.id for category in base]
    new = [category for category in novel if category.name not in names]
    taken = set(map(str, [*ids, *avoid]))
    new_ids = complete_ids([None if str(category.id) in taken else category.id for category in new], ids)
    return [*base, *(Category(id, category.name) for id, category in zip(new_ids, new, strict=True))]


def _image(entry: Entry) -> Record:
    size = dict(zip(("width", "height"), entry.size or (), strict=False))
    return {"id": entry.id, "file_name": entry.name, **size}
