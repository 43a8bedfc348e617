"""Find the unlabelled instances of new classes in images, from a few example boxes.

summary = minictl.mine("base/", "novel.json")
"""

from importlib import import_module
from pkgutil import extend_path
from typing import TYPE_CHECKING, Any

from minictl.errors import MinictlError

if TYPE_CHECKING:
    from minictl.browsing.opening import browse
    from minictl.evaluation.prediction import predict
    from minictl.evaluation.scoring import evaluate
    from minictl.exporting.exporting import export
    from minictl.mining.pipeline import mine, prototypes
    from minictl.mining.publishing import threshold
    from minictl.splitting.splitting import split
    from minictl.training.base_training import train
    from minictl.training.finetuning import finetune
    from minictl.training.retraining import retrain

# Python started in a clone imports this folder, which lacks `models`: find that in the installed copy.
__path__ = extend_path(__path__, __name__)

__version__ = "0.1.0"
__all__ = [
    "MinictlError",
    "browse",
    "evaluate",
    "export",
    "finetune",
    "mine",
    "predict",
    "prototypes",
    "retrain",
    "split",
    "threshold",
    "train",
]

# Imported at first use, so that `minictl --help` loads none of them.
_HOMES = {
    "browse": "minictl.browsing.opening",
    "export": "minictl.exporting.exporting",
    "evaluate": "minictl.evaluation.scoring",
    "finetune": "minictl.training.finetuning",
    "mine": "minictl.mining.pipeline",
    "prototypes": "minictl.mining.pipeline",
    "predict": "minictl.evaluation.prediction",
    "retrain": "minictl.training.retraining",
    "split": "minictl.splitting.splitting",
    "threshold": "minictl.mining.publishing",
    "train": "minictl.training.base_training",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'minictl' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
