"""What a person's doings with a box in the App mean. Each sample carries a ledger of what was last saved."""

from msgspec import Struct

from minictl.data.boxes import Boxes
from minictl.review.decisions import Decision, Verdict

type Corners = tuple[float, float, float, float]


class Shape(Struct, frozen=True):
    category: str
    box: Corners  # upright pixels


class Line(Struct, frozen=True):
    """One box, which may show in several fields."""

    places: dict[str, str]  # the id of its label in each field
    origin: Shape | None  # as it was put in the App; None if it was drawn there
    shape: Shape | None  # as it is now; None if it was deleted
    verdict: Verdict | None
    at_origin: Verdict | None = None  # its verdict before it was changed


class Ledger(Struct, frozen=True):
    image: str  # as a decision names it
    file_name: str
    lines: dict[str, Line]

    def decisions(self, line: Line | None) -> list[Decision]:
        def decision(shape: Shape, verdict: Verdict) -> Decision:
            return Decision(self.image, self.file_name, shape.category, shape.box, verdict)

        if line is None or line.verdict is None:
            return []
        if line.shape is None or line.verdict == "reject":
            return [decision(line.origin, "reject")] if line.origin else []
        # A box that was only adjusted is the same object, and the accepted one takes its place.
        if line.origin and not _same_object(line.origin, line.shape):
            return [decision(line.shape, "accept"), decision(line.origin, "reject")]
        return [decision(line.shape, "accept")]


def updated(line: Line, shape: Shape | None, tags: list[Verdict]) -> Line:
    """The line after a look at its box. To delete a box rejects it, and to move or relabel it accepts it."""
    verdict: Verdict | None
    if shape is None:
        verdict = "reject"
    elif newer := [tag for tag in tags if tag != line.verdict]:  # a box can hold both tags
        verdict = newer[-1]
    elif shape != line.shape:
        verdict = line.at_origin if shape == line.origin else "accept"  # back there, the change was undone
    else:
        verdict = tags[0] if tags else None if line.origin else "accept"  # a drawn box counts until deleted
    leaves_origin = line.shape == line.origin != shape
    return Line(line.places, line.origin, shape, verdict, line.verdict if leaves_origin else line.at_origin)


def _same_object(first: Shape, second: Shape) -> bool:
    return first.category == second.category and Boxes.of(first.box).iou(Boxes.of(second.box))[0, 0] >= 0.5
