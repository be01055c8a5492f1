"""`index`: update a catalog from a list of sources."""

import shlex
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from passerby.artifacts.resolve import BUNDLED_MODELS
from passerby.attributes import get_attribute_names
from passerby.catalog import storage
from passerby.catalog.execution import execute_plan, remove_obsolete_sources
from passerby.catalog.filters import parse_start_time
from passerby.catalog.fingerprints import hash_options
from passerby.catalog.migrations import compute_v1_fingerprints, migrate_catalog
from passerby.catalog.planning import create_plan, select_sources_under
from passerby.catalog.rescoring import rescore_catalog
from passerby.catalog.row_updates import blur_catalog, embed_catalog, set_start_time
from passerby.catalog.storage import MANIFEST_FILENAME, CatalogManifest, SourceRecord
from passerby.catalog.transactions import CatalogWriter, open_writer
from passerby.catalog.worker import IndexWorker, ShardResult, WorkerConfig
from passerby.detection.detector import BUNDLED_DETECTORS
from passerby.embedding.encoders import check_encoder_name, open_image_encoder
from passerby.errors import Failure, PasserbyError, format_truncated_list
from passerby.inference.options import PredictOptions
from passerby.media.images import Box
from passerby.media.live_stream import is_live_stream, redact_credentials
from passerby.utils.atomic_io import StrPath, to_path_list
from passerby.utils.logging import log_failures, logger
from passerby.utils.progress import track_progress

DEFAULT_MODEL = "fast"


@dataclass
class IndexResult:
    """The result of `index`.

    Attributes:
        indexed: The number of sources that were added or re-indexed.
        rows: The number of people in those sources.
        unchanged: The number of sources that were already up to date.
        removed: The number of sources that were removed.
        failures: The sources and boxes that were skipped, each with its reason.
        rescored_rows: The number of existing rows that were re-scored.
        embedded_rows: The number of existing rows that were embedded.
    """

    indexed: int = 0
    rows: int = 0
    unchanged: int = 0
    removed: int = 0
    failures: list[Failure] = field(default_factory=list)
    rescored_rows: int = 0
    embedded_rows: int = 0


