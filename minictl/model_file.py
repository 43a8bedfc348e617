"""A trained model in one safetensors file: its card, and the tensors of each of its networks."""

from pathlib import Path

import msgspec
import safetensors.torch
from torch import nn

from minictl.model_card import METADATA, Card, read_card
from minictl.models.correction import CorrectionNetwork
from minictl.models.faster_rcnn import FasterRCNN
from minictl.models.resnet import load_whole


class Model(nn.Module):
    """The names of its networks begin those of their tensors in the file."""

    def __init__(self, card: Card, detector: FasterRCNN, correction: CorrectionNetwork | None = None) -> None:
        super().__init__()
        self.card, self.detector, self.correction = card, detector, correction

    def to_bytes(self) -> bytes:
        tensors = {name: tensor.cpu().contiguous() for name, tensor in self.state_dict().items()}
        return safetensors.torch.save(tensors, {METADATA: msgspec.json.encode(self.card).decode()})


def load_model(path: Path) -> Model:
    card = read_card(path)
    correction = CorrectionNetwork(card.correction, len(card.classes)) if card.correction else None
    model = Model(card, FasterRCNN(card.architecture, len(card.classes)), correction)
    load_whole(model, safetensors.torch.load_file(path), path, "a whole model")
    return model
