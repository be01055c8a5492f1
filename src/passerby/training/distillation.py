"""A teacher's logits for the training samples, and the datasets in which they are targets."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import batched, chain, takewhile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from passerby.artifacts.manifest import HeadMetadata, LineageEntry
from passerby.artifacts.resolve import resolve_model
from passerby.attributes import UNKNOWN
from passerby.datasets.dataset import Dataset
from passerby.datasets.label_mapping import fill_unknown_labels, map_to_attributes
from passerby.errors import PasserbyError, format_truncated_list
from passerby.evaluation.metrics import has_both_classes
from passerby.inference.predictor import Predictor
from passerby.inference.recognizer import Recognizer, load
from passerby.media.loader import DecodedBatch
from passerby.media.process_loader import load_batches_in_processes
from passerby.media.types import MediaInput
from passerby.training.data.sample_cache import SampleCache
from passerby.training.data.tasks import (
    DatasetSplit,
    LogitsByHead,
    Task,
    TrainingDatasets,
    build_task,
    build_training_datasets,
    load_split,
)
from passerby.training.distributed import DistributedContext
from passerby.training.recipe import Recipe
from passerby.training.run_directory import TEACHER_CACHE_DIRECTORY
from passerby.training.semi_supervised import build_semi_supervised_datasets
from passerby.utils.atomic_io import StrPath, write_file_atomically
from passerby.utils.logits import compute_logits
from passerby.utils.parallel import map_with_prefetch
from passerby.utils.progress import track_progress

CACHE_CHUNK_SIZE = 1024
MIN_POSITIVE_RATE = 1e-3


@dataclass(frozen=True)
class Teacher:
    model: Recognizer

    @classmethod
    def from_source(cls, model: StrPath, distributed: DistributedContext) -> Teacher:
        """Load the teacher. An ONNX model runs on the CPU, the plain ONNX Runtime's only device."""
        model_directory, manifest = resolve_model(model)
        device = "cpu" if manifest.is_onnx else str(distributed.device)
        return cls(load(model_directory, device=device))

    def to_lineage_entry(self) -> LineageEntry:
        name = self.model.directory.resolve().name
        return LineageEntry.from_manifest("teacher", name, self.model.manifest)

    def check_datasets(self, datasets: Sequence[Dataset]) -> None:
        """Raise PasserbyError if a labelled dataset shares no attribute with the teacher."""
        for dataset in datasets:
            if dataset.attributes and not self._map_labels_to_heads(dataset):
                raise PasserbyError(
                    f"{dataset.name} has none of the teacher's attributes "
                    f"({format_truncated_list(self.model.attributes)}); name its directory of "
                    "crops instead of its labels, or first fine-tune the teacher with train --from"
                )

    def build_datasets(
        self,
        datasets: Sequence[Dataset],
        recipe: Recipe,
        cache: SampleCache,
        supports_clips: bool,
        run_directory: Path,
        distributed: DistributedContext,
    ) -> TrainingDatasets:
        """Return datasets whose training samples in `recipe.teacher.scope` have its logits."""

        def get_teacher_logits(dataset: Dataset) -> LogitsByHead:
            # Cached logits can predate the first checkpoint, so the prefix identifies their inputs.
            prefix = f"{self.model.manifest.weights_sha256[:16]}-{cache.checksum}"
            directory = run_directory / TEACHER_CACHE_DIRECTORY
            compute = partial(self._load_or_compute_logits, dataset, directory, prefix)
            return distributed.run_on_main_and_broadcast(compute)

        if recipe.teacher.scope == "unlabelled":
            return build_semi_supervised_datasets(
                datasets, self.model.manifest, get_teacher_logits, recipe, cache, supports_clips
            )
        heads = self.model.manifest.heads
        train = []
        for dataset in datasets:
            split = load_split(dataset.get_split("train"), cache)
            targets = {
                head.name: fill_unknown_labels(split.dataset, head.attributes) for head in heads
            }
            targets |= self._map_labels_to_heads(split.dataset)
            teacher_logits = get_teacher_logits(split.dataset)
            train.append(replace(split, targets=targets, teacher_logits=teacher_logits))
        val = []
        for dataset in datasets:
            if "val" not in dataset.splits:
                continue
            split = load_split(dataset.get_split("val"), cache)
            targets = self._map_labels_to_heads(split.dataset)
            if not targets:  # Unlabelled crops are scored against the teacher's predictions.
                head = self.model.manifest.get_head()
                logits_NM = get_teacher_logits(split.dataset)[head.name].astype(float)
                labels_NM = head.apply_thresholds(expit(logits_NM)).astype(np.int8)
                target = fill_unknown_labels(split.dataset, head.attributes)
                targets = {head.name: replace(target, labels=labels_NM)}
            val.append(replace(split, targets=targets))
        tasks = {head.name: _build_distillation_task(head, train, recipe) for head in heads}
        return build_training_datasets(train, val, tasks, recipe, cache, supports_clips)

    def _map_labels_to_heads(self, dataset: Dataset) -> dict[str, Dataset]:
        """Map the labels to the head with the dataset's name, and to the default head."""
        manifest = self.model.manifest
        targets = {}
        for head in manifest.heads:
            if head.name in (dataset.name, manifest.default_head):
                target = map_to_attributes(dataset, head.attributes)
                if (target.labels != UNKNOWN).any():
                    targets[head.name] = target
        return targets

    def _load_or_compute_logits(
        self, dataset: Dataset, cache_directory: Path, prefix: str
    ) -> LogitsByHead:
        inputs = dataset.get_inputs()
        starts = range(0, len(inputs), CACHE_CHUNK_SIZE)
        paths = [cache_directory / f"{prefix}-{start}.npy" for start in starts]
        cached_count = len(list(takewhile(Path.exists, paths)))
        remaining_inputs = inputs[cached_count * CACHE_CHUNK_SIZE :]
        title = f"running the teacher ({dataset.name})"
        with track_progress(title, len(inputs), len(inputs) - len(remaining_inputs)) as advance:
            rows = chain.from_iterable(self._iter_logits(remaining_inputs))
            chunks = batched(rows, CACHE_CHUNK_SIZE, strict=False)
            for path, chunk in zip(paths[cached_count:], chunks, strict=True):
                with write_file_atomically(path) as temporary_path:
                    np.save(temporary_path, np.stack(chunk))
                advance(len(chunk))
        logits_NM = np.concatenate([np.load(path) for path in paths])
        heads = self.model.manifest.heads
        head_ends = np.cumsum([len(head.attributes) for head in heads])
        head_logits = np.split(logits_NM, head_ends[:-1], axis=1)
        return {head.name: logits for head, logits in zip(heads, head_logits, strict=True)}

    def _iter_logits(self, inputs: Sequence[MediaInput]) -> Iterator[NDArray[np.float16]]:
        """Yield each batch's logits of all heads, concatenated along the attribute axis."""
        manifest = self.model.manifest
        backend = self.model.backend
        predictor = Predictor(manifest, backend, None)
        head_names = [head.name for head in manifest.heads]

        def predict_batch(batch: DecodedBatch) -> NDArray[np.float16]:
            if batch.failures:
                raise PasserbyError(f"the teacher cannot process {batch.failures[0]}")
            samples = [sample.arrays for sample in batch.samples]
            outputs = backend.predict_probabilities(samples, head_names, predictor.head.modalities)
            return compute_logits(np.hstack(outputs)).astype(np.float16)

        for modalities in {tuple(media_input.get_modalities()) for media_input in inputs}:
            try:
                predictor.check_modalities(modalities)
            except PasserbyError as error:
                raise PasserbyError(f"the teacher cannot process this data: {error}") from None
        batches = load_batches_in_processes(inputs, predictor.input_shape, backend.batch_size)
        if backend.thread_safe:
            return map_with_prefetch(predict_batch, batches, predictor.worker_count)
        return map(predict_batch, batches)


def _build_distillation_task(
    head: HeadMetadata, train: Sequence[DatasetSplit], recipe: Recipe
) -> Task:
    """An attribute without labels takes its positive rate and its threshold from the teacher."""
    targets = [split.targets[head.name] for split in train]
    task = build_task(head.name, head.attributes, targets, recipe)
    is_labelled_M = has_both_classes(np.concatenate([target.labels for target in targets]))
    logits_NM = np.concatenate([split.teacher_logits[head.name] for split in train], dtype=float)
    teacher_rates_M = expit(logits_NM).mean(axis=0).clip(MIN_POSITIVE_RATE, 1 - MIN_POSITIVE_RATE)
    unlabelled_columns = np.flatnonzero(~is_labelled_M).tolist()
    return replace(
        task,
        positive_rates=np.where(is_labelled_M, task.positive_rates, teacher_rates_M),
        fixed_thresholds={column: head.thresholds[column] for column in unlabelled_columns},
    )
