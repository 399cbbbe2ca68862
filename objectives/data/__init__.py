"""Data sets, from a name, an `.npz` file, an image folder or the user's own factory."""

from collections.abc import Callable
from pathlib import Path

from objectives.data.arrays import read_npz
from objectives.data.builtin import DATASETS
from objectives.data.splits import Data, Examples, Split, prepare
from objectives.errors import TaskError
from objectives.factories import Source, is_code, label, resolve

__all__ = ["Data", "Split", "load_data"]


def load_data(
    source: Source,
    data_dir: Path | None = None,
    image_size: int | None = None,
    test: bool = False,
    count_outputs: Callable[[Data], int] | None = None,
) -> Data:
    """Read, split and measure a data set. The test split is left out unless `test`."""
    return prepare(_read(source, data_dir, image_size, test), test, count_outputs)


def _read(source: Source, data_dir: Path | None, image_size: int | None, test: bool) -> Examples:
    builtin = isinstance(source, str) and source in DATASETS
    if data_dir and (not builtin or source == "digits"):
        raise TaskError(f"--data-dir is for {', '.join(list(DATASETS)[1:])}; give your own data as --dataset PATH")
    if image_size and (builtin or is_code(source) or not Path(str(source)).expanduser().is_dir()):
        raise TaskError("--image-size is for image folders only")
    if builtin:
        return DATASETS[str(source)](data_dir, test)
    if is_code(source):
        from objectives.data.datasets import read_datasets

        return read_datasets(resolve(source), label(source), test)
    path = Path(str(source)).expanduser()
    if path.is_dir():
        from objectives.data.image_folder import read_image_folder

        return read_image_folder(path, image_size, test)
    if path.is_file():
        return read_npz(path, test)
    raise TaskError(f"--dataset {source} is not a file, a folder, module:factory or one of {', '.join(DATASETS)}")
