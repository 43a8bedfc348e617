"""A FiftyOne dataset that saves what is done in the App, and shows what changes on disk."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import cycle
from pathlib import Path
from typing import Any, ClassVar

from filelock import FileLock, Timeout

from minictl import __version__
from minictl.browsing.database import fiftyone, open_dataset
from minictl.browsing.documents import Exhibit, sample_documents
from minictl.browsing.saving import Saver
from minictl.data.images import IntensityRange
from minictl.errors import MinictlError
from minictl.hashing import fingerprint
from minictl.review.decisions import Decision
from minictl.run import Run

COLOURS = ["#ff8a00", "#0091ff", "#ff2d78", "#00c853", "#ffd60a", "#9c5cff", "#00e5d4", "#b71c1c", "#aeea00"]


@dataclass(frozen=True)
class Display:
    exhibits: Sequence[Exhibit]
    total: int  # images, of which the exhibits may be a subset
    classes: Sequence[str]
    intensities: IntensityRange | None = None


@dataclass
class Subject(ABC):
    """What a gallery shows."""

    run: Run
    max_images: int

    kind: ClassVar[str]
    fields: ClassVar[tuple[str, ...]]
    editable: ClassVar[tuple[str, ...]] = ()
    hidden: ClassVar[tuple[str, ...]] = ()  # until they are ticked in the sidebar
    copies: ClassVar[
        tuple[str, ...]
    ] = ()  # fields that serve saved views, and are left out of the first grid
    advice: ClassVar[str]
    saved_to: Path | None = field(default=None, init=False)  # the file that `amend` writes

    @abstractmethod
    def watched(self) -> list[Path]:
        """The files that the display is made from, but for `saved_to`."""

    @abstractmethod
    def display(self) -> Display: ...

    def amend(self, withdrawn: list[Decision], made: list[Decision]) -> None:  # noqa: B027
        """Save what has been done to the editable fields."""

    def furnish(self, dataset: Any, display: Display) -> None:  # noqa: B027
        """Add saved views and the like to a dataset that has just been filled."""


class Gallery:
    def __init__(self, subject: Subject) -> None:
        self.subject, self.saved = subject, 0
        self.trouble: str | None = None  # why it could not last follow its files
        self._lock = FileLock(subject.run.folder / f".app-{subject.kind}.lock", thread_local=False)
        try:
            self._lock.acquire(timeout=0)
        except Timeout:
            raise MinictlError(
                f"{subject.run.folder} is open in another `minictl browse`. Use that, or stop it."
            ) from None
        self._turn = threading.RLock()
        try:
            self._open(subject)
        except BaseException:
            self._lock.release()
            raise

    def _open(self, subject: Subject) -> None:
        self.dataset = open_dataset(subject.run, subject.kind)
        # The folder may have been deleted and made anew, and a new run inherits nothing.
        self._birth = subject.run.birthmark()
        if self.dataset.info.get("run") != self._birth:
            self.dataset.clear()
            self.dataset.info = {}
        self._saver = Saver(self.dataset, subject.editable, self._amend)
        self._shown = self.dataset.info.get("shown")
        self.follow()

    def save(self) -> int:
        with self._turn:
            live = self.subject.editable and self._lock.is_locked and not self.dataset.deleted
            count = self._saver.save() if live else 0
            self.saved += count
            return count

    def follow(self) -> bool:
        """Save, and show anew if a file has changed. Says whether one had."""
        with self._turn:
            self.save()
            if self._stamp() == self._shown or not self._lock.is_locked:
                return False
            while True:  # until nothing was tagged while the samples were being made
                stamp, display = self._stamp(), self.subject.display()
                documents = sample_documents(
                    self.subject.run, display.exhibits, self.subject.editable, display.intensities
                )
                if not self.save():
                    break
            self._fill(documents, display, stamp)
            return True

    def close(self) -> None:
        with self._turn:
            try:
                self.save()
            finally:
                self._lock.release()

    def _stamp(self) -> str:
        paths = filter(None, [*self.subject.watched(), self.subject.saved_to])
        states = [
            (str(path.absolute()), path.stat().st_mtime_ns, path.stat().st_size)
            for path in paths
            if path.exists()
        ]
        return fingerprint(__version__, self.subject.max_images, states)

    def _amend(self, withdrawn: list[Decision], made: list[Decision]) -> None:
        in_step = self._stamp() == self._shown
        self.subject.amend(withdrawn, made)
        if in_step:  # our own saving must not shuffle the boxes under a person's hands
            self._shown = self._stamp()

    def _fill(self, documents: list[dict[str, Any]], display: Display, stamp: str) -> None:
        from pymongo import ReplaceOne

        dataset, samples = self.dataset, self.dataset._sample_collection
        dataset.reload()
        dataset.info = {"run": self._birth}  # a fill that is cut short is done again
        dataset.delete_saved_views()
        self._declare(display)
        self._saver.patches.delete()
        samples.delete_many({"_id": {"$nin": [document["_id"] for document in documents]}})
        if documents:
            owner = {"_dataset_id": dataset._doc.id}
            samples.bulk_write([ReplaceOne({"_id": d["_id"]}, d | owner, upsert=True) for d in documents])
        filled_at = max((d["last_modified_at"] for d in documents), default=datetime.now(UTC)).replace(
            tzinfo=None
        )
        self._saver.filled(filled_at)
        dataset.reload()
        self.subject.furnish(dataset, display)
        dataset.info = {
            "run": self._birth,
            "shown": stamp,
            "filled_at": filled_at.isoformat(),
            "of": display.total,
        }
        self._shown = stamp

    def _declare(self, display: Display) -> None:
        fo, dataset, subject = fiftyone(), self.dataset, self.subject
        dataset.add_sample_field("file_name", fo.StringField)
        dataset.add_sample_field(
            "ledger", fo.StringField, description="minictl's record of what it has saved"
        )
        for name in subject.fields:
            dataset.add_sample_field(name, fo.EmbeddedDocumentField, embedded_doc_type=fo.Detections)
        visible = [name for name in subject.fields if name not in subject.hidden]
        dataset.app_config.active_fields = fo.ActiveFields(paths=visible)
        dataset.app_config.sidebar_groups = [
            fo.SidebarGroupDocument(name="tags", paths=["tags", "_label_tags"]),
            fo.SidebarGroupDocument(name="labels", paths=list(subject.fields)),
            fo.SidebarGroupDocument(name="primitives", paths=["file_name", "ledger"], expanded=False),
            fo.SidebarGroupDocument(
                name="metadata", paths=["metadata.width", "metadata.height"], expanded=False
            ),
        ]
        # By class. Left to itself, the App may give two classes one colour.
        colours = [{"value": name, "color": colour} for name, colour in zip(display.classes, cycle(COLOURS))]
        fields = [
            {"path": name, "colorByAttribute": "label", "valueColors": colours} for name in subject.fields
        ]
        dataset.app_config.color_scheme = fo.ColorScheme(color_by="value", fields=fields)
        dataset.save()
        classes = (
            {"component": "dropdown", "classes": list(display.classes)}
            if display.classes
            else {"component": "text"}
        )
        dataset.set_label_schemas(
            {name: {"type": "detections", "attributes": [], **classes} for name in subject.editable}
        )
        dataset.activate_label_schemas(subject.editable)
