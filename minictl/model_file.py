"""A trained detector in one safetensors file: its card, and its tensors under `detector.`."""

from pathlib import Path

import msgspec
import safetensors.torch

from minictl.model_card import METADATA, Card, read_card
from minictl.models.faster_rcnn import FasterRCNN
from minictl.models.resnet import load_whole

COMPONENT = "detector."


def model_bytes(model: FasterRCNN, card: Card) -> bytes:
    tensors = {name: tensor.cpu().contiguous() for name, tensor in model.state_dict(prefix=COMPONENT).items()}
    return safetensors.torch.save(tensors, {METADATA: msgspec.json.encode(card).decode()})


def load_model(path: Path) -> tuple[FasterRCNN, Card]:
    card = read_card(path)
    model = FasterRCNN(card.architecture, len(card.classes))
    tensors = safetensors.torch.load_file(path)
    load_whole(
        model, {name.removeprefix(COMPONENT): tensors[name] for name in tensors}, path, "a whole model"
    )
    return model, card
