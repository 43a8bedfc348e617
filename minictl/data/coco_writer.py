"""Boxes back into COCO JSON."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import batched, chain, count, islice, repeat
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from minictl.data.boxes import Boxes
from minictl.data.dataset import Category, Entry, Id

type Record = dict[str, Any]

OPENING = b'{"info":{"description":"Model-labelled by minictl"},"licenses":[]'
GROUP = 32  # images to a line


class Annotation(Struct, gc=False):
    id: int
    image_id: Id
    category_id: Id
    bbox: tuple[float, float, float, float]
    area: float
    iscrowd: int
    score: float


def write_coco(
    path: Path, classes: Sequence[Category], entries: Sequence[Entry], opening: bytes = OPENING
) -> None:
    """Stream a COCO file with scores."""
    ids, groups = count(1), list(batched(entries, GROUP, strict=False))
    sections: dict[str, Iterable[Sequence[object]]] = {
        "categories": [[{"id": category.id, "name": category.name} for category in classes]],
        "images": (list(map(_image, group)) for group in groups),
        "annotations": (annotations(group, classes, ids) for group in groups),
    }
    with path.open("wb") as file:
        file.write(opening)
        for section, lines in sections.items():
            file.write(f',\n"{section}":['.encode())
            for index, records in enumerate(filter(None, lines)):
                file.write((b",\n" if index else b"\n") + msgspec.json.encode(records)[1:-1])
            file.write(b"]")
        file.write(b"}\n")


def is_ours(path: Path) -> bool:
    """Whether `write_coco` wrote a file, which may then be replaced."""
    with path.open("rb") as file:
        return file.read(len(OPENING)) == OPENING


def annotations(
    entries: Sequence[Entry], classes: Sequence[Category], ids: Iterator[int]
) -> list[Annotation]:
    """The COCO records of the entries' boxes, numbered from `ids`."""
    boxes = Boxes.join(entry.boxes for entry in entries)
    xywh = boxes.xywh.round(2)
    columns = (
        islice(ids, len(boxes)),
        chain.from_iterable(repeat(entry.id, len(entry.boxes)) for entry in entries),
        [classes[label].id for label in boxes.labels.tolist()],
        zip(*xywh.T.tolist(), strict=True),
        (xywh[:, 2] * xywh[:, 3]).round(2).tolist(),
        boxes.crowd.astype(int).tolist(),
        boxes.scores.tolist(),
    )
    return list(map(Annotation, *columns, strict=True))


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
