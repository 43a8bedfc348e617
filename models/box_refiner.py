"""A small network that sees the discriminator's patches in and around a box, and says where its edges belong.

N: boxes.  D: channels.  h, w: patches.  Boxes are corners in 0..1.
An offset is how far an edge should move, in units of its box's side.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout1d, gelu, grid_sample, normalize

from minictl.models.geometry import sides
from minictl.models.starter_head import Whitening

DIRECTIONS = 192  # of the patches' space: those in which the pool varies most
CHANNELS, HIDDEN = 16, 128
GRID, CONTEXT = 12, 1.6  # a box is seen at GRID x GRID points, which span so many times its sides
DROPOUT = 0.1
USUAL_OFFSET, MOST_OFFSET = 0.3, 0.45
MIRRORS = ((), (0,), (1,), (0, 1))  # the axes that are reversed: 0 is x and 1 is y


class BoxRefiner(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        directions = min(DIRECTIONS, width)
        self.mean = nn.Buffer(torch.zeros(width))
        self.directions = nn.Buffer(torch.zeros(width, directions))
        self.narrow = nn.Linear(directions, CHANNELS)
        self.mix = nn.Conv2d(CHANNELS, CHANNELS, 3, padding=1)
        self.halve = nn.Conv2d(CHANNELS, CHANNELS, 2, stride=2)
        self.hidden = nn.Linear(CHANNELS * (GRID // 2) ** 2 + 2, HIDDEN)
        self.output = nn.Linear(HIDDEN, 4)
        for parameter in self.output.parameters():
            nn.init.zeros_(parameter)

    @classmethod
    def upon(cls, whitening: Whitening) -> BoxRefiner:
        """An untrained one, which moves nothing. The whitening has its widest directions last."""
        refiner = cls(len(whitening.mean)).to(whitening.mean.device)
        refiner.mean.copy_(whitening.mean)
        refiner.directions.copy_(whitening.matrix[:, -DIRECTIONS:])
        return refiner

    @classmethod
    def from_state(cls, state: Mapping[str, Tensor]) -> BoxRefiner:
        refiner = cls(len(state["mean"]))
        refiner.load_state_dict(state)
        return refiner.eval().requires_grad_(False)

    def reduced(self, patches: Tensor) -> Tensor:
        """(h, w, DIRECTIONS) from (h, w, D)."""
        return (normalize(patches, dim=2) - self.mean) @ self.directions

    def crops(self, reduced: Tensor, boxes: Tensor) -> Tensor:
        """(N, CHANNELS, GRID, GRID)."""
        weight = dropout1d(self.narrow.weight.T, DROPOUT, self.training)  # whole directions drop out
        planes = (reduced @ weight + self.narrow.bias).permute(2, 0, 1)
        steps = CONTEXT * ((torch.arange(GRID, device=boxes.device) + 0.5) / GRID - 0.5)
        grid = torch.cartesian_prod(steps, steps).flip(1)
        points = (boxes[:, None, :2] + boxes[:, None, 2:]) / 2 + grid * sides(boxes)[:, None, :2]
        sampled = grid_sample(planes[None], 2 * points[None] - 1, align_corners=False)[0]
        return sampled.transpose(0, 1).unflatten(2, (GRID, GRID))

    def forward(self, crops: Tensor, boxes: Tensor, mirror: tuple[int, ...]) -> Tensor:
        """(N, 4) offsets, as judged in a mirror."""
        seen = gelu(crops.flip([3 - axis for axis in mirror]))
        seen = gelu(self.halve(seen + gelu(self.mix(seen))))
        shape = sides(boxes)[:, :2].clamp(min=1e-3).log() + 2
        offsets: Tensor = self.output(gelu(self.hidden(torch.cat([seen.flatten(1), shape], dim=1))))
        mirrored = torch.tensor([0 in mirror, 1 in mirror] * 2, device=boxes.device)
        return USUAL_OFFSET * (-offsets.roll(2, dims=1)).where(mirrored, offsets)

    def offsets(self, patches: Tensor, boxes: Tensor) -> Tensor:
        """(N, 4): the mean over all mirrors."""
        crops = self.crops(self.reduced(patches), boxes)
        return torch.stack([self(crops, boxes, mirror) for mirror in MIRRORS]).mean(dim=0)


def moved(boxes: Tensor, offsets: Tensor) -> Tensor:
    """No edge goes so far that two could cross, or leaves the view."""
    return (boxes + offsets.clamp(-MOST_OFFSET, MOST_OFFSET) * sides(boxes)).clamp(0, 1)
