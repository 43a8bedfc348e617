import pytest
import torch
from torch.nn.functional import conv2d

from minictl.models import resnet
from minictl.models.device import in_precision
from minictl.training.start import imagenet_resnet


def add_relu(features, kernel, shortcut, _, bias, *geometry):
    return (conv2d(features, kernel, bias, *geometry) + shortcut).relu()


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_fused_blocks_give_the_plain_features_and_gradients(device, monkeypatch):
    if device == "cpu":  # cuDNN's two kernels are spelt out, which leaves the gradient to be tested
        monkeypatch.setattr(torch, "cudnn_convolution_add_relu", add_relu)
        monkeypatch.setattr(torch, "cudnn_convolution_relu", lambda x, k, *a: add_relu(x, k, 0, 1, *a))
    elif not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    network = resnet.frozen_resnet("resnet18")
    imagenet_resnet("resnet18", None, True).load_into(network)
    network = torch.nn.Sequential(*network.children()).to(device, memory_format=torch.channels_last)
    torch.manual_seed(0)
    images = resnet.normalised(torch.randint(256, (2, 3, 64, 64), device=device))

    def results(fused):
        monkeypatch.setattr(resnet, "can_fuse", lambda _: fused)
        with in_precision(images.device, torch.bfloat16):
            features = network(images).float()
        learning = [parameter for parameter in network.parameters() if parameter.requires_grad]
        return features, *torch.autograd.grad(features.square().sum(), learning)

    for ours, plain in zip(results(True), results(False), strict=True):
        assert (ours - plain).norm() < 0.2 * plain.norm()  # bf16 rounds in other places
