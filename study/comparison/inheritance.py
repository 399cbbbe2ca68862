"""`compare` takes its task from the stored studies, so that it needs no flags."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from objectives.factories import is_code
from objectives.spaces import METHODS, Space
from storage.studies import StoredStudy
from study.catalogue import name_of, optimizer_of
from study.config.settings import Settings
from study.errors import InputError
from study.preparation import OWN_CODE

_DEFINED = ("width", "metric", "epochs", "batch_size", "augment", "precision", "seed")


def inherit(settings: Settings, searches: list[StoredStudy], finished: Mapping[int, int]) -> Settings:
    """What the user gave still stands, and is checked against the studies as in any launch."""
    given = {key: getattr(settings, key) for key in settings.model_fields_set}
    optimizers = given.get("optimizer") or [optimizer_of(study) for study in searches]
    if "optimizer" not in given or not any(METHODS[optimizer].baseline for optimizer in optimizers):
        optimizers = [*optimizers, *(optimizer for optimizer, method in METHODS.items() if method.baseline)]
    if len(set(optimizers)) < 2:
        raise InputError("a comparison needs at least two optimizers")
    if not searches:
        return Settings.checked(given | {"optimizer": optimizers})
    attrs = searches[0].attrs
    stored: dict[str, Any] = {key: attrs["definition"][key] for key in _DEFINED}
    for key, source in attrs["sources"].items():
        if key in given or (
            key == "data_dir" and "dataset" in given and given["dataset"] != attrs["sources"]["dataset"]
        ):
            continue
        if key in ("dataset", "model", "loss") and source and (source == OWN_CODE or is_code(source)):
            raise InputError(
                f"the studies use your own {key}, and code is never run from a database. Give --{key} or --config."
            )
        stored[key] = source
    compared = [study for study in searches if optimizer_of(study) in optimizers] or searches
    # Never below what a study has already had, or the budgets would differ.
    asked = given.get("n_trials") or max(study.attrs["budget"]["n_trials"] for study in compared)
    budget = max(asked, *(finished[study.id] for study in compared))
    chosen = {"name": name_of(searches[0]), "optimizer": optimizers, "n_trials": budget}
    return Settings.checked(stored | given | chosen)


def spaces_to_compare(settings: Settings, searches: list[StoredStudy]) -> dict[str, Space]:
    stored = {optimizer_of(study): Space.from_json(study.attrs["space"]) for study in searches}
    restated = {"weight_decay", "safeguard"} & settings.model_fields_set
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
