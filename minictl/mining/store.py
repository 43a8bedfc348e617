"""The working store, `candidates/`: Parquet tables with a row an image.

`scan-<key>/` holds the shards of a scan, from which a stopped run goes on.
`result.parquet` is the last finished result, from which the JSON files and the report are made.
`images.parquet` lists the images that the run is about.
"""

import shutil
import time
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from msgspec import Struct

from minictl.atomic import replacing
from minictl.data.boxes import Boxes
from minictl.data.dataset import Category, Entry, Id
from minictl.data.images import ImageFile
from minictl.errors import MinictlError
from minictl.mining.lesson import Lesson
from minictl.paper import PaperPreset
from minictl.run import FORMAT, Run, refuse_newer

SECONDS_A_SHARD = 20  # the most scoring that a kill can lose


class About(Struct, frozen=True):
    """What a result was mined with, and what was left out of it."""

    key: str  # of its scan: scores mean the same while this is the same
    lesson: Lesson
    roots: tuple[str, ...]
    pool_size: int  # more than the result's images after `--sample`
    skipped: dict[str, str]
    set_aside: dict[str, int]  # by the class of the label that a candidate repeated
    base_classes: list[Category]
    inputs: dict[str, str]  # the digest of each COCO file that it was mined with, by path
    annotations: str | None
    default_cut: float | None = None  # where one threshold serves every class
    format: int = FORMAT
    preset: PaperPreset | None = None


@dataclass(frozen=True, slots=True)
class MinedImage:
    id: Id
    image: ImageFile
    candidates: Boxes
    known: Boxes  # shots and labels of the mined classes, which are never candidates
    labels: Boxes  # those of --annotations, of the base classes
    listed: bool  # whether --annotations lists the image. If not it is unlabelled, not empty

    def entry(self, boxes: Boxes) -> Entry:
        return Entry(self.id, self.image.name, self.image.size, boxes)


@dataclass(frozen=True)
class Result:
    about: About
    images: Sequence[MinedImage]


class Scan:
    """Each image's boxes under one detector, by digest, saved as they come. Any rank may add shards."""

    def __init__(self, store: Path, key: str) -> None:
        self.folder = store / f"scan-{key}"
        self.folder.mkdir(parents=True, exist_ok=True)

    def digests(self) -> set[str]:
        """The images that are done. Those of a damaged shard are not."""
        digests = set()
        for shard in self.folder.glob("*.parquet"):
            try:
                digests.update(_read(shard)["digest"].to_pylist())
            except OSError, KeyError, ValueError, pa.ArrowException:
                shard.unlink()
        return digests

    def found(self) -> dict[str, Boxes]:
        return {
            digest: boxes
            for table in map(_read, self.folder.glob("*.parquet"))
            for digest, boxes in zip(table["digest"].to_pylist(), _boxes(table, "candidates"), strict=True)
        }

    def extend(self, scanned: Iterable[tuple[ImageFile, Boxes]]) -> None:
        unsaved: dict[str, Boxes] = {}
        saved_at = time.monotonic()
        try:
            for image, boxes in scanned:
                unsaved[image.digest] = boxes
                if time.monotonic() - saved_at > SECONDS_A_SHARD:
                    self._save(unsaved)
                    unsaved, saved_at = {}, time.monotonic()
        finally:
            self._save(unsaved)

    def drop_others(self) -> None:
        for folder in self.folder.parent.glob("scan-*"):
            if folder != self.folder:
                shutil.rmtree(folder)

    def _save(self, found: dict[str, Boxes]) -> None:
        if found:
            with replacing(self.folder / f"{uuid.uuid4().hex}.parquet") as (draft,):
                _write(
                    draft, pa.table({"digest": list(found), **_columns("candidates", list(found.values()))})
                )


def write_result(path: Path, result: Result) -> None:
    files = [mined.image for mined in result.images]
    columns = {
        "id": [msgspec.json.encode(mined.id).decode() for mined in result.images],  # a number or a string
        "path": [str(file.path) for file in files],
        **{name: [getattr(file, name) for file in files] for name in _FILE_COLUMNS},
        "listed": [mined.listed for mined in result.images],
    }
    for name in _BOX_COLUMNS:
        columns |= _columns(name, [getattr(mined, name) for mined in result.images])
    _write(path, pa.table(columns, metadata={"minictl": msgspec.json.encode(result.about)}))


def read_result(run: Run) -> Result:
    run.record()  # refuses a newer format
    if not run.result.exists():
        raise MinictlError(
            f"{run.folder} holds no finished result. Run `minictl mine`, or name the run with --run."
        )
    try:
        table = _read(run.result)
        refuse_newer(run.result, about := table.schema.metadata[b"minictl"])
        rows = zip(*(table[name].to_pylist() for name in ("path", *_FILE_COLUMNS)), strict=True)
        files = [
            ImageFile(Path(path), name, digest, tuple(size), *rest)
            for path, name, digest, size, *rest in rows
        ]
        ids = map(msgspec.json.decode, table["id"].to_pylist())
        boxes = [_boxes(table, name) for name in _BOX_COLUMNS]
        images = list(map(MinedImage, ids, files, *boxes, table["listed"].to_pylist(), strict=True))
        return Result(msgspec.json.decode(about, type=About), images)
    except OSError, KeyError, TypeError, ValueError, pa.ArrowException:
        raise MinictlError(f"{run.result} is damaged. Run `minictl mine` to make it again.") from None


def last_scan_key(run: Run) -> str | None:
    """Which scan the last finished result came from."""
    try:
        with run.result.open("rb") as file:
            return msgspec.json.decode(pq.read_schema(file).metadata[b"minictl"], type=About).key
    except OSError, KeyError, TypeError, ValueError, pa.ArrowException:
        return None


def write_seen(path: Path, images: Iterable[ImageFile]) -> None:
    _write(path, pa.table({"digest": [image.digest for image in images]}))


def read_seen(run: Run) -> set[str]:
    try:
        return set(_read(run.seen)["digest"].to_pylist())
    except OSError, pa.ArrowException:
        return set()


_FILE_COLUMNS = ("name", "digest", "size", "orientation", "deep")
_BOX_COLUMNS = ("candidates", "known", "labels")


def _write(path: Path, table: pa.Table) -> None:
    with path.open("wb") as file:
        pq.write_table(table, file, write_page_checksum=True)


def _read(path: Path) -> pa.Table:
    with path.open("rb") as file:
        return pq.ParquetFile(file, page_checksum_verification=True).read()


def _columns(name: str, images: Sequence[Boxes]) -> dict[str, pa.Array]:
    starts, boxes = np.cumsum([0, *map(len, images)]), Boxes.join(images)
    return {
        f"{name}_xyxy": pa.LargeListArray.from_arrays(4 * starts, boxes.xyxy.ravel()),
        f"{name}_labels": pa.LargeListArray.from_arrays(starts, boxes.labels),
        f"{name}_scores": pa.LargeListArray.from_arrays(starts, boxes.scores),
        f"{name}_crowd": pa.LargeListArray.from_arrays(starts, boxes.crowd),
    }


def _boxes(table: pa.Table, name: str) -> list[Boxes]:
    columns = [table[f"{name}_{part}"].combine_chunks() for part in ("xyxy", "labels", "scores", "crowd")]
    xyxy, *rest = (column.values.to_numpy(zero_copy_only=False) for column in columns)
    boxes = Boxes(xyxy.reshape(-1, 4), *rest)
    nothing = boxes[:0]  # one for all the images that have none
    return [
        boxes[start:end] if start < end else nothing
        for start, end in pairwise(columns[1].offsets.to_pylist())
    ]
