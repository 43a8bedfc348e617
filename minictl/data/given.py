"""Boxes that a person gave a detector. Finding them again proves nothing, so `eval` leaves them out."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec import Struct

from minictl.data.boxes import Boxes


class Given(Struct, frozen=True):
    digest: str  # the image's
    label: int
    box: tuple[float, float, float, float]


def given_by_image(given: Iterable[Given]) -> dict[str, Boxes]:
    groups = defaultdict(list)
    for one in given:
        groups[one.digest].append(one)
    return {
        digest: Boxes.of([g.box for g in group], [g.label for g in group]) for digest, group in groups.items()
    }
