"""The features of crops on which a new attribute's head is fitted, and their cache."""

import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from passerby.artifacts.manifest import compute_sha256
from passerby.attributes import get_attribute_names
from passerby.embedding import encoders
from passerby.errors import Failure, PasserbyError
from passerby.inference.predictor import Predictor
from passerby.inference.recognizer import Recognizer
from passerby.media.images import load_image
from passerby.media.loader import split_into_batches
from passerby.media.types import MediaInput
from passerby.utils.atomic_io import write_file_atomically
from passerby.utils.logits import compute_logits
from passerby.utils.progress import track_progress

Vectors = NDArray[np.float32]


@dataclass(frozen=True)
class FeatureExtractor:
    name: str
    """Identifies the feature space, as the stem of its cache file."""
    extract: Callable[[Sequence[Image.Image]], Vectors]


def create_model_extractor(recognizer: Recognizer) -> FeatureExtractor:
    """Return an extractor of the logits of all heads, which every backend can compute."""
    manifest = recognizer.manifest
    predictor = Predictor(manifest, recognizer.backend)
    predictor.check_modalities(["image"])
    head_names = [head.name for head in manifest.heads]

    def extract_logits(images: Sequence[Image.Image]) -> Vectors:
        samples = [predictor.load_sample(MediaInput(image)).arrays for image in images]
        outputs = recognizer.backend.predict_probabilities(samples, head_names, manifest.modalities)
        return compute_logits(np.hstack(outputs)).astype(np.float32)

    return FeatureExtractor(f"logits-{manifest.weights_sha256[:16]}", extract_logits)


def find_logit_column(recognizer: Recognizer, attribute: str) -> int | None:
    """Return the index of `attribute` of the default head in the model's features, if it has it."""
    default_name = recognizer.manifest.default_head
    columns = [
        (head.name, name.lower())
        for head in recognizer.manifest.heads
        for name in get_attribute_names(head.attributes)
    ]
    target = (default_name, attribute)
    return columns.index(target) if target in columns else None


def create_embedding_extractor() -> FeatureExtractor:
    def embed_images(images: Sequence[Image.Image]) -> Vectors:
        encoder = encoders.open_image_encoder()
        return np.stack([encoder.embed_image(image) for image in images])

    return FeatureExtractor(encoders.ENCODER_NAME, embed_images)


def compute_phrase_logits(embeddings_ND: Vectors, phrase: str) -> Vectors:
    direction_D = encoders.open_text_encoder().encode_direction(phrase)
    return encoders.convert_to_logits(embeddings_ND @ direction_D)


def load_features(
    paths: Sequence[Path], extractor: FeatureExtractor, cache_directory: Path
) -> tuple[dict[Path, Vectors], list[Failure]]:
    """Return the features of each readable image, and a failure for each other.

    Only new and modified files are computed. The cache is saved after an interruption too.
    """
    cache_path = cache_directory / f"{extractor.name}.npz"
    cache = _read_cache(cache_path)
    keys = {path: _get_cache_key(path) for path in paths}
    missing_paths = [path for path, key in keys.items() if key not in cache]
    initial_size = len(cache)
    failures = []
    try:
        with track_progress("computing features", len(missing_paths)) as advance:
            for batch in split_into_batches(missing_paths):
                images = {}
                for path in batch:
                    try:
                        images[keys[path]] = load_image(path)
                    except PasserbyError as error:
                        failures.append(Failure(str(path), str(error)))
                if images:
                    cache.update(zip(images, extractor.extract(list(images.values())), strict=True))
                advance(len(batch))
    finally:
        if len(cache) > initial_size:
            with write_file_atomically(cache_path) as temporary_path:
                np.savez(temporary_path, keys=list(cache), features=list(cache.values()))
    return {path: cache[key] for path, key in keys.items() if key in cache}, failures


def _get_cache_key(path: Path) -> str:
    """Return the hash of the file's content; an unreadable file fails later, when it is decoded."""
    try:
        return compute_sha256(path)
    except OSError:
        return ""


def _read_cache(path: Path) -> dict[str, Vectors]:
    """Return an empty cache if the file is missing or corrupt."""
    try:
        with np.load(path) as archive:
            return dict(zip(archive["keys"].tolist(), archive["features"], strict=True))
    except OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile:
        return {}
