"""Data sets, from a name, an `.npz` file, a table, an image folder or the user's own factory."""

from collections.abc import Callable
from pathlib import Path

from objectives.data.arrays import read_npz
from objectives.data.builtin import DATASETS
from objectives.data.preparing import prepare
from objectives.data.splits import Data, Examples, Split
from objectives.errors import TaskError
from objectives.factories import Source, is_code

__all__ = ["Data", "Split", "load_data"]
_TABLES = (".csv", ".tsv", ".parquet")


def load_data(
    source: Source,
    data_dir: Path | None = None,
    image_size: int | None = None,
    test: bool = False,
    count_outputs: Callable[[Data], int] | None = None,
    *,
    task: str | None = None,
    target: str | None = None,
    streamed: bool = False,
    own_loss: bool = False,
) -> Data:
    """Read, split and measure a data set. The test split is left out unless `test`."""
    is_table = not is_code(source) and Path(str(source)).suffix.lower() in _TABLES
    if target and not is_table:
        raise TaskError("--target is for CSV and Parquet tables only")
    if streamed and not is_code(source):
        raise TaskError("--stream is for a factory of Datasets only")
    found = _read(source, data_dir, image_size, test, task, target, streamed)
    # A Dataset's targets, and those that the user's loss sees, are as the user made them.
    return (
        found
        if isinstance(found, Data)
        else prepare(found, test, count_outputs, task, not (own_loss or is_code(source)))
    )


def _read(
    source: Source,
    data_dir: Path | None,
    image_size: int | None,
    test: bool,
    task: str | None,
    target: str | None,
    streamed: bool,
) -> Examples | Data:
    builtin = isinstance(source, str) and source in DATASETS
    if data_dir and (not builtin or source == "digits"):
        raise TaskError(f"--data-dir is for {', '.join(list(DATASETS)[1:])}; give your own data as --dataset PATH")
    if image_size and (builtin or is_code(source) or not Path(str(source)).expanduser().is_dir()):
        raise TaskError("--image-size is for image folders only")
    if builtin:
        return DATASETS[str(source)](data_dir, test)
    if is_code(source):
        from objectives.data.datasets import read_datasets

        return read_datasets(source, test, task, streamed)
    path = Path(str(source)).expanduser()
    if path.is_dir():
        from objectives.data.image_folder import read_image_folder

        return read_image_folder(path, image_size, test)
    if path.is_file() and path.suffix.lower() in _TABLES:
        from objectives.data.tables import read_table

        return read_table(path, target)
    if path.is_file():
        return read_npz(path, test)
    raise TaskError(f"--dataset {source} is not a file, a folder, module:factory or one of {', '.join(DATASETS)}")
