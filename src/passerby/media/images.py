"""Image decoding to RGB, with EXIF orientation, cropping and resizing."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from passerby.errors import PasserbyError

ImageSource = str | os.PathLike[str] | io.BytesIO | Image.Image | NDArray[Any]
Pixels = NDArray[np.uint8]
Box = tuple[int, int, int, int]
Size = tuple[int, int]
"""Height, then width."""

IMAGE_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF", "PPM", "AVIF")
MAX_PIXELS = 80_000_000
TOO_LARGE_MESSAGE = f"larger than the limit of {MAX_PIXELS:,} pixels"


def load_resized_image(source: ImageSource, box: Box | None, size: Size) -> tuple[Pixels, Size]:
    """Return the pixels of `box`, resized to `size`, and the size of the complete image.

    `box` is (x1, y1, x2, y2) in the oriented image, or None for the complete image.
    """
    with open_image(source) as image:
        image = _apply_orientation(image)
        original_size = image.height, image.width
        if box is not None:
            image = image.crop(_clip_box(box, image))
        resized = _convert_to_rgb(image).resize(size[::-1], Image.Resampling.BILINEAR)
        return np.asarray(resized), original_size


def load_image(source: ImageSource) -> Image.Image:
    """Return `source` as an oriented RGB image that holds no open file."""
    with open_image(source) as image:
        return _convert_to_rgb(_apply_orientation(image)).copy()


def read_capture_time(source: ImageSource) -> datetime | None:
    """Return the EXIF capture time, or None if it is missing or invalid."""
    with suppress(PasserbyError), open_image(source) as image:
        tags = image.getexif().get_ifd(ExifTags.IFD.Exif)
        date, _, time = str(tags.get(ExifTags.Base.DateTimeOriginal)).strip("\0 ").partition(" ")
        # EXIF fills an unknown offset with blanks.
        offset = re.search(r"[+-]\d\d:?\d\d|Z", str(tags.get(ExifTags.Base.OffsetTimeOriginal)))
        return datetime.fromisoformat(
            f"{date.replace(':', '-')}T{time}{offset[0] if offset else ''}"
        )
    return None


def encode_jpeg(image: Image.Image, quality: int = 85) -> bytes:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality)
    return file.getvalue()


def copy_image_source(source: ImageSource) -> ImageSource:
    """Copy an in-memory image, so that the caller may reuse or close it before it is decoded."""
    if isinstance(source, np.ndarray):
        return source.copy()
    if isinstance(source, Image.Image):
        # On an error, `load_sample` raises it again and reports it.
        with suppress(PasserbyError), open_image(source) as image:
            return image.copy()
    return source


@contextmanager
def open_image(source: ImageSource) -> Iterator[Image.Image]:
    """Open `source`. Pillow decodes lazily, so errors in the block become `PasserbyError` too."""
    try:
        if isinstance(source, str | os.PathLike | io.BytesIO):
            with _open_image_file(source) as image:
                yield _validate_image(image)
        else:
            yield _validate_image(
                source if isinstance(source, Image.Image) else _convert_array(source)
            )
    except UnidentifiedImageError:
        raise PasserbyError(
            f"not an image, or not one of {', '.join(IMAGE_FORMATS)}, HEIC"
        ) from None
    except Image.DecompressionBombError:
        raise PasserbyError(TOO_LARGE_MESSAGE) from None
    except PasserbyError:
        raise
    except Exception as error:  # Each of Pillow's decoders raises different exception types.
        raise PasserbyError(getattr(error, "strerror", None) or f"corrupt ({error})") from None


def _apply_orientation(image: Image.Image) -> Image.Image:
    has_orientation = image.getexif().get(ExifTags.Base.Orientation, 1) != 1
    return ImageOps.exif_transpose(image) if has_orientation else image


def _open_image_file(file: str | os.PathLike[str] | io.BytesIO) -> Image.Image:
    Image.preinit()  # Otherwise `formats` makes a PNG file import every plugin, in 0.1 s.
    try:
        return Image.open(file, formats=IMAGE_FORMATS)
    except UnidentifiedImageError:
        import pi_heif

        # Its plugin is not registered, which would change `Image.open` for the host program.
        if isinstance(file, io.BytesIO):
            file.seek(0)
        if not pi_heif.is_supported(file):
            raise
        return cast(Image.Image, pi_heif.HeifImageFile(file))


def _validate_image(image: Image.Image) -> Image.Image:
    check_image_size(*image.size)
    # Pillow opens a 16-bit PGM in its 32-bit mode, scaled to 0-65535.
    return image.convert("I;16") if image.mode == "I" and image.format == "PPM" else image


def check_image_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise PasserbyError(TOO_LARGE_MESSAGE)
    if not width or not height:
        raise PasserbyError("the image has no pixels")


def _convert_array(array: object) -> Image.Image:
    if not isinstance(array, np.ndarray):
        raise PasserbyError(f"expected a path, a PIL image or an array, not {type(array).__name__}")
    if array.dtype != np.uint8 or array.ndim != 3 or array.shape[2] != 3:
        raise PasserbyError(
            "an array must be uint8 RGB of shape (height, width, 3); "
            f"got {array.dtype} of shape {array.shape}"
        )
    return Image.fromarray(array)


def _convert_to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I;16"):  # Pillow's conversion clips at 255.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode in ("I", "F"):
        raise PasserbyError("32-bit pixels have no fixed range; save the image with 8 or 16 bits")
    if image.has_transparency_data:  # The color of a transparent pixel is arbitrary.
        background = Image.new("RGBA", image.size, "grey")
        image = Image.alpha_composite(background, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _clip_box(box: Box, image: Image.Image) -> Box:
    x1 = max(box[0], 0)
    y1 = max(box[1], 0)
    x2 = min(box[2], image.width)
    y2 = min(box[3], image.height)
    if x1 >= x2 or y1 >= y2:
        raise PasserbyError(f"box {list(box)} is outside the {image.width}x{image.height} image")
    return x1, y1, x2, y2
