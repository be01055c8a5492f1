"""Datasets prepared for training: decoded once, with a label matrix for each head they train."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from passerby.attributes import (
    UNKNOWN,
    VISIBILITY_ATTRIBUTES,
    VISIBILITY_HEAD,
    Attribute,
    Labels,
    compute_positive_rates,
    get_attribute_names,
)
from passerby.datasets.dataset import Dataset
from passerby.datasets.knowledge_graph import check_regions, override_regions
from passerby.datasets.label_mapping import MERGED_HEAD, merge_attributes
from passerby.errors import PasserbyError, format_truncated_list
from passerby.evaluation.metrics import Float64Array, has_both_classes
from passerby.media.types import (
    EVENT_MODALITIES,
    MODALITIES,
    Modality,
    ModalityArrays,
    format_modality,
)
from passerby.training.data.modality_dropout import ModalityDropout
from passerby.training.data.sample_cache import SAMPLING_PHASES, SampleCache
from passerby.training.recipe import Recipe
from passerby.utils.logging import logger
from passerby.utils.logits import compute_logits

LogitsByHead = dict[str, NDArray[np.float16]]


@dataclass(frozen=True, eq=False)
class DatasetSplit:
    """The readable samples of one split of one dataset."""

    dataset: Dataset
    cache: SampleCache
    keys: range
    """Each row's key in `cache`."""
    targets: dict[str, Dataset]
    """By head, the same samples with that head's attributes as columns."""
    logit_adjustments: dict[str, Float64Array] = field(default_factory=dict)
    """By head, the offset that the loss adds to each logit: this dataset's log odds minus the
    head's."""
    teacher_logits: LogitsByHead = field(default_factory=dict)
    """By head, a teacher's logits for each sample."""

    def load_sample(self, row: int, phase: float = SAMPLING_PHASES[0]) -> ModalityArrays:
        return self.cache.get_sample(self.keys[row], phase)

    @cached_property
    def modalities(self) -> set[tuple[Modality, ...]]:
        return {self.cache.modalities[key] for key in self.keys}

    @property
    def has_events(self) -> bool:
        return any(combination[-1] in EVENT_MODALITIES for combination in self.modalities)


@dataclass(frozen=True)
class Task:
    """The attributes that one head is trained on, and their statistics."""

    attributes: tuple[Attribute, ...]
    positive_rates: Float64Array
    is_benchmark_head: bool = False
    """A benchmark's head stays uncalibrated, as in the papers."""
    fixed_thresholds: dict[int, float] = field(default_factory=dict)
    """By column, the thresholds that validation does not fit."""


@dataclass(frozen=True)
class TrainingDatasets:
    train: list[DatasetSplit]
    val: list[DatasetSplit]
    tasks: dict[str, Task]
    cache: SampleCache
    dropout: ModalityDropout

    @property
    def default_head(self) -> str:
        return list(self.tasks)[-1]

    def load_full_sample(self, split: DatasetSplit, row: int) -> ModalityArrays:
        """Return the sample with the most modalities that modality dropout ever leaves."""
        return self.dropout(split.load_sample(row), draw=0, frame_fraction=0.5)

    def get_modalities(self, head: str | None = None) -> tuple[str, ...]:
        """Return the modality combinations that `head`, or any head, is trained on."""
        combinations: set[tuple[Modality, ...]] = set()
        for split in self.train:
            if head is None or head in split.targets:
                for modalities in split.modalities:
                    combinations.update(self.dropout.get_outcome_probabilities(modalities))
        ordered = sorted(combinations, key=lambda names: list(map(MODALITIES.index, names)))
        return tuple(map(format_modality, ordered))


def load_training_datasets(
    datasets: Sequence[Dataset],
    recipe: Recipe,
    cache: SampleCache,
    supports_clips: bool,
    merged_attributes: Collection[str] | None = None,
) -> TrainingDatasets:
    """Decode the train and val splits, and define each head. Test images are never opened.

    Args:
        datasets: Labelled datasets with distinct names.
        recipe: Decides which heads exist, and their attributes.
        cache: Receives the decoded samples.
        supports_clips: Whether the backbone can fuse a clip's frames.
        merged_attributes: The part of the merged vocabulary that benchmarks are mapped to, for a
            resumed run that started with fewer attributes. None means all of it.
    """
    splits = [
        load_split(dataset.get_split(name), cache)
        for name in ("train", "val")
        for dataset in datasets
    ]
    splits = _attach_targets(splits, recipe, len(datasets), merged_attributes)
    check_regions(
        recipe.regions,
        [entry for split in splits for view in split.targets.values() for entry in view.attributes],
    )
    train = splits[: len(datasets)]
    heads = [dataset.name for dataset in datasets]
    if MERGED_HEAD in train[0].targets:
        heads.append(MERGED_HEAD)
    tasks = {head: _build_learnable_task(head, train, recipe) for head in heads}
    splits = [_select_task_attributes(split, tasks) for split in splits]
    train = splits[: len(datasets)]
    if recipe.augmentation.truncate:
        train = [_add_visibility_targets(split) for split in train]
        rates_M = np.full(len(VISIBILITY_ATTRIBUTES), 1 - recipe.augmentation.truncate)
        tasks = {VISIBILITY_HEAD: Task(VISIBILITY_ATTRIBUTES, rates_M)} | tasks
    val = splits[len(datasets) :]
    return build_training_datasets(train, val, tasks, recipe, cache, supports_clips)


