"""The data sets known by name."""

import gzip
import importlib.util
import pickle
import socket
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from filelock import FileLock

from objectives import cache
from objectives.data.splits import Examples
from objectives.errors import TaskError, describe

_IDX_FILES = {
    "train": ("train-images-idx3-ubyte", "train-labels-idx1-ubyte"),
    "test": ("t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte"),
}
_FASHION = ["T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"]


def _digits(data_dir: Path | None, test: bool) -> Examples:
    # Importing scikit-learn to read this file would take longer than several trials.
    package = importlib.util.find_spec("sklearn")
    assert package and package.origin
    table = np.loadtxt(Path(package.origin).parent / "datasets/data/digits.csv.gz", np.uint8, delimiter=",")
    return Examples("digits", {"train": (table[:, :-1].reshape(-1, 1, 8, 8), table[:, -1])}, has_test=False)


def _idx(dataset: str, class_names: list[str] | None, data_dir: Path | None, test: bool) -> Examples:
    # Read directly: torchvision would unpack into the folder, and refuses Debian's files for their checksums.
    def find(root: Path, name: str) -> Path | None:
        places = [folder / f"{name}{end}" for folder in (root / dataset / "raw", root) for end in ("", ".gz")]
        return next((place for place in places if place.is_file()), None)

    def read(name: str) -> np.ndarray:
        path = find(root, name)
        assert path
        try:
            raw = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
            shape = np.frombuffer(raw, ">u4", raw[3], 4).tolist()
            return np.frombuffer(raw, np.uint8, offset=4 + 4 * raw[3]).reshape(shape)
        except (OSError, EOFError, IndexError, ValueError, zlib.error) as error:
            raise TaskError(f"{path} is damaged ({describe(error)})") from error

    wanted = {split: names for split, names in _IDX_FILES.items() if test or split == "train"}
    names = [name for pair in _IDX_FILES.values() for name in pair]
    root = _obtain(dataset, data_dir, lambda root: all(find(root, n) for n in names), [f"{n}.gz" for n in names])
    return Examples(
        dataset, {split: (read(x)[:, None], read(y)) for split, (x, y) in wanted.items()}, True, class_names
    )


def _cifar(dataset: str, data_dir: Path | None, test: bool) -> Examples:
    import torchvision

    reader = getattr(torchvision.datasets, dataset)
    wanted = [f"{reader.base_folder}/ (unpacked from {reader.filename})"]
    if data_dir and data_dir.name == reader.base_folder:
        data_dir = data_dir.parent
    root = _obtain(dataset, data_dir, lambda root: (root / reader.base_folder).is_dir(), wanted)
    try:
        read = {split: reader(root, train=split == "train") for split in ("train", "test")[: 1 + test]}
    except (RuntimeError, OSError, pickle.UnpicklingError) as error:
        raise TaskError(f"{root / reader.base_folder} is incomplete or damaged. Unpack it again.") from error
    parts = {split: (part.data.transpose(0, 3, 1, 2), np.array(part.targets)) for split, part in read.items()}
    return Examples(dataset, parts, True, read["train"].classes)


def _obtain(dataset: str, data_dir: Path | None, present: Callable[[Path], bool], files: list[str]) -> Path:
    """The folder that holds the data set: the user's, which is only read, or else our own, after a download."""
    if data_dir:
        if not present(data_dir):
            problem = f"does not hold {', '.join(files)}" if data_dir.is_dir() else "is not a folder"
            raise TaskError(f"--data-dir {data_dir} {problem}")
        return data_dir
    root = cache.folder("downloads") / dataset
    with FileLock(f"{root}.lock"):
        if not present(root):
            import torchvision

            before = socket.getdefaulttimeout()
            socket.setdefaulttimeout(30)
            try:
                getattr(torchvision.datasets, dataset)(root, download=True)
            except (OSError, RuntimeError) as error:
                advice = f"Put {', '.join(files)} in {root}, or in a folder that you give as --data-dir."
                raise TaskError(f"could not download {dataset} ({describe(error)}). {advice}") from error
            finally:
                socket.setdefaulttimeout(before)
    return root


DATASETS: dict[str, Callable[[Path | None, bool], Examples]] = {
    "digits": _digits,
    "mnist": partial(_idx, "MNIST", None),
    "fashion-mnist": partial(_idx, "FashionMNIST", _FASHION),
    "cifar10": partial(_cifar, "CIFAR10"),
    "cifar100": partial(_cifar, "CIFAR100"),
}
