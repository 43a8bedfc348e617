"""A COCO folder, as CVAT lays it out. The base file's records pass through as they are."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

import msgspec

from minictl.data.boxes import Boxes
from minictl.data.coco import read_records
from minictl.data.coco_geometry import read_corners
from minictl.data.coco_writer import annotations, complete_ids
from minictl.data.dataset import Entry
from minictl.data.labels import BoxFrame, upright_boxes
from minictl.data.names import name_parts
from minictl.exporting.contents import Contents, Item, distinct, write_images

type Record = dict[str, Any]


def write_coco_folder(folder: Path, contents: Contents, base: Path | None, frame: BoxFrame | None) -> None:
    document, listed = read_records(base) if base else ({}, {})
    theirs = [record.get("id") for _, records in listed.values() for record in records]
    ids = count(1 + max((id for id in theirs if isinstance(id, int)), default=0))

    # An image that the base file does not list was given an id that it does not use, unless it is a shot's.
    is_listed = [str(item.id) in listed and "base" in item.boxes for item in contents.items]
    given = [item.id if "base" in item.boxes else None for item in contents.items]
    image_ids = complete_ids(given, [entry.id for entry, _ in listed.values()])
    wanted = [
        listed[str(item.id)][0].name if known and _is_safe(listed[str(item.id)][0].name) else item.name
        for item, known in zip(contents.items, is_listed, strict=True)
    ]
    names = distinct(wanted)
    write_images(contents, [folder / "images/default" / name for name in names])

    their_images = {str(record["id"]): record for record in document.get("images", [])}
    images, boxes, renamed = [], [], 0
    for item, known, id, name in zip(contents.items, is_listed, image_ids, names, strict=True):
        size = dict(zip(("width", "height"), item.image.size, strict=True))
        images.append((their_images[str(id)] if known else {}) | {"id": id, "file_name": name, **size})
        if known and base:
            entry, records = listed[str(id)]
            renamed += name != entry.name
            boxes += [_completed(record, item, entry, ids, base, frame) for record in records]
        for source, group in item.boxes.items():
            if source != "base" or not known:
                records = msgspec.to_builtins(
                    annotations([Entry(id, name, None, group)], contents.classes, ids)
                )
                boxes += [record | {"segmentation": [], "source": source} for record in records]
    if renamed:
        contents.notes.append(
            f"{renamed:,} file_name(s) of {base} were no plain path in the folder, and are replaced."
        )
    if absent := len(listed) - sum(is_listed):
        contents.notes.append(
            f"{absent:,} image(s) of {base} are not in the run, and are left out with their labels."
        )

    originals = defaultdict(dict, {str(record["id"]): record for record in document.get("categories") or []})
    document = {"info": {"description": "Partly model-labelled by minictl"}, "licenses": []} | document
    document |= {
        "categories": [{"id": c.id, "name": c.name} | originals[str(c.id)] for c in contents.classes],
        "images": images,
        "annotations": boxes,
    }
    (folder / "annotations").mkdir()
    (folder / "annotations/instances_default.json").write_bytes(msgspec.json.encode(document) + b"\n")


def _is_safe(name: str) -> bool:
    """Whether it is a plain relative path, which cannot lead out of the folder."""
    parts = name_parts(name)
    return name == "/".join(parts) and ".." not in parts and ":" not in name and len(name.encode()) < 250


def _completed(
    record: Record, item: Item, entry: Entry, ids: Iterator[int], base: Path, frame: BoxFrame | None
) -> Record:
    """A base record with what importers need and it lacks. Its box is turned if its image is."""
    box = Entry(entry.id, entry.name, entry.size, Boxes.of(read_corners(record), [0]))
    upright = upright_boxes(base, box, item.image.size, item.image.orientation, frame)
    x1, y1, x2, y2 = upright.xyxy[0].tolist()
    needed = {
        "bbox": [x1, y1, x2 - x1, y2 - y1],
        "area": (x2 - x1) * (y2 - y1),
        "iscrowd": 0,
        "segmentation": [],
    }
    completed = record | {name: value for name, value in needed.items() if record.get(name) in (None, [])}
    if upright.xyxy.tolist() != box.boxes.xyxy.tolist():  # a mask is not turned with it
        completed |= {"bbox": needed["bbox"], "segmentation": []}
    if any(isinstance(value, str) for value in completed["bbox"]):
        completed["bbox"] = [float(value) for value in completed["bbox"]]
    return {"id": next(ids) if "id" not in record else None, "source": "base"} | completed
