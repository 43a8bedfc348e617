"""Stock torchvision is the oracle."""

import math
from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close
from torchvision.models.detection import FasterRCNN as Stock
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone
from torchvision.ops import MultiScaleRoIAlign
from torchvision.transforms.functional import pil_to_tensor

from minictl.models.architecture import Architecture
from minictl.models.faster_rcnn import FasterRCNN, padded
from minictl.models.pyramid import Pyramid
from minictl.models.resnet import normalised
from minictl.models.roi_heads import iou_corrected
from minictl.models.sources import Source
from minictl.models.suppression import detections
from minictl.models.targets import Targets
from minictl.training.planning import backbone_share
from minictl.training.start import from_backbone
from scenes import scene

EVERY = 8000  # a sample this large takes all, so that chance plays no part
IMAGES = [pil_to_tensor(scene(0)[0].resize((128, 96))), pil_to_tensor(scene(1)[0].resize((96, 110)))]
BOXES = torch.tensor([[[10, 10, 60, 50], [70, 30, 120, 90]], [[20, 30, 70, 100], [0, 0, 0, 0.0]]])
TARGETS = Targets(
    BOXES,
    torch.tensor([[1, 2], [2, 0]]),
    torch.tensor([[Source.LABEL, Source.OFFLINE], [Source.ONLINE, Source.PADDING]]),
    torch.ones(2, 2),
    torch.zeros(2, 2, dtype=torch.bool),
)


def pretrained(**changes):
    torch.manual_seed(0)
    return from_backbone(Architecture("resnet18", proposals=40, **changes), 2, None, True).model


@pytest.fixture(scope="module")
def twins():
    ours = pretrained(iou_branch=False, regions=EVERY)
    ours.rpn.anchors_taught = EVERY
    for layer in (ours.roi_heads.box_predictor.cls_score, ours.roi_heads.box_predictor.bbox_pred):
        torch.nn.init.normal_(layer.weight, std=0.1)
    stock = Stock(
        resnet_fpn_backbone(backbone_name="resnet18", weights=None), 3, min_size=96, max_size=128,
        rpn_pre_nms_top_n_test=40, rpn_post_nms_top_n_test=40,
        rpn_pre_nms_top_n_train=80, rpn_post_nms_top_n_train=80,
        rpn_batch_size_per_image=EVERY, box_batch_size_per_image=EVERY,
    )  # fmt: skip
    stock.load_state_dict(ours.state_dict())
    return ours, stock


def test_a_new_pyramid_is_standardised_on_the_first_images():
    model, pixels = pretrained(), padded(IMAGES)[0]
    model.fit_new_pyramid(pixels)
    deviation, mean = torch.std_mean(model.backbone(normalised(pixels))["0"], dim=(0, 2, 3))
    assert_close(mean, torch.zeros(256), atol=1e-3, rtol=0)
    assert_close(deviation, torch.full((256,), 0.7), atol=1e-3, rtol=0)


def test_a_backbone_with_small_weights_learns_more_slowly():
    resnet = pretrained().backbone.body
    assert backbone_share(resnet) == 1
    for parameter in resnet.parameters():
        torch.nn.init.normal_(parameter, std=0.02)
    assert backbone_share(resnet) == 0.1


def test_boxes_equal_torchvisions(twins):
    ours, stock = twins
    with torch.no_grad():
        expected = stock.eval()([image / 255 for image in IMAGES])
    found = detections(*ours.score(*padded(IMAGES)), 0.05, 100)
    for boxes, labels, scores, theirs in zip(*found, expected, strict=True):
        real = scores > 0
        assert real.sum() > 10
        assert_close(
            (boxes[real], labels[real] + 1, scores[real]),
            (theirs["boxes"], theirs["labels"], theirs["scores"]),
            atol=2e-3,
            rtol=1e-4,
        )


