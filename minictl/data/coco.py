"""The one reader of COCO JSON: shots, annotations, truth and predictions all pass through it."""

import json
import math
import unicodedata
from collections.abc import Callable
from logging import getLogger
from pathlib import Path
from typing import Any

import numpy as np

from minictl.data.boxes import Boxes, Floats
from minictl.data.coco_geometry import has_box, read_corners, read_number
from minictl.data.dataset import Category, Dataset, Entry, Id
from minictl.errors import MinictlError

log = getLogger(__name__)

type Record = dict[str, Any]

MAX_BYTES = 4 << 30
DEFAULT_CLASS = Category(1, "object")


def read_coco(path: Path, *, results_for: Dataset | None = None) -> Dataset:
    """Read a COCO file, as labelling tools really write it. No image is opened.

    With `results_for` the file holds predictions for that dataset: each box needs a score, and a
    file that lists no images or no categories, such as a bare list of results, uses the dataset's ids.
    """
    return _parse(path, _decode(path, _without_mask), results_for)[0]


def read_records(path: Path) -> tuple[Record, dict[str, tuple[Entry, list[Record]]]]:
    """The whole document, masks and all; and by id each image with its annotations' records."""
    document = _decode(path, None)
    dataset, rows = _parse(path, document, None)
    records: list[list[Record]] = [[] for _ in dataset.entries]
    for record, (image, label) in zip(
        document.get("annotations") or [], rows[:, :2].astype(int).tolist(), strict=True
    ):
        records[image].append(
            record | {"image_id": dataset.entries[image].id, "category_id": dataset.classes[label].id}
        )
    return document, {
        str(entry.id): (entry, own) for entry, own in zip(dataset.entries, records, strict=True)
    }


def _parse(path: Path, document: Any, results_for: Dataset | None) -> tuple[Dataset, Floats]:
    """The dataset, and each annotation's image, class, score, crowd and corners, in the file's order."""
    if results_for and isinstance(document, list):
        document = {"annotations": document}
    if results_for and isinstance(document, dict) and "annotations" in document:
        theirs = {
            "images": [{"id": entry.id, "file_name": entry.name} for entry in results_for.entries],
            "categories": [{"id": category.id, "name": category.name} for category in results_for.classes],
        }
        document |= {section: records for section, records in theirs.items() if not document.get(section)}
    if not isinstance(document, dict) or "images" not in document:
        raise MinictlError(
            f'{path} is not a COCO file: it has no "images" list. '
            "Export it from your labelling tool as COCO JSON."
        )

    classes, images = _Table("categories"), _Table("images")
    _each(path, document, "categories", lambda record: classes.add(record, _class_name(record)))
    _each(path, document, "images", lambda record: images.add(record, _file_name(record)))
    sizes = [_size(record) for record in images.records]

    def read_annotation(record: Record) -> tuple[float, ...]:
        unnamed = len(classes.names) <= 1 and record.get("category_id") is None
        if results_for and record.get("score") is None:
            raise ValueError('it has no "score". Predictions need one on every box')
        return (
            images.place(record, "image_id"),
            0 if unnamed else classes.place(record, "category_id"),
            read_number(record["score"], "score") if results_for else 1,
            _flag(record.get("iscrowd")),
            *read_corners(record),
        )

    rows = np.array(_each(path, document, "annotations", read_annotation), np.float64).reshape(-1, 8)
    categories = [
        Category(record["id"], name) for name, record in zip(classes.names, classes.records, strict=True)
    ]
    if len(rows) and not categories:
        log.warning(f'{path} names no class, so its boxes are all called "{DEFAULT_CLASS.name}".')
        categories = [DEFAULT_CLASS]

    grouped = rows[rows[:, 0].argsort(kind="stable")]
    boxes = Boxes(grouped[:, 4:], grouped[:, 1].astype(np.int64), grouped[:, 2], grouped[:, 3] > 0)
    _refuse_normalised(path, boxes)
    starts = grouped[:, 0].searchsorted(np.arange(len(sizes) + 1))
    entries = [
        Entry(images.records[index]["id"], name, sizes[index], boxes[starts[index] : starts[index + 1]])
        for name, index in images.names.items()
    ]
    return Dataset(path, categories, entries), rows


