"""Going through images with a detector, on every rank, so that a stop loses only seconds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from logging import getLogger
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from minictl import ranks
from minictl.data.boxes import Boxes
from minictl.data.images import ImageFile
from minictl.mining.store import Scan

if TYPE_CHECKING:
    from minictl.mining.views import Viewer

log = getLogger(__name__)


class Scanner(Protocol):
    """It is pickled for the other ranks, which load its networks on their own devices."""

    @property
    def key(self) -> str:
        """A hash of all that an image's boxes depend on, but the image."""

    @property
    def viewer(self) -> Viewer: ...

    def __call__(self, images: Sequence[ImageFile], /) -> Iterator[tuple[ImageFile, Boxes]]:
        """The boxes of each image that can be decoded."""


@dataclass(frozen=True)
class Scanned:
    found: dict[str, Boxes]  # by digest
    broken: dict[str, str]  # by digest: why an image could not be decoded
    encoded: int  # views that a network ran on


def scan_images(scanner: Scanner, images: Sequence[ImageFile], store: Path) -> Scanned:
    """What an earlier call left in the `store` folder is not done again."""
    scan, distinct = Scan(store, scanner.key), {image.digest: image for image in images}
    done = scan.digests()
    to_do = [image for digest, image in distinct.items() if digest not in done]
    to_do.sort(key=lambda image: image.size[0] / image.size[1])  # those of one shape make a batch
    if 0 < len(to_do) < len(distinct):
        log.info(f"Going on: {len(distinct) - len(to_do):,} of {len(distinct):,} images are done already.")
    if ranks.count() > 1:
        log.info(f"{ranks.count()} ranks share {len(to_do):,} image(s). The progress shown is rank 0's.")
    shares = ranks.shared_out(partial(_scan_share, scanner, scan), to_do)
    broken = {digest: why for own, _ in shares for digest, why in own.items()}
    return Scanned(scan.found(), broken, sum(encoded for _, encoded in shares))


def _scan_share(scanner: Scanner, scan: Scan, images: Sequence[ImageFile]) -> tuple[dict[str, str], int]:
    ranks.refuse_unseen(scan.folder)
    scan.extend(scanner(images))
    return scanner.viewer.broken, scanner.viewer.encoded