def build_training_datasets(
    train: list[DatasetSplit],
    val: list[DatasetSplit],
    tasks: dict[str, Task],
    recipe: Recipe,
    cache: SampleCache,
    supports_clips: bool,
) -> TrainingDatasets:
    if recipe.balance:
        train = [
            replace(split, logit_adjustments=_compute_logit_adjustments(split, tasks))
            for split in train
        ]
    dropout = recipe.dropout
    if not supports_clips:
        dropout = dropout.model_copy(update={"frames": 1})  # Train on single frames.
    return TrainingDatasets(train, val, tasks, cache, dropout)


def load_split(dataset: Dataset, cache: SampleCache) -> DatasetSplit:
    title = f"reading {dataset.name} ({dataset.splits[0]})"
    rows, keys = cache.add_inputs(dataset.get_inputs(), title)
    return DatasetSplit(dataset.select_rows(rows), cache, keys, {})


def build_task(
    head: str, attributes: tuple[Attribute, ...], targets: Sequence[Dataset], recipe: Recipe
) -> Task:
    """Return the head's task. `targets` are its training samples, with `attributes` as columns."""
    is_benchmark_head = any(target.is_benchmark and target.name == head for target in targets)
    labels_NM = stack_representative_labels(targets, is_benchmark_head)
    weights_N = np.ones(len(labels_NM))
    if recipe.balance and not is_benchmark_head:
        weights_N = np.concatenate([target.get_sample_weights() for target in targets])
    return Task(attributes, compute_positive_rates(labels_NM, weights_N), is_benchmark_head)


def stack_representative_labels(targets: Sequence[Dataset], is_benchmark_head: bool) -> Labels:
    """Concatenate the labels, without the columns that a benchmark knows for only a minority.

    Such a column is known for particular people: PA-100K rules out "aged 31 to 60" only for people
    under 18 or over 60, so its positive rate does not estimate the population's. An attribute
    without any other labels keeps these, and a benchmark's own head keeps all of its labels.
    """
    labels_NM = np.concatenate([target.labels for target in targets])
    if is_benchmark_head:
        return labels_NM
    parts = []
    for target in targets:
        is_selective_M = 2 * (target.labels == UNKNOWN).sum(axis=0) > len(target)
        parts.append(np.where(is_selective_M & target.is_benchmark, UNKNOWN, target.labels))
    representative_NM = np.concatenate(parts)
    return np.where((representative_NM != UNKNOWN).any(axis=0), representative_NM, labels_NM)


def _attach_targets(
    splits: Sequence[DatasetSplit],
    recipe: Recipe,
    dataset_count: int,
    merged_attributes: Collection[str] | None,
) -> list[DatasetSplit]:
    """Give each split the labels of its dataset's head, and of the merged head if there is one."""
    targets = []
    mappable_datasets = []
    for split in splits:
        dataset = split.dataset
        rules = {
            name: rule
            for name, rule in dataset.merged_rules.items()
            if merged_attributes is None or name in merged_attributes
        }
        mappable_datasets.append(replace(dataset, merged_rules=rules))
        if recipe.attributes == "protocol":
            dataset = dataset.select_attributes(dataset.get_scored_attributes())
        targets.append({dataset.name: dataset})
    if recipe.merged == "always" or (recipe.merged and dataset_count > 1):
        for by_head, merged in zip(targets, merge_attributes(mappable_datasets), strict=True):
            by_head[MERGED_HEAD] = merged
    return [replace(split, targets=by_head) for split, by_head in zip(splits, targets, strict=True)]


def _select_task_attributes(split: DatasetSplit, tasks: dict[str, Task]) -> DatasetSplit:
    targets = {
        head: target.select_attributes(get_attribute_names(tasks[head].attributes))
        for head, target in split.targets.items()
    }
    return replace(split, targets=targets)


def _add_visibility_targets(split: DatasetSplit) -> DatasetSplit:
    """Label every crop as showing a whole person, until augmentation truncates it."""
    labels = np.ones((len(split.dataset), len(VISIBILITY_ATTRIBUTES)), np.int8)
    target = replace(split.dataset, attributes=VISIBILITY_ATTRIBUTES, labels=labels, protocol=None)
    return replace(split, targets=split.targets | {VISIBILITY_HEAD: target})


def _compute_logit_adjustments(
    split: DatasetSplit, tasks: dict[str, Task]
) -> dict[str, Float64Array]:
    """Return offsets with which the network gains nothing by recognizing a sample's dataset."""
    adjustments = {}
    for head, target in split.targets.items():
        if tasks[head].is_benchmark_head or head == VISIBILITY_HEAD:
            continue
        odds_M = ((target.labels == 1).sum(axis=0) + 1) / ((target.labels == 0).sum(axis=0) + 1)
        adjustments[head] = np.log(odds_M) - compute_logits(tasks[head].positive_rates)
    return adjustments


def _build_learnable_task(head: str, train: Sequence[DatasetSplit], recipe: Recipe) -> Task:
    """Return the head's task, without the attributes that have only one class in training."""
    targets = [split.targets[head] for split in train if head in split.targets]
    is_learnable_M = has_both_classes(np.concatenate([target.labels for target in targets]))
    attributes = override_regions(targets[0].attributes, recipe.regions)
    if not is_learnable_M.any():
        raise PasserbyError(
            f"{head}: no attribute has both a yes and a no among the training samples"
        )
    if not is_learnable_M.all():
        logger.warning(
            "%s: left out attributes without both a yes and a no in training: %s",
            head,
            format_truncated_list(compress(get_attribute_names(attributes), ~is_learnable_M)),
        )
    learnable = tuple(compress(attributes, is_learnable_M))
    names = get_attribute_names(learnable)
    return build_task(head, learnable, [view.select_attributes(names) for view in targets], recipe)
