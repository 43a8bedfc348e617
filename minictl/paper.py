"""What a paper preset fixes in mining, and saying where a run departs from the paper."""

from logging import getLogger
from typing import Literal

log = getLogger(__name__)

PaperPreset = Literal["paper-voc", "paper-coco"]

ALPHA = 1.5
MOST_A_CLASS: dict[PaperPreset, int] = {"paper-voc": 300, "paper-coco": 3000}
DISCRIMINATOR = "timm/resnet50.a1_in1k"  # MoCo v2 is not on the hub. This is the other one of Appendix D


def announce_departures(**settings: tuple[object, object]) -> None:
    """Each keyword is a setting: this run's value, and the paper's."""
    for name, (ours, theirs) in settings.items():
        if ours != theirs:
            log.warning(f"Departs from the paper: {name.replace('_', ' ')} {ours}, not {theirs}.")
