"""Accuracy and time of a detector, interleaved with a baseline's, image by image.

SCORING holds mot16/ (training sequences) and coco_val/ (images/ and labels/, as YOLO text).

mot16      Evenly spaced frames of each sequence, at most 768 pixels wide. Pedestrians that are at
           least 30% visible count, and all other people are ignored regions.
coco       Every eighth val2017 image with people, at most 640 pixels on its longer side.
coco-auto  The same images, with the input sizes that `predict` selects.
full       The MOT16 frames at their full resolution, with the input size that `predict` selects.
collage    With --crops, 120 of those crops in one image; `predict`'s people that match one.
photo      With --photo, the wall-clock time of `passerby predict` on it, including start-up.
video      With --video, that of `passerby index`, and its speed over real time.

Scores under 0.2 are cut. Times include resizing and non-maximum suppression.
"""

import argparse
import tempfile
import time
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from timing import PASSERBY_COMMAND, get_cpu_name, measure_rates, print_row, run_process

from passerby.detection.boxes import compute_areas
from passerby.detection.detector import DEFAULT_DETECTOR, DETR, open_detector
from passerby.detection.input_scale import detect_in_photo
from passerby.evaluation.detection import compute_average_precision, match_detections
from passerby.media.images import load_image
from passerby.media.video import read_frames

SUITES = ("mot16", "coco", "coco-auto", "full", "collage", "photo", "video")
MOT_WIDTH = 768
MOT_PERSON_CLASSES = (1, 2, 7, 8, 12)
MIN_VISIBILITY = 0.3
COCO_SIDE = 640
COCO_MAX_BOXES = 14
"""COCO boxes at most 13 people singly, so a 14th box is a crowd region."""
COLLAGE_GRID = (20, 6)
CROP_SIZE = (64, 128)


def read_mot16(root, frame_count):
    """Yield each image with its rows of x1, y1, x2, y2 and an ignore flag."""
    for path in sorted(root.glob("*/gt/gt.txt")):
        truth = np.loadtxt(path, delimiter=",", ndmin=2)
        truth = truth[np.isin(truth[:, 7], MOT_PERSON_CLASSES)]
        truth[:, 4:6] += truth[:, 2:4]
        frame_paths = sorted(path.parents[1].glob("img1/*"))
        for index in np.linspace(0, len(frame_paths) - 1, frame_count).astype(int):
            image = load_image(frame_paths[index])
            rows = truth[truth[:, 0] == index + 1]
            boxes = rows[:, 2:6].clip(0, image.size * 2)
            is_ignored = (rows[:, 7] != 1) | (rows[:, 8] < MIN_VISIBILITY)
            yield image, np.column_stack([boxes, is_ignored])


def read_coco(root, stride):
    image_paths = {path.stem: path for path in root.glob("images/*/*.jpg")}
    for path in sorted(root.glob("labels/*/*.txt"), key=lambda path: path.name)[::stride]:
        image = load_image(image_paths[path.stem])
        centers, sizes = np.hsplit(np.loadtxt(path, ndmin=2)[:, 1:], 2)
        boxes = np.hstack([centers - sizes / 2, centers + sizes / 2]) * (image.size * 2)
        is_crowd = np.zeros(len(boxes))
        is_crowd[compute_areas(boxes).argmax()] = len(boxes) >= COCO_MAX_BOXES
        yield image, np.column_stack([boxes, is_crowd])


def build_collage(directory):
    """Yield a grid of random crops. Market-1501's distractors and false detections are skipped."""
    paths = sorted(p for p in directory.iterdir() if not p.name.startswith(("-1_", "0000_")))
    paths = [path for path in paths if path.suffix in (".jpg", ".png")]
    image = Image.new("RGB", tuple(np.multiply(COLLAGE_GRID, CROP_SIZE)))
    rows = []
    shuffled_paths = np.random.default_rng(0).permutation(paths)
    for path, cell in zip(shuffled_paths, np.ndindex(COLLAGE_GRID), strict=False):
        corner = np.multiply(cell, CROP_SIZE)
        image.paste(load_image(path).resize(CROP_SIZE), tuple(corner))
        rows.append([*corner, *(corner + CROP_SIZE), 0])
    yield image, np.array(rows, float)


