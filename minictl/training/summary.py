"""What a training returns, and what the run keeps of it for the report."""

from contextlib import suppress
from dataclasses import dataclass

import msgspec
from msgspec import Struct

from minictl.atomic import write_bytes
from minictl.run import FORMAT, ModelName, Run
from minictl.training.history import Window


@dataclass(frozen=True)
class ClassBoxes:
    name: str
    novel: bool
    labels: int  # base labels, shots and accepted boxes
    mined: int
    ignored: int


@dataclass(frozen=True)
class TrainingSummary:
    mode: str  # "online", "offline", "shots only", or the stage
    preset: str
    backbone: str
    images: int
    iterations: int
    classes: list[ClassBoxes]
    loss: float | None  # over the last steps
    online_share: float | None  # of the mined boxes that the last steps were taught
    seconds: float  # of this call
    peak_gpu_gb: float | None
    model_file: str
    logs: str
    report: str | None  # it shows the retraining alone
    correction: str | None = None  # the backbone of the correction network


class Tested(Struct, frozen=True):
    """The last `eval` of the model."""

    truth: str
    images: int
    seen: int  # of them that it was trained on
    ap: list[tuple[str, float | None, float | None]]  # a class or a group, its AP50 and its AP


class Training(Struct, frozen=True):
    """The content of training.json."""

    key: str  # the model's
    mined_with: str  # a hash of the boxes that it was taught
    summary: TrainingSummary
    plan: dict[str, object]
    history: list[Window]
    tested: Tested | None = None
    format: int = FORMAT


def read_training(run: Run, model: ModelName = "retrained") -> Training | None:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(run.training(model).read_bytes(), type=Training)
    return None


def write_training(run: Run, training: Training, model: ModelName = "retrained") -> None:
    write_bytes(run.training(model), msgspec.json.encode(training))
