"""Other people's weights, in the layouts in which they are published."""

import argparse

import pytest
import torch
import torchvision
from torch.testing import assert_close

from minictl import MinictlError
from minictl.data.dataset import Category
from minictl.models.architecture import Architecture
from minictl.models.discriminators import find_discriminator
from minictl.models.resnet import normalised
from minictl.models.weights import find_file, read_checkpoint
from minictl.training.start import from_backbone, from_detector

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def imagenet():
    return read_checkpoint(find_file("timm/resnet18.a1_in1k", "").file)


def test_a_moco_file_gives_the_stock_resnets_last_stage(tmp_path, imagenet):
    state = {f"module.encoder_q.{name}": tensor for name, tensor in imagenet.items()}
    torch.save(
        {"epoch": 800, "state_dict": state | {"module.queue": torch.zeros(1)}}, tmp_path / "moco.pth.tar"
    )
    stock = torchvision.models.resnet18().eval()
    stock.load_state_dict(imagenet)
    pixels = torch.randint(256, (1, 64, 96, 3), dtype=torch.uint8)
    encoder = find_discriminator(str(tmp_path / "moco.pth.tar"), CPU)
    encoder.dtype = torch.float32
    expected = torch.nn.Sequential(*list(stock.children())[:-2])(normalised(pixels.permute(0, 3, 1, 2)))
    assert_close(encoder.encode(pixels)["patches"], expected.permute(0, 2, 3, 1), atol=1e-3, rtol=1e-3)


def test_a_file_that_lacks_a_tensor_is_refused(tmp_path, imagenet):
    torch.save(
        {name: t for name, t in imagenet.items() if name != "layer4.1.conv2.weight"}, tmp_path / "cut.pth"
    )
    with pytest.raises(MinictlError, match=r"lacks layer4\.1\.conv2\.weight"):
        find_discriminator(str(tmp_path / "cut.pth"), CPU)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_no_pickle_is_executed(tmp_path):
    torch.save({"state_dict": Trap(tmp_path / "sprung")}, tmp_path / "trap.pth")
    with pytest.raises(MinictlError, match="not a checkpoint of plain tensors"):
        read_checkpoint(tmp_path / "trap.pth")
    assert not (tmp_path / "sprung").exists()


def test_a_torchvision_checkpoint_starts_all_but_the_output_layers(tmp_path):
    stock = torchvision.models.detection.fasterrcnn_resnet50_fpn(
        weights=None, weights_backbone=None
    ).state_dict()
    # The published COCO file has the names of an older torchvision.
    old = {
        name.replace("conv.0.0.", "conv.").replace("_blocks.0.0.", "_blocks.0."): t
        for name, t in stock.items()
    }
    torch.save({"model": old, "args": argparse.Namespace(lr=0.02)}, tmp_path / "coco.pth")
    ours = from_detector(tmp_path / "coco.pth", Architecture(), [Category(1, "coin")], False).model
    assert ours.architecture.backbone == "resnet50"
    for name in (
        "backbone.body.layer4.2.conv3.weight",
        "rpn.head.conv.0.0.weight",
        "roi_heads.box_head.fc7.bias",
    ):
        assert torch.equal(ours.state_dict()[name], stock[name])
    assert ours.roi_heads.box_predictor.cls_score.out_features == 2


def test_a_backbone_is_never_swapped_or_left_random(monkeypatch):
    with pytest.raises(MinictlError, match="holds a resnet18, but --backbone is resnet101"):
        from_backbone(Architecture(), 1, "timm/resnet18.a1_in1k", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(MinictlError, match="--backbone resnet101, resnet50 or resnet18"):
        from_backbone(Architecture(), 1, "nobody/resnet101", False)
