import pytest
import torch
from torch.nn.functional import conv2d

from minictl.models.winograd import convolve


@pytest.mark.parametrize("side", [2, 4])
@pytest.mark.parametrize("shape", [(2, 5, 8, 12), (1, 5, 7, 9), (3, 5, 1, 2)])
def test_outputs_and_gradients_are_those_of_conv2d(side, shape):
    torch.manual_seed(0)
    given = [torch.randn(size, requires_grad=True) for size in (shape, (6, 5, 3, 3), 6)]
    ours, theirs = convolve(*given, side), conv2d(*given, padding=1)
    weights = torch.rand_like(theirs)
    results = [(output, *torch.autograd.grad(output, given, weights)) for output in (ours, theirs)]
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)
