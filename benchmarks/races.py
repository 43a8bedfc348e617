"""minictl beside the stock stack, from JPEG files to results. Each side gives its start-up apart."""

import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import fmean

import numpy as np
import safetensors.torch
import torch
from msgspec.structs import replace
from PIL import Image
from torchvision.transforms.functional import to_tensor

import minictl as api
from made_inputs import repeated_set, small_run
from minictl import defaults
from minictl.mining.publishing import current_selection
from minictl.model_file import load_model
from minictl.models.weights import find_file, read_checkpoint
from minictl.run import Run
from minictl.training.batches import batches
from minictl.training.detector_trainer import DetectorTrainer
from minictl.training.examples import training_set
from minictl.training.loop import take_step
from minictl.training.request import Request
from sets import apart, minictl, print_row, seconds
from stock_detector import StockStep, stock_twin
from stock_encoders import stock_looker

type Timing = tuple[float, float]  # seconds for each further image or step, and of the start-up

EVERYDAY = "voc"
TURNS = 5  # a shared host's speed drifts by a third within a minute, which would decide a single race


def report(work: str, baseline: str, theirs: Timing, ours: Timing) -> None:
    ratio = f"{theirs[0] / ours[0]:.2f}"
    print_row(work, baseline, f"{theirs[0]:.3g}", f"{ours[0]:.3g}", ratio, theirs[1], ours[1])


def cpu_mining(sets: Sequence[Path], work: Path, quality: str) -> None:
    """The plain starter sees each image once, with OWL-ViT and the small DINOv2. Its head is not timed."""
    baseline, dinov2, few, many = {
        "fast": ("OWL-ViT alone", None, 4, 44),
        "balanced": ("the plain starter's networks", defaults.FAST_DISCRIMINATOR, 1, 7),
    }[quality]
    sets = [folder for folder in sets if folder.name != EVERYDAY] or sets
    files = [file for folder in sets for file in sorted((folder / "test").iterdir())[:5]]
    ours = [apart(our_mining, folder, work, quality, "cpu", few, many) for folder in sets]
    mean = (fmean(timing[0] for timing in ours), fmean(timing[1] for timing in ours))
    theirs = apart(stock_mining, files, "cpu", 1, False, dinov2)
    report(f"`mine --quality {quality}`, an image", baseline, theirs, mean)


def cpu_step(sets: Sequence[Path], work: Path) -> None:
    """On the sets that the preset was made for, with a model whose teacher has begun to find boxes."""
    for folder in [folder for folder in sets if folder.name in ("bccd", "uodd")] or sets[:1]:
        run = small_run(folder, work)
        model = minictl("retrain", "--run", run.folder, "--offline", "--iterations", 60)[0]["model_file"]
        request = Request.of("retrained", online=True, init=model, device="cpu")
        turns = [
            (apart(stock_step, run, request, False, 3, 8), apart(our_step, run, request, 3, 8))
            for _ in range(TURNS)
        ]
        theirs, ours = np.median(turns, axis=0).tolist()
        report(f"an online step, `cpu` preset, {folder.name}", "stock torchvision", theirs, ours)


def on_a_gpu(source: Path, work: Path, device: str, trial: bool) -> None:
    few, many, steps = (1, 3, 1) if trial else (64, 1088, 20)
    files = sorted((repeated_set(source, many, work) / "images").iterdir())
    ours = apart(our_mining, source, work, "balanced", device, few, many)
    singly = apart(stock_mining, files[: 3 * few], device, 1, False, defaults.DISCRIMINATOR)
    report("`mine`, a view", "stock transformers, one at a time, fp32", singly, ours)
    batched = apart(stock_mining, files[: 8 * few], device, 1 if trial else 32, True, defaults.DISCRIMINATOR)
    report("`mine`, a view", "stock transformers, batches of 32, bf16", batched, ours)

    run, sizes = small_run(source, work), {"scale": 64, "batch": 2} if trial else {}
    options = {"preset": "paper-voc", "classifier": "plain", "device": device, **sizes}
    model = api.retrain(
        run=run.folder, backbone_weights=resnet101(work), iterations=steps, **options
    ).model_file
    request = Request.of("retrained", online=True, init=model, **options)
    theirs = min(apart(stock_step, run, request, bf16, 1 if trial else 4, steps) for bf16 in (False, True))
    ours = apart(our_step, run, request, 1 if trial else 4, steps)
    report("an online step, R101-FPN, 16 images", "stock torchvision, fp32 or bf16", theirs, ours)
    theirs = min(
        apart(stock_prediction, Path(model), files[: 4 * few], device, bf16) for bf16 in (False, True)
    )
    ours = apart(our_prediction, Path(model), [repeated_set(source, n, work) for n in (few, many)], device)
    report("`predict`, R101-FPN, an image", "stock torchvision, fp32 or bf16", theirs, ours)
    print(f"\n{torch.cuda.get_device_name(device) if device != 'cpu' else 'A trial on the CPU'}")


