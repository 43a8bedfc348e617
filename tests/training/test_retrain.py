"""Real training, of a small model on small images."""

import shutil
import sys
import time

import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.overrides import TorchFunctionMode
from torchvision.transforms.functional import pil_to_tensor

import minictl
from minictl import MinictlError
from minictl.models.faster_rcnn import padded
from minictl.run import Run
from minictl.training.steps import DetectorStep
from minictl.training.summary import read_training
from scenes import coco, save, scene

SHORT = {"device": "cpu", "iterations": 12, "scale": 64, "batch": 2}


def weights(run):
    return load_file(run / "retrained.safetensors")


def test_the_model_alone_finds_its_objects_in_new_images(world, trained, tmp_path, monkeypatch):
    model = shutil.copy(trained / "retrained.safetensors", tmp_path)
    monkeypatch.chdir(tmp_path)
    assert minictl.predict(world.new, "boxes.json", detector=model).images == 2
    assert minictl.evaluate(world.new_truth, predictions="boxes.json").mean.ap50 > 0.8
    assert not (tmp_path / "minictl-run").exists()


def test_predict_finds_more_objects_than_its_usual_proposals_and_boxes(world, cramped, tmp_path, monkeypatch):
    monkeypatch.setattr("minictl.evaluation.model_scanner.USUAL_BOXES", 1)
    (file := tmp_path / "cramped.safetensors").write_bytes(cramped.to_bytes())
    assert minictl.evaluate(world.new_truth, images=world.new, detector=file).mean.ap50 > 0.8


def test_a_crowded_image_changes_nothing_for_the_others_in_its_batch(cramped):
    full = pil_to_tensor(scene(20)[0].resize((170, 128)))
    batch = padded([full, full[:, :1, :1].expand_as(full)])
    (_, usual), (_, scores) = cramped.detector.score(*batch), cramped.detector.search(*batch)
    assert scores[0].any(dim=1).sum() > 2
    assert scores[1, :2].equal(usual[1])
    assert not scores[1, 2:].any()


def test_the_teacher_takes_over_and_the_logs_and_report_show_it(world, trained):
    training = read_training(Run(trained))
    assert training.history[0].online_share == 0 < training.history[-1].online_share
    events = EventAccumulator(training.summary.logs).Reload().Scalars("loss/total")
    assert [event.value for event in events] == pytest.approx([window.loss for window in training.history])
    assert events[-1].value < events[0].value / 2
    minictl.evaluate(world.new_truth, images=world.new, run=trained)
    assert "On new.json" in (trained / "report.html").read_text()


def test_eval_says_when_the_model_has_seen_the_truth(world, trained, caplog):
    minictl.evaluate(world.truth, detector=trained / "retrained.safetensors", run=trained)
    assert "trained on 6 of these 6 images" in caplog.text


def test_predict_writes_over_no_file_of_the_users(world, trained):
    with pytest.raises(MinictlError, match="would be lost"):
        minictl.predict(world.new, world.new_truth, run=trained)


def test_the_model_mines_a_second_round(world, trained, run):
    scores = []
    for co_mining, cut in ((True, 0.4), (False, 0.65)):
        minictl.mine(detector=trained / "retrained.safetensors", co_mining=co_mining, run=run)
        assert [row.threshold for row in minictl.threshold(run=run).classes] == [cut, cut]
        assert minictl.evaluate(world.truth, run=run).mean.ap50 > 0.8
        scores.append((run / "candidates.json").read_bytes())
    assert scores[0] != scores[1]


def test_a_run_predicts_with_the_model_that_it_borrowed(world, trained, run, tmp_path):
    minictl.mine(detector=(model := trained / "retrained.safetensors"), run=run)
    assert minictl.predict(world.new, tmp_path / "boxes.json", run=run).detector == str(model)


def test_a_model_of_other_classes_is_refused(world, trained, run, tmp_path):
    shots = save(
        tmp_path / "dogs.json", coco({"0.jpg": [("dog", [9, 9, 50, 50])]}, [{"id": 1, "name": "dog"}])
    )
    with pytest.raises(MinictlError, match="made for coin, cat, and knows no dog"):
        minictl.mine(shots=shots, detector=trained / "retrained.safetensors", run=run)


def test_init_keeps_the_classes_rows_and_base_and_novel_are_scored_apart(world, trained, run, tmp_path):
    cats = coco({name: own[2:] for name, own in world.objects.items()}, [{"id": 3, "name": "cat"}])
    coins = save(tmp_path / "coins.json", coco({"0.jpg": world.objects["0.jpg"][:2]}))
    minictl.mine(shots=coins, annotations=save(tmp_path / "cats.json", cats), run=run)
    summary = minictl.retrain(
        run=run, init=trained / "retrained.safetensors", device="cpu", iterations=2, scale=128, batch=2
    )
    assert [(row.name, row.novel) for row in summary.classes] == [("cat", False), ("coin", True)]
    groups = minictl.evaluate(world.new_truth, images=world.new, run=run).groups
    assert min(groups["base"].ap50, groups["novel"].ap50) > 0.7


