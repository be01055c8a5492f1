"""Distillation in which the teacher predicts only the unlabelled crops."""

import csv
import math

import factories
import numpy as np
import pytest
import torch

import passerby
from passerby import PasserbyError
from passerby.artifacts.manifest import HeadMetadata
from passerby.attributes import Attribute
from passerby.training.data.tasks import Task
from passerby.training.distillation import Teacher
from passerby.training.losses import WEIGHTINGS, compute_weighted_bce
from passerby.training.semi_supervised import align_teacher_logits

RECIPE = (
    'architecture = "pooled"\ntower = "tiny-resnet"\nepochs = 1\nteacher.scope = "unlabelled"\n'
)


def create_attributes(*names):
    return tuple(Attribute(name=name, phrase=name) for name in names)


def create_head(*names, calibrated):
    return HeadMetadata(
        name="teacher",
        attributes=create_attributes(*names),
        thresholds=(0.5,) * len(names),
        modalities=("image",),
        calibrated=calibrated,
    )


def rename_columns(table, path, renames):
    with table.open() as source, path.open("w", newline="") as target:
        header, *rows = csv.reader(source)
        writer = csv.writer(target)
        writer.writerow(renames(header))
        writer.writerows([table.parent / row[0], *row[1:]] for row in rows)
    return path


@pytest.fixture(scope="module")
def crops(tmp_path_factory):
    directory = tmp_path_factory.mktemp("unlabelled")
    return passerby.draw_pedestrians(directory, people=10, seed=7).parent / "images"


def test_logits_are_matched_by_name():
    task = Task(create_attributes("hat", "tabard", "bag"), np.full(3, 0.1))
    head = create_head("Bag", "scarf", "hat", calibrated=False)
    aligned = align_teacher_logits(np.array([[1, 2, 3]], np.float16), head, task, "field")
    np.testing.assert_array_equal(aligned, [[3, np.nan, 1]])


@pytest.mark.parametrize("weighting", WEIGHTINGS)
def test_a_calibrated_logit_moves_to_the_minimum_of_the_label_loss(weighting):
    task = Task(create_attributes("hat"), np.array([0.1]))
    labels = torch.tensor([[1]] * 3 + [[0]] * 7)
    true_logit = np.array([[math.log(3 / 7)]], np.float16)
    aligned = align_teacher_logits(true_logit, create_head("hat", calibrated=True), task, weighting)
    logit = torch.tensor(aligned, dtype=torch.float32, requires_grad=True)
    compute_weighted_bce(logit.expand(10, 1), labels, torch.tensor([0.1]), weighting).backward()
    assert logit.grad.item() == pytest.approx(0, abs=2e-3)


def test_the_labels_define_the_attributes(unipar_run, small_table, crops, tmp_path, monkeypatch):
    table = rename_columns(
        small_table,
        tmp_path / "labels.csv",
        lambda header: ["tabard" if name == "hat" else name for name in header],
    )
    predicted_counts = []
    iter_logits = Teacher._iter_logits

    def count_inputs(self, inputs):
        predicted_counts.append(len(inputs))
        return iter_logits(self, inputs)

    monkeypatch.setattr(Teacher, "_iter_logits", count_inputs)
    recipe = factories.write_recipe(tmp_path, RECIPE)
    run = passerby.distill([table, crops], tmp_path / "run", teacher=unipar_run, recipe=recipe)
    attributes = passerby.load(run).attributes
    assert "tabard" in attributes
    assert "hat" not in attributes
    assert predicted_counts == [len(list(crops.iterdir()))]


def test_both_kinds_of_data_are_required(unipar_run, small_table, crops, tmp_path):
    recipe = factories.write_recipe(tmp_path, RECIPE)
    for data, counts in ((small_table, "1 and 0"), (crops, "0 and 1")):
        with pytest.raises(PasserbyError, match=f"directory of unlabelled crops, got {counts}"):
            passerby.distill(data, tmp_path / "run", teacher=unipar_run, recipe=recipe)