def resnet101(work: Path) -> Path:
    """ResNet-50's weights with blocks that add nothing: as slow as ResNet-101, and a working network."""
    state = dict(read_checkpoint(find_file("timm/resnet50.a1_in1k", "--backbone-weights").file))
    last = {name.removeprefix("layer3.5."): state[name] for name in state if name.startswith("layer3.5.")}
    for block in range(6, 23):
        for name, tensor in last.items():
            state[f"layer3.{block}.{name}"] = tensor * (name not in ("bn3.weight", "bn3.bias"))
    safetensors.torch.save_file(state, file := work / "resnet101.safetensors")
    return file


def further(few: int, many: int, few_seconds: float, many_seconds: float) -> Timing:
    each = (many_seconds - few_seconds) / (many - few)
    return each, few_seconds - few * each


def our_mining(source: Path, work: Path, quality: str, device: str, few: int, many: int) -> Timing:
    """A CPU is timed by the image, tiles and all. The GPU's row is of one pass, and so by the view."""
    images, timings = repeated_set(source, many, work) / "images", []
    with tempfile.TemporaryDirectory(dir=work) as home:
        options = {"quality": quality, "device": device}
        learnt = api.prototypes(
            shots=source / "shots_5.json", run=Path(home, "shots"), **options
        ).prototypes_file
        for turn, count in enumerate((few, few, many)):  # the first warms the imports up
            start = time.perf_counter()
            done = api.mine(images, prototypes=learnt, sample=count, run=Path(home, str(turn)), **options)
            timings.append((done.images if device == "cpu" else done.encoded, time.perf_counter() - start))
    counts, taken = zip(*timings[1:], strict=True)
    return further(*counts, *taken)


def stock_mining(files: Sequence[Path], device: str, batch: int, bf16: bool, dinov2: str | None) -> Timing:
    start = time.perf_counter()
    look = stock_looker(device, batch, bf16, dinov2)
    look(files[:batch])
    start_up = time.perf_counter() - start
    return seconds(partial(look, files)) / len(files), start_up


def our_prediction(model: Path, homes: Sequence[Path], device: str) -> Timing:
    done = [
        api.predict(home / "images", home / "boxes.json", detector=model, device=device)
        for home in (homes[0], *homes)
    ]
    return further(done[1].images, done[2].images, done[1].seconds, done[2].seconds)


@torch.no_grad()
def stock_prediction(file: Path, files: Sequence[Path], device: str, bf16: bool) -> Timing:
    start, ours = time.perf_counter(), load_model(file)
    model = (
        stock_twin(ours.detector, min_size=ours.card.scale.short, max_size=ours.card.scale.long)
        .to(device)
        .eval()
    )

    def predict(files: Sequence[Path]) -> None:
        for first in range(0, len(files), 16):
            images = [
                to_tensor(Image.open(one).convert("RGB")).to(device) for one in files[first : first + 16]
            ]
            with torch.autocast(torch.device(device).type, torch.bfloat16, bf16):
                [found["boxes"].cpu() for found in model(images)]

    predict(files[:16])
    start_up = time.perf_counter() - start
    return seconds(partial(predict, files)) / len(files), start_up


def _trainer(run: Run, request: Request) -> DetectorTrainer:
    data = training_set(
        current_selection(run, run.record()), shots_only=False, careful=not request.by_the_paper
    )
    trainer = DetectorTrainer(run, request, data)
    if request.by_the_paper:  # every view at the full scale
        trainer.plan = replace(trainer.plan, zoom=(1, 1))
    return trainer


def _timed_steps(
    trainer: DetectorTrainer, step: Callable[..., object], start: float, warm_up: int, steps: int
) -> Timing:
    stream = batches(trainer.data, trainer.plan, 0, trainer.per_pass, trainer.device)

    def take(count: int) -> float:
        for passes in islice(stream, count):
            step(passes)
        torch.zeros(1, device=trainer.device).item()  # waits for a GPU
        return time.perf_counter()

    warm = take(warm_up)
    return (take(steps) - warm) / steps, warm - start


def our_step(run: Run, request: Request, warm_up: int, steps: int) -> Timing:
    start, trainer = time.perf_counter(), _trainer(run, request)
    trainer.set_up()
    last = trainer.plan.iterations - 1  # whose learning rate leaves the model as it is
    step = partial(take_step, trainer.state, trainer.stages[-1], plan=trainer.plan, number=last)
    return _timed_steps(trainer, step, start, warm_up, steps)


def stock_step(run: Run, request: Request, bf16: bool, warm_up: int, steps: int) -> Timing:
    start, trainer = time.perf_counter(), _trainer(run, request)
    return _timed_steps(
        trainer, StockStep(trainer.start.model, trainer.plan, trainer.device, bf16), start, warm_up, steps
    )