class _Table:
    """The images or the categories of a file, by id. Records that share a name are one."""

    def __init__(self, section: str) -> None:
        self.section = section
        self.names: dict[str, int] = {}
        self.records: list[Record] = []
        self._places: dict[str, int] = {}

    def add(self, record: Record, name: str) -> None:
        record["id"] = _id(record, "id")
        place = self.names.setdefault(name, len(self.names))
        if place == len(self.records):
            self.records.append(record)
        # By text, because VIA writes an id as 3 in one place and as "3" in another.
        first = self._places.setdefault(str(record["id"]), place)
        if first != place:
            raise ValueError(f'"{name}" and "{list(self.names)[first]}" share an id. Give each its own')

    def place(self, annotation: Record, field: str) -> int:
        wanted = _id(annotation, field)
        if str(wanted) not in self._places:
            raise ValueError(
                f'its {field} {wanted!r} is not among the "{self.section}". List it there, or delete this box'
            )
        return self._places[str(wanted)]


def _decode(path: Path, hook: Callable[[Record], Record] | None) -> Any:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise MinictlError(f"{path} is over the limit of {MAX_BYTES >> 30} GiB. Split it.")
        return json.loads(path.read_bytes(), object_hook=hook)
    except OSError as error:
        raise MinictlError(
            f"Cannot read {path}: {error.strerror}. Give the path of a COCO JSON file."
        ) from None
    except RecursionError:
        raise MinictlError(f"{path} is nested deeper than the limit, and so is no COCO file.") from None
    except MemoryError:
        raise MinictlError(f"{path} does not fit in this machine's memory. Split it.") from None
    except UnicodeDecodeError as error:
        raise MinictlError(
            f"{path} is not UTF-8 text at byte {error.start}. If it was saved as ANSI, save it as UTF-8."
        ) from None
    except ValueError as error:
        raise MinictlError(f"{path} is not valid JSON: {error}. Export it again as COCO JSON.") from None


def _without_mask(record: Record) -> Record:
    """Masks are most of a large file's memory, and a record with a box does not need its mask."""
    if has_box(record):
        record.pop("segmentation", None)
    return record


def _each[Read](path: Path, document: Record, section: str, read: Callable[[Record], Read]) -> list[Read]:
    """Read each record of a section. A ValueError becomes a message that says where it arose."""
    records = document.get(section) or []
    if not isinstance(records, list):
        raise MinictlError(f'{path}: "{section}" is not a list. Export the file again as COCO JSON.')
    results = []
    for index, record in enumerate(records):
        if not isinstance(record, dict):
            raise MinictlError(f"{path}: {section}[{index}] is not an object. Delete it.")
        try:
            results.append(read(record))
        except ValueError as error:
            known_as = f" (id {record['id']!r:.40})" if "id" in record else ""
            raise MinictlError(f"{path}: {section}[{index}]{known_as}: {error}.") from None
    return results


def _id(record: Record, field: str) -> Id:
    value = record.get(field)
    if isinstance(value, float) and value.is_integer():  # as pandas writes them
        return int(value)
    if isinstance(value, str):
        return _text(value).strip()
    if isinstance(value, int) and not isinstance(value, bool):
        return value
    raise ValueError(
        f'its "{field}" is {"missing" if value is None else "not usable"}. Give it a whole number'
    )


def _text(value: str) -> str:
    if any(unicodedata.category(character) in ("Cs", "Cc") for character in value.strip()):
        raise ValueError(f"{value!r:.80} holds a control character. Take it out")
    return value


def _class_name(record: Record) -> str:
    name = record.get("name")
    if not isinstance(name, str | int) or not str(name).strip():
        raise ValueError('it has no "name". Give the class one')
    return unicodedata.normalize("NFC", _text(str(name)).strip())


def _file_name(record: Record) -> str:
    name = record.get("file_name") or record.get("coco_url")  # LVIS has only the URL
    if not isinstance(name, str) or not name.strip():
        raise ValueError('it has no "file_name". Give the name of the image file')
    return _text(name).strip()


def _size(record: Record) -> tuple[int, int] | None:
    """The declared size. Tools that do not know it write null, 0, -1 or nothing."""
    try:
        width, height = (read_number(record.get(side), side) for side in ("width", "height"))
    except ValueError:
        return None
    return (math.ceil(width), math.ceil(height)) if width > 0 and height > 0 else None


def _flag(value: object) -> bool:
    text = str(value).strip().lower()
    if text not in ("0", "0.0", "false", "none", "nan", "", "1", "1.0", "true"):
        raise ValueError(f'its "iscrowd" is {value!r:.40}. Make it 0 or 1')
    return text in ("1", "1.0", "true")


def _refuse_normalised(path: Path, boxes: Boxes) -> None:
    starts, sides = boxes.xyxy[:, :2], boxes.xyxy[:, 2:] - boxes.xyxy[:, :2]
    if sides.any() and max(starts.max(), sides.max()) <= 1.001:
        raise MinictlError(
            f"{path}: every box lies within 0..1, so they look normalised, as in YOLO. "
            "COCO boxes are [x, y, width, height] in pixels: multiply them by the image's size."
        )
