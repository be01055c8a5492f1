"""The public prediction API: `load` and `Recognizer`."""

import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from passerby.artifacts.manifest import Manifest
from passerby.artifacts.resolve import resolve_model
from passerby.attributes import get_attribute_names
from passerby.detection.annotation_style import AnnotationStyle
from passerby.detection.box_arrays import BoxArray
from passerby.detection.config import DetectionConfig
from passerby.errors import Failure, PasserbyError, format_truncated_list
from passerby.inference.annotation import annotate_predictions
from passerby.inference.backends.base import Backend
from passerby.inference.color_order import ColorOrder, convert_to_rgb
from passerby.inference.options import PredictOptions
from passerby.inference.pipeline import PredictionPipeline
from passerby.inference.predictor import Predictor
from passerby.inference.results import People
from passerby.inference.sources import Sources
from passerby.inference.tracking import PersonTracker
from passerby.media.discovery import is_image
from passerby.media.events.readers import EventSource
from passerby.media.images import Box, ImageSource, copy_image_source, load_image
from passerby.media.rotation import rotate_image
from passerby.media.types import MediaInput
from passerby.utils.atomic_io import StrPath
from passerby.utils.dependencies import require_extra
from passerby.utils.logging import log_failures


class Recognizer:
    """A loaded attribute model. Create one with `passerby.load`; it is thread-safe.

    Attributes:
        directory: The directory that contains the model's files.
        manifest: The parsed `model.json`: heads, thresholds, preprocessing and provenance.
        backend: The runtime that executes the weights.
        device: The argument of `load`, which the detector uses too.
    """

    def __init__(
        self, directory: Path, manifest: Manifest, backend: Backend, device: str = "auto"
    ) -> None:
        self.directory = directory
        self.manifest = manifest
        self.backend = backend
        self.device = device

    @property
    def attributes(self) -> list[str]:
        """The names of the attributes that `predict` returns by default, in column order."""
        return get_attribute_names(Predictor(self.manifest, self.backend).get_output_attributes())

    def predict(
        self,
        sources: Sources | None = None,
        *,
        head: str | None = None,
        emotions: bool = False,
        ask: str | Sequence[str] = (),
        crops: bool = False,
        tracklet: bool = False,
        detect: bool = False,
        events: EventSource | None = None,
        event_box: Box | None = None,
        detector: StrPath = DetectionConfig.detector,
        boxes: StrPath | BoxArray | None = None,
        every: float = DetectionConfig.every,
        side: int | None = None,
        min_score: float | None = None,
        rotate: int = 0,
        duration: float = DetectionConfig.duration,
        patience: float = DetectionConfig.patience,
        stop: threading.Event | None = None,
        color_order: ColorOrder = "rgb",
        draw: StrPath | None = None,
        draw_attributes: str | Sequence[str] = (),
        blur: bool = False,
    ) -> People:
        """Return one row of attributes per person, in input order.

        Args:
            sources: One source or an iterable of them: paths of images, videos, event recordings
                or directories (searched recursively), stream URLs, PIL images, or `uint8` RGB
                arrays of shape (height, width, 3). May be None if `events` is passed.
            head: The name of the head whose attributes are predicted; None is the default head.
            emotions: Include the emotion attributes, if the head has any.
            ask: Phrases of at most 150 characters, each scored as one more attribute. The model
                must support phrases, as "accurate" does.
            crops: Treat each source as one person. Without `crops`, `tracklet`, `detect` or
                `boxes`, its shape decides whether people are detected in it.
            tracklet: Treat the images in each directory, or those listed, as one person's frames.
            detect: Detect people in every source, whatever its shape.
            events: An event recording (a path or a structured array) of the one person in
                `sources`, or on its own.
            event_box: The region x1, y1, x2, y2 of the event sensor to use, in pixels.
            detector: The person detector: "fast", a hub id, a directory or an .onnx file.
            boxes: Boxes to use instead of the detector. For images: a COCO JSON file, or a
                directory of YOLO text. For one image: rows of x1, y1, x2, y2 in pixels, or a
                supervision `Detections`. For one video or directory of frames: a MOT text file.
            every: Seconds of video between detector calls, from 0 (every frame) to 60.
            side: The shorter side, from 64 to 2160 pixels, to which the detector's input is
                resized. None selects it from the scene.
            min_score: The detection confidence, from 0.2 to 1, that a person needs. None is the
                detector's default.
            rotate: Degrees clockwise (90, 180 or 270) by which every source is turned first, for a
                camera that is mounted sideways. It implies `detect`. All boxes, including
                `boxes`, refer to the turned image.
            duration: Seconds to read a live stream; unlimited by default.
            patience: Seconds to keep reconnecting to a live stream that has stopped.
            stop: An event that ends a live stream when another thread sets it.
            color_order: "bgr" if arrays come from OpenCV. Files and PIL images are unaffected.
            draw: A new or empty directory, which receives each source with its people annotated.
                Live streams cannot be drawn.
            draw_attributes: The only attributes whose labels `draw` writes.
            blur: Pixelate the head of each detected person in what `draw` writes.

        Returns:
            The rows. A source that could not be read is logged and listed in `failures`.

        Raises:
            PasserbyError: No source could be read; an argument is out of range or names something
                that is missing or unusable; or `detect`, `boxes` or `rotate` is combined with
                `crops`, `tracklet` or `events`.
        """
        batches = self.stream(
            sources,
            head=head,
            emotions=emotions,
            ask=ask,
            crops=crops,
            tracklet=tracklet,
            detect=detect,
            events=events,
            event_box=event_box,
            detector=detector,
            boxes=boxes,
            every=every,
            side=side,
            min_score=min_score,
            rotate=rotate,
            duration=duration,
            patience=patience,
            stop=stop,
            color_order=color_order,
            draw=draw,
            draw_attributes=draw_attributes,
            blur=blur,
        )
        # A live stream yields an empty batch per frame; retaining those would grow without bound.
        results = [batch for batch in batches if batch or batch.failures or batch.scene_count]
        if not results:
            predictor = Predictor(self.manifest, self.backend, head).with_prompts(ask)
            return People.create_empty(_get_output_names(predictor, emotions))
        people = People.concatenate(results[0].names, results)
        if people.failures and not (people or people.scene_count):
            raise PasserbyError(format_truncated_list(people.failures, 3))
        log_failures("Skipped", people.failures)
        image = _get_single_image(sources, color_order)
        if image is not None and rotate:
            image = rotate_image(load_image(image), rotate)
        return replace(people, image=image)

    def stream(
        self,
        sources: Sources | None = None,
        *,
        head: str | None = None,
        emotions: bool = False,
        ask: str | Sequence[str] = (),
        crops: bool = False,
        tracklet: bool = False,
        detect: bool = False,
        events: EventSource | None = None,
        event_box: Box | None = None,
        detector: StrPath = DetectionConfig.detector,
        boxes: StrPath | BoxArray | None = None,
        every: float = DetectionConfig.every,
        side: int | None = None,
        min_score: float | None = None,
        rotate: int = 0,
        duration: float = DetectionConfig.duration,
        patience: float = DetectionConfig.patience,
        stop: threading.Event | None = None,
        color_order: ColorOrder = "rgb",
        draw: StrPath | None = None,
        draw_attributes: str | Sequence[str] = (),
        blur: bool = False,
    ) -> Iterator[People]:
        """Yield the rows of `predict` batch by batch, in constant memory.

        The arguments are those of `predict`. Each batch lists its own `failures`, which are neither
        logged nor raised. The `draw` directory is filled only if the iterator is exhausted.

        Raises:
            PasserbyError: During iteration, for an invalid argument, as in `predict`.
        """
        predictor = Predictor(self.manifest, self.backend, head).with_prompts(ask)
        detection = DetectionConfig(
            detector=detector,
            boxes=boxes,
            every=every,
            side=side,
            min_score=min_score,
            rotate=rotate,
            duration=duration,
            patience=patience,
            stop=stop,
            device=self.device,
        )
        options = PredictOptions(
            crops=crops,
            tracklet=tracklet,
            detect=detect,
            events=events,
            event_box=event_box,
            detection=detection,
        )
        pipeline = PredictionPipeline(predictor, options)
        names = _get_output_names(predictor, emotions)

        def predict_sources(inputs: Iterable[MediaInput]) -> Iterator[People]:
            return (people.select_attributes(names) for people in pipeline.predict_sources(inputs))

        empty_directories: list[Failure] = []
        inputs = options.expand_sources(convert_to_rgb(sources, color_order), empty_directories)
        if draw is None:
            if blur or draw_attributes:
                raise PasserbyError("--blur and --draw-attribute apply to --draw; add it")
            yield from predict_sources(inputs)
        else:
            style = AnnotationStyle.from_options(names, draw_attributes, blur)
            yield from annotate_predictions(inputs, predict_sources, Path(draw), style, rotate)
        if empty_directories:
            yield replace(People.create_empty(names), failures=empty_directories)

    def create_tracker(
        self,
        *,
        head: str | None = None,
        ask: str | Sequence[str] = (),
        detector: StrPath = DetectionConfig.detector,
        side: int | None = None,
        min_score: float | None = None,
        rotate: int = 0,
    ) -> PersonTracker:
        """Return a tracker for one camera, whose `update` takes the caller's frames one by one.

        The arguments are those of `predict`. The detector loads on the first frame without boxes.
        """
        predictor = Predictor(self.manifest, self.backend, head).with_prompts(ask)
        detection = DetectionConfig(
            detector=detector, side=side, min_score=min_score, rotate=rotate, device=self.device
        )
        pipeline = PredictionPipeline(predictor, PredictOptions(detection=detection))
        return PersonTracker(pipeline, _get_output_names(predictor, emotions=False))


