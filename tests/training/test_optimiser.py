import pytest
import torch
from msgspec.structs import replace
from torch import nn

from minictl.models.faster_rcnn import FasterRCNN
from minictl.models.muon import Muon, orthogonal
from minictl.training.optimiser import Optimiser
from minictl.training.presets import NARROW, PAPER_VOC
from minictl.training.state import State


@pytest.mark.parametrize("shape", [(8, 40), (40, 8)])
def test_weak_directions_become_as_strong_as_the_others(shape):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    along = left.T @ orthogonal(left * torch.logspace(3, 1, 8) @ right) @ right.T
    assert ((along.diag() - 1).abs() < 0.35).all()
    torch.testing.assert_close(along, along.diag().diag(), atol=1e-2, rtol=0)


@pytest.mark.parametrize("size", [0, 1e-13, 1e-30])
def test_a_faded_gradient_is_not_blown_up(size):
    assert orthogonal(size * torch.eye(4, 9)).norm() < 1e-2


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_kernel_moves_as_torchs_muon_moves_its_matrix(layout):
    torch.manual_seed(0)
    start = torch.randn(8, 4, 3, 3)
    kernel, matrix = nn.Parameter(start.clone(memory_format=layout)), nn.Parameter(start.flatten(1).clone())
    ours = Muon([{"params": [kernel], "lr": 0.1}], weight_decay=0.5)
    theirs = torch.optim.Muon([matrix], 0.1, weight_decay=0.5, momentum=0.9, adjust_lr_fn="match_rms_adamw")
    for gradient in torch.randn(5, *start.shape):
        kernel.grad, matrix.grad = gradient.clone(memory_format=layout), gradient.flatten(1)
        ours.step()
        theirs.step()
    # The two scale by different norms first, and leave each singular value elsewhere between 0.7 and 1.2.
    moved = matrix - 0.95**5 * start.flatten(1)
    assert (kernel.flatten(1) - matrix).norm() < 0.25 * moved.norm()


def test_muon_takes_the_hidden_layers_and_adamw_the_rest():
    model = FasterRCNN(NARROW, classes=20)
    weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    plan = replace(PAPER_VOC, optimiser="Muon")
    optimiser = Optimiser(list(weights.values()), model.backbone.body, model.output_layers, plan)
    for weight in weights.values():
        weight.grad = torch.ones_like(weight)
    optimiser.step(1e-3)

    by_muon = {name for name, weight in weights.items() if "momentum" in optimiser.moments(weight)}
    by_adamw = {name for name, weight in weights.items() if "exp_avg" in optimiser.moments(weight)}
    assert by_adamw == weights.keys() - by_muon
    assert {"backbone.body.layer3.0.conv1.weight", "roi_heads.iou_head.0.fc6.weight"} <= by_muon
    others = ("bias", "layer4", "box_predictor", "iou_head.1", "cls_logits", "bbox_pred")
    assert by_adamw == {name for name in weights if any(part in name for part in others)}


def test_timing_an_update_leaves_no_trace():
    model = FasterRCNN(NARROW, classes=2)
    state = State(model, model.backbone.body, replace(PAPER_VOC, optimiser="Muon"), model.output_layers)
    assert state.seconds_an_update() > 0
    assert all(weight.grad is None and not state.optimiser.moments(weight) for weight in state.parameters)
    torch.testing.assert_close(model.state_dict(), state.teacher.state_dict(), rtol=0, atol=0)
