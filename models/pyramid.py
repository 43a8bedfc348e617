"""Reading the FPN's maps at boxes and at single cells.

All levels lie in one table, so one lookup serves a whole batch. torchvision's RoIAlign goes level by level,
makes a GPU wait at each, and has one thread on a CPU.

B: images.  P: boxes or cells.  D: channels.  Pairs are (x, y).
"""

from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from minictl.models.geometry import area

CELLS = 7
FINEST, COARSEST = 2, 5  # the levels that boxes are pooled from. Level n has a stride of 2 ** n
USUAL_SIDE, USUAL_LEVEL = 224, 4


class Pyramid:
    def __init__(self, maps: Sequence[Tensor]) -> None:
        """(B, D, h, w) for each level, from the finest."""
        self.maps = maps
        cells = [level.permute(0, 2, 3, 1).flatten(1, 2) for level in maps]
        self._table = torch.cat(cells, dim=1).float()
        starts = accumulate((level.shape[1] for level in cells), initial=0)
        layout = [(start, level.shape[3], level.shape[2]) for start, level in zip(starts, maps, strict=False)]
        columns = torch.tensor(layout, device=self._table.device)
        self._starts, self._sizes = columns[:, 0].contiguous(), columns[:, 1:]

    def pool(self, boxes: Tensor, samples: int) -> Tensor:
        """(B, P, 7, 7, D): RoIAlign of (B, P, 4) boxes, each on the level that suits its size."""
        ideal = USUAL_LEVEL + (area(boxes).sqrt() / USUAL_SIDE).log2() + 1e-6
        levels = ideal.floor().nan_to_num().clamp(FINEST, COARSEST)
        start, end = (boxes / 2 ** levels[..., None]).nan_to_num().unsqueeze(-1).split(2, dim=2)
        levels = levels.long() - FINEST
        sizes = self._sizes[levels, :, None]
        steps = (torch.arange(CELLS * samples, device=boxes.device) + 0.5) / (CELLS * samples)
        points = start + (end - start).clamp(min=1) * steps  # (B, P, 2, 7 * samples)
        on_map, points = points <= sizes, points.clamp(min=0).minimum(sizes - 1)
        low, rest = points.floor().long(), points.frac()
        taps = torch.stack([low, (low + 1).minimum(sizes - 1)], dim=-1)
        weights = torch.stack([1 - rest, rest], dim=-1) * on_map[..., None] / samples
        return self._read(levels, *(t.view(*t.shape[:3], CELLS, 2 * samples) for t in (taps, weights)))

    def around(self, cells: Tensor) -> Tensor:
        """(B, P, 3, 3, D): what a convolution sees at (B, P) cells, which are numbered through all levels."""
        levels = torch.bucketize(cells, self._starts, right=True) - 1
        cells, sizes = cells - self._starts[levels], self._sizes[levels]
        centres = torch.stack([cells % sizes[..., 0], cells // sizes[..., 0]], dim=-1)
        taps = centres[..., None] + torch.arange(-1, 2, device=cells.device)
        on_map = (taps >= 0) & (taps < sizes[..., None])
        return self._read(levels, (taps * on_map)[..., None], on_map.float()[..., None])

    def _read(self, levels: Tensor, taps: Tensor, weights: Tensor) -> Tensor:
        """(B, P, n, n, D) weighted sums, from the (B, P, 2, n, taps) places and weights along each axis."""
        images, cells, channels = self._table.shape
        first = self._starts[levels] + cells * torch.arange(images, device=levels.device)[:, None]
        down = first[..., None, None] + taps[:, :, 1] * self._sizes[levels, 0, None, None]
        rows = down[:, :, :, None, :, None] + taps[:, :, 0, None, :, None, :]
        shares = weights[:, :, 1, :, None, :, None] * weights[:, :, 0, None, :, None, :]
        sums = embedding_bag(
            rows.flatten(4).flatten(0, 3),
            self._table.view(-1, channels),
            per_sample_weights=shares.flatten(4).flatten(0, 3),
            mode="sum",
        )
        return sums.view(*rows.shape[:4], channels)
