"""The boxes of the detector's training images, against the pixels that they must cover."""

import numpy as np
import pytest
from PIL import Image

from passerby.training.detector.data import AnnotatedScene, MosaicBatches, SceneCache
from passerby.training.detector.recipe import DetectorRecipe

BORDER_TOLERANCE = 2


@pytest.fixture
def cache(tmp_path):
    """Black scenes, each with one white rectangle as its person."""
    scenes = []
    boxes_by_size = {(200, 150): (120, 30, 150, 110), (90, 300): (10, 200, 40, 280)}
    for index, (size, box) in enumerate(boxes_by_size.items()):
        image = Image.new("RGB", size)
        image.paste("white", box)
        image.save(tmp_path / f"{index}.png")
        scenes.append(AnnotatedScene(tmp_path / f"{index}.png", size, np.array([[*box, 0.0]])))
    return SceneCache(scenes, tmp_path / "cache")


def render_mask(boxes, size, margin):
    mask = np.zeros((size, size), bool)
    for box in boxes:
        x1, y1, x2, y2 = (box + margin * np.array([-1, -1, 1, 1])).round().clip(0).astype(int)
        mask[y1:y2, x1:x2] = True
    return mask


@pytest.mark.parametrize("mosaic_fraction", [0, 1])
def test_boxes_follow_the_window_the_scale_and_the_flip(cache, mosaic_fraction):
    recipe = DetectorRecipe(size=96, batch_size=32, mosaic_fraction=mosaic_fraction)
    pixels, targets = MosaicBatches(cache, [0, 1], recipe)[0]
    tile_count = recipe.batch_size * (4 if mosaic_fraction else 1)
    assert (~targets.is_ignored_T).sum() > 0.7 * tile_count
    for index, image in enumerate(pixels.numpy()):
        boxes = targets.boxes_T4[targets.image_indices_T == index].numpy()
        is_white = image[..., 0] > 127
        assert is_white[render_mask(boxes, recipe.size, -BORDER_TOLERANCE)].all()
        assert not is_white[~render_mask(boxes, recipe.size, BORDER_TOLERANCE)].any()
