"""Examples and labels from arrays, in the layouts that people save."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from objectives.data.splits import SPLIT_NAMES, Examples, check_fits
from objectives.data.targets import as_labels
from objectives.errors import TaskError, describe

_INPUTS, _LABELS = ("x", "images", "data", "features"), ("y", "labels", "targets", "target")
_CHANNELS = (1, 2, 3, 4)


def read_npz(path: Path, test: bool) -> Examples:
    try:
        with zipfile.ZipFile(path) as archive:
            check_fits(str(path), sum(entry.file_size for entry in archive.infolist()))
        with np.load(path) as file:
            keys = _find_keys(path, file.files)
            parts = {
                split: (as_inputs(file[x], f"{path}: {x}"), as_labels(file[y], f"{path}: {y}"))
                for split, (x, y) in keys.items()
                if test or split != "test"
            }
            names = file["class_names"].astype(str).tolist() if "class_names" in file else None
    except TaskError:
        raise
    except (OSError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        hint = "Save plain arrays of numbers or strings with numpy.savez."
        raise TaskError(f"cannot read {path} as an .npz file ({describe(error)}). {hint}") from error
    return Examples(str(path), parts, "test" in keys, names)


def _find_keys(path: Path, keys: list[str]) -> dict[str, tuple[str, str]]:
    def find(kinds: tuple[str, ...], split: str) -> list[str]:
        forms = {form for kind in kinds for name in SPLIT_NAMES[split] for form in (f"{kind}_{name}", f"{name}_{kind}")}
        return [key for key in keys if key.lower() in forms or (split == "train" and key.lower() in kinds)]

    found = {}
    for split in SPLIT_NAMES:
        x, y = find(_INPUTS, split), find(_LABELS, split)
        if len(x) == len(y) == 1:
            found[split] = x[0], y[0]
        elif x or y or split == "train":
            name = SPLIT_NAMES[split][0]
            raise TaskError(f"{path} must hold one x_{name} and one y_{name}, but it holds: {', '.join(keys)}")
    return found


def as_inputs(x: np.ndarray, origin: str) -> np.ndarray:
    """Vectors (N × D) or images (N × C × H × W), in the smallest of three types that holds them exactly."""
    if x.dtype.kind not in "buif" or x.ndim not in (2, 3, 4):
        raise TaskError(f"{origin} must be numbers in 2, 3 or 4 dimensions, not {x.dtype} of shape {x.shape}")
    if x.ndim == 3:
        x = x[:, None]
    elif x.ndim == 4:
        first, last = x.shape[1] in _CHANNELS, x.shape[3] in _CHANNELS
        if first == last:
            raise TaskError(
                f"{origin} has shape {x.shape}: cannot tell whether the channels come first or last. "
                "Give it as --dataset module:factory, whose tensors are taken as they are."
            )
        x = x if first else x.transpose(0, 3, 1, 2)
    whole_bytes = x.dtype.kind != "f" and x.min(initial=0) >= 0 and x.max(initial=0) <= 255
    if whole_bytes:
        return np.ascontiguousarray(x, np.uint8)
    with np.errstate(over="ignore"):
        singles = np.ascontiguousarray(x, np.float32)
    return singles if np.array_equal(singles, x) else np.ascontiguousarray(x, np.float64)
