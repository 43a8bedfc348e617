"""A convolution with its bias, its shortcut and its ReLU as one cuDNN kernel.

Apart, each of the last three is a pass over the feature map. torch has the kernel, but no gradient for it.
"""

from typing import Any

import torch
from torch import Tensor, nn


def can_fuse(features: Tensor) -> bool:
    cudnn = torch.version.cuda is not None and torch.backends.cudnn.enabled
    return cudnn and features.is_cuda and features.dtype == torch.bfloat16


class RectifiedConvolution(torch.autograd.Function):
    """relu(convolution + bias + shortcut). The bias does not learn."""

    @staticmethod
    def forward(
        context: Any,
        features: Tensor,
        kernel: Tensor,
        shortcut: Tensor | None,
        bias: Tensor,
        layer: nn.Conv2d,
    ) -> Tensor:
        geometry: Any = layer.stride, layer.padding, layer.dilation, 1
        if shortcut is None:
            outputs = torch.cudnn_convolution_relu(features, kernel, bias, *geometry)
        else:
            outputs = torch.cudnn_convolution_add_relu(features, kernel, shortcut, 1, bias, *geometry)
        context.save_for_backward(features, kernel, outputs)
        context.geometry = geometry[:3]
        return outputs

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (features, kernel, outputs), wanted = context.saved_tensors, context.needs_input_grad
        gradient = torch.ops.aten.threshold_backward(gradients[0], outputs, 0)
        of_features, of_kernel, _ = torch.ops.aten.convolution_backward(
            gradient, features, kernel, None, *context.geometry, False, (0, 0), 1, (*wanted[:2], False)
        )
        return of_features, of_kernel, gradient if wanted[2] else None, None, None
