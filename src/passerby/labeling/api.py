"""`label`: from unlabeled sources to a label table of a new attribute."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from passerby.detection.annotation_readers import MotAnnotations
from passerby.detection.config import DetectionConfig
from passerby.embedding.encoders import has_installed_encoders
from passerby.errors import Failure, PasserbyError, format_truncated_list
from passerby.inference.options import PredictOptions
from passerby.inference.recognizer import Recognizer, load
from passerby.labeling import features
from passerby.labeling.app import HOST, serve_session
from passerby.labeling.catalog_extraction import add_catalog, is_catalog
from passerby.labeling.crop_store import IMAGE_DIRECTORY, STATE_DIRECTORY, CropStore
from passerby.labeling.extraction import MediaExtractor
from passerby.labeling.head import build_head_inputs
from passerby.labeling.label_file import FILENAME, LabelFile, parse_attribute_name
from passerby.labeling.session import LabelingSession
from passerby.media.images import open_image
from passerby.media.live_stream import is_live_stream
from passerby.server.listener import open_listener
from passerby.utils.atomic_io import PARTIAL_SUFFIX, StrPath, to_path_list
from passerby.utils.locking import lock_directory
from passerby.utils.logging import log_failures, logger
from passerby.utils.progress import track_progress

DEFAULT_MAX_PEOPLE = 4000
DEFAULT_MAX_EMBEDDED_PEOPLE = 1000
"""Selection gains from more crops, but SigLIP 2 takes 30 times as long per crop as "fast"."""
DEFAULT_DETECTION_INTERVAL = 1.0
"""In seconds. A few crops per track need far fewer detector calls than trajectories do."""
DEFAULT_PORT = 8001
MIN_LEGIBLE_PIXELS = 64
"""A smaller crop is an outlier, which selection would favor, and which a user can rarely label."""


@dataclass(frozen=True)
class LabelResult:
    """The state of one attribute when `label` returns. It is path-like, so `train` accepts it.

    Attributes:
        path: The label table.
        attribute: The name of the attribute's column.
        crop_count: The number of readable crops in the table.
        positive_count: The number of crops that are confirmed as yes.
        negative_count: The number of crops that are confirmed as no.
        auc: The head's cross-validated AUC, from 0 to 100; None until each class has three people.
        failures: The sources and crops that could not be read.
    """

    path: Path
    attribute: str
    crop_count: int
    positive_count: int
    negative_count: int
    auc: float | None
    failures: list[Failure]

    def __fspath__(self) -> str:
        return str(self.path)


def label(
    sources: StrPath | Sequence[StrPath],
    out: StrPath,
    *,
    attribute: str,
    phrase: str | None = None,
    embed: bool | None = None,
    max_people: int | None = None,
    serve: bool = True,
    port: int = DEFAULT_PORT,
    model: StrPath = "fast",
    device: str = "auto",
    crops: bool = False,
    detect: bool = False,
    detector: StrPath = DetectionConfig.detector,
    boxes: StrPath | None = None,
    every: float = DEFAULT_DETECTION_INTERVAL,
    side: int | None = None,
    min_score: float | None = None,
    rotate: int = 0,
) -> LabelResult:
    """Cut crops of people, and serve a page on loopback on which to label one yes/no attribute.

    It returns when the page's Finish button or Ctrl-C is pressed. Another call resumes, and may add
    sources or name another attribute.

    Args:
        sources: Videos, photos, crops, directories of them, or catalogs. May be empty to resume.
        out: A new or empty directory, or one with a `labels.csv`.
        attribute: The attribute's name, such as "hi-vis vest". Its column is in lowercase, with
            underscores for spaces.
        phrase: The description from which labels are pre-filled. It defaults to that of an earlier
            call, or else to the name, and implies `embed`.
        embed: Use SigLIP 2 for the pre-fill and as further features. True downloads it if
            necessary, and None uses it if it is installed.
        max_people: The maximum number of people from each source, over all calls. None is 4,000,
            or 1,000 with SigLIP 2.
        serve: False only writes the crops and the pre-filled table.
        port: The TCP port; 0 selects a free one. The URL is logged.
        model: The model whose outputs are the features: a bundled name, a directory or a hub id.
        device: Where that model and the detector run.
        crops: Treat each file as one person, whatever its shape.
        detect: Detect people in every file, whatever its shape.
        detector: The person detector: a hub id, a directory or an .onnx file.
        boxes: COCO JSON, a directory of YOLO text, or MOT text, to use instead of the detector.
        every: Seconds of video between detector calls.
        side: The shorter side of the detector's input, in pixels.
        min_score: The detection confidence, from 0.2 to 1, that a person needs. None is the
            detector's default.
        rotate: Turn scenes clockwise by 90, 180 or 270 degrees.

    Raises:
        PasserbyError: An argument is invalid, `out` has other contents or is in use, `labels.csv`
            cannot be parsed, `port` is taken, or there is no crop.
    """
    name = parse_attribute_name(attribute)
    if embed is None:
        embed = phrase is not None or has_installed_encoders()
    if max_people is None:
        max_people = DEFAULT_MAX_EMBEDDED_PEOPLE if embed else DEFAULT_MAX_PEOPLE
    if max_people < 1:
        raise PasserbyError(f"max_people must be at least 1, got {max_people}")
    if phrase is not None and not (embed and phrase.strip()):
        raise PasserbyError("--phrase must not be empty, and cannot be combined with --no-embed")
    detection = DetectionConfig(
        detector=detector,
        boxes=boxes,
        every=every,
        side=side,
        min_score=min_score,
        rotate=rotate,
        device=device,
    )
    options = PredictOptions(crops=crops, detect=detect, detection=detection)
    source_paths = _check_sources(to_path_list(sources), Path(out), detection)
    recognizer = load(model, device=device)
    with ExitStack() as stack:
        listener = stack.enter_context(open_listener(HOST, port)) if serve else None
        stack.enter_context(_lock_output(Path(out)))
        store = CropStore(Path(out))
        table_path = store.directory / FILENAME
        LabelFile(table_path).get_labels(name)  # An invalid column fails before the slow stages.
        if phrase is not None:
            store.phrases[name] = phrase
        failures = _add_sources(store, source_paths, options, max_people)
        phrase = store.phrases.get(name, name.replace("_", " ")) if embed else None
        session = _create_session(table_path, name, recognizer, phrase, failures)
        log_failures("Skipped", failures)
        batch = session.create_batch()
        if listener is not None:
            serve_session(session, listener)
            batch = session.create_batch()
    return LabelResult(
        path=table_path,
        attribute=name,
        crop_count=sum(batch.counts.values()),
        positive_count=batch.counts["yes"],
        negative_count=batch.counts["no"],
        auc=batch.auc,
        failures=failures,
    )


def _check_sources(sources: list[StrPath], out: Path, detection: DetectionConfig) -> list[Path]:
    if any(map(is_live_stream, sources)):
        raise PasserbyError("a live stream cannot be labeled; index it, and pass the catalog")
    paths = [Path(source) for source in sources]
    if not paths and not (out / FILENAME).exists():
        raise PasserbyError(f"no sources, and {out} has no {FILENAME} to resume from")
    if len(paths) > 1 and isinstance(detection.annotations, MotAnnotations):
        raise PasserbyError("MOT boxes require exactly one video or one directory of frames")
    return paths


def _lock_output(directory: Path) -> AbstractContextManager[None]:
    parents = ("", f"{IMAGE_DIRECTORY}/", f"{STATE_DIRECTORY}/")
    return lock_directory(
        directory,
        lock_filename=".lock",
        marker_names=(FILENAME, STATE_DIRECTORY),
        temporary_patterns=[f"{parent}.*{PARTIAL_SUFFIX}" for parent in parents],
        description="labeling directory",
    )


def _add_sources(
    store: CropStore, sources: list[Path], options: PredictOptions, max_people: int
) -> list[Failure]:
    failures = []
    store.save()  # Marks the directory before any image is written.
    try:
        with track_progress("extracting people", None) as advance:
            extractor = MediaExtractor(store, options, max_people, advance)
            for source in sources:
                if is_catalog(source):
                    add_catalog(store, source, max_people, advance)
                else:
                    failures += extractor.add_source(source)
                if store.person_counts[str(source.resolve())] >= max_people:
                    logger.info("%s: stopped at %d people; see --max-people", source, max_people)
    finally:
        store.save()
    if sources:
        logger.info("Added %s crops", f"{store.added_count:,}")
    return failures


def _create_session(
    table_path: Path,
    attribute: str,
    recognizer: Recognizer,
    phrase: str | None,
    failures: list[Failure],
) -> LabelingSession:
    """Compute the features, with SigLIP 2 if there is a `phrase`. Appends to `failures`."""
    directory = table_path.parent
    paths = {image: directory / image for image in LabelFile(table_path).get_images() if image}
    extractors = [features.create_model_extractor(recognizer)]
    if phrase is not None:
        extractors.append(features.create_embedding_extractor())
    feature_maps = []
    for extractor in extractors:
        vectors, crop_failures = features.load_features(
            list(paths.values()), extractor, directory / STATE_DIRECTORY
        )
        feature_maps.append(vectors)
        failures += crop_failures
        paths = {image: path for image, path in paths.items() if path in vectors}
    if not paths:
        raise PasserbyError(format_truncated_list(failures, 3) or "nobody was found in the sources")
    blocks = [np.stack([vectors[path] for path in paths.values()]) for vectors in feature_maps]
    logit_column = features.find_logit_column(recognizer, attribute)
    prefill_logits_N = None
    if logit_column is not None:
        logger.info("Pre-filling from the model's own %s", attribute)
        prefill_logits_N = blocks[0][:, logit_column]
    elif phrase is not None:
        logger.info('Pre-filling from the phrase "%s"', phrase)
        prefill_logits_N = features.compute_phrase_logits(blocks[1], phrase)
    else:
        logger.info("No pre-fill until the first labels; --embed pre-fills from the name")
    inputs = build_head_inputs(blocks, prefill_logits_N)
    has_prefill = prefill_logits_N is not None
    small_images = {image for image, path in paths.items() if _is_small_image(path)}
    return LabelingSession(table_path, attribute, list(paths), inputs, has_prefill, small_images)


def _is_small_image(path: Path) -> bool:
    with open_image(path) as image:
        return max(image.size) < MIN_LEGIBLE_PIXELS
