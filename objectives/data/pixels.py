"""One image's pixels, with all the bits that it has."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from objectives.errors import TaskError, describe

Shape = tuple[int, int, int]
_DEEP_GREY = ("I", "F", "I;16", "I;16B", "I;16L")
_GREY = ("1", "L", "LA", *_DEEP_GREY)
_WHITE = 65_535
_BYTE_TO_DEEP = _WHITE // 255


@contextmanager
def opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            yield image
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise TaskError(f"cannot read the image {path} ({describe(error)}). Mend or remove it.") from error


def _stored_as(image: Image.Image) -> str:
    """Pillow's name for the layout in a file that it has not yet decoded."""
    return " ".join(str(tile.args) for tile in getattr(image, "tile", ()))


def _is_deep_colour(image: Image.Image) -> bool:
    return image.mode not in _DEEP_GREY and any(mark in _stored_as(image) for mark in (";16B", ";16L", ";16N", "65535"))


def is_deep(image: Image.Image) -> bool:
    """Whether it has more than 8 bits for each channel."""
    return image.mode in _DEEP_GREY or _is_deep_colour(image)


def is_grey(image: Image.Image) -> bool:
    return image.mode in _GREY or "LA;16" in _stored_as(image)


def as_array(image: Image.Image) -> np.ndarray:
    """Channels first, at its own size: bytes, or single precision for a deep image."""
    if is_deep(image):
        return np.stack([np.asarray(plane) for plane in _deep_planes(image)])
    return np.atleast_3d(np.asarray(image if image.mode == "L" else image.convert("RGB"))).transpose(2, 0, 1)


def decode(path: Path, shape: Shape, deep: bool) -> np.ndarray:
    """Upright, scaled and cropped to `shape`; from 0 to 65,535 if `deep`, and otherwise to 255."""
    channels, height, width = shape
    with opened(path) as image:
        if not is_deep(image):
            pixels = _decode_bytes(image, shape)
            return pixels * np.float32(_BYTE_TO_DEEP) if deep else pixels
        planes = _deep_planes(image)
        for plane in planes:
            plane.info["exif"] = image.info.get("exif") or image.getexif().tobytes()
        pixels = np.stack(
            [np.asarray(ImageOps.fit(ImageOps.exif_transpose(plane), (width, height))) for plane in planes]
        )
    pixels = np.broadcast_to(pixels.mean(0) if channels == 1 else pixels, shape)
    return pixels if deep else (pixels / _BYTE_TO_DEEP).round().clip(0, 255)


def _decode_bytes(image: Image.Image, shape: Shape) -> np.ndarray:
    channels, height, width = shape
    image.draft(None, (2 * max(height, width),) * 2)  # a large JPEG decodes far faster at a fraction of its size
    image = ImageOps.exif_transpose(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return as_array(ImageOps.fit(image.convert("L" if channels == 1 else "RGB"), (width, height)))


def _deep_planes(image: Image.Image) -> list[Image.Image]:
    if image.mode in _DEEP_GREY:
        return [Image.fromarray(np.asarray(image, np.float32))]
    import imagecodecs  # Pillow keeps only the upper 8 bits of colour

    pixels = imagecodecs.imread(getattr(image, "filename", ""), str(image.format).lower()).astype(np.float32)
    planes = pixels if pixels.shape[:2] != (image.height, image.width) else pixels.transpose(2, 0, 1)
    if len(planes) in (2, 4):
        opacity = planes[-1] / _WHITE
        planes = planes[:-1] * opacity + _WHITE * (1 - opacity)
    return [Image.fromarray(np.ascontiguousarray(plane)) for plane in planes]