def index(
    sources: StrPath | Sequence[StrPath],
    out: StrPath,
    *,
    model: StrPath | None = None,
    remove: bool = False,
    prune: bool = False,
    rescore: bool = False,
    embed: bool = False,
    blur: bool = False,
    start_time: str | datetime | None = None,
    ray: str | None = None,
    head: str | None = None,
    ask: str | Sequence[str] = (),
    emotions: bool = False,
    device: str = "auto",
    crops: bool = False,
    tracklet: bool = False,
    detect: bool = False,
    events: StrPath | None = None,
    event_box: Box | None = None,
    detector: StrPath | None = None,
    boxes: StrPath | None = None,
    every: float | None = None,
    side: int | None = None,
    min_score: float | None = None,
    rotate: int = 0,
    duration: float | None = None,
    patience: float | None = None,
    stop: threading.Event | None = None,
) -> IndexResult:
    """Add the new and changed files of `sources` to the catalog `out`.

    A source is re-indexed if its files have changed, or if the arguments from `crops` to
    `rotate` differ from those that it was indexed with. None selects `predict`'s default, and
    a release that changes such a default re-indexes nothing.

    Args:
        sources: Files, directories, or one stream URL. May be empty if the catalog exists.
        out: A catalog, or a new or empty directory.
        model: A bundled model's name, a model directory or a hub id. Defaults to the catalog's
            bundled model, or else "fast". If a release has changed that model's weights, all rows
            are re-scored first.
        remove: Remove `sources` from the catalog instead of adding them.
        prune: Remove the sources whose files no longer exist: those under `sources` or moved
            there, or all of them if `sources` is empty.
        rescore: Re-score all rows if `model`, `head`, `ask` or `emotions` differs from the
            catalog's. Without it, a difference is an error.
        embed: Also store an embedding per person, so that `search` takes any phrase. Existing rows
            are embedded without detection, and the catalog embeds all later rows too.
        blur: Pixelate the head in each thumbnail, after scoring and embedding. This applies to
            existing and later rows, and to all that is served or exported; it cannot be undone.
        start_time: When the single file in `sources` was recorded: a `datetime` or ISO 8601, in
            local time unless it has a zone. Existing rows are dated without detection.
        ray: "local", or the address of a Ray cluster, to index files on Ray.
        head: The model's head whose attributes are stored. Defaults to its first.
        ask: Phrases to score as additional attributes, with a model that supports prompts.
        emotions: Also store the emotion attributes, if the head has any.
        device: Where the model runs, such as "cpu" or "cuda"; "auto" selects it.
        crops: Treat each file as one person, whatever its aspect ratio.
        tracklet: Treat a directory's images as the frames of one person.
        detect: Detect people in each file, whatever its aspect ratio.
        events: An event recording, alone or paired with one image or clip.
        event_box: The person's region of the event sensor, as x1, y1, x2, y2 in pixels.
        detector: "fast", or a detector's hub id, directory or .onnx file.
        boxes: A COCO JSON or MOT text file that replaces the detector.
        every: Seconds between the video frames on which the detector runs.
        side: The detector's input size, as the shorter side in pixels.
        min_score: The minimum detection confidence, from 0.2 to 1.
        rotate: Degrees clockwise (90, 180 or 270) by which each source is turned first. It implies
            `detect`. Boxes, clips and counting lines refer to the turned frame.
        duration: Seconds after which to stop reading a stream.
        patience: Seconds to wait for a disconnected stream before failing.
        stop: Set this event, from another thread, to stop reading a stream.

    Raises:
        PasserbyError: An argument is invalid, `out` is not a catalog or is locked by another
            process, the catalog has another model and `rescore` is False, or every source failed.
    """
    directory = Path(out)
    roots = [_resolve_source(source) for source in to_path_list(sources)]
    if remove:
        return _remove_sources(directory, roots)
    stream_count = sum(map(is_live_stream, roots))
    if stream_count > (0 if ray else 1):
        raise PasserbyError(
            f"index accepts at most one stream, and none with --ray; got {stream_count}"
        )
    has_sources = bool(roots) or events is not None
    start_timestamp = None if start_time is None else parse_start_time(start_time)
    catalog_exists = (directory / MANIFEST_FILENAME).exists()
    is_update_only = prune or (catalog_exists and (embed or blur))
    requires_model = has_sources or rescore or (not prune and (model is not None or bool(ask)))
    if is_update_only and not requires_model and start_time is None:
        return _update_catalog(directory, prune, embed, blur)

    arguments: dict[str, Any] = {
        "crops": crops,
        "tracklet": tracklet,
        "detect": detect,
        "events": _resolve_path_option(events),
        "event_box": event_box,
        "detector": detector if detector in BUNDLED_DETECTORS else _resolve_path_option(detector),
        "boxes": _resolve_path_option(boxes),
        "every": every,
        "side": side,
        "min_score": min_score,
        "rotate": rotate % 360 or None,
        "duration": duration,
        "patience": patience,
        "stop": stop,
    }
    options = {name: value for name, value in arguments.items() if value is not None}
    stored_manifest = storage.read_manifest(directory) if catalog_exists else None
    model_name = _resolve_model_name(model, stored_manifest)
    prompts = (ask,) if isinstance(ask, str) else tuple(ask)
    predict_options = PredictOptions.from_keywords(**options, device=device)
    config = WorkerConfig(model_name, device, head, prompts, emotions, predict_options)
    worker = IndexWorker(config)
    manifest = CatalogManifest(
        model=worker.model.manifest.weights_sha256,
        bundled_model=model_name if model_name in BUNDLED_MODELS else None,
        attributes=worker.attributes,
    )

    result = IndexResult()
    inputs = []
    if has_sources or not catalog_exists:
        inputs = list(predict_options.expand_sources(roots or None, result.failures))
    file_inputs = [item for item in inputs if not is_live_stream(item.media)]
    stream_inputs = [item for item in inputs if is_live_stream(item.media)]
    if start_time is not None and (len(inputs) != 1 or stream_inputs):
        raise PasserbyError(
            f"--start-time dates exactly one file, got {len(file_inputs)} files and "
            f"{len(stream_inputs)} streams; index each recording with a command of its own"
        )
    fingerprint = hash_options(options)
    with open_writer(directory, manifest) as writer:
        migrate_catalog(writer, options)
        if _requires_rescoring(writer, manifest, config, rescore):
            settings = writer.manifest.model_dump(include={"embedding", "blur"})
            manifest = manifest.model_copy(update=settings)
            result.rescored_rows = rescore_catalog(writer, worker, manifest)
        result.embedded_rows = _enable_settings(writer, embed, blur)
        has_embeddings = writer.manifest.embedding is not None
        if has_embeddings and inputs:
            check_encoder_name(str(writer.manifest.embedding))
            open_image_encoder()
        config = replace(config, embed=has_embeddings, blur=writer.manifest.blur)
        worker.config = config
        v1_fingerprints = compute_v1_fingerprints(options, manifest.model)
        records = writer.get_source_records()
        plan = create_plan(file_inputs, records, fingerprint, v1_fingerprints, prune)
        result.unchanged = plan.unchanged_count
        result.failures += plan.failures
        with track_progress("indexing", len(plan.pending) or None) as advance:
            for shard_result in execute_plan(writer, plan, worker, config, ray):
                _add_shard_result(result, shard_result)
                advance(shard_result.source_count + len(shard_result.failures))
        result.removed = remove_obsolete_sources(writer, plan, roots, prune)
        if start_timestamp is not None:
            source_name = str(file_inputs[0].get_source_name())
            dated_sources = select_sources_under(writer.get_source_records(), [source_name])
            set_start_time(writer, dated_sources, start_timestamp)
        writer.compact_shards()
        for stream in stream_inputs:
            shard_result = worker.index_live_stream(stream, SourceRecord("", fingerprint), writer)
            _add_shard_result(result, shard_result)
        if result.rescored_rows:
            _log_approximate_sources(writer)
    log_failures("Skipped", result.failures)
    if result.failures and not (result.indexed or result.unchanged or result.removed):
        raise PasserbyError(f"no source could be indexed; first error: {result.failures[0]}")
    return result


