"""What training starts from: an ImageNet backbone, one of our models, or a torchvision detector."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch
from msgspec.structs import replace

from minictl.data.dataset import Category, places
from minictl.errors import MinictlError
from minictl.hashing import file_digest
from minictl.model_card import Card, read_card
from minictl.model_file import load_model
from minictl.models.architecture import Architecture, Backbone
from minictl.models.faster_rcnn import FasterRCNN
from minictl.models.resnet import load_whole, resnet_state, which_resnet
from minictl.models.weights import find_file, read_checkpoint

PREDICTOR, IOU_BRANCH = "roi_heads.box_predictor.", "roi_heads.iou_head."


@dataclass(frozen=True)
class Start:
    model: FasterRCNN
    name: str
    digest: str
    card: Card | None = None  # of our own model


@dataclass(frozen=True)
class Pretrained:
    """An ImageNet ResNet's weights."""

    name: str
    digest: str
    backbone: Backbone
    state: dict[str, torch.Tensor]

    def load_into(self, resnet: torch.nn.Module) -> None:
        load_whole(resnet, self.state, self.name, f"a {self.backbone}")


def imagenet_resnet(backbone: Backbone, weights: str | None, asked: bool) -> Pretrained:
    """`asked` says that the user named the backbone, which the weights must then fit."""
    name = weights or f"timm/{backbone}.a1_in1k"
    found = find_file(name, "--backbone-weights")
    state = resnet_state(read_checkpoint(found.file))
    return Pretrained(
        name, found.digest, _agreed(which_resnet(state), backbone if asked else None, name), state
    )


def from_backbone(architecture: Architecture, classes: int, weights: str | None, asked: bool) -> Start:
    try:
        resnet = imagenet_resnet(architecture.backbone, weights, asked)
    except MinictlError as error:
        if weights and Path(weights).exists():  # they could be had, but are the wrong ones
            raise
        raise MinictlError(
            f"{error}\nOr choose another start: --backbone resnet101, resnet50 or resnet18; "
            "--backbone-weights with an ImageNet ResNet's file; or --init with a detector."
        ) from None
    model = FasterRCNN(replace(architecture, backbone=resnet.backbone), classes)
    resnet.load_into(model.backbone.body)
    return Start(model, resnet.name, resnet.digest)


def our_card(path: Path) -> Card | None:
    """None for a checkpoint that is not minictl's."""
    with suppress(MinictlError):
        return read_card(path)
    return None


def from_detector(path: Path, architecture: Architecture, classes: Sequence[Category], asked: bool) -> Start:
    """TFA's head surgery: the background and the classes that the file knows by name keep their rows."""
    card = our_card(path)
    state = load_model(path).detector.state_dict() if card else read_checkpoint(path)
    backbone = _agreed(which_resnet(state, "backbone.body."), architecture.backbone if asked else None, path)
    if not card:
        architecture = replace(architecture, channels=256, head_width=1024, smallest_anchor=32, samples=2)
    model = FasterRCNN(replace(architecture, backbone=backbone), len(classes))

    # The output layers are made anew, and so is an IoU branch where the file has none.
    keeps_branch = card and card.architecture.iou_branch and architecture.iou_branch
    anew = (PREDICTOR,) if keeps_branch else (PREDICTOR, IOU_BRANCH)
    fresh = {name: tensor for name, tensor in model.state_dict().items() if name.startswith(anew)}
    if card:
        rows = torch.tensor(
            [0, *(place + 1 if place >= 0 else -1 for place in places(classes, card.classes))]
        )
        for name in (name for name in fresh if name.startswith(PREDICTOR) and name in state):
            old, new = state[name].view(1 + len(card.classes), -1), fresh[name].view(len(rows), -1)
            new[rows >= 0] = old[rows[rows >= 0]]
    trunk = {
        name: tensor for name, tensor in state.items() if not name.startswith((*anew, "roi_heads.mask_"))
    }
    load_whole(model, trunk | fresh, path, "a Faster R-CNN like torchvision's fasterrcnn_resnet50_fpn")
    return Start(model, str(path), file_digest(path), card)


def _agreed(found: Backbone | None, asked: Backbone | None, source: object) -> Backbone:
    if found is None:
        raise MinictlError(
            f"{source} holds no ResNet-18, 50 or 101 under torchvision's names. Give --backbone-weights an "
            "ImageNet classifier, and --init a Faster R-CNN."
        )
    if asked not in (None, found):
        raise MinictlError(f"{source} holds a {found}, but --backbone is {asked}. Leave --backbone out.")
    return found
