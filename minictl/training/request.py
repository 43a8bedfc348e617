"""What `train`, `finetune` and `retrain` are asked to do."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from minictl.errors import MinictlError
from minictl.mining.job import absolute, name_or_path, override
from minictl.models.architecture import Backbone, Classifier
from minictl.run import ModelName

Preset = Literal["cpu", "gpu", "paper-voc", "paper-coco"]
Mingling = Literal["both", "proposals", "nms", "none"]  # where the offline boxes enter Eq. 6
Layers = Literal["outputs", "head", "all"]  # what learns: the output layers, the whole RoI head, or all
Distractors = Literal["uom", "anywhere", "nowhere"]  # where a background box may be a novel object

MODES: dict[ModelName, str] = {
    "base": "base training",
    "fewshot": "TFA fine-tuning",
    "final": "final fine-tuning",
}


class Request(Struct, frozen=True):
    """The options, checked. One that is None is the preset's."""

    model: ModelName  # the one that is made
    preset: Preset | None = None
    iterations: Annotated[int, Meta(ge=1, le=10**8)] | None = None
    backbone: Backbone | None = None
    backbone_weights: str | None = None
    init: str | None = None
    narrow: bool = False
    classifier: Classifier | None = None
    iou_branch: bool | None = None
    scale: Annotated[int, Meta(ge=64, le=4096)] | None = None
    batch: Annotated[int, Meta(ge=1, le=4096)] | None = None
    learning_rate: Annotated[float, Meta(gt=0, le=1e6)] | None = None
    vary_colour: bool | None = None
    images_per_pass: Annotated[int, Meta(ge=1)] | None = None
    device: str | None = None
    seed: Annotated[int, Meta(ge=0, lt=2**32)] = 0

    # Of `retrain`.
    online: bool = False
    shots_only: bool = False
    mingle: Mingling = "both"

    # Of `finetune`.
    layers: Layers | None = None
    imprint: bool = False
    cgdp: bool = False
    refine: bool = False
    refine_iterations: Annotated[int, Meta(ge=2, le=10**8)] | None = None
    cgnl: bool = True
    distractors: Distractors = "uom"

    @classmethod
    def of(cls, model: ModelName, **options: Any) -> Request:
        if options.get("init") and options.get("backbone_weights") and not options.get("refine"):
            raise MinictlError(
                "Give --init or --backbone-weights, not both: a detector has its own backbone."
            )
        options["init"] = options.get("init") and str(absolute(options["init"]))
        options["backbone_weights"] = name_or_path(options.get("backbone_weights"))
        return override(cls(model), **options)

    @property
    def mode(self) -> str:
        return MODES.get(self.model) or (
            "shots only" if self.shots_only else "online" if self.online else "offline"
        )

    @property
    def by_the_paper(self) -> bool:
        return str(self.preset).startswith("paper")

    @property
    def fine_tunes(self) -> bool:
        return self.model in ("fewshot", "final")
