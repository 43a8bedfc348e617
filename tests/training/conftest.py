import pytest
from msgspec.structs import replace

from minictl.model_file import load_model


@pytest.fixture
def cramped(trained):
    """The model, with too few proposals for the three objects of a scene."""
    model = load_model(trained / "retrained.safetensors")
    model.detector.architecture = replace(model.card.architecture, proposals=2)
    model.card = replace(model.card, architecture=model.detector.architecture)
    return model
