"""`compare` and `retrain` take their task from the stored studies, so that they need no flags."""

from typing import Any

from objectives.factories import is_code
from objectives.optimizers.table import BASELINES, OPTIMIZERS, entry_of
from objectives.spaces import BATCH_SIZE, OF_THE_MODEL, Range, Space
from storage import leases, schema
from storage.database import Database
from study.config.errors import InputError, suggest
from study.config.outside import as_table, is_torchs_own
from study.config.settings import CODE_KEYS, SAMPLERS, Settings
from study.records.finding import all_studies, find
from study.records.progress import read_progress
from study.records.studies import OWN_CODE, OurStudy, ours

_DEFINED = ("width", "metric", "epochs", "batch_size", "augment", "average", "precision", "seed")


def searches_to_compare(database: Database, settings: Settings) -> list[OurStudy]:
    # Told on what data, which optimizers and how many trials, it can start from nothing.
    if {"dataset", "optimizer", "n_trials"} <= settings.model_fields_set:
        name = settings.study_name
    else:
        name = find(database, settings.name, one_name_for=settings)[0].short_name
    return [study for study in ours(all_studies(database), name) if study.is_search]


def inherit(database: Database, settings: Settings, searches: list[OurStudy]) -> Settings:
    """For `compare`. What the user gave still stands, and is checked against the studies as in any launch."""
    given, reference = _given(settings), settings.reference
    optimizers = given.get("optimizer") or [*(study.definition.optimizer for study in searches), *settings.optimizers]
    has_baseline = any(entry_of(optimizer).baseline for optimizer in optimizers)
    is_lone_outsider = len(optimizers) == 1 and optimizers[0] not in OPTIMIZERS
    if "optimizer" not in given or (not reference and (is_lone_outsider or not has_baseline)):
        optimizers = [*optimizers, *BASELINES]
    if reference and reference not in (known := [*OPTIMIZERS, *optimizers]):
        raise InputError(f"--reference {reference} is not an optimizer{suggest(reference, known)}")
    optimizers = list(dict.fromkeys([*optimizers, *filter(None, [reference])]))
    if len(optimizers) < 2:
        raise InputError(f"a comparison needs an optimizer beside {optimizers[0]}")
    if settings.seeds < 2:
        raise InputError("a comparison needs --seeds of 2 or more")
    if not searches:
        return Settings.checked(given | {"optimizer": optimizers})
    compared = [study for study in searches if study.definition.optimizer in optimizers]
    # Never below what a study has already had, or the budgets would differ.
    asked = given.get("n_trials") or max(study.record.budget.n_trials for study in compared or searches)
    has_leases = schema.has_our_tables(database)
    with database.reading() as connection:
        reached = [read_progress(connection, study).finished for study in compared or searches]
        busy = {uid for w in leases.live_workers(database, connection) for uid in w.studies} if has_leases else set()
    coming = [study.record.budget.n_trials for study in compared if study.uid in busy]
    budget, model = max(asked, *reached, *coming), (compared or searches)[0].record.budget
    # The baselines are searched in the same way.
    survey = min(model.survey, budget) if model.survey_given else None
    alike = {"survey": survey, "pruner": model.pruner, "sampler": model.sampler}
    alike = {key: value for key, value in alike.items() if key not in given}
    if "sampler" in alike and model.sampler not in (None, *SAMPLERS):
        raise _own_code("sampler")
    return with_stored_task(settings, searches, optimizer=optimizers, n_trials=budget, **alike)


def _own_code(key: str) -> InputError:
    return InputError(
        f"the studies use your own {key}, and code is never run from a database. Give --{key} or --config."
    )


def _given(settings: Settings) -> dict[str, Any]:
    return {key: getattr(settings, key) for key in settings.model_fields_set}


def with_stored_task(settings: Settings, searches: list[OurStudy], **chosen: Any) -> Settings:
    """`chosen` holds the optimizers, and overrides all else."""
    given, classes = _given(settings), dict(settings.optimizers)
    for study in searches:
        name, source = study.definition.optimizer, study.record.sources.optimizer
        if study.definition.optimizer_class and name in chosen["optimizer"] and name not in classes:
            if not is_torchs_own(source):
                raise InputError(
                    f"{study.name} uses an outside optimizer, and code is never run from a database. "
                    "Give the --config or the --optimizer that it was launched with."
                )
            classes[name] = {"class": source}
    record = searches[0].record
    stored: dict[str, Any] = {key: getattr(record.definition, key) for key in _DEFINED}
    shared = record.space.tuned | record.space.fixed if record.space else {}
    if BATCH_SIZE in shared:
        stored["batch_size"] = as_table(shared[BATCH_SIZE])
    if "batch_sizes" in given:
        del stored["batch_size"]
    model = {key.removeprefix(OF_THE_MODEL): as_table(a) for key, a in shared.items() if key.startswith(OF_THE_MODEL)}
    given["space"] = ({"model": model} if model else {}) | settings.space
    for key, source in record.sources:
        if (
            source is None
            or key in (*given, "optimizer")
            or (key == "data_dir" and "dataset" in given and given["dataset"] != record.sources.dataset)
        ):
            continue
        if key in CODE_KEYS and (source == OWN_CODE or is_code(source)):
            raise _own_code(key)
        stored[key] = source
    return Settings.checked(stored | given | {"name": searches[0].short_name, "optimizers": classes} | chosen)


def spaces_to_compare(settings: Settings, searches: list[OurStudy]) -> dict[str, Space]:
    stored = {study.definition.optimizer: study.space for study in searches}
    switches = {name for optimizer in OPTIMIZERS.values() for name in optimizer.switches}
    restated = {"weight_decay", *switches} & settings.model_fields_set
    # A new baseline gets the weight decay that its rivals had.
    shared = settings.weight_decay if settings.weight_decay is not None else _shared_weight_decay(searches)
    inheriting = settings.model_copy(update={"weight_decay": shared})

    def space_of(optimizer: str) -> Space:
        if optimizer not in stored:
            return inheriting.space_of(optimizer)
        return settings.space_of(optimizer) if optimizer in settings.space or restated else stored[optimizer]

    return {optimizer: space_of(optimizer) for optimizer in settings.optimizer}


def _shared_weight_decay(searches: list[OurStudy]) -> Any:
    """As a user would write it. One that an optimizer has of its own is of another kind."""
    for study in searches:
        if not study.definition.optimizer_class and "weight_decay" not in study.record.optimizer.space.tuned:
            found = (study.space.tuned | study.space.fixed).get("weight_decay")
            return {"low": found.low, "high": found.high, "log": found.log} if isinstance(found, Range) else found
    return None
