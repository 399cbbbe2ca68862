"""A folder with one subfolder for each class, perhaps under train, val and test."""

import os
import unicodedata
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from objectives import cache
from objectives.data.pixels import Shape, decode, is_deep, is_grey, opened
from objectives.data.splits import SPLIT_NAMES, Examples, check_fits
from objectives.errors import TaskError

LARGEST_AUTOMATIC_SIDE = 224
_DECODER = 2  # raised whenever a file would decode to other pixels, so that the cache is not used
# A format that Pillow cannot decode is listed too, so that it is reported and not passed over as a stray file.
_IMAGES = {".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".pgm", ".ppm", ".heic"}


def read_image_folder(root: Path, side: int | None, test: bool) -> Examples:
    folders = _split_folders(root)
    listed = {split: _list_classes(folder) for split, folder in folders.items() if test or split != "test"}
    files = {split: [path for _, path in entries] for split, entries in listed.items()}
    if side:  # before any file is opened, as if all were grey
        check_fits(str(root), sum(map(len, files.values())) * side**2)
    stamps = {split: _stamp(paths) for split, paths in files.items()}

    def decoded(split: str, form: tuple[Shape, bool] | None) -> np.ndarray:
        def make(target: Path) -> None:
            shape, deep = form or _common_form(files[split], side)
            check_fits(str(root), sum(map(len, files.values())) * int(np.prod(shape)) * (4 if deep else 1))
            np.save(target, _decode_all(files[split], shape, deep))

        name = f"{cache.digest(stamps[split], side, form, _DECODER)}.npy"
        return np.load(cache.copy_of_data(name, make), mmap_mode="c")

    images = {"train": decoded("train", None)}
    _, channels, height, width = images["train"].shape
    form = (channels, height, width), images["train"].dtype != np.uint8
    images |= {split: decoded(split, form) for split in files if split != "train"}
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


def _common_form(paths: list[Path], side: int | None) -> tuple[Shape, bool]:
    """The shape to decode to, and whether any image has more than 8 bits."""
    sizes, channels, deep = [], 1, False
    for path in paths:
        with opened(path) as image:
            sizes.append(image.size)
            channels = channels if is_grey(image) else 3
            deep = deep or is_deep(image)
    if not side and len(set(sizes)) == 1 and max(sizes[0]) <= LARGEST_AUTOMATIC_SIDE:
        return (channels, sizes[0][1], sizes[0][0]), deep
    side = side or min(int(np.median(np.min(sizes, axis=1))), LARGEST_AUTOMATIC_SIDE)
    return (channels, side, side), deep


def _decode_all(paths: list[Path], shape: Shape, deep: bool) -> np.ndarray:
    images = np.empty((len(paths), *shape), np.float32 if deep else np.uint8)

    def fill(rows: range) -> None:
        for row in rows:
            images[row] = decode(paths[row], shape, deep)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(fill, (range(len(paths))[start : start + 64] for start in range(0, len(paths), 64))))
    return images
