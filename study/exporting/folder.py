"""The export: one subfolder for each optimizer."""

import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import optuna

from objectives.spaces import readable
from storage import blobs, schema
from storage.database import Database
from study.analysis import analyse
from study.comparison.verdict import compared_setting
from study.config.errors import InputError
from study.config.settings import Settings
from study.exporting.snippet import optimizer_code
from study.exporting.spreadsheets import write_curves, write_trials
from study.records.finding import connect, find, load
from study.records.progress import read_progress
from study.records.studies import OurStudy


def export(settings: Settings, say: Callable[[str], None]) -> None:
    out, database = settings.out or Path("export"), connect(settings)
    found = [study for study in find(database, settings.name, one_name_for=settings) if study.is_search]
    for stored in found:
        check_not_another_studys(out / stored.definition.optimizer, stored, "settings.json")
    for stored, study in zip(found, load(database, found), strict=True):
        folder = out / stored.definition.optimizer
        folder.mkdir(parents=True, exist_ok=True)
        if not _export_study(database, stored, study, folder):
            say(f"{stored.name} has no stored weights")
        say(f"{stored.name}: wrote {', '.join(sorted(path.name for path in folder.iterdir()))} in {folder}")


def check_not_another_studys(folder: Path, study: OurStudy, index: str) -> None:
    """`index` is the file in it that names its study."""
    if folder.parent.is_file():
        raise InputError(f"--out {folder.parent} is a file, not a folder")
    if folder.is_dir() and any(folder.iterdir()):
        try:
            same = json.loads((folder / index).read_bytes())["uid"] == study.uid
        except (OSError, ValueError, KeyError, TypeError):
            same = False
        if not same:
            raise InputError(
                f"{folder} holds files that are not from {study.name}. Remove it, or choose another --out."
            )


def _export_study(database: Database, stored: OurStudy, study: optuna.Study, folder: Path) -> bool:
    """Says whether there were weights."""
    record, space = stored.record, stored.space
    analysis = analyse(study)
    params = analysis.recommended
    has_weights = schema.has_our_tables(database)
    with database.reading() as connection:  # one view, so that the weights are those of the trial that is named
        best = read_progress(connection, stored).best
        compared = compared_setting(connection, stored)
        # The best trial's, unless a stock tool added that one.
        trained = min(blobs.numbers(connection, stored, blobs.WEIGHTS), default=None) if has_weights else None
        weights = None if trained is None else blobs.read(connection, stored, blobs.WEIGHTS, trained)
    chosen: dict[str, Any] = {
        "best": best and asdict(best),
        "recommended": params
        and {"settings": readable(params), "hyperparameters": record.optimizer.hyperparameters(space, params)},
        "chosen": None if compared is None else {"hyperparameters": compared},
    }
    about = {
        "study": stored.name,
        "uid": stored.uid,
        **chosen,
        "weights_of_trial": trained,
        "expected": analysis.expected and asdict(analysis.expected),
        "safe": {"limit": analysis.limit, "ranges": analysis.safe},
        "definition": record.definition.attributes(),
        "inputs": record.inputs.attributes(),
    }
    (folder / "settings.json").write_text(json.dumps(about, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
    trials = study.get_trials(deepcopy=False)
    write_trials(folder / "trials.csv", trials, record.optimizer.columns)
    write_curves(folder / "curves.csv", trials)
    if best:
        options = {kind: found["hyperparameters"] for kind, found in chosen.items() if found}
        (folder / "optimizer.py").write_text(optimizer_code(record, options), encoding="utf-8")
    if weights:
        (folder / "weights.safetensors").write_bytes(weights)
    else:
        (folder / "weights.safetensors").unlink(missing_ok=True)
    return bool(weights)
