"""What must be known of a Faster R-CNN to build it again. Reading it needs no torch."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

Backbone = Literal["resnet18", "resnet50", "resnet101"]
Classifier = Literal["plain", "cosine"]
type Size = Annotated[int, Meta(ge=1, le=8192)]


class Architecture(Struct, frozen=True):
    """The defaults are the paper's, and but for the IoU branch torchvision's."""

    backbone: Backbone = "resnet101"
    channels: Size = 256  # of the FPN
    head_width: Size = 1024
    smallest_anchor: Size = 32
    anchor_iou: float = 0.7  # from which an anchor is taught as an object
    samples: Size = 2  # RoIAlign's, along each side of a cell
    classifier: Classifier = "plain"
    iou_branch: bool = True
    proposals: Size = 1000  # for an image, and twice as many in training
    regions: Size = 512  # the proposals of an image that the heads learn from


class Correction(Struct, frozen=True):
    """The correction network that may go with a detector."""

    key: str  # a hash of everything that it was trained from
    backbone: Backbone
    side: Size  # of its crops
    cgnl: bool


class Scale(Struct, frozen=True):
    """The working scale: an image's short side becomes `short`, unless its long side would pass `long`."""

    short: Size
    long: Size

    def resized(self, size: tuple[int, int], zoom: float = 1) -> tuple[int, int]:
        factor = min(zoom * self.short / min(size), max(1, zoom) * self.long / max(size))
        return max(1, round(size[0] * factor)), max(1, round(size[1] * factor))
