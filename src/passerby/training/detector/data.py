"""Annotated scenes, decoded once, and the mosaics that training samples from them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from passerby.detection.boxes import compute_areas
from passerby.errors import PasserbyError
from passerby.media.images import load_image
from passerby.nn.detector.loss import DetectionTargets
from passerby.training.detector.recipe import DetectorRecipe
from passerby.utils.parallel import get_worker_count, map_with_prefetch
from passerby.utils.progress import track_progress

MAX_CACHED_SIDE = 1024
CONTRAST_PIVOT = 114
MAX_ASPECT_JITTER = 1.15
PERSON_WINDOW_FRACTION = 0.8
MIN_VISIBLE_FRACTION = 0.25
MIN_BOX_HEIGHT = 8
"""In pixels. A smaller or less visible person becomes an ignored region."""


@dataclass(frozen=True)
class AnnotatedScene:
    path: Path
    size: tuple[int, int]
    """Width and height, to which the boxes refer."""
    boxes_N5: NDArray[np.float64]
    """Rows of x1, y1, x2, y2 and a crowd flag."""


class SceneCache:
    """Decoded scenes in one memory-mapped file, which the loader's processes share."""

    def __init__(self, scenes: Sequence[AnnotatedScene], path: Path) -> None:
        self.path = path
        self.sizes: list[tuple[int, int]] = []
        self.boxes: list[NDArray[np.float64]] = []
        self.offsets = [0]
        with path.open("wb") as file, track_progress("decoding scenes", len(scenes)) as advance:
            decoded = map_with_prefetch(_decode_scene, scenes, get_worker_count())
            for scene, (size, pixels) in zip(scenes, decoded, strict=True):
                self.sizes.append(size)
                scale = np.divide(size, scene.size)
                self.boxes.append(scene.boxes_N5 * [*scale, *scale, 1])
                self.offsets.append(self.offsets[-1] + file.write(pixels))
                advance(1)
        self._pixels: NDArray[np.uint8] | None = None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_pixels": None}  # Pickling a memory map would copy the whole file.

    def get_pixels(self, index: int) -> NDArray[np.uint8]:
        """Return a view of the scene's RGB bytes, with shape (height, width, 3)."""
        if self._pixels is None:
            self._pixels = np.memmap(self.path, np.uint8, "r")
        pixels = self._pixels[self.offsets[index] : self.offsets[index + 1]]
        return pixels.reshape(*self.sizes[index][::-1], 3)


def _decode_scene(scene: AnnotatedScene) -> tuple[tuple[int, int], bytes]:
    try:
        image = load_image(scene.path)
    except PasserbyError as error:
        raise PasserbyError(f"{scene.path}: {error}") from None
    image.thumbnail((MAX_CACHED_SIDE, MAX_CACHED_SIDE), Image.Resampling.BILINEAR)
    return image.size, image.tobytes()


