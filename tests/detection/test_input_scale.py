"""The input scale, scheduling and suppression, with a simulated dense detector."""

import weakref
from itertools import islice

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from passerby.detection import config
from passerby.detection.boxes import Detections, apply_nms, compute_iou
from passerby.detection.config import DetectionConfig
from passerby.detection.input_scale import detect_in_photo
from passerby.detection.video_detector import VideoDetector
from passerby.media.video import Frame


class RectangleDetector:
    """Finds the white rectangles that are from 20 to 500 input pixels tall."""

    is_dense = True
    min_score = 0.5
    device = "cpu"

    def __init__(self):
        self.scales = []
        self.single_threaded_copy = self

    def __call__(self, image, scale):
        self.scales.append(scale)
        regions = ndimage.find_objects(ndimage.label(np.asarray(image))[0])
        boxes = np.reshape([(x.start, y.start, x.stop, y.stop) for y, x in regions], (-1, 4))
        detections = Detections(boxes.astype(float), np.ones(len(boxes)))
        heights = detections.heights * scale
        return detections.select_rows((heights >= 20) & (heights <= 500))


def render_rectangles(size, heights, left=10):
    image = Image.new("L", size)
    for index, height in enumerate(heights):
        image.paste(255, (left + 60 * index, 5, left + 60 * index + 12, 5 + height))
    return image


@pytest.mark.parametrize(
    ("heights", "pass_count"),
    [([300, 600], 3), ([990, 30], 3), ([30, 15], 4), ([], 3)],
    ids=["near", "near and distant", "distant", "empty"],
)
def test_a_photo_is_enlarged_until_distant_people_are_found(heights, pass_count):
    detector = RectangleDetector()
    detections = detect_in_photo(detector, render_rectangles((1600, 1000), heights), side=None)
    assert sorted(detections.heights) == sorted(heights)
    assert len(detector.scales) == pass_count


def test_an_explicit_side_is_one_pass():
    detector = RectangleDetector()
    detect_in_photo(detector, render_rectangles((800, 600), [30]), side=300)
    assert detector.scales == [0.5]


def generate_frames(heights):
    for index, height in enumerate(heights):
        image = render_rectangles((960, 540), [height], left=10 + 20 * (index % 40))
        yield Frame(index + 1, index / 5, (index + 1) / 5, lambda image=image: image)


def test_video_scale_follows_the_people_whatever_the_thread_count(monkeypatch):
    heights = [200] * 12 + [44] * 16
    scales = []
    for thread_count in ("1", "4"):
        detector = RectangleDetector()
        monkeypatch.setenv("PASSERBY_THREADS", thread_count)
        monkeypatch.setattr(config, "open_detector", lambda *_, detector=detector: detector)
        results = VideoDetector(DetectionConfig()).detect_frames(generate_frames(heights))
        assert [detections.heights.item() for *_, detections in results] == heights
        scales.append(detector.scales)
    assert scales[0][-10] < 0.75 < 1 <= scales[0][-1]
    assert sorted(scales[0]) == sorted(scales[1])


def test_decoding_runs_ahead_of_detection_by_a_bounded_number_of_frames(monkeypatch):
    monkeypatch.setenv("PASSERBY_THREADS", "2")
    monkeypatch.setattr(config, "open_detector", lambda *_: RectangleDetector())
    images = []

    def record_frame(frame):
        images.append(weakref.ref(frame.load_image()))
        return frame

    frames = map(record_frame, generate_frames([100] * 1000))
    results = VideoDetector(DetectionConfig()).detect_frames(frames)
    assert sum(1 for _ in islice(results, 30)) == 30
    assert 30 < len(images) <= 35
    assert sum(image() is not None for image in images) <= 8


def test_nms_equals_the_greedy_rule_on_the_full_matrix():
    rng = np.random.default_rng(0)
    corners = rng.uniform(0, 100, (300, 2))
    boxes = np.hstack([corners, corners + rng.uniform(20, 40, (300, 2))])
    scores = rng.random(300)
    iou = compute_iou(boxes, boxes)
    expected_rows = []
    for row in np.argsort(-scores):
        if all(iou[row, other] <= 0.6 for other in expected_rows):
            expected_rows.append(row)
    assert 50 < len(expected_rows) < 250
    assert np.array_equal(apply_nms(Detections(boxes, scores), 0.6).boxes, boxes[expected_rows])
