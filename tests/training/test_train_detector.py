"""The detector learns drawn scenes, resumes exactly, and runs as `--detector`."""

import json
import random
from copy import deepcopy

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from scipy.special import expit

import passerby
from passerby import PasserbyError
from passerby.datasets.synthetic import render_person, sample_person
from passerby.training.detector import api, export
from passerby.training.detector.data import SceneCache
from passerby.training.detector.recipe import DetectorRecipe
from passerby.training.detector.trainer import DetectorTrainer

pytestmark = pytest.mark.slow
SETTINGS = "pretrained = false\nwidth = 32\nsize = 96\nbatch_size = 8\nvalidation_count = 1\n"


@pytest.fixture(scope="module")
def annotations(tmp_path_factory):
    """COCO JSON for scenes of one drawn pedestrian each."""
    directory = tmp_path_factory.mktemp("scenes")
    rng = random.Random(0)
    content = {"images": [], "annotations": [], "categories": [{"id": 1, "name": "person"}]}
    content["licenses"] = [{"id": 1, "name": "CC0"}]
    for index in range(60):
        height = rng.randrange(40, 64)
        box = [rng.randrange(60), rng.randrange(30), height // 2, height]
        scene = Image.new("RGB", (96, 96))
        scene.paste(render_person(sample_person(rng), rng).resize(box[2:]), box[:2])
        scene.save(directory / f"{index}.png")
        content["images"].append(
            {"id": index, "file_name": f"{index}.png", "width": 96, "height": 96}
        )
        content["annotations"].append({"image_id": index, "category_id": 1, "bbox": box})
    (directory / "annotations.json").write_text(json.dumps(content))
    return directory / "annotations.json"


def train(annotations, directory, settings):
    recipe = directory.with_suffix(".toml")
    recipe.write_text(SETTINGS + settings)
    return passerby.train_detector(
        annotations, directory, recipe=recipe, device="cpu", checkpoint_seconds=5
    )


def test_a_trained_detector_finds_the_person_at_any_image_size(annotations, tmp_path):
    settings = "steps = 150\nlearning_rate = 5e-3\nmosaic_fraction = 0.3\nvalidation_fraction = 0.2"
    detector = train(annotations, tmp_path / "run", f"{settings}\nmin_scale = 0.8\nmax_scale = 1.2")
    assert json.loads((tmp_path / "run/metrics.jsonl").read_text())["ap50"] > 80
    x, y, width, height = json.loads(annotations.read_text())["annotations"][0]["bbox"]
    scene = Image.open(annotations.parent / "0.png").crop((0, 0, 125, 100))
    people = passerby.load().predict(scene, detector=detector, side=100)
    assert "Terms: CC0" in (tmp_path / "run/README.md").read_text()
    assert people[0].box == pytest.approx((x, y, x + width, y + height), abs=8)


def test_an_interrupted_run_resumes_to_the_same_weights(annotations, tmp_path, monkeypatch):
    def skip_export(network, scenes, path):
        path.touch()
        return export.ValidationMetrics(0, 0, 0)

    monkeypatch.setattr(api, "export_detector", skip_export)
    train_step = DetectorTrainer._train_step

    def interrupt_third_step(trainer, *batch):
        if trainer.step == 2:
            trainer.save_checkpoint(tmp_path / "resumed/checkpoint.safetensors")
            raise KeyboardInterrupt
        return train_step(trainer, *batch)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(DetectorTrainer, "_train_step", interrupt_third_step)
        train(annotations, tmp_path / "resumed", "steps = 4")
    with pytest.raises(PasserbyError, match="another recipe"):
        train(annotations, tmp_path / "resumed", "steps = 5")
    actual, expected = (
        load_file(train(annotations, tmp_path / name, "steps = 4").with_suffix(".safetensors"))
        for name in ("resumed", "uninterrupted")
    )
    assert all(actual[name].equal(tensor) for name, tensor in expected.items())


def test_platt_scaling_recovers_the_parameters_that_generated_the_labels():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=20_000)
    labels = rng.random(len(logits)) < expit(2.5 * logits + 0.7)
    assert export.fit_platt_scaling(logits, labels) == pytest.approx((2.5, 0.7), abs=0.1)


@pytest.mark.network
def test_training_changes_every_backbone_module_except_the_frozen_ones(annotations, tmp_path):
    recipe = DetectorRecipe(size=96, steps=2, frozen_modules=["conv_stem", "bn1"])
    network = api.build_detector(recipe)
    initial = deepcopy(network.backbone.state_dict())
    scenes = api.read_scenes(json.loads(annotations.read_text()), annotations)
    cache = SceneCache(scenes, tmp_path / "cache")
    DetectorTrainer(network, cache, [0], recipe, torch.device("cpu")).fit(tmp_path / "unused", 600)
    for name, tensor in network.backbone.state_dict().items():
        assert tensor.equal(initial[name]) == name.startswith(recipe.frozen_modules), name
    with pytest.raises(PasserbyError, match='frozen_modules has "layer1"'):
        api.build_detector(DetectorRecipe(frozen_modules=["layer1"]))
