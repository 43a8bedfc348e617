"""TFA on a real model: it knows coins, and is shown one cat."""

import pytest
from safetensors.torch import load_file

import minictl
from minictl import MinictlError
from minictl.run import Run
from scenes import coco, save

COIN, CAT = [{"id": 7, "name": "coin"}], [{"id": 3, "name": "cat"}]


@pytest.fixture(scope="module")
def labels(world, tmp_path_factory):
    home = tmp_path_factory.mktemp("labels")
    coins = save(home / "coins.json", coco({name: own[:2] for name, own in world.objects.items()}, COIN))
    return {"images": world.pool, "annotations": coins}, save(
        home / "cat.json", coco({"0.jpg": world.objects["0.jpg"][2:]}, CAT)
    )


@pytest.fixture(scope="module")
def base(labels, trained, tmp_path_factory):
    run = Run(tmp_path_factory.mktemp("base"))
    minictl.train(
        run=run.folder, init=trained / "retrained.safetensors", iterations=2, scale=128, batch=2, **labels[0]
    )
    return run


def test_tfa_adds_a_class_by_its_output_layers_alone(world, labels, base):
    summary = minictl.finetune(shots=labels[1], run=base.folder, iterations=60, batch=2)
    assert [(row.name, row.novel, row.labels) for row in summary.classes] == [
        ("coin", False, 1),
        ("cat", True, 1),
    ]
    before, after = (load_file(base.model(name)) for name in ("base", "fewshot"))
    changed = {name.split(".")[2] for name in before if not before[name].equal(after[name])}
    assert changed == {"box_predictor", "iou_head"}
    evaluation = minictl.evaluate(world.new_truth, images=world.new, run=base.folder)
    assert "fewshot" in evaluation.source
    assert min(evaluation.groups["base"].ap50, evaluation.groups["novel"].ap50) > 0.7


def test_a_stage_names_what_it_lacks(labels, base, trained, tmp_path):
    with pytest.raises(MinictlError, match="Run `minictl retrain`"):
        minictl.finetune("final", run=base.folder)
    with pytest.raises(MinictlError, match="Give --images and --annotations"):
        minictl.finetune(shots=labels[1], init=base.model("base"), run=tmp_path / "run")
    with pytest.raises(MinictlError, match="knows cat, and would forget"):
        minictl.finetune(
            shots=labels[0]["annotations"],
            init=trained / "retrained.safetensors",
            run=tmp_path / "run",
            **labels[0],
        )