def detect_people(suite, detector, image):
    if suite == "mot16":
        return detector(image, min(1, MOT_WIDTH / image.width))
    if suite == "coco":
        return detector(image, min(1, COCO_SIDE / max(image.size)))
    return detect_in_photo(detector, image, side=None)


def measure_suite(suite, scenes, detectors):
    annotations = []
    detections = defaultdict(list)
    seconds = defaultdict(list)
    for image, rows in scenes:
        annotations.append(rows)
        for name, detector in detectors.items():
            start_time = time.perf_counter()
            detections[name].append(detect_people(suite, detector, image))
            seconds[name].append(time.perf_counter() - start_time)
    for name, detector in detectors.items():
        scores, is_hit, person_count = match_detections(detections[name], annotations)
        confident_hits = is_hit[scores >= detector.min_score]
        precisions = [
            compute_average_precision(detections[name], annotations, min_iou)
            for min_iou in np.linspace(0.5, 0.95, 10)
        ]
        row = {"suite": suite, "detector": name, "images": len(annotations), "people": person_count}
        row["ap50"] = round(precisions[0], 1)
        row["ap"] = np.mean(precisions).round(1)
        row["found"] = int(confident_hits.sum())
        row["false"] = int((~confident_hits).sum())
        row["milliseconds"] = round(1000 * np.median(seconds[name]))
        baseline_seconds = seconds[next(reversed(detectors))]
        row["speedup"] = np.median(np.divide(baseline_seconds, seconds[name])).round(1)
        print_row(row)


def predict_photo(path, detector_name):
    run_process(*PASSERBY_COMMAND, "predict", path, "--detector", detector_name)


def index_video(path, detector_name):
    with tempfile.TemporaryDirectory() as catalog:
        run_process(*PASSERBY_COMMAND, "index", path, "--detector", detector_name, "--out", catalog)


def measure_command(suite, path, detector_names, round_count):
    command = predict_photo if suite == "photo" else index_video
    jobs = {name: (partial(command, path, name), 1) for name in detector_names}
    rates = measure_rates(jobs, round_count, warmup_keys=detector_names[:1])
    for name in detector_names:
        seconds = np.median(1 / rates[name])
        row = {"suite": suite, "detector": name, "seconds": seconds.round(2)}
        row["speedup"] = np.median(rates[name] / rates[detector_names[-1]]).round(1)
        if suite == "video":
            duration = max(frame.end for frame in read_frames(path))
            row["realtime_factor"] = (duration / seconds).round(1)
        print_row(row)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("scoring", type=Path, metavar="SCORING")
    parser.add_argument("--crops", type=Path, help="a directory of crops, for the collage")
    parser.add_argument("--photo", type=Path)
    parser.add_argument("--video", type=Path)
    parser.add_argument("--rounds", type=int, default=3, help="timed runs of each command")
    parser.add_argument("--detector", default=DEFAULT_DETECTOR)
    parser.add_argument("--baseline", default=DETR, help="pass --detector's value to omit it")
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=SUITES)
    parser.add_argument("--frames", type=int, default=20, help="per MOT16 sequence")
    parser.add_argument("--coco-stride", type=int, default=8)
    arguments = parser.parse_args()
    detectors = {name: open_detector(name) for name in (arguments.detector, arguments.baseline)}
    print_row({"cpu": get_cpu_name()})
    scenes = {
        "mot16": read_mot16(arguments.scoring / "mot16", arguments.frames),
        "coco": read_coco(arguments.scoring / "coco_val", arguments.coco_stride),
        "coco-auto": read_coco(arguments.scoring / "coco_val", arguments.coco_stride),
        "full": read_mot16(arguments.scoring / "mot16", arguments.frames),
        "collage": build_collage(arguments.crops),
    }
    for suite in arguments.suites:
        if suite in ("photo", "video"):
            path = getattr(arguments, suite)
            if path is not None:
                measure_command(suite, path, list(detectors), arguments.rounds)
        elif suite != "collage" or arguments.crops:
            measure_suite(suite, scenes[suite], detectors)


if __name__ == "__main__":
    main()
