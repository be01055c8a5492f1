"""Schedules the detector on one video's frames. Results do not depend on the thread count."""

import threading
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np
from PIL import Image

from passerby.detection.boxes import EMPTY_DETECTIONS, Detections
from passerby.detection.config import DetectionConfig
from passerby.detection.detector import Detector
from passerby.detection.input_scale import detect_in_frame
from passerby.media.video import Frame
from passerby.utils.parallel import get_worker_count, map_with_prefetch

MOTION_GRID_ROWS = 72
MOTION_THRESHOLD = 10
"""A frame has motion if the mean of a grid cell changes by more than this many 8-bit levels."""
CALLS_PER_SCALE = 8
"""The calls that share an input scale, which follows the first of the previous such group.

Concurrent calls therefore seldom wait for each other.
"""
MAX_WORKERS = 8
"""Each worker holds up to two decoded frames."""

DetectedFrame = tuple[Frame, Image.Image, Detections]


class LazyDetections:
    """Detections that the first thread to request them computes."""

    def __init__(self, compute: Callable[[], Detections] | None = None) -> None:
        self._compute = compute
        self._detections = EMPTY_DETECTIONS
        self._lock = threading.Lock()

    def get_detections(self) -> Detections:
        with self._lock:
            if self._compute is not None:
                self._detections = self._compute()
                self._compute = None  # Releases the frame, and the earlier result that it used.
            return self._detections


class VideoDetector:
    """Detects people in one video's frames, reusing the last detections while nothing moves."""

    def __init__(self, config: DetectionConfig) -> None:
        self._config = config
        self._reference_grid = np.empty(0, np.int16)
        self._call_count = 0
        self._latest = LazyDetections()
        self._scale_source = self._latest
        self._next_scale_source = self._latest

    def detect_frame(self, image: Image.Image) -> Detections:
        """Return the people in the next frame, with the lowest latency."""
        return self._schedule_frame(self._config.open_detector(), image).get_detections()

    def detect_frames(self, frames: Iterable[Frame]) -> Iterator[DetectedFrame]:
        """Detect in worker threads, while the caller's thread decodes and consumes the frames."""
        detector = self._config.open_detector()
        worker_count = 1
        if detector.is_dense and detector.device == "cpu":
            # Its layers are small, so a frame per core is faster than all cores per frame.
            worker_count = min(get_worker_count(), MAX_WORKERS)
            detector = detector.single_threaded_copy

        def schedule_frame(frame: Frame) -> tuple[Frame, Image.Image, LazyDetections]:
            image = frame.load_image()
            return frame, image, self._schedule_frame(detector, image)

        def run_detection(job: tuple[Frame, Image.Image, LazyDetections]) -> DetectedFrame:
            frame, image, lazy_detections = job
            return frame, image, lazy_detections.get_detections()

        return map_with_prefetch(run_detection, map(schedule_frame, frames), worker_count)

    def _schedule_frame(self, detector: Detector, image: Image.Image) -> LazyDetections:
        cell_size = max(1, min(image.size) // MOTION_GRID_ROWS)
        grid = np.asarray(image.reduce(cell_size), np.int16)
        is_resized = grid.shape != self._reference_grid.shape
        if not is_resized and np.abs(grid - self._reference_grid).max() <= MOTION_THRESHOLD:
            return self._latest
        self._reference_grid = grid
        starts_group = self._call_count % CALLS_PER_SCALE == 0
        self._call_count += 1
        if starts_group:
            self._scale_source = self._next_scale_source
        self._latest = LazyDetections(partial(self._detect, detector, image, self._scale_source))
        if starts_group:
            self._next_scale_source = self._latest
        return self._latest

    def _detect(
        self, detector: Detector, image: Image.Image, scale_source: LazyDetections
    ) -> Detections:
        previous = scale_source.get_detections()
        return detect_in_frame(detector, image, self._config.side, previous)
