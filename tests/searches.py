"""Searches over spaces made up for a test."""

from study.records.studies import Definition, StudyRecord
from study.search.sampling import Search


def make_record(space=None, **changes):
    definition = {"optimizer": "sgd", "metric": "loss", "guess": 9, "epochs": 4} | changes
    return StudyRecord(definition=Definition(**definition), space=space)


def make_search(space, n_trials, survey, seed, prune=True, **changes):
    return Search(make_record(space, seed=seed, **changes), n_trials, survey, prune)
