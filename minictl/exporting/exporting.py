"""The `export` function."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from filelock import FileLock

from minictl import defaults
from minictl.atomic import new_folder, refuse_filled
from minictl.errors import MinictlError
from minictl.exporting.coco import write_coco_folder
from minictl.exporting.contents import gather
from minictl.exporting.yolo import write_yolo
from minictl.hashing import file_digest
from minictl.mining.job import absolute
from minictl.mining.publishing import current_selection
from minictl.run import PathLike, Run


@dataclass(frozen=True)
class ExportSummary:
    format: str
    images: int
    boxes: dict[str, int]  # by source: "base", "shot", "accepted" and "mined"
    notes: list[str]  # what was renumbered, renamed or left out
    out: str


def export(
    out: PathLike,
    *,
    format: Literal["coco", "yolo"] = "coco",
    only_mined: bool = False,
    run: PathLike = defaults.RUN,
) -> ExportSummary:
    """Write the run's images with their base labels, shots and mined boxes, as one dataset.

    Args:
        out: A folder that is new or empty.
        format: "coco", laid out for CVAT, or "yolo".
        only_mined: Leave the base labels and the shots out.
        run: The run folder.
    """
    if format not in ("coco", "yolo"):
        raise MinictlError(f"--format is {format}. Give coco or yolo.")
    folder, target = Run(run), absolute(out).resolve()
    record = folder.record()
    selection = current_selection(folder, record)
    about = selection.result.about
    refuse_filled(target)
    if any(target.is_relative_to(Path(root).resolve()) for root in about.roots):
        raise MinictlError(
            f"{out} lies among the images, whose copies would be mined next time. Give another --out."
        )
    base = Path(about.annotations) if about.annotations and format == "coco" and not only_mined else None
    if base and not (base.is_file() and file_digest(base) == about.inputs[str(base)]):
        raise MinictlError(f"{base} has moved or changed since the run was mined. Run `minictl mine` again.")

    contents = gather(selection, only_mined)
    with FileLock(folder.folder / ".export.lock"), new_folder(target) as draft:
        if format == "coco":
            write_coco_folder(draft, contents, base, record.settings.box_frame)
        else:
            write_yolo(draft, contents)
    boxes: Counter[str] = Counter()
    for item in contents.items:
        boxes.update({source: len(group) for source, group in item.boxes.items()})
    return ExportSummary(format, len(contents.items), dict(boxes), contents.notes, str(out))
