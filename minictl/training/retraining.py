"""The `retrain` function. torch is imported only once the input has passed its checks."""

from typing import Annotated

from msgspec import Meta, Struct

from minictl import defaults
from minictl.errors import MinictlError
from minictl.mining.job import absolute, name_or_path, override
from minictl.mining.publishing import current_selection
from minictl.models.architecture import Backbone, Classifier
from minictl.run import PathLike, Run
from minictl.training.examples import training_set
from minictl.training.presets import Preset
from minictl.training.summary import TrainingSummary


class Request(Struct, frozen=True):
    """The options of `retrain`, checked."""

    online: bool = True
    shots_only: bool = False
    preset: Preset | None = None
    iterations: Annotated[int, Meta(ge=1, le=10**8)] | None = None
    backbone: Backbone | None = None
    backbone_weights: str | None = None
    init: str | None = None
    classifier: Classifier | None = None
    scale: Annotated[int, Meta(ge=64, le=4096)] | None = None
    batch: Annotated[int, Meta(ge=1, le=4096)] | None = None
    learning_rate: Annotated[float, Meta(gt=0, le=1e6)] | None = None
    vary_colour: bool | None = None
    images_per_pass: Annotated[int, Meta(ge=1)] | None = None
    device: str | None = None
    seed: Annotated[int, Meta(ge=0, lt=2**32)] = 0

    @property
    def mode(self) -> str:
        return "shots only" if self.shots_only else "online" if self.online else "offline"


def retrain(
    *,
    run: PathLike = defaults.RUN,
    online: bool = True,
    shots_only: bool = False,
    preset: Preset | None = None,
    iterations: int | None = None,
    backbone: Backbone | None = None,
    backbone_weights: PathLike | None = None,
    init: PathLike | None = None,
    classifier: Classifier | None = None,
    scale: int | None = None,
    batch: int | None = None,
    learning_rate: float | None = None,
    vary_colour: bool | None = None,
    images_per_pass: int | None = None,
    device: str | None = None,
    seed: int | None = None,
) -> TrainingSummary:
    """Train a Faster R-CNN on a mined run, and write `retrained.safetensors`.

    The same call goes on from its last checkpoint. An option left at None is the preset's.

    Args:
        run: The run folder.
        online: Let a teacher mine further boxes during training (MINI, Eq. 6 and 7).
        shots_only: Leave all mined boxes out, as a baseline.
        preset: "cpu", "gpu", "paper-voc" or "paper-coco". By default the device chooses.
        iterations: The number of steps.
        backbone: "resnet18", "resnet50" or "resnet101".
        backbone_weights: An ImageNet ResNet, by hub name, folder or file.
        init: A minictl model or a torchvision Faster R-CNN checkpoint to start from.
        classifier: "plain" or "cosine".
        scale: The short side of the images, in pixels, as the model sees them.
        batch: Images in a step.
        learning_rate: At its peak.
        vary_colour: Whether the strong view changes hues, which is wrong where colour tells classes apart.
        images_per_pass: Images on the device at once. Gradients add up over a batch's passes.
        device: As torch names it. By default CUDA, else the CPU.
        seed: Chooses the new weights, the images of each step and their views.

    Raises:
        MinictlError: The input cannot be used, the GPU is out of memory, or training collapsed.
    """
    request = override(
        Request(), online=online, shots_only=shots_only, preset=preset, iterations=iterations,
        backbone=backbone, backbone_weights=name_or_path(backbone_weights),
        init=init and str(absolute(init)), classifier=classifier, scale=scale, batch=batch,
        learning_rate=learning_rate, vary_colour=vary_colour, images_per_pass=images_per_pass,
        device=device, seed=seed,
    )  # fmt: skip
    if init and backbone_weights:
        raise MinictlError("Give --init or --backbone-weights, not both: a detector has its own backbone.")
    folder = Run(run)
    with folder.writing() as record:
        selection = current_selection(folder, record)
        about = selection.result.about
        data = training_set(selection, shots_only=shots_only, careful=not str(preset).startswith("paper"))
        if not any(len(example.objects) for example in data.examples):
            raise MinictlError(
                f"{folder.folder} has no box to learn from in {', '.join(about.roots)}. "
                "Mine with --shots, or lower the threshold."
            )

        from minictl.training.trainer import Trainer

        return Trainer(folder, request, data).run(record, selection)
