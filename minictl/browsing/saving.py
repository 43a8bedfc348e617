"""Noticing what a person has done in the App, and saving it.

A box shows in several places: in its field, perhaps as a copy in `to_review`, and in each patches view, where
the patch has tags of its own. Only a change counts, wherever it is made, and it is then copied to the other
places. So an App that was left open never saves its old tags over newer ones.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from logging import getLogger
from typing import Any

import msgspec
import numpy as np
from bson import ObjectId
from msgspec.structs import replace

from minictl.browsing.database import Patches
from minictl.browsing.documents import Document, relative_box
from minictl.browsing.ledger import Ledger, Line, Shape, updated
from minictl.review.decisions import Decision, Verdict

log = getLogger(__name__)

type Amend = Callable[[list[Decision], list[Decision]], None]  # withdrawn, made

VERDICTS: list[Verdict] = ["accept", "reject"]
SLACK = timedelta(seconds=5)  # a write is stamped before it lands
MOVED = 0.05  # pixels


class Saver:
    def __init__(self, dataset: Any, fields: Sequence[str], amend: Amend) -> None:
        self._samples, self._fields, self._amend = dataset._sample_collection, fields, amend
        self.patches = Patches(dataset)
        self._patch_tags: dict[tuple[str, ObjectId], tuple[ObjectId, list[Verdict]]] = {}
        self._since = datetime.fromisoformat(dataset.info.get("filled_at", "2000-01-01"))
        self._warned = False

    def filled(self, at: datetime) -> None:
        """The samples have been written anew, and need no look."""
        self._since, self._patch_tags = at, {}

    def save(self) -> int:
        """Save what has changed since the last call. Gives the number of boxes."""
        began, collections = datetime.now(UTC).replace(tzinfo=None), self.patches.collections()
        patch_tags, on_patches = self._look_at_patches(collections)
        recent = {"$or": [{"last_modified_at": {"$gt": self._since}}, {"_id": {"$in": list(on_patches)}}]}
        withdrawn, made, changed = [], [], []
        for sample in self._samples.find(recent):
            self._warn_of_image_tags(sample)
            ledger = _ledger(sample)
            if ledger and (lines := self._changes(sample, ledger, on_patches.get(sample["_id"], {}))):
                withdrawn += [old for id in lines for old in ledger.decisions(ledger.lines.get(id))]
                made += [new for line in lines.values() for new in ledger.decisions(line)]
                changed.append((sample, ledger, lines))
        if changed:
            self._amend(withdrawn, made)  # first, so that a kill from here on loses nothing
        self._patch_tags = patch_tags
        for sample, ledger, lines in changed:
            for line in lines.values():
                for field in line.places:
                    self._spread(sample, line, field, collections)
            text = msgspec.json.encode(Ledger(ledger.image, ledger.file_name, ledger.lines | lines)).decode()
            self._samples.update_one({"_id": sample["_id"]}, {"$set": {"ledger": text}})
        self._since = max(self._since, began - SLACK)
        return sum(len(lines) for _, _, lines in changed)

    def _look_at_patches(
        self, collections: Sequence[Any]
    ) -> tuple[Any, dict[ObjectId, dict[str, list[Verdict]]]]:
        """The tags on patches now; and those that have changed, by sample and label."""
        now = {
            (collection.name, patch["_id"]): (patch["_sample_id"], _verdicts(patch))
            for collection in collections
            for patch in collection.find({"tags": {"$in": VERDICTS}}, {"tags": 1, "_sample_id": 1})
        }
        changed: dict[ObjectId, dict[str, list[Verdict]]] = defaultdict(dict)
        by_name = {collection.name: collection for collection in collections}
        for (name, id), (sample, _) in self._patch_tags.items():
            # A view that is made again has lost its tags, and its collection: that is no undoing.
            if (name, id) not in now and name in by_name and by_name[name].count_documents({"_id": id}):
                changed[sample][str(id)] = []
        for (name, id), (sample, tags) in now.items():
            if self._patch_tags.get((name, id)) != (sample, tags):
                changed[sample][str(id)] = tags
        return now, changed

    def _changes(
        self, sample: Document, ledger: Ledger, on_patches: dict[str, list[Verdict]]
    ) -> dict[str, Line]:
        labels = {field: _labels(sample, field) for field in self._fields}
        lines = {}
        for key, line in ledger.lines.items():
            looks = []
            for field, id in line.places.items():
                if id in on_patches and line.shape:
                    looks.append(updated(line, line.shape, on_patches[id]))
                if (label := labels[field].get(id)) is None:
                    looks.append(updated(line, None, []))
                elif shape := _shape(label, sample, line.shape, line.origin):
                    looks.append(updated(line, shape, _verdicts(label)))
            if change := next((look for look in looks if look != line), None):
                # A deleted box that is brought back returns to one field only.
                places = {field: id for field, id in line.places.items() if id in labels[field]}
                lines[key] = change if line.shape else replace(change, places=places)
        known = {place for line in ledger.lines.values() for place in line.places.items()}
        for field in self._fields:
            for id, label in labels[field].items():
                if (field, id) not in known and (shape := _shape(label, sample)):
                    lines[f"{field}.{id}"] = Line(
                        {field: id}, None, shape, (_verdicts(label) or VERDICTS[:1])[-1]
                    )
        return lines

    def _spread(self, sample: Document, line: Line, field: str, collections: Sequence[Any]) -> None:
        """Make a field and its patches agree with the line. A label that does may be in use: leave it."""
        id, label = ObjectId(line.places[field]), _labels(sample, field).get(line.places[field])
        if label and line.shape is None:
            self._samples.update_one({"_id": sample["_id"]}, {"$pull": {f"{field}.detections": {"_id": id}}})
        elif label and (values := _differences(label, line, sample)):
            self._samples.update_one(
                {"_id": sample["_id"], f"{field}.detections._id": id},
                {"$set": {f"{field}.detections.$.{name}": value for name, value in values.items()}},
            )
        tags: list[Verdict] = [line.verdict] if line.verdict else []
        for collection in collections:
            if patch := collection.find_one({"_id": id, f"{field}._id": id}):
                values = {
                    f"{field}.{name}": v for name, v in _differences(patch[field], line, sample).items()
                }
                collection.update_one({"_id": id}, {"$set": values | {"tags": _retagged(patch, tags)}})
                self._patch_tags.pop((collection.name, id), None)
                self._patch_tags |= {(collection.name, id): (sample["_id"], tags)} if tags else {}

    def _warn_of_image_tags(self, sample: Document) -> None:
        if _verdicts(sample) and not self._warned:
            self._warned = True
            log.warning("A tag on a whole image decides nothing. Tag its Labels, or patches in a saved view.")


def _ledger(sample: Document) -> Ledger | None:
    """None for a sample that this version of minictl did not put there."""
    try:
        return msgspec.json.decode(sample.get("ledger") or "", type=Ledger)
    except msgspec.DecodeError:
        return None


def _labels(sample: Document, field: str) -> dict[str, Document]:
    return {str(label["_id"]): label for label in (sample.get(field) or {}).get("detections") or []}


def _verdicts(document: Document) -> list[Verdict]:
    return [tag for tag in document.get("tags") or [] if tag in VERDICTS]


def _retagged(document: Document, verdicts: list[Verdict]) -> list[str]:
    return [tag for tag in document.get("tags") or [] if tag not in VERDICTS] + [*verdicts]


def _size(sample: Document) -> tuple[int, int]:
    return sample["metadata"]["width"], sample["metadata"]["height"]


def _shape(label: Document, sample: Document, *known: Shape | None) -> Shape | None:
    """None while a box has no class or no area. A known shape comes back as it is, free of rounding."""
    name, relative = str(label.get("label") or "").strip(), np.array(label.get("bounding_box") or [], float)
    if not name or relative.shape != (4,):
        return None
    corners = np.concatenate([relative[:2], relative[:2] + relative[2:]]).clip(0, 1) * (_size(sample) * 2)
    for shape in known:
        if shape and shape.category == name and np.abs(corners - shape.box).max() < MOVED:
            return shape
    return (
        Shape(name, tuple(corners.round(2).tolist())) if np.all(corners[2:] - corners[:2] > MOVED) else None
    )


def _differences(label: Document, line: Line, sample: Document) -> Document:
    values: Document = {}
    if (verdicts := [line.verdict] if line.verdict else []) != _verdicts(label):
        values["tags"] = _retagged(label, verdicts)
    if line.shape and _shape(label, sample, line.shape) != line.shape:
        values |= {"label": line.shape.category, "bounding_box": relative_box(line.shape.box, _size(sample))}
    return values
