"""Tracking accuracy on MOT16: IDF1, and line counts against those of the ground-truth tracks.

The tracks come from the default detector and options. Pedestrians with flag 1 are the ground truth,
however small or hidden; a prediction that matches only a distractor is ignored, as in MOTChallenge.
IDF1 is computed by the `trackers` package on every frame. Crossings are counted on a vertical and a
horizontal line through the middle of the frame, or at each of --lines, by direction.
"""

import argparse
import json
from pathlib import Path
from unittest.mock import patch
from urllib.parse import quote

import numpy as np
from PIL import Image
from trackers.eval import compute_identity_metrics

from passerby.catalog.counting.geometry import Trajectories, find_crossings
from passerby.detection.boxes import Detections, compute_iou
from passerby.detection.config import DetectionConfig
from passerby.detection.person_extractor import PersonExtractor
from passerby.detection.video_detector import VideoDetector
from passerby.inference.appearance import embed_crops
from passerby.media.classification import VideoScene

DISTRACTOR_CLASSES = (2, 7, 8, 12)
MIN_IOU = 0.5


def track_sequence(sequence, config, cache_directory):
    """Return rows of frame, id, x1, y1, x2, y2. Detections are cached by their frame's index."""
    detector_key = quote(str(config.detector), safe="")
    cache_path = cache_directory / f"{sequence.name}-{detector_key}.npz"
    cache = dict(np.load(cache_path)) if cache_path.exists() else {}
    detect_frames = VideoDetector.detect_frames

    def detect_with_cache(detector, frames):
        if not cache:
            for index, (frame, image, detections) in enumerate(detect_frames(detector, frames)):
                cache[str(index)] = np.column_stack([detections.boxes, detections.scores])
                yield frame, image, detections
            return
        for index, frame in enumerate(frames):
            rows = cache[str(index)]
            yield frame, frame.load_image(), Detections(rows[:, :4], rows[:, 4])

    scene = VideoScene(sequence.name, sequence / "img1")
    with patch.object(VideoDetector, "detect_frames", detect_with_cache):
        batches = PersonExtractor(config, embed_crops).extract_crops(scene)
        locations = [crop.location for crops in batches for crop in crops]
    np.savez(cache_path, **cache)
    rows = [np.empty((0, 6))]
    for location in locations:
        ids = np.full(len(location.frame_numbers), location.track)
        rows.append(np.column_stack([location.frame_numbers, ids, location.trajectory[:, 1:]]))
    return np.concatenate(rows)


def interpolate_tracks(rows):
    """Return `rows` with one for each frame between a track's observations."""
    interpolated = [np.empty((0, 6))]
    for track_id in np.unique(rows[:, 1]):
        observed_frames, *columns = rows[rows[:, 1] == track_id].T
        frames = np.arange(observed_frames[0], observed_frames[-1] + 1)
        values = [np.interp(frames, observed_frames, column) for column in columns]
        interpolated.append(np.column_stack([frames, np.full(len(frames), track_id), *values[1:]]))
    return np.concatenate(interpolated)


def count_identity_matches(people, distractors, predicted):
    """Return IDTP, IDFP and IDFN."""
    true_ids, predicted_ids, similarities = [], [], []
    for frame in np.unique(np.concatenate([people[:, 0], predicted[:, 0]])):
        expected, ignored, actual = (r[r[:, 0] == frame] for r in (people, distractors, predicted))
        iou = compute_iou(expected[:, 2:6], actual[:, 2:6])
        distractor_iou = compute_iou(ignored[:, 2:6], actual[:, 2:6]).max(axis=0, initial=0)
        is_scored = (distractor_iou < MIN_IOU) | (iou.max(axis=0, initial=0) >= MIN_IOU)
        true_ids.append(expected[:, 1].astype(int))
        predicted_ids.append(actual[is_scored, 1].astype(int))
        similarities.append(iou[:, is_scored])
    metrics = compute_identity_metrics(true_ids, predicted_ids, similarities, MIN_IOU)
    return [metrics[name] for name in ("IDTP", "IDFP", "IDFN")]


def count_crossings(rows, frame_size, positions):
    """Return the forward and backward counts of each vertical, then each horizontal line."""
    frames, ids, x1, y1, x2, y2 = rows[np.lexsort((rows[:, 0], rows[:, 1])), :6].T
    trajectories = Trajectories(ids.astype(int), frames, (x1 + x2) / 2, y2, y2 - y1)
    counts = []
    lines = [[[x, 0], [x, 1]] for x in positions] + [[[0, y], [1, y]] for y in positions]
    for line in lines:
        is_forward = find_crossings(trajectories, np.multiply(line, frame_size)).is_forward
        counts += [is_forward.sum(), (~is_forward).sum()]
    return counts


def evaluate_tracks(sequence, predicted, line_positions):
    """Return the identity counts, the track counts, and the true and predicted crossings."""
    truth = np.loadtxt(sequence / "gt/gt.txt", delimiter=",", ndmin=2)
    truth[:, 4:6] += truth[:, 2:4]
    with Image.open(next((sequence / "img1").iterdir())) as image:
        frame_size = image.size
    truth[:, 2:6] = truth[:, 2:6].clip(0, frame_size * 2)
    people = truth[(truth[:, 6] == 1) & (truth[:, 7] == 1)]
    distractors = truth[np.isin(truth[:, 7], DISTRACTOR_CLASSES)]
    return {
        "identity": np.array(
            count_identity_matches(people, distractors, interpolate_tracks(predicted))
        ),
        "tracks": np.array([len(np.unique(rows[:, 1])) for rows in (people, predicted)]),
        "crossings": np.array(
            [count_crossings(rows, frame_size, line_positions) for rows in (people, predicted)]
        ),
    }


def print_result(name, counts):
    true_positives, false_positives, false_negatives = counts["identity"].tolist()
    idf1 = 200 * true_positives / (2 * true_positives + false_positives + false_negatives)
    row = {"sequence": name, "idf1": round(idf1, 1)}
    row["people"], row["tracks"] = counts["tracks"].tolist()
    row["expected_crossings"], row["crossings"] = counts["crossings"].tolist()
    print(json.dumps(row), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mot16", type=Path, help="a directory of MOT16 training sequences")
    parser.add_argument("--cache", type=Path, required=True, help="a directory for the detections")
    parser.add_argument("--detector", default=DetectionConfig.detector)
    parser.add_argument("--min-score", type=float)
    parser.add_argument("--lines", nargs="+", type=float, default=[0.5], help="frame fractions")
    arguments = parser.parse_args()
    arguments.cache.mkdir(parents=True, exist_ok=True)
    config = DetectionConfig(arguments.detector, min_score=arguments.min_score)
    results = []
    for path in sorted(arguments.mot16.glob("*/gt/gt.txt")):
        sequence = path.parents[1]
        predicted = track_sequence(sequence, config, arguments.cache)
        results.append(evaluate_tracks(sequence, predicted, arguments.lines))
        print_result(sequence.name, results[-1])
    print_result("total", {key: sum(result[key] for result in results) for key in results[0]})


if __name__ == "__main__":
    main()
