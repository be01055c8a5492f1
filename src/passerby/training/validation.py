"""Validation during training, with the metrics that `eval` would give the finished model."""

from collections import ChainMap
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from passerby.artifacts.checkpoint import ValidationResult
from passerby.artifacts.manifest import HeadMetadata, MetricsByDataset
from passerby.attributes import (
    DEFAULT_THRESHOLD,
    UNKNOWN,
    Labels,
    Probabilities,
    get_attribute_names,
)
from passerby.datasets.dataset import Dataset
from passerby.evaluation.calibration import Calibration, fit_calibration
from passerby.evaluation.metrics import (
    compute_selection_scores,
    compute_summary_metrics,
    select_average,
)
from passerby.evaluation.results import build_evaluation_record, compute_all_metrics
from passerby.evaluation.thresholds import fit_thresholds
from passerby.inference.backends.base import PROBABILITY_DECIMALS, Backend
from passerby.media.types import ModalityArrays
from passerby.training.data.tasks import (
    DatasetSplit,
    Task,
    TrainingDatasets,
    stack_representative_labels,
)
from passerby.training.distributed import DistributedContext
from passerby.training.recipe import Recipe
from passerby.utils.parallel import get_worker_count, map_with_prefetch

SELECTION_TOLERANCE = 0.5
"""In points of selection score; below the noise of a validation set of a few hundred people."""


def is_latest_epoch_best(epochs: Sequence[MetricsByDataset]) -> bool:
    """Return whether the latest epoch scores within SELECTION_TOLERANCE of the best one."""
    scores_per_head = [
        compute_selection_scores([metrics[dataset][head] for metrics in epochs])
        for dataset, by_head in epochs[-1].items()
        for head in by_head
    ]
    scores = np.mean(scores_per_head, axis=0)
    return bool(scores[-1] >= scores.max() - SELECTION_TOLERANCE)


def validate_model(
    backend: Backend,
    datasets: TrainingDatasets,
    recipe: Recipe,
    distributed: DistributedContext,
    fit_all_thresholds: bool = False,
) -> tuple[ValidationResult, dict[str, Calibration]]:
    """Calibrate each head, or fit a benchmark head's thresholds, then score each dataset."""
    outputs = {
        split: _predict_split(backend, split, datasets, distributed) for split in datasets.val
    }
    heads = []
    calibrations = {}
    evaluations = []
    metrics: MetricsByDataset = {split.dataset.name: {} for split in datasets.val}
    for name, task in datasets.tasks.items():
        probabilities = {split: output[name] for split, output in outputs.items() if name in output}
        labels_NM = _stack_fitted_labels(name, task, probabilities)
        if probabilities and recipe.threshold is None and not task.is_benchmark_head:
            calibrations[name] = fit_calibration(
                np.concatenate(list(probabilities.values())),
                labels_NM,
                np.concatenate([split.dataset.get_sample_weights() for split in probabilities]),
                task.positive_rates,
            )
        for split, probabilities_NM in probabilities.items():
            if name in calibrations:
                probabilities_NM = calibrations[name](probabilities_NM)
            probabilities[split] = probabilities_NM.round(PROBABILITY_DECIMALS)
        head = HeadMetadata(
            name=name,
            attributes=task.attributes,
            thresholds=_select_thresholds(
                task, recipe, probabilities, labels_NM, fit_all_thresholds
            ),
            modalities=datasets.get_modalities(name),
            calibrated=name in calibrations,
        )
        heads.append(head)
        for split, probabilities_NM in probabilities.items():
            target = replace(split.targets[name], labels=_get_scored_labels(split.targets[name]))
            predicted_NM = head.apply_thresholds(probabilities_NM)
            average = select_average(split.dataset.is_benchmark)
            summary = compute_summary_metrics(target.labels, predicted_NM, average)
            metrics[split.dataset.name][name] = summary
            if name == datasets.default_head:
                details = compute_all_metrics(target, probabilities_NM, predicted_NM, split.dataset)
                record = build_evaluation_record(details, data=target.name, split="val", head=name)
                evaluations.append(record)
    result = ValidationResult(heads=tuple(heads), metrics=metrics, evaluations=tuple(evaluations))
    return result, calibrations


def _stack_fitted_labels(head: str, task: Task, splits: Iterable[DatasetSplit]) -> Labels:
    """Return the labels that calibration and thresholds are fitted on; all others are UNKNOWN."""
    targets = [split.targets[head] for split in splits]
    if not targets:
        return np.empty((0, len(task.attributes)), np.int8)
    scored_targets = [replace(target, labels=_get_scored_labels(target)) for target in targets]
    labels_NM = stack_representative_labels(scored_targets, task.is_benchmark_head)
    labels_NM[:, list(task.fixed_thresholds)] = UNKNOWN
    return labels_NM


def _select_thresholds(
    task: Task,
    recipe: Recipe,
    probabilities: dict[DatasetSplit, Probabilities],
    labels_NM: Labels,
    fit_all_thresholds: bool,
) -> tuple[float, ...]:
    if recipe.threshold is not None:
        return (recipe.threshold,) * len(task.attributes)
    thresholds = (DEFAULT_THRESHOLD,) * len(task.attributes)
    if task.is_benchmark_head or fit_all_thresholds:
        stacked_NM = np.concatenate([np.empty((0, len(task.attributes))), *probabilities.values()])
        thresholds = fit_thresholds(stacked_NM, labels_NM, task.attributes, task.positive_rates)
    elif probabilities:  # The head is calibrated, so it does not inherit a teacher's thresholds.
        return thresholds
    return tuple(task.fixed_thresholds.get(index, value) for index, value in enumerate(thresholds))


def _get_scored_labels(dataset: Dataset) -> Labels:
    is_scored_M = np.isin(get_attribute_names(dataset.attributes), dataset.get_scored_attributes())
    return np.where(is_scored_M, dataset.labels, UNKNOWN)


def _predict_split(
    backend: Backend,
    split: DatasetSplit,
    datasets: TrainingDatasets,
    distributed: DistributedContext,
) -> dict[str, Probabilities]:
    """Return each head's probabilities for `split`, with its batches divided among the ranks."""
    heads = list(split.targets)
    modalities = datasets.get_modalities(heads[0])
    rows = range(len(split.dataset))
    local_starts = rows[:: backend.batch_size][distributed.rank :: distributed.world_size]

    def load_samples(start: int) -> list[ModalityArrays]:
        return [split.load_sample(row) for row in rows[start : start + backend.batch_size]]

    batches = map_with_prefetch(load_samples, local_starts, get_worker_count())
    local_outputs = {
        start: backend.predict_probabilities(batch, heads, modalities)
        for start, batch in zip(local_starts, batches, strict=True)
    }
    outputs = ChainMap(*distributed.all_gather_object(local_outputs))
    parts_by_head = zip(*(outputs[start] for start in sorted(outputs)), strict=True)
    return dict(zip(heads, map(np.concatenate, parts_by_head), strict=True))
