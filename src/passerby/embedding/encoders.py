"""Runs SigLIP 2's image and text encoders in ONNX Runtime. They are converted once, and cached."""

import threading
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import cast

import numpy as np
from PIL import Image

from passerby.embedding.codes import Vectors
from passerby.errors import PasserbyError
from passerby.runtime.onnxruntime_session import open_session
from passerby.utils.dependencies import require_extra
from passerby.utils.hub import get_manual_download_path
from passerby.utils.logging import logger
from passerby.utils.parallel import get_worker_count

ENCODER_NAME = "siglip2-b16-192x96"
"""Identifies the embedding space, in a catalog and in the cache. Change it with the encoders."""
REPOSITORY = "google/siglip2-base-patch16-224"
IMAGE_FILENAME = "image.onnx"
TEXT_FILENAME = "text.onnx"
TOKEN_TABLE_FILENAME = "tokens.npy"
TOKENIZER_FILENAME = "tokenizer.json"
BASE_PROMPT = "a photo of a person"
PROMPT_TEMPLATE = BASE_PROMPT + ", {}"
# A logistic regression on COCO train (benchmarks/phrase_encoders.py). Its bias, -0.8, is moved from
# that sample's positive rate of 11% to 2%, since most phrases describe few people.
LOGIT_SCALE = 53.0
LOGIT_BIAS = -2.6

_conversion_lock = threading.Lock()


class ImageEncoder:
    """Thread-safe."""

    def __init__(self, directory: Path) -> None:
        self._session = open_session(directory / IMAGE_FILENAME, "cpu", get_worker_count())
        _, height, width, _ = self._session.get_inputs()[0].shape
        self._size = (width, height)

    def embed_image(self, image: Image.Image) -> Vectors:
        """Return the unit vector of an RGB image of any size."""
        pixels_HWC = np.asarray(image.resize(self._size, Image.Resampling.BILINEAR))
        [embedding_1D] = self._session.run(None, {"pixels": pixels_HWC[None]})
        return cast(Vectors, embedding_1D[0])


class TextEncoder:
    """Thread-safe."""

    def __init__(self, directory: Path) -> None:
        from tokenizers import Tokenizer

        self._session = open_session(directory / TEXT_FILENAME, "cpu", get_worker_count())
        self._tokenizer = Tokenizer.from_file(str(directory / TOKENIZER_FILENAME))
        self._token_table = np.load(directory / TOKEN_TABLE_FILENAME, mmap_mode="r")
        self._base_embedding = self.embed_text(BASE_PROMPT)

    def embed_text(self, text: str) -> Vectors:
        """Return the unit vector of `text`, which is truncated to the encoder's length."""
        # SigLIP was trained on lowercase text. The tokenizer rejects surrogates.
        token_ids = self._tokenizer.encode(text.lower().encode(errors="replace").decode()).ids
        tokens_ND = self._token_table[token_ids].astype(np.float32)
        [embedding_1D] = self._session.run(None, {"tokens": tokens_ND[None]})
        return cast(Vectors, embedding_1D[0])

    def encode_direction(self, phrase: str) -> Vectors:
        """Return the unit vector that points from any person to a person with `phrase`."""
        difference = self.embed_text(PROMPT_TEMPLATE.format(phrase)) - self._base_embedding
        return difference / np.linalg.norm(difference)


def convert_to_logits(projections: Vectors) -> Vectors:
    return LOGIT_SCALE * projections + LOGIT_BIAS


def convert_to_scores(projections: Vectors) -> Vectors:
    """Map projections of image embeddings onto a phrase's direction to scores from 0 to 1."""
    return 1 / (1 + np.exp(-convert_to_logits(projections)))


@cache
def open_image_encoder() -> ImageEncoder:
    return ImageEncoder(prepare_encoders())


@cache
def open_text_encoder() -> TextEncoder:
    if not find_spec("tokenizers"):  # With converted encoders, it is all that the extra must add.
        require_extra("train", "searching by a free phrase")
    return TextEncoder(prepare_encoders())


def check_encoder_name(name: str) -> None:
    """Raise PasserbyError unless a catalog's embeddings, of the encoder `name`, are comparable."""
    if name != ENCODER_NAME:
        raise PasserbyError(
            f'the catalog was embedded with "{name}", and this release has "{ENCODER_NAME}"; '
            "upgrade Passerby"
        )


def get_encoder_directory() -> Path:
    return get_manual_download_path("encoders") / ENCODER_NAME


def has_installed_encoders() -> bool:
    """Return whether the encoders are converted already, so that they need no download."""
    filenames = (IMAGE_FILENAME, TEXT_FILENAME, TOKEN_TABLE_FILENAME, TOKENIZER_FILENAME)
    return all((get_encoder_directory() / filename).exists() for filename in filenames)


def prepare_encoders() -> Path:
    """Return the directory of the encoders, downloading and converting them if necessary."""
    directory = get_encoder_directory()
    with _conversion_lock:
        if not has_installed_encoders():
            require_extra("train", "converting the phrase encoders to ONNX")
            logger.info("Converting SigLIP 2 (a 1.5 GB download) to ONNX. This happens once.")
            from passerby.embedding.onnx_conversion import convert_encoders

            convert_encoders(directory)
    return directory
