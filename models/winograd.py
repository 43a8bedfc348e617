"""3 x 3 convolutions by Winograd's minimal filtering (Lavin and Gray, 2016), as three matrix products.

It takes as few as a quarter of the multiplications. torch's CPU kernels do not use it, and cuDNN does.

D, K: channels in and out.  T: tiles of all images.  n: a tile's side, which is its output's plus 2.
"""

from functools import lru_cache
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

POINTS = {2: (0, 1, -1), 4: (0, 1, -1, 2, -0.5)}  # of interpolation, by the side of a tile's output


class Convolution(nn.Conv2d):
    """torch's convolution, by Winograd's method where a CPU gains from it."""

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        fits = (self.kernel_size, self.stride, self.padding) == ((3, 3), (1, 1), (1, 1)) and bias is not None
        # The transforms must be small beside the products: that takes many channels, and many tiles a kernel.
        pays = self.in_channels >= 128 or (weight.requires_grad and torch.is_grad_enabled())
        if fits and pays and input.is_cpu and not torch.is_autocast_enabled("cpu"):
            for side, cells_a_channel in ((4, 4), (2, 0.5)):
                if input[:, 0].numel() >= cells_a_channel * self.in_channels:
                    return convolve(input, weight, cast(Tensor, bias), side)
        return super()._conv_forward(input, weight, bias)


def convolve(maps: Tensor, kernel: Tensor, bias: Tensor, side: int) -> Tensor:
    """`conv2d` with a padding of 1, in tiles of `side` x `side` outputs. Channels last is quickest."""
    images, channels, height, width = maps.shape
    rows, columns = -(-height // side), -(-width // side)
    of_inputs, of_kernel, of_outputs = _transforms(side, maps.device)
    cells = pad(maps.permute(0, 2, 3, 1), (0, 0, 1, columns * side + 1 - width, 1, rows * side + 1 - height))
    tiles = cells.reshape(-1, channels).index_select(0, _tile_cells(images, rows, columns, side, maps.device))
    inputs = (of_inputs @ tiles.view(len(of_inputs), -1)).view(len(of_inputs), -1, channels)  # (n * n, T, D)
    kernels = (of_kernel @ kernel.permute(2, 3, 0, 1).reshape(9, -1)).view(len(inputs), -1, channels)
    # (n * n, T, K). Either way the gradient of the second factor is transposed, so that is the smaller one.
    products = inputs @ kernels.mT if inputs.shape[1] >= kernels.shape[1] / 2 else (kernels @ inputs.mT).mT
    outputs = (of_outputs @ products.flatten(1)).view(side, side, images, rows, columns, -1)
    outputs = outputs.permute(2, 3, 0, 4, 1, 5).reshape(images, rows * side, columns * side, -1)
    # The sum comes last: on a view, a ReLU in place would copy its gradient several times.
    return outputs[:, :height, :width].permute(0, 3, 1, 2) + bias[:, None, None]


@lru_cache(maxsize=64)
def _tile_cells(images: int, rows: int, columns: int, side: int, device: torch.device) -> Tensor:
    """(n * n * T,) places among the padded cells."""
    shape = torch.Size([images, rows * side + 2, columns * side + 2])
    places = torch.arange(shape.numel(), device=device).view(shape)
    return places.unfold(1, side + 2, side).unfold(2, side + 2, side).permute(3, 4, 0, 1, 2).flatten()


@lru_cache
def _transforms(side: int, device: torch.device) -> tuple[Tensor, ...]:
    """The paper's B, G and A, by Toom-Cook's construction, each for both axes at once."""
    points = torch.tensor(POINTS[side], dtype=torch.float64, device=device)

    def evaluation(terms: int) -> Tensor:
        """Of a polynomial at the points, and at infinity."""
        last = torch.eye(terms, dtype=points.dtype, device=device)[-1:]
        return torch.cat([torch.vander(points, terms, increasing=True), last])

    one_axis = evaluation(side + 2).inverse().T, evaluation(3), evaluation(side).T
    return tuple(torch.kron(matrix.contiguous(), matrix.contiguous()).float() for matrix in one_axis)
