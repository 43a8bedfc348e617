"""Retraining: mine each set's `pool/`, retrain with the default preset, and score on `test/`.

python benchmarks/retraining.py SETS --work WORK --only bccd uodd

`pool.json` is never read. Finished models in `--work` are reused, and a stopped training goes on.
"""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from sets import command_line, find_sets, minictl, print_header, print_machine, print_row

MODES = ("shots-only", "offline", "online")


def trained(run: Path, mode: str) -> Path:
    """Offline and online training go on from one warm-up, which the run keeps."""
    model = run.with_name(f"{run.name}-{mode}.safetensors")
    if not model.exists():
        shutil.copy(minictl("retrain", "--run", run, f"--{mode}")[0]["model_file"], model)
    return model


def tested(run: Path, folder: Path, detector: object) -> tuple[float, float]:
    """AP50, and images a second. The starter is given a run without a cache."""
    with TemporaryDirectory() as cold:
        for name in ("run.json", "prototypes.safetensors"):
            shutil.copy(run / name, cold)
        options = ("--run", cold, "--images", folder / "test", "--detector", detector)
        done = minictl("predict", *options, "--out", Path(cold, "boxes.json"))[0]
        scores = minictl("eval", "--truth", folder / "test.json", "--predictions", done["out"])[0]
    return 100 * scores["mean"]["ap50"], done["images"] / done["seconds"]


def second_round(run: Path, folder: Path, model: Path, co_mining: str) -> list[float]:
    """AP50, and the precision and recall at the default threshold."""
    other = run.with_name(f"{run.name}-second-round")
    inputs = ("--images", folder / "test", "--shots", folder / "shots_5.json", "--detector", model)
    minictl("mine", "--run", other, "--fresh", *inputs, co_mining)
    mean = minictl("eval", "--run", other, "--truth", folder / "test.json")[0]["mean"]
    return [100 * mean[name] for name in ("ap50", "precision", "recall")]


def main() -> None:
    options = command_line(__doc__).parse_args()
    rounds = []
    print_header("set", "starter", *MODES, "images a second: starter", "online")
    for folder in find_sets(options, "pool"):
        run = options.work / folder.name
        minictl("mine", "--run", run, "--images", folder / "pool", "--shots", folder / "shots_5.json")
        models = [trained(run, mode) for mode in MODES]
        scores, speeds = zip(*(tested(run, folder, one) for one in ("starter", *models)), strict=True)
        print_row(folder.name, *scores, speeds[0], speeds[-1])
        with_eq_4, without = (second_round(run, folder, models[-1], f"--{no}co-mining") for no in ("", "no-"))
        rounds.append((folder.name, *with_eq_4, *without))
    print_header(
        "`mine --detector`", "AP50", "precision", "recall", "without Eq. 4: AP50", "precision", "recall"
    )
    for row in rounds:
        print_row(*row)
    print_machine()


if __name__ == "__main__":
    main()