@pytest.fixture(scope="module")
def unbroken(mined, tmp_path_factory):
    run = shutil.copytree(mined, tmp_path_factory.mktemp("unbroken") / "run")
    minictl.retrain(run=run, **SHORT)
    return run


def test_a_killed_run_ends_with_the_weights_of_an_unbroken_one(run, unbroken, launch):
    process = launch("retrain", "--run", run, *(f"--{name}={value}" for name, value in SHORT.items()))
    while not list(run.glob("checkpoints/warm-up-*")) and process.poll() is None:
        time.sleep(0.01)
    process.kill()
    process.wait()
    assert not (run / "retrained.safetensors").exists()
    minictl.retrain(run=run, **SHORT)
    torch.testing.assert_close(weights(run), weights(unbroken), rtol=0, atol=0)


def test_an_earlier_model_is_kept_and_the_warm_up_is_shared(unbroken, tmp_path, caplog):
    caplog.set_level("INFO", "minictl")
    run = shutil.copytree(unbroken, tmp_path / "run")
    first = (run / "retrained.safetensors").read_bytes()
    minictl.retrain(run=run, online=False, **SHORT)
    assert (run / "retrained-1.safetensors").read_bytes() == first
    assert "Going on from step 6" in caplog.text


def failing_from(call, monkeypatch, fault):
    calls, step = iter(range(1000)), DetectorStep.__call__

    def faulty(self, batch):
        losses, counts = step(self, batch)
        return (fault(losses) if next(calls) >= call else losses), counts

    monkeypatch.setattr(DetectorStep, "__call__", faulty)


def test_a_run_that_is_stopped_while_it_pastes_goes_on_with_the_same_album(
    trained, run, tmp_path, monkeypatch
):
    def stop(losses):
        raise KeyboardInterrupt

    options = SHORT | {"init": trained / "retrained.safetensors", "scale": 128, "iterations": 6}
    minictl.retrain(run=(whole := shutil.copytree(run, tmp_path / "whole")), **options)
    with monkeypatch.context() as patch:
        patch.setattr("minictl.training.loop.WINDOW", 4)
        patch.setattr("minictl.training.loop.SECONDS_A_CHECKPOINT", 0)
        failing_from(7, patch, stop)  # the forecast takes two
        with pytest.raises(KeyboardInterrupt):
            minictl.retrain(run=run, **options)
    assert load_file(next(run.glob("checkpoints/last-*")))["album.seen"].any()
    minictl.retrain(run=run, **options)
    torch.testing.assert_close(weights(run), weights(whole), rtol=0, atol=0)


def test_a_nan_stops_the_run_with_the_last_good_model(run, monkeypatch):
    failing_from(12, monkeypatch, lambda losses: {name: value * torch.nan for name, value in losses.items()})
    with pytest.raises(MinictlError, match=r"no longer a number\. The last good model, of step 6"):
        minictl.retrain(run=run, **SHORT)
    assert all(tensor.isfinite().all() for tensor in weights(run).values())


def test_running_out_of_memory_names_the_option(run, monkeypatch):
    def full(losses):
        raise torch.OutOfMemoryError

    failing_from(0, monkeypatch, full)
    with pytest.raises(MinictlError, match="--images-per-pass 1"):
        minictl.retrain(run=run, **SHORT)


class NewTensors(TorchFunctionMode):
    """Notes, for each line of ours that makes a tensor from nothing, whether it names a device."""

    MAKERS = (
        "arange",
        "as_tensor",
        "empty",
        "eye",
        "full",
        "linspace",
        "ones",
        "rand",
        "randperm",
        "tensor",
        "zeros",
    )

    def __init__(self):
        self.placed = {}

    def __torch_function__(self, function, types, args=(), kwargs=None):
        caller = sys._getframe(1)
        if function.__name__ in self.MAKERS and caller.f_globals["__name__"].startswith("minictl."):
            self.placed[caller.f_globals["__name__"], caller.f_lineno] = "device" in (kwargs or {})
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("preset", ["paper-voc", "cpu"])
def test_a_step_adds_up_passes_and_makes_no_tensor_on_a_fixed_device(preset, run, monkeypatch):
    step, sizes, made = DetectorStep.__call__, [], NewTensors()

    def watched(self, batch):
        sizes.append(len(batch.pixels))
        with made:
            return step(self, batch)

    monkeypatch.setattr(DetectorStep, "__call__", watched)
    options = {"backbone": "resnet18", "scale": 64, "iterations": 1, "batch": 3, "images_per_pass": 2}
    summary = minictl.retrain(run=run, preset=preset, device="cpu", **options)
    assert sizes[-2:] == [2, 1]
    assert 0 < summary.loss < 20
    assert len(made.placed) >= 4
    assert [line for line, placed in made.placed.items() if not placed] == []
