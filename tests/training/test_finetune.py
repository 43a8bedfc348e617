"""TFA on a real model: it knows coins, and is shown one cat."""

import shutil

import pytest
from PIL import Image
from safetensors.torch import load_file

import minictl
from minictl import MinictlError
from minictl.data.labels import load_shots
from minictl.run import Run, Settings
from minictl.training.base_training import read_base_set
from minictl.training.purifying import cleanest_first
from minictl.training.request import Request
from scenes import coco, load, save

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


def test_a_correction_network_goes_with_the_model_until_it_is_not_asked_for(world, labels, base, tmp_path):
    run, options = Run(tmp_path / "run"), {"iterations": 20, "batch": 2, "init": base.model("base")}
    options |= {"shots": labels[1], "run": run.folder, "imprint": True, "cgdp": True, **labels[0]}
    assert minictl.finetune(refine=True, refine_iterations=8, **options).correction == "resnet18"
    assert minictl.evaluate(world.new_truth, images=world.new, run=run.folder).mean.ap50 > 0.7

    assert minictl.finetune(**options).correction is None
    files = run.folder / "fewshot-1.safetensors", run.model("fewshot")
    refined, plain = map(load_file, files)
    assert {name.partition(".")[0] for name in refined.keys() - plain.keys()} == {"correction"}
    assert all(plain[name].equal(refined[name]) for name in plain)
    for file in files:
        minictl.predict(world.new, file.with_suffix(".json"), detector=file)
    assert load(files[0].with_suffix(".json")) != load(files[1].with_suffix(".json"))


def test_cgdp_passes_over_the_images_that_hide_a_cat(world, labels, base, tmp_path):
    objects = {name: own[:2] for name, own in world.objects.items()}
    shutil.copytree(world.pool, tmp_path / "pool")
    x, y, width, height = world.objects["4.jpg"][2][1]
    with Image.open(world.pool / "4.jpg") as picture:
        picture.paste(picture.getpixel((0, 0)), (x - 2, y - 2, x + width + 2, y + height + 2))
        picture.save(tmp_path / "pool/4.jpg")
    settings = Settings(
        (str(tmp_path / "pool"),), annotations=str(save(tmp_path / "a.json", coco(objects, COIN)))
    )
    data, listed = read_base_set(settings)
    request = Request.of("fewshot", init=base.model("base"))
    ranked = cleanest_first(base, request, data, load_shots(labels[1], listed))
    assert (len(ranked.examples), ranked.examples[0].image.name) == (6, "4.jpg")
