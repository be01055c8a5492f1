"""Agreement of models with a reference model, on street crops from cameras unseen in training.

The crops are MOT16's ground-truth pedestrians, which have no attribute labels. The reference's
labels stand in for them, so the figures favor a model that was distilled from the reference.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image
from scoring import COMMON_ATTRIBUTES
from timing import print_row

import passerby
from passerby.detection.boxes import crop_box
from passerby.evaluation.metrics import compute_attribute_metrics, compute_auc

MIN_HEIGHT = 80
MIN_VISIBILITY = 0.8
TRACK_FRACTIONS = (0.25, 0.75)


def iter_crops(sequence):
    """Yield two crops of each pedestrian, from the frames in which they are tall and visible."""
    rows = np.loadtxt(sequence / "gt/gt.txt", delimiter=",", ndmin=2)
    is_pedestrian = (rows[:, 6] == 1) & (rows[:, 7] == 1)
    rows = rows[is_pedestrian & (rows[:, 5] >= MIN_HEIGHT) & (rows[:, 8] >= MIN_VISIBILITY)]
    frame_paths = sorted((sequence / "img1").iterdir())
    for person_id in np.unique(rows[:, 1]):
        track = rows[rows[:, 1] == person_id]
        for index in sorted({int(fraction * len(track)) for fraction in TRACK_FRACTIONS}):
            frame_number, _, x, y, width, height = track[index, :6]
            with Image.open(frame_paths[int(frame_number) - 1]) as image:
                yield crop_box(image, np.array([x, y, x + width, y + height]), expand=True)


def compute_color_agreement(people, reference, prefix):
    """Return the percentage of crops with the same most probable color, of those both have."""
    names = [name for name in reference.names if name.startswith(prefix) and name in people.names]
    actual, expected = (
        result.select_attributes(names).probabilities.argmax(axis=1)
        for result in (people, reference)
    )
    return round(100 * (actual == expected).mean(), 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mot16", type=Path, help="a directory of MOT16 training sequences")
    parser.add_argument("--model", nargs="+", default=["fast"])
    parser.add_argument("--reference", default="accurate")
    arguments = parser.parse_args()
    sequences = [path.parents[1] for path in sorted(arguments.mot16.glob("*/gt/gt.txt"))]
    crops = [crop for sequence in sequences for crop in iter_crops(sequence)]
    reference = passerby.load(arguments.reference).predict(crops, crops=True)
    labels_NM = reference.select_attributes(COMMON_ATTRIBUTES).decisions.astype(np.int8)
    for model in arguments.model:
        people = passerby.load(model).predict(crops, crops=True)
        common = people.select_attributes(COMMON_ATTRIBUTES)
        metrics = {
            "auc": compute_auc(labels_NM, common.probabilities),
            "f1": compute_attribute_metrics(labels_NM, common.decisions)["f1"],
        }
        row = {"model": model, "crops": len(crops), "positives": labels_NM.sum(axis=0).tolist()}
        for key, values in metrics.items():
            row[key] = np.nanmean(values).round(1)
            row[f"{key}_per_attribute"] = dict(zip(common.names, values.round(1), strict=True))
        for group in ("upper", "lower"):
            row[f"{group}_color"] = compute_color_agreement(people, reference, f"{group}_")
        row["unknown_legs"] = round(100 * people.select_attributes(["shorts"]).unknown.mean(), 1)
        print_row(row)


if __name__ == "__main__":
    main()
