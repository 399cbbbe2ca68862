"""The export: one subfolder for each optimizer, or for each study that is not an optimizer's."""

import json
import re
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import optuna

from objectives.cache import digest
from storage import blobs, schema
from storage.database import Database
from storage.studies import StoredStudy
from study.analysis import Analysis, analyse, each_objective
from study.analysis.answer import answer_of
from study.comparison.verdict import compared_setting, read_verdict
from study.config.errors import InputError
from study.config.settings import Settings
from study.exporting.figures import write_figures
from study.exporting.snippet import optimizer_code
from study.exporting.spreadsheets import write_curves, write_sensitivity, write_trials
from study.exporting.verdict import write_verdict
from study.records.finding import Storage, connect_to_read, find, find_anyones, is_shown
from study.records.frozen import best_of, read_whole
from study.records.progress import read_progress
from study.records.studies import OurStudy, ours
from study.views.figures import draw_figures
from study.views.sections import count_finished
from study.views.style import Figure
from study.views.verdict_sections import staleness, verdict_sections

INDEX = "settings.json"
_LONGEST_NAME = 60  # characters, which may take three bytes each


def export(settings: Settings, say: Callable[[str], None]) -> None:
    out, storage = settings.out or Path("export"), connect_to_read(settings)
    found, parts = _find(storage, settings), []
    for stored in found:
        for study in each_objective(read_whole(storage, stored)):
            is_ours = isinstance(stored, OurStudy)
            folder = out / (
                stored.definition.optimizer if isinstance(stored, OurStudy) else _file_name(study.study_name)
            )
            uid = stored.uid if is_ours else study.study_name
            check_not_another_studys(folder, study.study_name, uid, INDEX)
            parts.append((stored, study, folder, uid))
    figures: dict[Path, Figure] = {}

    def add_figures(name: str, drawn: dict[str, Figure]) -> None:
        for key, figure in drawn.items():
            kind = re.sub(r"^(comparison-)?\d-", r"\1", key)
            figures[out / "figures" / f"{_file_name(name)}-{kind}.{settings.figures}"] = figure

    for stored, study, folder, uid in parts:
        analysis = analyse(study)
        _export_study(storage, stored, study, analysis, folder, uid)
        if isinstance(stored, OurStudy) and not (folder / "weights.safetensors").exists():
            say(f"{stored.name} has no stored weights")
        say(f"{study.study_name}: wrote {', '.join(sorted(path.name for path in folder.iterdir()))} in {folder}")
        if settings.figures:
            add_figures(study.study_name, draw_figures(study, analysis))
    for name in {study.short_name for study in ours(found)}:
        assert isinstance(storage, Database)
        with storage.reading() as connection:
            verdict = read_verdict(connection, name)
        if verdict:
            say("\n".join([f"{name}: wrote {', '.join(write_verdict(out, verdict))} in {out}", *staleness(verdict)]))
            for section in verdict_sections(verdict) if settings.figures else ():
                add_figures(name, section.figures)
    if figures:
        (out / "figures").mkdir(exist_ok=True)
        write_figures(figures)
        say(f"Wrote {len(figures)} figures in {out / 'figures'}")


def _find(storage: Storage, settings: Settings) -> list[StoredStudy]:
    """Our optimizers' studies share their folders' names, so only those under one name are exported at a time."""
    found = list(filter(is_shown, find_anyones(storage, settings.name)))
    if isinstance(storage, Database) and ours(found):
        return list(filter(is_shown, find(storage, settings.name, one_name_for=settings)))
    return found


def _file_name(name: str) -> str:
    """Distinct names stay distinct."""
    safe = re.sub(r"[^\w.-]+", "_", name).strip(".")[-_LONGEST_NAME:]
    return safe if safe == name != "figures" else f"{safe}-{digest(name)[:6]}"


def check_not_another_studys(folder: Path, name: str, uid: str, index: str) -> None:
    """`index` is the file in it that names its study."""
    if folder.parent.is_file():
        raise InputError(f"--out {folder.parent} is a file, not a folder")
    if folder.is_dir() and any(folder.iterdir()):
        try:
            same = json.loads((folder / index).read_bytes())["uid"] == uid
        except (OSError, ValueError, KeyError, TypeError):
            same = False
        if not same:
            raise InputError(f"{folder} holds files that are not from {name}. Remove it, or choose another --out.")


def write_index(path: Path, about: dict[str, Any]) -> None:
    """First, and whole or not at all, so that a folder that a full disk cut short is still known for ours."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    try:
        partial.write_text(json.dumps(about, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _export_study(
    storage: Storage, stored: StoredStudy, study: optuna.Study, analysis: Analysis, folder: Path, uid: str
) -> None:
    answer = answer_of(analysis, count_finished(study))
    recommended = {"settings": answer.settings, "hyperparameters": answer.hyperparameters}
    about = {
        "study": study.study_name,
        "uid": uid,
        "best": (best := best_of(study)) and asdict(best),
        "recommended": recommended if answer.expected else None,
        "expected": analysis.expected and asdict(analysis.expected),
        "safe": {"limit": analysis.limit, "ranges": analysis.safe},
    }
    columns: tuple[str, ...] = ()
    if isinstance(stored, OurStudy) and isinstance(storage, Database):
        _export_training(storage, stored, about, folder)
        columns = stored.record.optimizer.columns
    else:
        write_index(folder / INDEX, about)
    trials = study.get_trials(deepcopy=False)
    write_trials(folder / "trials.csv", trials, columns)
    write_curves(folder / "curves.csv", trials)
    write_sensitivity(folder / "sensitivity.csv", analysis, answer)


def _export_training(database: Database, stored: OurStudy, about: dict[str, Any], folder: Path) -> None:
    record, has_weights = stored.record, schema.has_our_tables(database)
    with database.reading() as connection:  # one view, so that the weights are those of the trial that is named
        best = read_progress(connection, stored).best
        compared = compared_setting(connection, stored)
        # The best trial's, unless a stock tool added that one.
        trained = min(blobs.numbers(connection, stored, blobs.WEIGHTS), default=None) if has_weights else None
        weights = None if trained is None else blobs.read(connection, stored, blobs.WEIGHTS, trained)
    chosen: dict[str, Any] = {
        "best": best and asdict(best),
        "recommended": about["recommended"],
        "chosen": None if compared is None else {"hyperparameters": compared},
    }
    task = {"definition": record.definition.attributes(), "inputs": record.inputs.attributes()}
    write_index(folder / INDEX, about | chosen | {"weights_of_trial": trained} | task)
    if best:
        options = {kind: found["hyperparameters"] for kind, found in chosen.items() if found}
        (folder / "optimizer.py").write_text(optimizer_code(record, options), encoding="utf-8")
    if weights:
        (folder / "weights.safetensors").write_bytes(weights)
    else:
        (folder / "weights.safetensors").unlink(missing_ok=True)
