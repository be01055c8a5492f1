"""Matching attribute names, and mapping labels between vocabularies."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from passerby.attributes import (
    UNKNOWN,
    Attribute,
    Labels,
    get_attribute_names,
    get_exclusive_groups,
    normalize_name,
)
from passerby.datasets.dataset import Dataset
from passerby.datasets.readers.metadata import read_vocabulary

MERGED_HEAD = "merged"
UNKNOWN_TRUTH = 0.5
"""The truth value of an unknown label in Kleene's three-valued logic."""

TruthValues = NDArray[np.float64]


class NameMatches(NamedTuple):
    """Parallel lists: `names[indices[i]]` matches `reference_names[reference_indices[i]]`."""

    indices: list[int]
    reference_indices: list[int]


def match_attribute_names(names: Sequence[str], reference_names: Sequence[str]) -> NameMatches:
    """Pair the names that are equal after `normalize_name`, in the order of `names`."""
    index_by_key = {normalize_name(name): index for index, name in enumerate(reference_names)}
    matches = NameMatches([], [])
    for index, name in enumerate(names):
        reference_index = index_by_key.get(normalize_name(name))
        if reference_index is not None:
            matches.indices.append(index)
            matches.reference_indices.append(reference_index)
    return matches


def select_vocabulary(dataset: Dataset, reference_names: Sequence[str]) -> Dataset:
    """Return `dataset`, in the merged vocabulary if that matches more of `reference_names`."""

    def count_matches(candidate: Dataset) -> int:
        names = get_attribute_names(candidate.attributes)
        return len(match_attribute_names(names, reference_names).indices)

    return max((dataset, map_to_merged_vocabulary(dataset)), key=count_matches)


@cache
def get_merged_vocabulary() -> tuple[Attribute, ...]:
    """Return the attributes of the head that `predict` uses after joint training."""
    return tuple(Attribute(**entry) for entry in read_vocabulary(MERGED_HEAD)["attributes"])


def map_to_merged_vocabulary(dataset: Dataset) -> Dataset:
    """Map a benchmark's labels to the merged vocabulary. Other datasets are returned unchanged."""
    rules = dataset.merged_rules
    if not rules:
        return dataset
    attributes = tuple(entry for entry in get_merged_vocabulary() if entry.name in rules)
    truth_NM = np.where(dataset.labels == UNKNOWN, UNKNOWN_TRUTH, dataset.labels)
    # A community .pkl file may lack some of the benchmark's columns.
    truth: dict[str, TruthValues] = defaultdict(lambda: np.full(len(dataset), UNKNOWN_TRUTH))
    truth.update(zip(get_attribute_names(dataset.attributes), truth_NM.T, strict=True))
    mapped_NM = np.stack([_evaluate_rule(rules[entry.name], truth) for entry in attributes], axis=1)
    labels = np.where(mapped_NM == UNKNOWN_TRUTH, UNKNOWN, mapped_NM).astype(np.int8)
    return replace(dataset, attributes=attributes, labels=labels, protocol=None, merged_rules={})


def merge_attributes(datasets: Sequence[Dataset]) -> list[Dataset]:
    """Pad each dataset to the union of all attributes. The added labels are unknown."""
    datasets = [map_to_merged_vocabulary(dataset) for dataset in datasets]
    union: dict[str, Attribute] = {}
    for dataset in datasets:
        for attribute in dataset.attributes:
            if attribute.name not in union or union[attribute.name].group is None:
                union[attribute.name] = attribute
    return [_pad_attributes(dataset, tuple(union.values())) for dataset in datasets]


def map_to_attributes(dataset: Dataset, attributes: tuple[Attribute, ...]) -> Dataset:
    """Return `dataset` with exactly `attributes` as columns. Unmatched labels are unknown."""
    target_names = get_attribute_names(attributes)
    dataset = select_vocabulary(dataset, target_names)
    source_names = get_attribute_names(dataset.attributes)
    matches = match_attribute_names(source_names, target_names)
    renames = {
        source_names[source]: target_names[target] for source, target in zip(*matches, strict=True)
    }
    protocol = dataset.protocol and tuple(renames.get(name, name) for name in dataset.protocol)
    matched_dataset = replace(
        dataset,
        attributes=tuple(attributes[index] for index in matches.reference_indices),
        labels=dataset.labels[:, matches.indices],
        protocol=protocol,
    )
    return _pad_attributes(matched_dataset, attributes)


def fill_unknown_labels(dataset: Dataset, attributes: tuple[Attribute, ...]) -> Dataset:
    """Return `dataset` with exactly `attributes` as columns, and no known label."""
    labels = np.full((len(dataset), len(attributes)), UNKNOWN, np.int8)
    return replace(dataset, attributes=attributes, labels=labels, protocol=None)


def append_attributes(
    dataset: Dataset,
    attributes: tuple[Attribute, ...],
    labels_NM: Labels,
    merged_rules: Mapping[str, str],
    credit: str,
    terms: str,
) -> Dataset:
    """Append columns from another source to a benchmark. Its scored attributes are unchanged."""
    return replace(
        dataset,
        attributes=dataset.attributes + attributes,
        labels=np.hstack([dataset.labels, labels_NM]),
        protocol=tuple(dataset.get_scored_attributes()),
        merged_rules={**dataset.merged_rules, **merged_rules},
        credit=f"{dataset.credit} {credit}",
        terms=f"{dataset.terms} {terms}",
    )


def _pad_attributes(dataset: Dataset, attributes: tuple[Attribute, ...]) -> Dataset:
    labels = np.full((len(dataset), len(attributes)), UNKNOWN, np.int8)
    names = get_attribute_names(attributes)
    source_columns = [names.index(name) for name in get_attribute_names(dataset.attributes)]
    labels[:, source_columns] = dataset.labels
    for group in get_exclusive_groups(attributes):
        # A positive label implies negative labels for the added members of its exclusive group.
        has_positive_N = (labels[:, group] == 1).any(axis=1)
        added_columns = [column for column in group if column not in source_columns]
        labels[np.ix_(has_positive_N, added_columns)] = 0
    return replace(
        dataset,
        attributes=attributes,
        labels=labels,
        protocol=tuple(dataset.get_scored_attributes()),
    )


def _evaluate_rule(rule: str, truth: Mapping[str, TruthValues]) -> TruthValues:
    """Evaluate `rule` in Kleene's logic. merged.toml describes the syntax."""

    def evaluate_term(term: str) -> TruthValues:
        match term.split():
            case ["not", name]:
                return 1 - truth[name]
            case ["maybe", name]:
                return np.minimum(truth[name], UNKNOWN_TRUTH)
        return truth[term.strip()]

    clause_values = [
        np.min([evaluate_term(term) for term in clause.split(" and ")], axis=0)
        for clause in rule.split(" or ")
    ]
    return np.max(clause_values, axis=0)
