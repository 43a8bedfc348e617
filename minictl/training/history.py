"""What a training run logs, and the signs in it that the run has gone wrong. Reading it needs no torch."""

import math
from collections.abc import Sequence
from statistics import fmean

from msgspec import Struct

RECENT = 3  # windows
FLOOD = 10  # times as many boxes as at the start of online mining,
FLOOD_BOXES = 15  # and at least so many an image
SILENCE = 0.05  # of the teacher's best share of the mined boxes


class Window(Struct, frozen=True):
    """Means over the steps since the last window."""

    step: int  # steps done
    losses: dict[str, float]
    boxes: dict[str, float]  # for an image: "labels", "offline" and "online"

    @property
    def loss(self) -> float:
        return sum(self.losses.values())

    @property
    def mined(self) -> float:
        return self.boxes["offline"] + self.boxes["online"]

    @property
    def online_share(self) -> float:
        """Of the mined boxes that the student was taught (the paper's Fig. 6)."""
        return self.boxes["online"] / (self.mined or 1)


def trouble(history: Sequence[Window]) -> str | None:
    """Why training must stop, if it must."""
    if not math.isfinite(history[-1].loss):
        return "the loss is no longer a number"
    first = next((index for index, window in enumerate(history) if window.boxes["online"]), len(history))
    before, recent = history[first:-RECENT], history[-RECENT:]
    if len(before) < RECENT:
        return None
    at_first, now = (fmean(window.mined for window in windows) for windows in (before[:RECENT], recent))
    if now > max(FLOOD * at_first, FLOOD_BOXES):
        return f"the teacher collapsed: it finds {now:.0f} objects an image, from {at_first:.1f}"
    usual = fmean(window.online_share for window in before)
    if usual > 0.3 and now > 0 and all(window.online_share < SILENCE * usual for window in recent):
        return "the teacher collapsed: it no longer finds the objects that it did"
    return None
