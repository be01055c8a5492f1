"""A directory of unlabeled crops, whose targets come from a teacher model."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from passerby.datasets.dataset import Dataset
from passerby.datasets.registry import READERS, read_dataset
from passerby.datasets.splits import VALIDATION_FRACTION, hold_out_split
from passerby.errors import PasserbyError
from passerby.media.discovery import is_image, walk_files
from passerby.utils.logging import logger

UNLABELED_FORMAT = "unlabelled crops"


def read_image_directory(directory: Path, labeled_datasets: Sequence[Dataset]) -> Dataset:
    """Read the images under `directory`, except copies of val and test images.

    Those are taken from `labeled_datasets`, and from any benchmark in the two parent directories.
    """
    marker_patterns = [pattern for entry in READERS for pattern in entry.marker_patterns]
    parent_benchmarks = [
        read_dataset(parent)
        for parent in directory.resolve().parents[:2]
        if any(next(parent.glob(pattern), None) for pattern in marker_patterns)
    ]
    held_out_paths_by_size: dict[int, list[str]] = {}
    for dataset in (*labeled_datasets, *parent_benchmarks):
        for path in _iter_held_out_paths(dataset):
            held_out_paths_by_size.setdefault(_get_file_size(path), []).append(path)
    paths = list(walk_files(str(directory), is_image))
    sizes = list(map(_get_file_size, paths))
    held_out_digests = {
        _hash_file(path)
        for size in set(sizes) - {0}
        for path in held_out_paths_by_size.get(size, ())
    }
    images = [
        os.path.relpath(path, directory)
        for path, size in zip(paths, sizes, strict=True)
        if not (size and size in held_out_paths_by_size and _hash_file(path) in held_out_digests)
    ]
    if len(images) < len(paths):
        logger.warning("%s: left out %d val or test images", directory, len(paths) - len(images))
    if not images:
        raise PasserbyError(f"{directory} holds no labels, and no images to train on")
    splits = np.full(len(images), "train")
    split_rule = "all are train"
    if not labeled_datasets:
        splits = hold_out_split(splits, np.array(images), "val", VALIDATION_FRACTION)
        split_rule = "val is 10% of the images, scored against the teacher's decisions"
    if parent_benchmarks:
        credit = parent_benchmarks[0].credit
        terms = parent_benchmarks[0].terms
    else:
        credit = _read_optional_text(directory / "credit.txt")
        terms = _read_optional_text(directory / "terms.txt")
    return Dataset(
        name=directory.resolve().name,
        format=UNLABELED_FORMAT,
        attributes=(),
        root=directory,
        images=images,
        labels=np.empty((len(images), 0), np.int8),
        splits=splits,
        split_rule=split_rule,
        credit=credit,
        terms=terms,
    )


def _read_optional_text(path: Path) -> str:
    """Return the text of `path` as one line, or "" if it is not a file."""
    return " ".join(path.read_text("utf-8-sig", "replace").split()) if path.is_file() else ""


def _iter_held_out_paths(dataset: Dataset) -> Iterator[str]:
    for sample in dataset.select_rows(np.flatnonzero(dataset.splits != "train")).get_inputs():
        for path in sample.media if isinstance(sample.media, tuple) else [sample.media]:
            if isinstance(path, str | Path):
                yield from walk_files(str(path), is_image) if Path(path).is_dir() else [str(path)]


def _get_file_size(path: str) -> int:
    """Return the size in bytes, or 0 for an unreadable file, which training reports later."""
    return Path(path).stat().st_size if os.access(path, os.R_OK) and Path(path).is_file() else 0


def _hash_file(path: str) -> bytes:
    return hashlib.sha256(Path(path).read_bytes()).digest()
