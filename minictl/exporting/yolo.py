"""A YOLO folder, as Ultralytics lays it out."""

from pathlib import Path

import numpy as np
import yaml

from minictl.data.boxes import Boxes
from minictl.exporting.contents import Contents, distinct, write_images

SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp")
HEADER = (
    "# Partly model-labelled by minictl. `val` repeats `train`: point it at labelled images of your own.\n"
)


def write_yolo(folder: Path, contents: Contents) -> None:
    # An image and its labels are paired by their stem, in one folder.
    names = [Path(item.name.replace("/", "__")[-200:]) for item in contents.items]
    labels = distinct([f"{name.stem}.txt" for name in names])
    images = [
        folder
        / "images/train"
        / Path(label).with_suffix(name.suffix if name.suffix.lower() in SUFFIXES else ".png")
        for label, name in zip(labels, names, strict=True)
    ]
    write_images(contents, images)
    (folder / "labels/train").mkdir(parents=True)
    crowds = 0
    for item, label in zip(contents.items, labels, strict=True):
        boxes = Boxes.join(item.boxes.values())
        crowds += int(boxes.crowd.sum())
        (folder / "labels/train" / label).write_text(label_lines(boxes[~boxes.crowd], item.image.size))
    if crowds:
        contents.notes.append(f"YOLO has no crowd regions, so {crowds:,} are left out.")
    data = {
        "train": "images/train",
        "val": "images/train",
        "names": {label: category.name for label, category in enumerate(contents.classes)},
    }
    (folder / "data.yaml").write_text(
        HEADER + yaml.safe_dump(data, allow_unicode=True, sort_keys=False), "utf-8"
    )


def label_lines(boxes: Boxes, size: tuple[int, int]) -> str:
    """A line a box: its class, then its centre and its size in 0..1."""
    low, high = boxes.xyxy[:, :2] / size, boxes.xyxy[:, 2:] / size
    rows = zip(boxes.labels.tolist(), np.hstack([(low + high) / 2, high - low]).tolist(), strict=True)
    return "".join(f"{label} {' '.join(f'{value:.7f}' for value in row)}\n" for label, row in rows)
