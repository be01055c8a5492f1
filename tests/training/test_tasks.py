"""The labels from which a shared head takes its positive rates and its calibration."""

from pathlib import Path

import numpy as np
import pytest

from passerby.attributes import UNKNOWN, Attribute
from passerby.datasets.dataset import Dataset
from passerby.training.data.tasks import DatasetSplit, build_task
from passerby.training.recipe import Recipe
from passerby.training.validation import _stack_fitted_labels

ATTRIBUTES = (Attribute(name="middle_aged", phrase="middle aged"),)
COMPLETE = [1] * 40 + [0] * 60
ONE_SIDED = [0] * 100 + [UNKNOWN] * 900


def create_dataset(labels, is_benchmark):
    return Dataset(
        name="people",
        format="test",
        attributes=ATTRIBUTES,
        root=Path(),
        images=[f"{index}.jpg" for index in range(len(labels))],
        labels=np.array(labels, np.int8)[:, None],
        splits=np.full(len(labels), "train"),
        split_rule="all are train",
        is_benchmark=is_benchmark,
    )


@pytest.mark.parametrize(
    ("columns", "is_benchmark", "expected_rate", "expected_count"),
    [
        ([COMPLETE, ONE_SIDED], True, 0.4, 100),
        ([COMPLETE, ONE_SIDED], False, 0.2, 200),
        ([COMPLETE + [UNKNOWN] * 900], True, 0.4, 100),
    ],
    ids=["a benchmark", "a partly labelled table", "no other labels"],
)
def test_mostly_unknown_labels(columns, is_benchmark, expected_rate, expected_count):
    targets = [create_dataset(labels, is_benchmark) for labels in columns]
    task = build_task("merged", ATTRIBUTES, targets, Recipe())
    assert task.positive_rates == pytest.approx([expected_rate], abs=0.01)
    splits = [DatasetSplit(target, None, range(0), {"merged": target}) for target in targets]
    assert (_stack_fitted_labels("merged", task, splits) != UNKNOWN).sum() == expected_count
