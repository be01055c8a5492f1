"""Runs a person detector in ONNX. A transformers detector is converted once, and cached."""

import hashlib
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
from PIL import Image

from passerby.detection.boxes import Detections, apply_nms
from passerby.errors import PasserbyError
from passerby.runtime.onnxruntime_session import is_device_available, open_session
from passerby.utils.atomic_io import write_file_atomically
from passerby.utils.dependencies import require_extra
from passerby.utils.hub import get_manual_download_path, is_hub_id, resolve_or_download
from passerby.utils.logging import logger
from passerby.utils.parallel import get_worker_count

DETR = "facebook/detr-resnet-50"
BUNDLED_DETECTORS = {"fast": Path(__file__).parents[1] / "models/detector/detector.onnx"}
DEFAULT_DETECTOR = "fast"
REVISIONS = {DETR: "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b"}
DETECTOR_FILES = ["config.json", "preprocessor_config.json", "model.safetensors"]
CONVERSION_VERSION = 1
"""Part of the cache key. Increment it when the output of `convert_detector` changes."""
MAX_ASPECT_RATIO = 16 / 9
"""A more elongated image is downscaled further, which bounds the detector's input size."""
MIN_INPUT_SIDE = 64
MAX_INPUT_SIDE = 16384
MIN_CONFIDENCE = 0.2
DEFAULT_MIN_SCORE = 0.8
NMS_IOU_THRESHOLD = 0.7
DENSE_NMS_IOU = 0.6
MIN_SCORE_KEY = "passerby.min_score"
DENSE_KEY = "passerby.dense"
"""With MIN_SCORE_KEY, the keys of the ONNX metadata that `train_detector` writes."""


class Detector:
    """An ONNX person detector. It is thread-safe.

    Attributes:
        min_score: The default of the option `min_score`.
        is_dense: Whether it predicts a box per cell, and so finds any number of people.
    """

    def __init__(self, path: Path, device: str = "cpu", thread_count: int | None = None) -> None:
        self.path = path
        self.device = device
        self.session = open_session(path, device, thread_count or get_worker_count())
        inputs = self.session.get_inputs()
        tensor_names = [tensor.name for tensor in inputs + self.session.get_outputs()]
        if tensor_names != ["pixels", "boxes", "scores"]:
            raise PasserbyError(
                f'{path}: a detector takes "pixels", and returns "boxes" and "scores"; '
                "alternatively, pass the directory or hub id of a transformers model"
            )
        height, width = inputs[0].shape[:2]
        self.fixed_size = (width, height) if isinstance(width, int) else None
        # An exporter names an axis "32*columns" if its length must be a multiple of 32.
        factor, separator, _ = str(width).partition("*")
        self._size_multiple = int(factor) if separator and factor.isdecimal() else 1
        metadata = self.session.get_modelmeta().custom_metadata_map
        self.is_dense = DENSE_KEY in metadata
        self.min_score = _parse_min_score(metadata.get(MIN_SCORE_KEY, DEFAULT_MIN_SCORE), path)

    @cached_property
    def single_threaded_copy(self) -> Detector:
        return Detector(self.path, self.device, thread_count=1)

    def __call__(
        self, image: Image.Image, scale: float, min_confidence: float = MIN_CONFIDENCE
    ) -> Detections:
        """Detect people in `image`, resized by the factor `scale`. Boxes refer to `image`."""
        multiple = self._size_multiple
        scaled_size = (np.multiply(image.size, scale) / multiple).round().astype(int) * multiple
        width, height = self.fixed_size or scaled_size.clip(MIN_INPUT_SIDE, MAX_INPUT_SIDE).tolist()
        pixels = np.asarray(
            image.resize((width, height), Image.Resampling.BILINEAR, reducing_gap=1)
        )
        boxes, scores = self.session.run(None, {"pixels": pixels})
        rows = np.flatnonzero(scores >= min_confidence)
        detections = Detections(
            boxes[rows].astype(float) * (image.size * 2), scores[rows].astype(float)
        )
        iou_threshold = DENSE_NMS_IOU if self.is_dense else NMS_IOU_THRESHOLD
        return apply_nms(detections.clip_to_image(image), iou_threshold)


def compute_scale(size: tuple[int, int], side: int) -> float:
    """Return the factor that resizes the shorter side of `size` to `side` pixels."""
    return side / max(min(size), max(size) / MAX_ASPECT_RATIO)


def _parse_min_score(value: str | float, path: Path) -> float:
    with suppress(ValueError):
        if MIN_CONFIDENCE <= float(value) <= 1:
            return float(value)
    raise PasserbyError(f"{path}: {MIN_SCORE_KEY} must be from {MIN_CONFIDENCE} to 1, got {value}")


@lru_cache(maxsize=2)
def open_detector(name: str, device: str = "cpu") -> Detector:
    """Open a detector, on the GPU if `device` is a CUDA device that ONNX Runtime supports."""
    if not device.startswith("cuda"):
        device = "cpu"
    elif not is_device_available(device):
        # A PyTorch attribute model can use the GPU without onnxruntime-gpu.
        logger.warning('The detector runs on the CPU; device "%s" needs onnxruntime-gpu', device)
        device = "cpu"
    return Detector(_resolve_onnx_path(name), device)


def _resolve_onnx_path(name: str) -> Path:
    """Return a bundled or an .onnx file, or the cached conversion of a transformers detector."""
    if name in BUNDLED_DETECTORS:
        return BUNDLED_DETECTORS[name]
    if Path(name).suffix.lower() == ".onnx":
        return Path(name)
    # A pinned revision is its own cache key, so that reopening it needs no network.
    directory = None if name in REVISIONS else resolve_or_download(name, DETECTOR_FILES)
    cache_key = REVISIONS.get(name) or [
        (file.name, file.stat().st_size, file.stat().st_mtime_ns, str(file.resolve()))
        for file in sorted(Path(directory or name).iterdir())
    ]
    digest = hashlib.sha256(repr((CONVERSION_VERSION, cache_key)).encode()).hexdigest()[:12]
    prefix = name.rpartition("/")[2] if is_hub_id(name) else "own"
    onnx_path = get_manual_download_path("detectors") / f"{prefix}-{digest}.onnx"
    if not onnx_path.exists():
        require_extra("scenes", f"converting the detector {name}")
        logger.info("Converting the detector %s to ONNX. This takes about a minute, once.", name)
        from passerby.detection.onnx_conversion import convert_detector

        directory = directory or resolve_or_download(name, DETECTOR_FILES, REVISIONS[name])
        with write_file_atomically(onnx_path) as temporary_path:
            convert_detector(directory, temporary_path)
    return onnx_path
