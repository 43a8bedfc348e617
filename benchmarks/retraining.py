"""Retraining: mine each set's `pool/`, retrain with the default preset, and score on `test/`.

python benchmarks/retraining.py SETS --work WORK --only bccd uodd

`pool.json` is never read. Finished models in `--work` are reused, and a stopped training goes on.
"""

import shutil
from pathlib import Path

from sets import command_line, find_sets, minictl, print_header, print_machine, print_row

MODES = ("shots-only", "offline", "online")


def trained(run: Path, mode: str) -> Path:
    """Offline and online training go on from one warm-up, which the run keeps."""
    model = run.with_name(f"{run.name}-{mode}.safetensors")
    if not model.exists():
        shutil.copy(minictl("retrain", "--run", run, f"--{mode}")[0]["model_file"], model)
    return model


def ap50(run: Path, folder: Path, *options: object) -> float:
    test = ("--truth", folder / "test.json", "--images", folder / "test")
    return float(100 * minictl("eval", "--run", run, *test, *options)[0]["mean"]["ap50"])


def second_round(run: Path, folder: Path, model: Path, *options: str) -> float:
    other = run.with_name(f"{run.name}-second-round")
    inputs = ("--images", folder / "test", "--shots", folder / "shots_5.json", "--detector", model)
    minictl("mine", "--run", other, "--fresh", *inputs, *options)
    return ap50(other, folder)


def main() -> None:
    options = command_line(__doc__).parse_args()
    print_header("set", "starter", *MODES, "mine --detector", "the same, no Eq. 4")
    for folder in find_sets(options, "pool"):
        run = options.work / folder.name
        minictl("mine", "--run", run, "--images", folder / "pool", "--shots", folder / "shots_5.json")
        models = [trained(run, mode) for mode in MODES]
        scores = [ap50(run, folder, "--detector", detector) for detector in ("starter", *models)]
        scores += [second_round(run, folder, models[-1], flag) for flag in ("--co-mining", "--no-co-mining")]
        print_row(folder.name, *scores)
    print_machine()


if __name__ == "__main__":
    main()