def test_losses_and_gradients_equal_torchvisions(twins):
    ours, stock = twins
    targets = [
        {"boxes": b[real], "labels": n[real]}
        for b, n, real in zip(BOXES, TARGETS.labels, TARGETS.objects, strict=True)
    ]
    expected = stock.train()([image / 255 for image in IMAGES], targets)
    names = {
        "objectness": "loss_objectness",
        "proposal box": "loss_rpn_box_reg",
        "class": "loss_classifier",
        "box": "loss_box_reg",
    }
    losses = {names[name]: value for name, value in ours(*padded(IMAGES), TARGETS).items()}
    assert_close(losses, expected, atol=1e-5, rtol=1e-4)
    for own in (losses, expected):
        sum(own.values()).backward()
    assert_close(*({name: p.grad for name, p in m.named_parameters()} for m in twins), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("samples", [1, 2])
def test_pooling_equals_roi_align_on_every_level_and_at_the_edges(samples):
    torch.manual_seed(0)
    maps = [torch.rand(2, 3, 160 >> level, 192 >> level) for level in range(4)]
    boxes = (torch.rand(2, 60, 2, 2) * torch.tensor([768, 640])).sort(dim=2).values.flatten(2)
    boxes[:, :4] = torch.tensor([[0, 0, 768, 640], [766, 639, 768, 640], [0, 0, 0, 0], [0, 0, 224, 224]])
    expected = MultiScaleRoIAlign(list("0123"), 7, samples)(
        dict(zip("0123", maps, strict=True)), list(boxes), [(640, 768)]
    )
    assert_close(
        Pyramid(maps).pool(boxes, samples).flatten(0, 1).permute(0, 3, 1, 2), expected, atol=1e-4, rtol=0
    )


def test_eq_7_by_hand():
    assert_close(iou_corrected(torch.tensor([0.9, 0.5]), torch.tensor([0.4, 0.98])), torch.tensor([0.6, 0.7]))


def test_eq_8_weighs_the_iou_error_by_a_half():
    heads = pretrained().roi_heads
    for parameter in (*heads.iou_head[1].parameters(), *heads.box_predictor.bbox_pred.parameters()):
        torch.nn.init.zeros_(parameter)  # every box stays where it is, and its IoU is guessed as 0.5
    features = Pyramid([torch.rand(2, 256, 32 >> level, 32 >> level) for level in range(4)])
    losses = heads.losses(features, torch.zeros(2, 1, 4), TARGETS)  # the only proposals are the true boxes
    assert losses["IoU"].item() == pytest.approx(0.5 * (1 - 0.5) ** 2)


def test_a_box_of_less_trust_is_taught_partly_as_background():
    heads = pretrained(iou_branch=False).roi_heads
    torch.nn.init.zeros_(heads.box_predictor.cls_score.weight)
    heads.box_predictor.cls_score.bias.data = torch.tensor([0.5, 0.25, 0.25]).log()
    features = Pyramid([torch.rand(2, 256, 32 >> level, 32 >> level) for level in range(4)])
    losses = heads.losses(features, torch.zeros(2, 1, 4), replace(TARGETS, trust=TARGETS.trust * 0.75))
    assert losses["class"].item() == pytest.approx(-0.75 * math.log(0.25) - 0.25 * math.log(0.5))


def test_bf16_keeps_geometry_in_fp32_and_stays_near_it():
    model = pretrained(channels=32, head_width=32, regions=16, classifier="cosine")
    torch.manual_seed(1)
    exact = model(*padded(IMAGES), TARGETS)
    model.precision, seen = torch.bfloat16, []
    model.backbone.register_forward_hook(lambda _, __, features: seen.append(features["0"].dtype))
    torch.manual_seed(1)
    losses = model(*padded(IMAGES), TARGETS)
    sum(losses.values()).backward()
    boxes, scores = model.score(*padded(IMAGES))
    assert (seen[0], boxes.dtype, scores.dtype) == (torch.bfloat16, torch.float32, torch.float32)
    assert_close(losses["objectness"], exact["objectness"], atol=0.02, rtol=0)
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.requires_grad)


def test_a_batch_without_objects_has_finite_gradients():
    model = FasterRCNN(Architecture("resnet18", channels=16, head_width=16, proposals=10), 2)
    empty = Targets(
        BOXES * 0, TARGETS.labels * 0, torch.full((2, 2), Source.PADDING), TARGETS.trust, TARGETS.unlabelled
    )
    sum(model(*padded(IMAGES), empty).values()).backward()
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.requires_grad)