def _add_shard_result(result: IndexResult, shard_result: ShardResult) -> None:
    result.indexed += shard_result.source_count
    result.rows += shard_result.row_count
    result.failures += shard_result.failures


def _remove_sources(directory: Path, roots: list[str]) -> IndexResult:
    with open_writer(directory) as writer:
        migrate_catalog(writer, {})
        sources = select_sources_under(writer.get_source_records(), roots)
        if not sources:
            names = [redact_credentials(root) if is_live_stream(root) else root for root in roots]
            raise PasserbyError(f"{directory} has no source under {format_truncated_list(names)}")
        writer.replace_sources(sources)
    return IndexResult(removed=len(sources))


def _update_catalog(directory: Path, prune: bool, embed: bool, blur: bool) -> IndexResult:
    """Apply the options that require no attribute model."""
    result = IndexResult()
    with open_writer(directory) as writer:
        migrate_catalog(writer, {})
        if prune:
            plan = create_plan([], writer.get_source_records(), "", set(), prune=True)
            writer.replace_sources(plan.missing)
            result.removed = len(plan.missing)
        result.embedded_rows = _enable_settings(writer, embed, blur)
        writer.compact_shards()
    return result


def _enable_settings(writer: CatalogWriter, embed: bool, blur: bool) -> int:
    """Embed and then blur the existing rows, unless they are; return how many were embedded."""
    embedded_count = 0
    if embed and writer.manifest.embedding is None:
        open_image_encoder()  # A missing encoder must fail before the catalog requires it.
        embedded_count = embed_catalog(writer)
    if blur and not writer.manifest.blur:
        blur_catalog(writer)
    return embedded_count


def _requires_rescoring(
    writer: CatalogWriter, requested: CatalogManifest, config: WorkerConfig, rescore: bool
) -> bool:
    """Return whether the catalog must be re-scored to match `requested`.

    Raises:
        PasserbyError: It must, but `rescore` is False and the cause is not an updated bundled
            model.
    """
    stored = writer.manifest
    if (stored.model, stored.attributes) == (requested.model, requested.attributes):
        return False
    if rescore or not writer.records:
        return True
    stored_names = set(get_attribute_names(stored.attributes))
    removed_names = sorted(stored_names.difference(get_attribute_names(requested.attributes)))
    is_same_name = stored.bundled_model and stored.bundled_model == requested.bundled_model
    if is_same_name and stored.model != requested.model and not removed_names:
        logger.info('The bundled model "%s" has changed; re-scoring the catalog', config.model)
        return True
    warning = f", which drops {format_truncated_list(removed_names)}" if removed_names else ""
    raise PasserbyError(
        f"{writer.directory} was indexed with another model or other attributes "
        f"(model {stored.bundled_model or stored.model[:12]}); pass the same --model, --head, "
        f"--ask and --emotions. To re-score its rows instead{warning}, "
        f"run: {_format_rescore_command(writer.directory, config)}"
    )


def _format_rescore_command(directory: Path, config: WorkerConfig) -> str:
    command = ["passerby", "index", "--out", str(directory.absolute()), "--rescore"]
    command += ["--model", config.model]
    command += [f"--ask={prompt}" for prompt in config.prompts]
    if config.head:
        command.append(f"--head={config.head}")
    if config.emotions:
        command.append("--emotions")
    return shlex.join(command)


def _log_approximate_sources(writer: CatalogWriter) -> None:
    source_count = sum(record.is_approximate for record in writer.get_source_records().values())
    if source_count:
        logger.info(
            "%s sources were re-scored from their thumbnails; "
            "index them again to score the original files",
            f"{source_count:,}",
        )


def _resolve_model_name(model: StrPath | None, stored_manifest: CatalogManifest | None) -> str:
    if model is not None:
        is_local = model not in BUNDLED_MODELS and Path(model).is_dir()
        return _resolve_source(model) if is_local else str(model)
    if stored_manifest is None:
        return DEFAULT_MODEL
    # Format 1 stores a bundled model's name instead of its checksum.
    stored_name = stored_manifest.bundled_model or stored_manifest.model
    return stored_name if stored_name in BUNDLED_MODELS else DEFAULT_MODEL


def _resolve_path_option(value: StrPath | None) -> StrPath | None:
    """Return the canonical path of `value` if it exists, and any other value (a hub id) as is."""
    return _resolve_source(value) if value is not None and Path(value).exists() else value


def _resolve_source(source: StrPath) -> str:
    """Return the canonical absolute path of `source`. A symlink to a file is not followed."""
    if is_live_stream(source):
        return str(source)
    path = Path(source)
    return str(path.resolve() if path.is_dir() else path.parent.resolve() / path.name)
