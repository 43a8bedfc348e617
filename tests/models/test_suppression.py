import pytest
import torch
from torchvision.ops import nms

from minictl.models.suppression import detections, survivors, survivors_in_parallel

NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize(
    ("suppress", "device"),
    [(survivors, "cpu"), (survivors_in_parallel, "cpu"), pytest.param(survivors, "cuda", marks=NO_GPU)],
)
def test_each_group_gets_torchvisions_nms(suppress, device):
    torch.manual_seed(0)
    corners = 100 * torch.rand(4, 200, 2)
    boxes, real = (
        torch.cat([corners, corners + 10 + 40 * torch.rand(4, 200, 2)], dim=2),
        torch.rand(4, 200) < 0.9,
    )
    # A chain, in which each box's fate hangs on that of the one before it.
    boxes[0], real[0] = (
        torch.tensor([0, 0, 10, 10]) + torch.arange(200)[:, None] * torch.tensor([3, 0, 3, 0]),
        True,
    )
    kept = suppress(boxes.to(device), real.to(device), 0.5).cpu()
    assert kept[0].tolist() == [True, False] * 100
    for own, its, ours in zip(boxes, real, kept, strict=True):
        theirs = its.nonzero()[nms(own[its], -its.nonzero()[:, 0].float(), 0.5)]
        assert ours.nonzero().equal(theirs)


def test_detections_are_padded_and_may_be_none():
    boxes = torch.tensor([0.0, 0, 10, 10]).expand(2, 3, 2, 4)
    scores = torch.tensor([[[0.6, 0.1], [0.9, 0.1], [0.1, 0.75]], [[0.1, 0.1]] * 3])
    found, labels, best = detections(boxes, scores, 0.5, 10)
    assert labels.tolist() == [[0, 1], [0, 0]]
    assert best.tolist() == [[pytest.approx(0.9), 0.75], [0, 0]]
    assert not found[1].any()
    assert detections(boxes, scores, 0.95, 10)[0].shape == (2, 0, 4)