def load(model: StrPath = "fast", *, device: str = "auto") -> Recognizer:
    """Load an attribute model. No code from the model's files is executed.

    Args:
        model: The name of a bundled model ("fast" or "accurate"), a model directory, the result of
            `passerby.train`, or a Hugging Face Hub id, which is downloaded and cached. "fast" and
            exported models run without PyTorch; the others need the `train` extra.
        device: "auto", "cpu", "cuda" or "cuda:N". "auto" runs an ONNX model and the detector on
            the CPU, and any other model on a GPU if there is one. A PyTorch model also accepts
            "mps".

    Returns:
        The model, ready for `predict` and `stream`.

    Raises:
        PasserbyError: The model does not exist, is corrupt or has a newer format; it requires an
            extra that is not installed; or `device` is not available.
    """
    directory, manifest = resolve_model(model)
    # Each backend is imported on demand, so that an ONNX model never imports PyTorch.
    if manifest.is_onnx:
        from passerby.inference.backends.onnx import OnnxBackend

        backend = OnnxBackend(directory / manifest.weights, manifest, device)
        return Recognizer(directory, manifest, backend, device)
    require_extra("train", f"{model} is not an ONNX model, so running it")
    from passerby.inference.backends.pytorch import open_backend

    return Recognizer(directory, manifest, open_backend(directory, manifest, device), device)


def _get_single_image(sources: Sources | None, color_order: ColorOrder) -> ImageSource | None:
    """Return `sources` if it is one image, copied so that the caller may reuse its buffer."""
    if isinstance(sources, str | os.PathLike):
        return sources if is_image(Path(sources).name) else None
    if isinstance(sources, Image.Image) or (isinstance(sources, np.ndarray) and sources.ndim == 3):
        return copy_image_source(convert_to_rgb(sources, color_order))
    return None


def _get_output_names(predictor: Predictor, emotions: bool) -> list[str]:
    return get_attribute_names(predictor.get_output_attributes(emotions))
