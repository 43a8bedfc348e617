"""The views in which an image is looked at: whole, and in overlapping tiles if its objects are small.

A tile's side is a power of two, in the image's own pixels, so that one more shot seldom changes the views
and with them the cache's keys.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, islice, product, zip_longest
from random import Random
from statistics import median

import numpy as np
from numpy.typing import NDArray

from minictl.data.boxes import Boxes, Floats
from minictl.data.images import ImageFile
from minictl.mining.recipe import RECIPE, Effort

type Window = tuple[int, int, int, int]  # corners, in upright pixels


@dataclass(frozen=True)
class Pane:
    """An image, or a tile of it."""

    image: ImageFile
    window: Window
    mirrored: bool = False  # only to learn from

    @classmethod
    def of_all(cls, image: ImageFile) -> Pane:
        return cls(image, (0, 0, *image.size))

    @property
    def size(self) -> tuple[int, int]:
        return self.window[2] - self.window[0], self.window[3] - self.window[1]

    @property
    def whole(self) -> bool:
        return self.size == self.image.size

    def from_pixels(self, xyxy: Floats) -> Floats:
        """The image's pixels to 0..1 of this pane."""
        corners = (xyxy - self.window[:2] * 2) / (self.size * 2)
        return corners[:, [2, 1, 0, 3]] * (-1, 1, -1, 1) + (1, 0, 1, 0) if self.mirrored else corners

    def to_pixels(self, corners: Floats) -> Floats:
        return corners * (self.size * 2) + self.window[:2] * 2

    @property
    def seams(self) -> NDArray[np.bool_]:
        """(4,) the edges beyond which the image goes on."""
        return np.not_equal(self.window, (0, 0, *self.image.size))

    def clearance(self, corners: Floats) -> Floats:
        """(N,) how far each box in 0..1 keeps from the nearest seam."""
        gaps = np.concatenate([corners[:, :2], 1 - corners[:, 2:]], axis=1)
        return gaps.min(axis=1, where=self.seams, initial=1)


def tile_side(shots: Boxes, effort: Effort) -> int:
    """The side at which the class with the smallest shots is large enough to be seen."""
    sides = np.sqrt(shots.areas)
    smallest = min(median(sides[shots.labels == label]) for label in np.unique(shots.labels))
    return max(effort.least_tile, 2 ** round(math.log2(max(1, effort.objects_across * smallest))))


@lru_cache
def levels(size: tuple[int, int], tile: int | None) -> list[list[Window]]:
    """An image's windows, from the finest grid to the whole image. Each grid sees what the last one cuts."""
    grids = []
    while tile and len(grid := list(product(_spans(size[1], tile), _spans(size[0], tile)))) > 1:
        grids.append([(x1, y1, x2, y2) for (y1, y2), (x1, x2) in grid])
        tile *= RECIPE.level_step
    return [*grids, [(0, 0, *size)]]


def panes(image: ImageFile, tile: int | None) -> list[Pane]:
    return [Pane(image, window) for level in levels(image.size, tile) for window in level]


def sample_panes(images: Sequence[ImageFile], tile: int | None, count: int) -> list[Pane]:
    """Up to `count`, from as many of the images as can be."""

    def shuffled(image: ImageFile) -> list[Pane]:
        own = panes(image, tile)
        return Random(image.digest).sample(own, len(own))

    rounds = zip_longest(*map(shuffled, images[:count]))
    order = {image.digest: place for place, image in enumerate(images[:count])}
    drawn = islice(filter(None, chain.from_iterable(rounds)), count)
    return sorted(drawn, key=lambda pane: order[pane.image.digest])  # so that each is decoded once


def homes(image: ImageFile, boxes: Boxes, tile: int | None) -> Iterator[tuple[Pane, NDArray[np.int64]]]:
    """The panes that show these boxes best, each with the places of its own."""
    grids = [[Pane(image, window) for window in level] for level in levels(image.size, tile)]
    chosen = defaultdict(list)
    for place, box in enumerate(boxes.xyxy):
        chosen[_home(box, grids)].append(place)
    return ((pane, np.array(places)) for pane, places in chosen.items())


def _home(box: Floats, grids: Sequence[Sequence[Pane]]) -> Pane:
    """The widest pane in which the box is large enough, or else the finest that does not cut it."""

    def clearance(pane: Pane) -> float:
        return float(pane.clearance(pane.from_pixels(box[None]))[0])

    home = grids[-1][0]
    for grid in reversed(grids[:-1]):
        if np.prod(box[2:] - box[:2]) >= RECIPE.well_seen**2 * math.prod(home.size):
            break
        if clearance(best := max(grid, key=clearance)) > RECIPE.seam_margin:
            home = best
    return home


def _spans(length: int, tile: int) -> list[tuple[int, int]]:
    """Equal, overlapping stretches of about `tile` that cover the length."""
    overlap = RECIPE.tile_overlap * tile
    count = max(1, round((length - overlap) / (tile - overlap)))
    stride = (length - overlap) / count
    return [(round(index * stride), round((index + 1) * stride + overlap)) for index in range(count)]
