"""`compare` takes its task from the stored studies, so that it needs no flags."""

from dataclasses import replace
from typing import Any

from objectives.factories import is_code
from objectives.optimizers.table import OPTIMIZERS
from objectives.spaces import Space
from storage.database import Database
from study.config.errors import InputError
from study.config.settings import Settings
from study.records.finding import all_studies, find
from study.records.progress import read_progress
from study.records.studies import OWN_CODE, OurStudy, ours

_DEFINED = ("width", "metric", "epochs", "batch_size", "augment", "precision", "seed")


def searches_to_compare(database: Database, settings: Settings) -> list[OurStudy]:
    # Told on what data, which optimizers and how many trials, it can start from nothing.
    if {"dataset", "optimizer", "n_trials"} <= settings.model_fields_set:
        name = settings.study_name
    else:
        name = find(database, settings.name, one_name_for=settings)[0].short_name
    return [study for study in ours(all_studies(database), name) if study.is_search]


def inherit(database: Database, settings: Settings, searches: list[OurStudy]) -> Settings:
    """What the user gave still stands, and is checked against the studies as in any launch."""
    given = {key: getattr(settings, key) for key in settings.model_fields_set}
    optimizers = given.get("optimizer") or [study.definition.optimizer for study in searches]
    if "optimizer" not in given or not any(OPTIMIZERS[optimizer].baseline for optimizer in optimizers):
        optimizers = [*optimizers, *(optimizer for optimizer, method in OPTIMIZERS.items() if method.baseline)]
    if len(set(optimizers)) < 2:
        raise InputError("a comparison needs at least two optimizers")
    if not searches:
        return Settings.checked(given | {"optimizer": optimizers})
    record = searches[0].record
    stored: dict[str, Any] = {key: getattr(record.definition, key) for key in _DEFINED}
    for key, source in record.sources:
        if key in given or (key == "data_dir" and "dataset" in given and given["dataset"] != record.sources.dataset):
            continue
        if key in ("dataset", "model", "loss") and source and (source == OWN_CODE or is_code(source)):
            raise InputError(
                f"the studies use your own {key}, and code is never run from a database. Give --{key} or --config."
            )
        stored[key] = source
    compared = [study for study in searches if study.definition.optimizer in optimizers] or searches
    # Never below what a study has already had, or the budgets would differ.
    asked = given.get("n_trials") or max(study.record.budget.n_trials for study in compared)
    with database.reading() as connection:
        budget = max(asked, *(read_progress(connection, study).finished for study in compared))
    chosen = {"name": searches[0].short_name, "optimizer": optimizers, "n_trials": budget}
    return Settings.checked(stored | given | chosen)


def spaces_to_compare(settings: Settings, searches: list[OurStudy]) -> dict[str, Space]:
    stored = {study.definition.optimizer: study.space for study in searches}
    switches = {name for optimizer in OPTIMIZERS.values() for name in optimizer.space.fixed}
    restated = {"weight_decay", *switches} & settings.model_fields_set
    spaces = {}
    for optimizer in settings.optimizer:
        space = settings.space_of(optimizer)
        if optimizer in stored and optimizer not in settings.space and not restated:
            space = stored[optimizer]
        elif optimizer not in stored and stored and settings.weight_decay is None and optimizer not in settings.space:
            # A new baseline gets the weight decay that its rivals had.
            rival = next(iter(stored.values()))
            tuned, fixed = (
                {k: v for k, v in part.items() if k == "weight_decay"} for part in (rival.tuned, rival.fixed)
            )
            space = replace(space, tuned=space.tuned | tuned, fixed=space.fixed | fixed)
        spaces[optimizer] = space
    return spaces
