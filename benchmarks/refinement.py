"""Li et al.'s ablations, on a split and a base model that `examples/voc.py` has made.

python benchmarks/refinement.py voc/split-1 --k 5 --steps 600 --batch 4 --refine-steps 600

Finished rows are reused, and a stopped one goes on. The last row needs the script's `online` row.
"""

import argparse
import json
import shutil
import time
from pathlib import Path
from typing import Any

import minictl
from minictl.data.labels import load_shots
from minictl.run import Run, Settings
from minictl.training.base_training import read_base_set
from minictl.training.labelled import balanced_set, shuffled
from minictl.training.purifying import cleanest_first
from minictl.training.request import Request
from sets import print_header, print_machine, print_row

ROWS: dict[str, tuple[str, dict[str, Any]]] = {
    "plain": ("plain fine-tuning: the output layers", {}),
    "head": ("the whole RoI head", {"layers": "head"}),
    "imprint": ("the output layers, imprinted", {"imprint": True}),
    "cgdp": ("and with CGDP", {"imprint": True, "cgdp": True}),
    "full": ("and with the correction network: `--refine`", {"refine": True}),
    "no-cgnl": ("without CGNL", {"refine": True, "cgnl": False}),
    "no-uom": ("the loss without UOM", {"refine": True, "distractors": "anywhere"}),
    "cross-entropy": ("cross-entropy", {"refine": True, "distractors": "nowhere"}),
    "mini": ("MINI with the correction network", {"stage": "final", "refine": True, "cgdp": False}),
}


def scored(home: Path, row: str, options: argparse.Namespace) -> dict[str, float]:
    """All rows share one run, and so the correction network's stage on the base classes."""
    data, run, file = home / "data", Run(home / "refinement"), home / f"refinement-{row}.json"
    if not run.folder.exists():
        shutil.copytree(options.split / "base", run.folder)
    if not file.exists():
        switches = ROWS[row][1] | {"iterations": options.steps, "batch": options.batch}
        if switches.get("refine"):
            switches["refine_iterations"] = options.refine_steps
        if row == "mini":
            switches["init"] = Run(home / "online").model("retrained")
        inputs = {"shots": data / "shots.json", "images": data / "base", "annotations": data / "base.json"}
        model = minictl.finetune(run=run.folder, preset=options.preset, **inputs, **switches).model_file
        start = time.perf_counter()
        done = minictl.evaluate(data / "test.json", images=data / "test", detector=model, run=run.folder)
        figures = {name: 100 * done.groups[name].voc07_ap50 for name in ("novel", "base")}
        file.write_text(json.dumps(figures | {"speed": done.images / (time.perf_counter() - start)}))
    return json.loads(file.read_text())


def hidden_objects(home: Path, options: argparse.Namespace, seed: int) -> list[int]:
    """In the base images of a random balanced set, and of CGDP's."""
    data, run = home / "data", Run(options.split / "base")
    base, listed = read_base_set(Settings((str(data / "base"),), annotations=str(data / "base.json")))
    base, shots = shuffled(base, seed), load_shots(data / "shots.json", listed)
    request = Request.of("fewshot", init=run.model("base"), preset=options.preset, seed=seed)
    truth = json.loads((data / "hidden.json").read_bytes())
    names = {image["id"]: image["file_name"] for image in truth["images"]}
    counts = []
    for images in (base, cleanest_first(run, request, base, shots)):
        examples = balanced_set(images, shots, seed, careful=True).examples
        chosen = {example.image.name for example in examples if not example.unlabelled.any()}
        counts.append(sum(names[box["image_id"]] in chosen for box in truth["annotations"]))
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("split", type=Path, help="a folder that holds `base` and `K-shot`")
    parser.add_argument("--k", type=int, default=5)
    parser.add_argument("--preset", default="paper-voc")
    parser.add_argument("--rows", nargs="*", choices=ROWS, default=list(ROWS))
    parser.add_argument(
        "--draws", type=int, default=3, help="of the balanced set, to count hidden objects in"
    )
    for name in ("steps", "batch", "refine-steps"):
        parser.add_argument(f"--{name}", type=int)
    options = parser.parse_args()
    home = options.split / f"{options.k}-shot"

    print_header("", "novel AP50", "base AP50", "images a second")
    for row in options.rows:
        print_row(ROWS[row][0], *scored(home, row, options).values())
    print_header("draw", "hidden novel objects: a random set", "CGDP's")
    for seed in range(options.draws):
        print_row(seed, *hidden_objects(home, options, seed))
    print_machine()


if __name__ == "__main__":
    main()
