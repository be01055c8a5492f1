"""Training on labelled datasets, and on a teacher's logits for unlabelled crops only.

The student can have attributes that the teacher lacks, and the teacher runs on fewer samples.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from passerby.artifacts.manifest import HeadMetadata, Manifest
from passerby.attributes import get_attribute_names
from passerby.datasets.dataset import Dataset
from passerby.datasets.label_mapping import NameMatches, fill_unknown_labels, match_attribute_names
from passerby.errors import PasserbyError, format_truncated_list
from passerby.training.data.sample_cache import SampleCache
from passerby.training.data.tasks import (
    LogitsByHead,
    Task,
    TrainingDatasets,
    build_training_datasets,
    load_split,
    load_training_datasets,
)
from passerby.training.losses import Weighting, compute_logit_offsets
from passerby.training.recipe import Recipe


def build_semi_supervised_datasets(
    datasets: Sequence[Dataset],
    teacher: Manifest,
    get_teacher_logits: Callable[[Dataset], LogitsByHead],
    recipe: Recipe,
    cache: SampleCache,
    supports_clips: bool,
) -> TrainingDatasets:
    """Return the labelled datasets' heads, which the unlabelled datasets train too.

    A head is paired with the teacher's head of the same name, and the default head with the
    teacher's default head.

    Raises:
        PasserbyError: `datasets` lacks either kind, or no paired heads share an attribute.
    """
    labeled_datasets = [dataset for dataset in datasets if dataset.attributes]
    unlabeled_datasets = [dataset for dataset in datasets if not dataset.attributes]
    if not (labeled_datasets and unlabeled_datasets):
        raise PasserbyError(
            'teacher.scope = "unlabelled" needs a labelled dataset and a directory of unlabelled '
            f"crops, got {len(labeled_datasets)} and {len(unlabeled_datasets)}"
        )
    labeled = load_training_datasets(labeled_datasets, recipe, cache, supports_clips)
    tasks = labeled.tasks
    teacher_heads = {head.name: head for head in teacher.heads if head.name in tasks}
    teacher_heads[labeled.default_head] = teacher.get_head()
    teacher_heads = {
        name: head
        for name, head in teacher_heads.items()
        if _match_columns(tasks[name], head).indices
    }
    if not teacher_heads:
        names = format_truncated_list(get_attribute_names(teacher.get_head().attributes))
        raise PasserbyError(
            f'the head "{labeled.default_head}" has none of the teacher\'s attributes ({names})'
        )
    train = list(labeled.train)
    for dataset in unlabeled_datasets:
        split = load_split(dataset.get_split("train"), cache)
        logits = get_teacher_logits(split.dataset)
        targets = {
            name: fill_unknown_labels(split.dataset, tasks[name].attributes)
            for name in teacher_heads
        }
        teacher_logits = {
            name: align_teacher_logits(logits[head.name], head, tasks[name], recipe.loss)
            for name, head in teacher_heads.items()
        }
        train.append(replace(split, targets=targets, teacher_logits=teacher_logits))
    return build_training_datasets(train, labeled.val, tasks, recipe, cache, supports_clips)


def align_teacher_logits(
    logits_NM: NDArray[np.float16], teacher_head: HeadMetadata, task: Task, weighting: Weighting
) -> NDArray[np.float16]:
    """Return the logits in the columns of `task`, with NaN for an attribute the teacher lacks.

    Calibrated logits get the offset that `weighting` gives to the labelled samples' logits.
    Otherwise the student would learn a different offset for each kind of image, and its own
    calibration, which is fitted on labelled samples, would be wrong for the unlabelled kind.
    """
    aligned_NM = np.full((len(logits_NM), len(task.attributes)), np.nan, np.float16)
    columns, teacher_columns = _match_columns(task, teacher_head)
    aligned_NM[:, columns] = logits_NM[:, teacher_columns]
    if teacher_head.calibrated:
        aligned_NM += compute_logit_offsets(torch.tensor(task.positive_rates), weighting).numpy()
    return aligned_NM


def _match_columns(task: Task, teacher_head: HeadMetadata) -> NameMatches:
    names = get_attribute_names(task.attributes)
    return match_attribute_names(names, get_attribute_names(teacher_head.attributes))
