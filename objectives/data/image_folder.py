"""A folder with one subfolder for each class, perhaps under train, val and test."""

import os
import unicodedata
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from objectives import cache
from objectives.data.splits import SPLIT_NAMES, Examples, check_fits
from objectives.errors import TaskError, describe

LARGEST_AUTOMATIC_SIDE = 224
# A format that Pillow cannot decode is listed too, so that it is reported and not passed over as a stray file.
_IMAGES = {".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".pgm", ".ppm", ".heic"}
_GREY = ("1", "L", "LA", "I;16", "I;16B")
Shape = tuple[int, int, int]


def read_image_folder(root: Path, side: int | None, test: bool) -> Examples:
    folders = _split_folders(root)
    listed = {split: _list_classes(folder) for split, folder in folders.items() if test or split != "test"}
    files = {split: [path for _, path in entries] for split, entries in listed.items()}
    stamps = {split: _stamp(paths) for split, paths in files.items()}

    def decoded(split: str, shape: Shape | None) -> np.ndarray:
        def decode(target: Path) -> None:
            chosen = shape or _common_shape(files[split], side)
            check_fits(str(root), sum(map(len, files.values())) * int(np.prod(chosen)))
            np.save(target, _decode_all(files[split], chosen))

        path = cache.folder("images") / f"{cache.digest(stamps[split], side, shape)}.npy"
        return np.load(cache.made_once(path, decode), mmap_mode="c")

    images = {"train": decoded("train", None)}
    _, channels, height, width = images["train"].shape
    images |= {split: decoded(split, (channels, height, width)) for split in files if split != "train"}
    check_fits(str(root), sum(x.nbytes for x in images.values()))
    parts = {split: (images[split], np.array([name for name, _ in listed[split]])) for split in files}
    return Examples(str(root), parts, "test" in folders)


def _stamp(paths: list[Path]) -> str:
    stats = ((path.absolute(), path.stat()) for path in paths)
    return cache.digest([(path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for path, stat in stats])


def _name(path: Path) -> str:
    # macOS and Linux spell accents differently.
    return unicodedata.normalize("NFC", os.fsencode(path.name).decode(errors="replace"))


def _entries(folder: Path) -> list[Path]:
    visible = (p for p in folder.iterdir() if not p.name.startswith(".") and p.name not in ("__MACOSX", "__pycache__"))
    return sorted(visible, key=_name)


def _images_under(folder: Path) -> Iterator[Path]:
    for path in _entries(folder):
        if path.is_dir():
            yield from _images_under(path)
        elif path.suffix.lower() in _IMAGES:
            yield path


def _split_folders(root: Path) -> dict[str, Path]:
    subfolders = [path for path in _entries(root) if path.is_dir()]
    named = {split: path for split, names in SPLIT_NAMES.items() for path in subfolders if path.name.lower() in names}
    # A class may be called "train": only a split has classes of its own.
    nested = [path for path in named.values() if any(entry.is_dir() for entry in _entries(path))]
    if not nested:
        return {"train": root}
    if "train" not in named:
        raise TaskError(f"{nested[0]} looks like a split, but there is no folder named train beside it")
    for path in subfolders:
        if path not in named.values() and any(_images_under(path)):
            raise TaskError(f"cannot tell which split {path} is. Keep one train, one val and one test folder there.")
    return named


def _list_classes(folder: Path) -> list[tuple[str, Path]]:
    found = []
    for path in _entries(folder):
        if path.is_dir():
            found += [(_name(path), image) for image in _images_under(path)]
        elif path.suffix.lower() in _IMAGES:
            raise TaskError(f"{path} has no class. Put each image in a subfolder named for its class.")
    if not found:
        raise TaskError(f"{folder} holds no images in subfolders, one for each class")
    return found


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            yield image
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise TaskError(f"cannot read the image {path} ({describe(error)}). Mend or remove it.") from error


def _common_shape(paths: list[Path], side: int | None) -> Shape:
    sizes, channels = [], 1
    for path in paths:
        with _opened(path) as image:
            sizes.append(image.size)
            channels = channels if image.mode in _GREY else 3
    if not side and len(set(sizes)) == 1 and max(sizes[0]) <= LARGEST_AUTOMATIC_SIDE:
        return channels, sizes[0][1], sizes[0][0]
    side = side or min(int(np.median(np.min(sizes, axis=1))), LARGEST_AUTOMATIC_SIDE)
    return channels, side, side


def _decode_all(paths: list[Path], shape: Shape) -> np.ndarray:
    images = np.empty((len(paths), *shape), np.uint8)

    def decode(rows: range) -> None:
        for row in rows:
            images[row] = _decode(paths[row], shape)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(decode, (range(len(paths))[start : start + 64] for start in range(0, len(paths), 64))))
    return images


def _decode(path: Path, shape: Shape) -> np.ndarray:
    channels, height, width = shape
    with _opened(path) as image:
        if image.mode in ("I", "F"):
            raise ValueError("32-bit pixels have no agreed range")
        image.draft(None, (2 * max(height, width),) * 2)  # a large JPEG decodes far faster at a fraction of its size
        image = ImageOps.exif_transpose(image)
        if image.mode.startswith("I;16"):  # Pillow would clip these at 255
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        image = ImageOps.fit(image.convert("L" if channels == 1 else "RGB"), (width, height))
        return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
