"""Images and boxes as FiftyOne stores them. They go straight to MongoDB, as `add_samples` is slow."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from logging import getLogger
from typing import Any

import msgspec
from bson import ObjectId
from PIL import Image

from minictl.atomic import write_bytes
from minictl.browsing.ledger import Corners, Ledger, Line, Shape
from minictl.data.boxes import Boxes
from minictl.data.crops import as_jpeg
from minictl.data.dataset import Category
from minictl.data.images import (
    BrokenImageError,
    ImageFile,
    IntensityRange,
    is_plain,
    is_unchanged,
    read_image,
)
from minictl.errors import some
from minictl.hashing import fingerprint
from minictl.progress import in_workers, with_progress
from minictl.review.decisions import Verdict
from minictl.run import Run

log = getLogger(__name__)

type Document = dict[str, Any]

PREVIEW_SIDE = 2560


@dataclass(frozen=True, slots=True)
class Shown:
    shape: Shape
    score: float | None = None
    verdict: Verdict | None = None
    extra: Mapping[str, object] | None = None


@dataclass(frozen=True)
class Exhibit:
    """An image with its boxes, by field."""

    image: ImageFile
    fields: dict[str, list[Shown]]
    known_as: str  # in decisions


def shown(
    boxes: Boxes, classes: Sequence[Category], *, scores: bool = False, verdict: Verdict | None = None
) -> list[Shown]:
    rows = zip(
        boxes.labels.tolist(), boxes.xyxy.tolist(), boxes.scores.tolist(), boxes.crowd.tolist(), strict=True
    )
    return [
        Shown(
            Shape(classes[label].name, tuple(box)),
            score if scores else None,
            verdict,
            {"iscrowd": 1} if crowd else None,
        )
        for label, box, score, crowd in rows
    ]


def sample_documents(
    run: Run, exhibits: Sequence[Exhibit], editable: Iterable[str], intensities: IntensityRange | None
) -> list[Document]:
    """Ids follow from the content, so a tab that shows older boxes can tag no wrong one."""
    paths = with_progress(
        in_workers(lambda e: _media(run, e.image, intensities), exhibits), "Loading", len(exhibits)
    )
    documents, lost = [], []
    for path, exhibit in zip(paths, exhibits, strict=True):
        if path is None:
            lost.append(exhibit.image.name)
        else:
            documents.append(_sample(run, exhibit, path, set(editable)))
    if lost:
        log.warning(f"{len(lost)} image(s) have moved or changed, and are not shown: {some(lost)}.")
    return documents


def relative_box(box: Corners, size: tuple[int, int]) -> list[float]:
    (x1, y1, x2, y2), (width, height) = box, size
    return [x1 / width, y1 / height, (x2 - x1) / width, (y2 - y1) / height]


def _sample(run: Run, exhibit: Exhibit, path: str, editable: set[str]) -> Document:
    image, now = exhibit.image, datetime.now(UTC)
    id = fingerprint(os.fsencode(run.folder.resolve()), sorted(exhibit.fields), image.digest, image.name)
    lines: dict[str, Line] = {}
    document: Document = {
        "_id": ObjectId(id[:24]),
        "_media_type": "image",
        "_rand": 0.999 + int(id[24:], 16) / 16**8 / 1000,
        "created_at": now,
        "last_modified_at": now,
        "filepath": path,
        "file_name": image.name,
        "tags": [],
        "metadata": {"_cls": "ImageMetadata", "width": image.size[0], "height": image.size[1]},
    }
    for field, boxes in exhibit.fields.items():
        labels = {}
        for box in boxes:
            line_id = fingerprint(box.shape, box.verdict == "reject")[:16]
            label_id = fingerprint(id, field, line_id)[:24]
            labels[label_id] = {
                "_id": ObjectId(label_id),
                "_cls": "Detection",
                "attributes": {},
                "tags": [box.verdict] if box.verdict else [],
                "label": box.shape.category,
                "bounding_box": relative_box(box.shape.box, image.size),
                "confidence": box.score,
                **(box.extra or {}),
            }
            if field in editable:
                lines.setdefault(line_id, Line({}, box.shape, box.shape, box.verdict)).places[field] = (
                    label_id
                )
        document[field] = {"_cls": "Detections", "detections": list(labels.values())}
    return document | {"ledger": msgspec.json.encode(Ledger(exhibit.known_as, image.name, lines)).decode()}


def _media(run: Run, image: ImageFile, intensities: IntensityRange | None) -> str | None:
    """The file itself where a browser shows the pixels that were mined, else a preview of those."""
    if not is_unchanged(image):
        return None
    if is_plain(image, rotated_jpeg=True):
        return str(image.path)
    preview = run.previews.absolute() / f"{fingerprint(image.digest, intensities)}.jpg"
    with suppress(BrokenImageError):
        if not preview.exists():
            picture = read_image(image, intensities)
            picture.thumbnail((PREVIEW_SIDE, PREVIEW_SIDE), Image.Resampling.BICUBIC)
            write_bytes(preview, as_jpeg(picture, quality=95), durable=False)
        return str(preview)
    return None