class MosaicBatches(torch.utils.data.Dataset[tuple[Tensor, DetectionTargets]]):
    """Each step's batch, as a pure function of the seed and the step."""

    def __init__(
        self, cache: SceneCache, scene_indices: Sequence[int], recipe: DetectorRecipe
    ) -> None:
        self.cache = cache
        self.scene_indices = np.asarray(scene_indices)
        self.recipe = recipe

    def __getitem__(self, step: int) -> tuple[Tensor, DetectionTargets]:
        recipe = self.recipe
        rng = np.random.default_rng([recipe.seed, step])
        shape = (recipe.batch_size, recipe.size, recipe.size, 3)
        pixels_BHWC = np.empty(shape, np.uint8)
        rows = []
        for image_index, canvas in enumerate(pixels_BHWC):
            tiles = [canvas]
            origins = [(0, 0)]
            if rng.random() < recipe.mosaic_fraction:
                x, y = (rng.uniform(0.3, 0.7, 2) * recipe.size).astype(int)
                tiles = [canvas[:y, :x], canvas[:y, x:], canvas[y:, :x], canvas[y:, x:]]
                origins = [(0, 0), (x, 0), (0, y), (x, y)]
            for tile, origin in zip(tiles, origins, strict=True):
                boxes_N5 = self._fill_tile(tile, rng)
                boxes_N5[:, :4] += origin * 2
                rows.append(np.column_stack([boxes_N5, np.full(len(boxes_N5), image_index)]))
        rows_T6 = torch.from_numpy(np.concatenate(rows)).float()
        targets = DetectionTargets(
            rows_T6[:, :4].contiguous(), rows_T6[:, 5].long(), rows_T6[:, 4].bool()
        )
        return torch.from_numpy(pixels_BHWC), targets

    def _fill_tile(self, tile: NDArray[np.uint8], rng: np.random.Generator) -> NDArray[np.float64]:
        """Draw a random window of a random scene into `tile`, and return its boxes there."""
        index = self.scene_indices[rng.integers(len(self.scene_indices))]
        scene_size = np.array(self.cache.sizes[index])
        boxes_N5 = self.cache.boxes[index].copy()
        log_scale = rng.uniform(math.log(self.recipe.min_scale), math.log(self.recipe.max_scale))
        log_aspect = rng.uniform(-1, 1) * math.log(MAX_ASPECT_JITTER)
        scale = np.exp([log_scale + log_aspect, log_scale])
        tile_size = np.array(tile.shape[1::-1])
        scale *= max(1, (tile_size / (scale * scene_size)).max())  # The scene must cover it.
        window = np.clip(tile_size / scale, 1, scene_size).astype(int)
        start = _sample_window_start(boxes_N5, scene_size, window, rng)
        (left, top), (right, bottom) = start, start + window
        image = Image.fromarray(self.cache.get_pixels(index)[top:bottom, left:right])
        width, height = tile_size.tolist()
        resized = image.resize((width, height), Image.Resampling.BILINEAR)
        full_N4 = (boxes_N5[:, :4] - np.tile(start, 2)) * np.tile(tile_size / window, 2)
        boxes_N5[:, :4] = full_N4.clip(0, (width, height) * 2)
        if rng.random() < 0.5:
            resized = resized.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
            boxes_N5[:, [0, 2]] = width - boxes_N5[:, [2, 0]]
        tile[:] = np.asarray(resized)
        visible_areas = compute_areas(boxes_N5[:, :4])
        is_cropped = visible_areas < MIN_VISIBLE_FRACTION * compute_areas(full_N4)
        boxes_N5[is_cropped | (boxes_N5[:, 3] - boxes_N5[:, 1] < MIN_BOX_HEIGHT), 4] = 1
        return boxes_N5[visible_areas > 1]


def _sample_window_start(
    boxes_N5: NDArray[np.float64],
    scene_size: NDArray[np.int64],
    window: NDArray[np.int64],
    rng: np.random.Generator,
) -> NDArray[np.int64]:
    """Return a random window's top left corner, usually placed to contain a random person."""
    low, high = np.zeros(2), scene_size - window
    people_N5 = boxes_N5[boxes_N5[:, 4] == 0]
    if len(people_N5) and rng.random() < PERSON_WINDOW_FRACTION:
        box = rng.choice(people_N5)
        low, high = np.sort([box[2:4] - window, box[:2]], axis=0).clip(0, high)
    return rng.uniform(low, high).round().astype(np.int64)


def jitter_colors(pixels_BCHW: Tensor) -> Tensor:
    """Vary saturation, white balance, contrast, gain and noise; some become gray, or dark."""

    def sample_uniform(low: float, high: float, channel_count: int = 1) -> Tensor:
        return pixels_BCHW.new_empty(len(pixels_BCHW), channel_count, 1, 1).uniform_(low, high)

    saturation = sample_uniform(0.5, 1.4) * (sample_uniform(0, 1) > 0.12)
    contrast = sample_uniform(0.65, 1.25)
    is_dark = sample_uniform(0, 1) < 0.12
    gain = torch.where(is_dark, sample_uniform(0.2, 0.6), sample_uniform(0.7, 1.3))
    gain = gain * sample_uniform(0.9, 1.1, channel_count=3)
    gray = pixels_BCHW.mean(dim=1, keepdim=True)
    noise = torch.randn_like(gray) * (sample_uniform(0, 1) ** 3 * 8)
    offset = gray * ((1 - saturation) * contrast) + (1 - contrast) * CONTRAST_PIVOT
    return torch.addcmul(noise, pixels_BCHW * (saturation * contrast) + offset, gain).clamp_(0, 255)
