"""A CSV or Parquet table, with one column to predict from the others."""

import csv
import difflib
import math
import re
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from objectives.data.splits import Examples, check_fits
from objectives.data.targets import as_labels
from objectives.errors import TaskError, describe

MOST_CATEGORIES = 100  # of a text column: rarer values, and those seen once, all count as "other"
MOSTLY = 0.9  # a column with this share of numbers holds slips, not categories
_SEPARATORS, _LINES_ABOVE = ",;\t|", 50
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "?", "-"}
_SPACED_THOUSANDS = re.compile(r"(?<=\d)[ \xa0\u202f'](?=\d{3}\b)")
# By the decimal mark; the other mark may part thousands.
_NUMBER = {
    mark: rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:\{other}\d{{3}})+)(?:\{mark}\d*)?|\{mark}\d+)(?:[eE][+-]?\d+)?"
    for mark, other in (".,", ",.")
}


def read_table(path: Path, target: str | None) -> Examples:
    if target is None:
        raise TaskError(f"say which column of {path} to predict, with --target COLUMN")
    check_fits(str(path), path.stat().st_size)
    try:
        table = pd.read_parquet(path) if path.suffix.lower() == ".parquet" else _read_text(path, target)
    except UnicodeDecodeError:
        raise TaskError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None
    except TaskError:
        raise
    except (OSError, ValueError, csv.Error) as error:
        raise TaskError(f"cannot read {path} as a table ({describe(error)})") from error
    target = target if target in table else next((n for n in table if str(n).casefold() == target.casefold()), target)
    if target not in table:
        raise _no_such_column(path, target, list(map(str, table)))
    unlabelled = table[target].isna()
    table = table[~unlabelled]
    inputs = {name: table[name] for name in table if name != target}
    features = [feature for name, column in inputs.items() for feature in _features(str(name), column)]
    if not features:
        raise TaskError(f"{path} has no rows with a {target}, or no column to predict it from")
    check_fits(str(path), 8 * len(table) * len(features))
    x = np.column_stack([_values(table[feature["column"]], feature) for feature in features])
    y = table[target].to_numpy(float if _is_numeric(table[target]) else str)
    parts = {"train": (x, as_labels(y, f"{path}: {target}"))}
    unused = [str(name) for name in inputs if not any(feature["column"] == str(name) for feature in features)]
    left_out = [f"columns that are empty, or text that never repeats: {', '.join(unused):.200}"] if unused else []
    if unlabelled.any():
        left_out.append(f"rows with no {target}: {unlabelled.sum():,}")
    # A column of whole numbers is an amount far more often than an array of them is.
    return Examples(str(path), parts, has_test=False, features=features, left_out=left_out, thin=math.inf)


def _read_text(path: Path, target: str) -> pd.DataFrame:
    """The header is the first row that names the target, which also tells the separator."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        lines = list(islice(file, _LINES_ABOVE))
    rows = [
        (number, separator, [cell.strip() for cell in next(csv.reader([line], delimiter=separator), [])])
        for number, line in enumerate(lines)
        for separator in _SEPARATORS
    ]
    headers = [row for row in rows if target.casefold() in map(str.casefold, row[2]) and sum(map(bool, row[2])) > 1]
    if not headers:
        raise _no_such_column(
            path, target, max((row[2] for row in rows), key=lambda cells: len(set(cells)), default=[])
        )
    number, separator, names = headers[0]
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise TaskError(f"{path} has two columns named {twice[0]}")
    options: Any = {"dtype": str, "keep_default_na": False, "encoding": "utf-8-sig", "header": None}
    table = pd.read_csv(path, sep=separator, skiprows=number, **options)
    # A column with no name is an index, or a spreadsheet's margin.
    cells = {name: table[place].iloc[1:].str.strip() for place, name in enumerate(names) if name}
    table = pd.DataFrame({name: column.mask(column.str.lower().isin(_MISSING)) for name, column in cells.items()})
    table = _with_numbers(path, table, separator)
    for name in (name for name in table if name.casefold() == target.casefold() and not _is_numeric(table[name])):
        table[name] = table[name].mask(cells[name] == "-", "-")  # among classes, it is the opposite of +
    return table.dropna(how="all")


def _with_numbers(path: Path, table: pd.DataFrame, separator: str) -> pd.DataFrame:
    marks, typed = {}, {}
    for name in table:
        typed[name] = table[name].str.replace("−", "-").str.replace(_SPACED_THOUSANDS, "", regex=True)
        cells = typed[name].dropna()
        fits = {mark: cells.str.fullmatch(pattern) for mark, pattern in _NUMBER.items()}
        if possible := [mark for mark, fit in fits.items() if fit.all()]:
            marks[name] = possible
        elif (either := fits["."] | fits[","]).mean() >= MOSTLY:
            slip = cells[~(either if not either.all() else max(fits.values(), key=sum))].iloc[0]
            raise TaskError(f"{path}: the column {name} holds numbers, but also {slip!r:.40}. Mend or empty that cell.")
    certain = {possible[0] for possible in marks.values() if len(possible) == 1}
    for name, possible in marks.items():
        mark = possible[0] if len(possible) == 1 else _decimal_mark(path, table[name], certain, separator)
        plain = typed[name].str.replace("," if mark == "." else ".", "").str.replace(",", ".")
        table[name] = plain.astype(float)
    return table


def _decimal_mark(path: Path, column: pd.Series, certain: set[str], separator: str) -> str:
    """Of a column that reads both ways, as 1.100 does. `certain` are the marks of the columns that do not."""
    has_commas, has_points = (column.str.contains(mark, regex=False).any() for mark in ",.")
    if certain == {"."} or not (has_commas or (has_points and "," in certain)):
        return "."
    # Where commas part the cells, one odd column is too little to make 1.100 a thousand and a hundred.
    if certain == {","} and not (has_points and separator == ","):
        return ","
    found = "comma" if has_commas else "point"
    raise TaskError(
        f"{path}: in {column.name}, a {found} could part thousands or decimals. "
        "Save the table with one decimal mark, and none for thousands."
    )


def _no_such_column(path: Path, target: str, names: list[str]) -> TaskError:
    close = difflib.get_close_matches(target, names, 1)
    hint = f" (did you mean {close[0]!r}?)" if close else f". It has {', '.join(filter(None, names)):.200}"
    return TaskError(f"{path} has no column {target!r}{hint}")


def _is_numeric(column: pd.Series) -> bool:
    return bool(pd.api.types.is_numeric_dtype(column))


def _features(name: str, column: pd.Series) -> list[dict[str, Any]]:
    """How each input is made from a column, in terms that an export can state."""
    if column.isna().all():
        return []
    gaps = [{"column": name, "is_missing": True}] if column.isna().any() else []
    if _is_numeric(column):
        return [{"column": name, "if_missing": float(column.astype(float).median())}, *gaps]
    counts = column.dropna().astype(str).value_counts().sort_index().nlargest(MOST_CATEGORIES)
    return [*({"column": name, "equals": value} for value in sorted(counts.index[counts > 1])), *gaps]


def _values(column: pd.Series, feature: dict[str, Any]) -> np.ndarray:
    if "equals" in feature:
        return (column.notna() & (column.astype(str) == feature["equals"])).to_numpy(float)
    found = column.isna() if "is_missing" in feature else column.astype(float).fillna(feature["if_missing"])
    return found.to_numpy(float)
