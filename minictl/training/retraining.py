"""The `retrain` function. torch is imported only once the input has passed its checks."""

from minictl import defaults, ranks
from minictl.errors import MinictlError
from minictl.mining.publishing import current_selection, publish
from minictl.models.architecture import Backbone, Classifier
from minictl.run import PathLike, Run
from minictl.training.examples import training_set
from minictl.training.request import Mingling, Preset, Request
from minictl.training.summary import TrainingSummary


@ranks.led
def retrain(
    *,
    run: PathLike = defaults.RUN,
    online: bool = True,
    shots_only: bool = False,
    mingle: Mingling = "both",
    preset: Preset | None = None,
    iterations: int | None = None,
    backbone: Backbone | None = None,
    backbone_weights: PathLike | None = None,
    init: PathLike | None = None,
    narrow: bool = False,
    classifier: Classifier | None = None,
    iou_branch: bool | None = None,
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
        mingle: Where the offline boxes enter Eq. 6: as the teacher's "proposals", in its last "nms", in
            "both" or in "none".
        preset: "cpu", "gpu", "paper-voc" or "paper-coco". By default the run's, else the device chooses.
        iterations: The number of steps.
        backbone: "resnet18", "resnet50" or "resnet101".
        backbone_weights: An ImageNet ResNet, by hub name, folder or file.
        init: A minictl model or a torchvision Faster R-CNN checkpoint to start from. By default the run's
            few-shot model, if there is one and no backbone is named.
        narrow: Use the "cpu" preset's narrow FPN and heads in any preset.
        classifier: "plain" or "cosine".
        iou_branch: Whether the model predicts the IoU of its boxes (Eq. 7 and 8).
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
    folder = Run(run)
    with folder.writing() as record:
        settings, fewshot = record.settings, folder.model("fewshot")
        if not (init or backbone or backbone_weights or narrow):
            init = (settings.preset and settings.detector) or (fewshot if fewshot.exists() else None)
        request = Request.of(
            "retrained", online=online, shots_only=shots_only, mingle=mingle, iterations=iterations,
            preset=preset or settings.preset, backbone=backbone, backbone_weights=backbone_weights,
            init=init, narrow=narrow, classifier=classifier, iou_branch=iou_branch, scale=scale, batch=batch,
            learning_rate=learning_rate, vary_colour=vary_colour, images_per_pass=images_per_pass,
            device=device, seed=seed,
        )  # fmt: skip
        if mingle != "both" and not (request.mode == "online" and request.by_the_paper):
            raise MinictlError(
                "--mingle takes the paper's online mining apart. Give --online and a paper preset."
            )
        selection = current_selection(folder, record)
        data = training_set(selection, shots_only=shots_only, careful=not request.by_the_paper)
        if not any(len(example.objects) for example in data.examples):
            raise MinictlError(
                f"{folder.folder} has no box to learn from in {', '.join(selection.result.about.roots)}. "
                "Mine with --shots, or lower the threshold."
            )

        from minictl.training.course import make_model

        return make_model(
            folder, request, data, selection.key, lambda: publish(folder, folder.record(), selection)
        )
