"""review.json: a person's decisions, by image content, box and class name, to outlive any re-mining."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import numpy as np
from filelock import FileLock
from msgspec import Meta, Struct
from numpy.typing import NDArray

from minictl.atomic import write_bytes
from minictl.data.boxes import Boxes
from minictl.data.dataset import Category
from minictl.errors import MinictlError
from minictl.run import FORMAT, Run, refuse_newer

Verdict = Literal["accept", "reject"]
type Pixels = Annotated[float, Meta(ge=0, le=1e9)]

# A rejection is of one box: a tighter box of the same object, which overlaps it less, is a new question.
REJECTED_IOU = 0.7


class Decision(Struct, frozen=True):
    image: str  # its digest
    file_name: str  # for people: the image is known by its digest
    category: str
    box: tuple[Pixels, Pixels, Pixels, Pixels]  # corners, upright
    verdict: Verdict


@dataclass(frozen=True)
class Reviewed:
    """The decisions about one image."""

    accepted: Boxes
    rejected: Boxes

    def settles(self, candidates: Boxes) -> NDArray[np.bool_]:
        """(N,) whether each candidate is an accepted object or a rejected box, give or take a little."""
        return candidates.repeats(self.accepted) | candidates.repeats(self.rejected, REJECTED_IOU)


UNREVIEWED = Reviewed(Boxes.of(), Boxes.of())
SAVERS: dict[tuple[Path, str], Callable[[], object]] = {}  # of this process's open datasets, by run and kind


def by_image(decisions: Iterable[Decision], classes: Sequence[Category]) -> dict[str, Reviewed]:
    """By digest. Decisions about other classes stay in the file, and are left out here."""
    labels = {category.name: label for label, category in enumerate(classes)}
    groups = defaultdict(list)
    for decision in decisions:
        if decision.category in labels:
            groups[decision.image].append(decision)

    def boxes(group: list[Decision], verdict: Verdict) -> Boxes:
        own = [decision for decision in group if decision.verdict == verdict]
        return Boxes.of([decision.box for decision in own], [labels[decision.category] for decision in own])

    return {
        digest: Reviewed(boxes(group, "accept"), boxes(group, "reject")) for digest, group in groups.items()
    }


def save_open_datasets(run: Run) -> None:
    """In a notebook, a tag that was set a moment ago must count in the next call."""
    for (folder, _), save in list(SAVERS.items()):
        if folder == run.folder.resolve():
            save()


def read_review(run: Run) -> list[Decision]:
    save_open_datasets(run)
    return _read(run)


def _read(run: Run) -> list[Decision]:
    if not run.review.exists():
        return []
    try:
        refuse_newer(run.review, text := run.review.read_bytes())
        return msgspec.json.decode(text, type=_File).decisions
    except msgspec.DecodeError as error:
        raise MinictlError(
            f"{run.review} is damaged: {error}. Mend or restore it: minictl has not changed it."
        ) from None


def amend_review(run: Run, withdrawn: Iterable[Decision], made: Iterable[Decision]) -> None:
    """Apply changes to the file as it is now, so that what another App has saved meanwhile stays."""
    with FileLock(run.folder / ".review.lock"):
        new = {_subject(decision): decision for decision in made}
        gone = set(withdrawn)
        decisions = {_subject(old): old for old in _read(run) if old not in gone} | new
        lines = b",\n".join(map(msgspec.json.encode, decisions.values()))
        write_bytes(run.review, b'{"format":%d,"decisions":[\n%b\n]}\n' % (FORMAT, lines))


def _subject(decision: Decision) -> tuple[object, ...]:
    return decision.image, decision.category, decision.box


class _File(Struct):
    decisions: list[Decision]
