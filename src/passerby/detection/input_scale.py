"""Selects the scale of a detector's input from the scene, when the user passes no `side`.

A dense detector finds people from about 20 to 400 input pixels tall, so its scale follows the
heights of the people that it has found. Any other detector's scale depends on the image's size.
"""

import math

import numpy as np
from PIL import Image

from passerby.detection.boxes import Detections, Float64Array, apply_nms, concatenate_detections
from passerby.detection.detector import DENSE_NMS_IOU, Detector, compute_scale

PHOTO_SIDE = 800
MIN_FRAME_SIDE = 400
BASE_PIXELS = 768 * 576
"""A dense detector's input before any person is known, and any other detector's on a video."""
MIN_FRAME_PIXELS = 448 * 336
MAX_PHOTO_PIXELS = 2560 * 1920
MAX_FRAME_PIXELS = 1280 * 720
MAX_UPSCALING = 1.5
MIN_ZOOM_STEP = 1.3
"""Another pass over a photo is made only if it can enlarge the input by this factor."""
# Heights of people, in pixels of the detector's input.
TARGET_HEIGHT = 48
MAX_FINE_PASS_HEIGHT = 200
"""A taller person is taken from a pass at half the scale, which a video frame then adds."""
MAX_HEIGHT = 384
SMALL_PERSON_QUANTILE = 0.2


def detect_in_photo(detector: Detector, image: Image.Image, side: int | None) -> Detections:
    """Detect people, doubling a dense detector's scale while some may be too small for it."""
    if side is not None or not detector.is_dense:
        return detector(image, compute_scale(image.size, side or PHOTO_SIDE))
    scale = math.sqrt(BASE_PIXELS / math.prod(image.size))
    detections = _detect_at_two_scales(detector, image, scale)
    # A downscaled photo always gets a third pass, since the others may show only near people.
    default_max_scale = min(2 * scale, 1)
    while True:
        heights = _get_confident_heights(detector, detections)
        max_scale = default_max_scale if len(heights) else 1
        if len(heights) and np.quantile(heights, SMALL_PERSON_QUANTILE) * scale < TARGET_HEIGHT:
            max_scale = MAX_UPSCALING
        next_scale = _clamp_scale(min(2 * scale, max_scale), image.size, 0, MAX_PHOTO_PIXELS)
        if next_scale < MIN_ZOOM_STEP * scale:
            return detections
        detections = _merge_passes(detections, scale, detector(image, next_scale), next_scale)
        scale = next_scale


def _merge_passes(
    coarse: Detections, coarse_scale: float, fine: Detections, fine_scale: float
) -> Detections:
    """Take the large people from the pass at `coarse_scale`, and the small ones from the other."""
    parts = [
        coarse.select_rows(coarse.heights * coarse_scale >= TARGET_HEIGHT),
        fine.select_rows(fine.heights * fine_scale <= MAX_FINE_PASS_HEIGHT),
    ]
    return apply_nms(concatenate_detections(parts), DENSE_NMS_IOU)


def detect_in_frame(
    detector: Detector, image: Image.Image, side: int | None, previous: Detections
) -> Detections:
    """Detect people in a video frame, at a scale that suits an earlier frame's detections."""
    if side is not None:
        return detector(image, compute_scale(image.size, side))
    if not detector.is_dense:
        short_side, long_side = sorted(image.size)
        max_side = round(math.sqrt(BASE_PIXELS * short_side / long_side))
        side = min(max(short_side, MIN_FRAME_SIDE), max_side)
        return detector(image, compute_scale(image.size, side))
    heights = _get_confident_heights(detector, previous)
    if not len(heights):
        scale = _clamp_scale(1, image.size, MIN_FRAME_PIXELS, BASE_PIXELS)
        return _detect_at_two_scales(detector, image, scale)
    preferred_scale = TARGET_HEIGHT / np.quantile(heights, SMALL_PERSON_QUANTILE)
    scale = min(preferred_scale, MAX_HEIGHT / heights.max(), MAX_UPSCALING)
    scale = _clamp_scale(scale, image.size, MIN_FRAME_PIXELS, MAX_FRAME_PIXELS)
    if heights.max() * scale > MAX_FINE_PASS_HEIGHT:
        return _detect_at_two_scales(detector, image, scale)
    return detector(image, scale)


def _detect_at_two_scales(detector: Detector, image: Image.Image, scale: float) -> Detections:
    """Add a pass at half of `scale`, for the people who are too large at `scale`."""
    return _merge_passes(detector(image, scale / 2), scale / 2, detector(image, scale), scale)


def _get_confident_heights(detector: Detector, detections: Detections) -> Float64Array:
    return detections.heights[detections.scores >= detector.min_score]


def _clamp_scale(scale: float, size: tuple[int, int], min_pixels: int, max_pixels: int) -> float:
    """Return the scale nearest to `scale` at which `size` has a pixel count within the bounds."""
    pixel_count = math.prod(size)
    return math.sqrt(min(max(scale**2 * pixel_count, min_pixels), max_pixels) / pixel_count)
